"""The tasks, the scores to reach and the clock: what every library has in common."""

import time
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ppmarl.envs.drone import oracle_scores
from ppmarl.runs.tasks import open_task
from ppmarl.simulation.simulator import random_actions

EVALUATION_SEED = 1 << 64


class Race(NamedTuple):
    env: str
    env_args: dict
    steps: int
    episodes: int
    """That score a policy. They are the same ones for every library, seed and check."""
    goal: float
    """On the drone task, a share of the oracle's score."""
    cap: float
    first_check: float
    spacing: float
    """Each check comes this many times later than the last."""


RACES = {
    "drone": Race("drone", {}, 10, 1000, 0.85, cap=35, first_check=0.5, spacing=1.05),
    "simple_spread": Race(
        "mpe2.simple_spread_v4:parallel_env", {"continuous_actions": True},
        25, 40, -20.0, cap=50, first_check=3, spacing=1.15,
    ),
}  # fmt: skip


def betas(settings):
    return 1 - settings["forget_mean"], 1 - settings["forget_square"]


class Finished(Exception):
    """The score is reached, or the time is up."""


class Referee:
    """Counts the process's CPU seconds, less those that it spends on scoring."""

    def __init__(self, race, cap):
        self.race, self.cap = race, cap
        self.task = open_task(race.env, race.env_args)
        self.curve = []
        self._next_check = min(race.first_check, cap)
        self._origin = time.process_time()

    @contextmanager
    def paused(self):
        began = time.process_time()
        yield
        self._origin += time.process_time() - began

    def check(self, act):
        """Call this after each update. `act` maps agents' observations to their greedy actions."""
        seconds = time.process_time() - self._origin
        if seconds < self._next_check:
            return
        with self.paused():
            score = self._score(act)
        self.curve.append((round(seconds, 3), round(score, 4)))
        self._next_check = min(seconds * self.race.spacing, self.cap)
        if score >= self.race.goal or seconds >= self.cap:
            raise Finished

    def _score(self, act):
        batch = self.task.simulator(self.race.episodes, EVALUATION_SEED)
        unit = oracle_scores(batch.drones, batch.targets).mean() if self.race.env == "drone" else 1
        steps = (batch.step(act(batch.observe()[0])) for _ in range(self.race.steps))
        return float(sum(step.points.mean() for step in steps) / unit)

    def result(self):
        seconds, score = self.curve[-1]
        return {"reached": score >= self.race.goal, "seconds": seconds, "curve": self.curve}


class Simulator:
    """ppmarl's batched simulator, for the peers, as [copies, agents, width] arrays.

    It also does for them, off the clock, what ppmarl does for itself: it measures random play,
    standardises observations and rewards by it, and takes actions between -1 and 1.
    """

    def __init__(self, referee, copies, seed):
        task, self.copies = referee.task, copies
        specs = task.spec.agents
        self.agents, self.width = len(specs), specs[0].observation_width
        self.action_width = specs[0].action.width
        self._low, self._high = specs[0].action.bounds()
        with referee.paused():
            self._measure(task, referee.race, np.random.default_rng(seed))
        self._batch = task.simulator(copies, seed)

    def _measure(self, task, race, rng):
        batch, seen, rewards = task.simulator(race.episodes // 2, EVALUATION_SEED + 1), [], []
        for _ in range(race.steps):
            seen.append(np.stack(now := batch.observe()[0], axis=1))
            actions = [random_actions(*x, rng) for x in zip(task.spec.agents, now, strict=True)]
            rewards.append(batch.step(actions).rewards)
        seen = np.concatenate(seen)
        self._mean, self._spread = seen.mean(axis=0), np.maximum(seen.std(axis=0), 1e-3)
        self._reward_mean, self._reward_spread = np.mean(rewards), np.std(rewards)

    def _features(self, observations):
        return (np.stack(observations, axis=1) - self._mean) / self._spread

    def _actions(self, actions):
        share = (actions.swapaxes(0, 1).clip(-1, 1) + 1) / 2
        return list(self._low + share * (self._high - self._low))

    def observe(self):
        return self._features(self._batch.observe()[0])

    def step(self, actions):
        """Features, rewards, and whether the episodes ended. All copies then restart together."""
        step = self._batch.step(self._actions(actions))
        rewards = (step.rewards.T - self._reward_mean) / self._reward_spread
        return self._features(step.observations), rewards.astype(np.float32), bool(step.ended[0])

    def for_referee(self, policy):
        return lambda observations: self._actions(policy(self._features(observations)))
