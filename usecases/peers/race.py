"""The tasks, the returns to reach and the clock: what every library has in common."""

import json
import os
import sys
import time
from collections import deque
from contextlib import contextmanager
from typing import NamedTuple

import psutil


class Race(NamedTuple):
    peer: str
    env: str
    env_args: dict
    goal: float
    agents: int
    """The goal is this many times the agents' mean return, as the peer reports it."""
    episodes: int
    """In one score."""
    greedy: bool = False
    """Score the greedy policy on fresh episodes, and not the latest episodes of training."""
    shared_reward: bool = False
    """The peer trains on one reward for the whole team."""
    steps: int | None = None
    """The peer's budget, where ppmarl's default is too short. Its learning rates follow it."""
    patience: int = 5
    """The peer's trials stop after this many times ppmarl's median."""


_NAVIGATION = {"scenario": "navigation", "n_agents": 3, "shared_rew": False, "max_steps": 100}
_BALANCE = {"scenario": "balance", "n_agents": 4, "package_mass": 5, "max_steps": 100}
_EPYMARL_STEPS = 2_050_000
RACES = {
    "simple_spread": Race(
        "JaxMARL", "jaxmarl:make", {"env_id": "MPE_simple_spread_v3"}, -35, agents=3, episodes=500
    ),
    "navigation": Race(
        "BenchMARL", "vmas:make_env", _NAVIGATION, 0.95, agents=1, episodes=200, greedy=True
    ),
    "balance": Race(
        "BenchMARL", "vmas:make_env", _BALANCE, 35, agents=1, episodes=200, greedy=True,
        shared_reward=True,
    ),
    "Foraging": Race(
        "EPyMARL", "gymnasium:make", {"id": "lbforaging:Foraging-8x8-2p-2f-coop-v3"}, 0.7, agents=2,
        episodes=200, shared_reward=True, steps=_EPYMARL_STEPS,
    ),
    "warehouse": Race(
        "EPyMARL", "gymnasium:make", {"id": "rware:rware-tiny-4ag-v2"}, 2, agents=4, episodes=64,
        shared_reward=True, steps=_EPYMARL_STEPS, patience=3,
    ),
}  # fmt: skip
_FIRST_CHECK, _SPACING = 3, 1.1
_SCORING_SEED = 1234


def _cpu_seconds():
    """EPyMARL steps its simulators in processes of their own."""
    children = psutil.Process().children(recursive=True)
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in children)


class Referee:
    """Counts CPU seconds, less its own. It ends the process at the goal, or after `cap` seconds."""

    def __init__(self, race, cap, results):
        self.race, self.cap, self._results = race, cap, results
        self.curve, self._latest, self._compiling = [], deque(), []
        self._next_check = _FIRST_CHECK
        if jax := sys.modules.get("jax"):
            jax.monitoring.register_event_time_span_listener(self._note_compiling)
        self._origin = _cpu_seconds()

    def _note_compiling(self, event, start, end, **_):
        if event.startswith("/jax/core/compile/"):
            self._compiling.append((start, end))

    @contextmanager
    def _paused(self):
        began = time.process_time()
        yield _cpu_seconds() - self._origin
        self._origin += time.process_time() - began

    def played(self, steps, episodes, mean):
        """After each update: the steps so far, and the episodes that ended since the last."""
        with self._paused() as seconds:
            latest, wanted = self._latest, self.race.episodes
            latest.extend([(episodes, mean * self.race.agents)] if episodes else [])
            while latest and sum(n for n, _ in latest) - latest[0][0] >= wanted:
                latest.popleft()
            if (count := sum(n for n, _ in latest)) >= wanted:
                self._record(seconds, steps, sum(n * x for n, x in latest) / count)

    def check(self, steps, act):
        """After each update: `act` maps the agents' observations to their greedy actions."""
        with self._paused() as seconds:
            if seconds >= self._next_check:
                self._next_check = min(seconds * _SPACING, self.cap)
                self._record(seconds, steps, self._score(act))

    def _score(self, act):
        import torch
        import vmas

        shared = vmas.simulator.environment.Environment.vmas_random_state
        kept = shared[:]  # Or seeding these episodes would reseed the training ones.
        env = vmas.make_env(num_envs=self.race.episodes, seed=_SCORING_SEED, **self.race.env_args)
        with torch.no_grad():
            seen, playing, total = env.reset(), torch.ones(env.num_envs, dtype=torch.bool), 0
            while playing.any():
                seen, rewards, done, _ = env.step(act(seen))
                total += (torch.stack(rewards).mean(dim=0) * playing).mean().item()
                playing &= ~done
        shared[:] = kept
        return total

    def _record(self, seconds, steps, score):
        self.curve.append((round(seconds, 2), steps, round(score, 4)))
        if (reached := score >= self.race.goal) or seconds >= self.cap:
            result = {"reached": reached, "compiling": _covered(self._compiling)}
            print(json.dumps(result | {"curve": self.curve}), file=self._results, flush=True)
            for child in psutil.Process().children(recursive=True):
                child.kill()
            os._exit(0)  # No exception gets out of JaxMARL's compiled loop.


def _covered(spans):
    """The length of their union, since one trace holds others."""
    total = reach = 0
    for start, end in sorted(spans):
        total, reach = total + max(end - max(start, reach), 0), max(reach, end)
    return round(total, 2)
