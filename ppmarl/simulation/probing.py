"""What a simulator tolerates, found out in throwaway processes, where it may hang or crash."""

import random
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ppmarl.arrays import Array
from ppmarl.errors import TaskError
from ppmarl.simulation.adapter import Factory, ParallelSimulator, discard, make
from ppmarl.simulation.apis import adapt
from ppmarl.simulation.processes import Worker
from ppmarl.simulation.seeding import SAFE_BITS, SecretSeeds, secret_seedings, uses_seeds
from ppmarl.simulation.simulator import random_actions
from ppmarl.simulation.spaces import AgentSpec
from ppmarl.simulation.workers import start_deadline

_FEWEST_STEPS, _MOST_STEPS = 4, 200
_PLAY_SECONDS = 0.03
_GRACE_SECONDS = 3.0
_SLOWDOWN = 10
_ROUNDS = 16  # Chance alone keeps a number under suspicion through them once in 4¹⁵ times.
_FEWEST_ROUNDS, _ROUNDS_SECONDS = 4, 30.0


class Needs(NamedTuple):
    isolated: bool = False
    """Each copy needs a process of its own."""
    fresh: bool = False
    """It cannot run in a fork of this process."""
    patience: float = _GRACE_SECONDS
    """Seconds in which it surely starts and takes a few steps."""


class _Trial:
    """Plays in the worker. A trace is all that one copy gives for a fixed seed and actions."""

    def __init__(self, factory: Factory, agents: Sequence[AgentSpec]) -> None:
        self._factory, self._agents = factory, agents

    def _open(self, seed: int) -> ParallelSimulator:
        return ParallelSimulator(self._factory, 1, seed, self._agents)

    def _step(self, simulator: ParallelSimulator, rng: np.random.Generator) -> Array:
        seen = zip(self._agents, simulator.observe()[0], strict=True)
        step = simulator.step([random_actions(*pair, rng) for pair in seen])
        columns = (*step.observations, step.rewards, step.ended)
        return np.concatenate(columns, axis=None, dtype=np.float32)

    def alone(self, steps: int | None) -> Array:
        """With no number of steps, as many as take a moment."""
        rng = np.random.default_rng(0)
        trace: list[Array] = []
        with closing(self._open(0)) as simulator:
            until = time.monotonic() + _PLAY_SECONDS
            while len(trace) < (steps or _MOST_STEPS):
                trace.append(self._step(simulator, rng))
                if not steps and len(trace) >= _FEWEST_STEPS and time.monotonic() > until:
                    break
        return np.array(trace)

    def in_company(self, steps: int) -> Array:
        """Another copy opens, plays and closes in the meantime."""
        rng, other_rng, trace = np.random.default_rng(0), np.random.default_rng(1), []
        with closing(self._open(0)) as simulator:
            with _global_generators_kept():
                other = self._open(1)
            # In strict turns, a shared clock could end the episodes at their usual steps.
            turns = [1, *np.random.default_rng(2).integers(3, size=steps - 3), 0, 0]
            for step, turn in enumerate(turns):
                with _global_generators_kept():
                    for _ in range(turn):
                        self._step(other, other_rng)
                    if step == steps - 2:
                        other.close()
                trace.append(self._step(simulator, rng))
        return np.array(trace)

    def uses_seeds(self, seeds: SecretSeeds) -> bool:
        api = adapt(make(self._factory))

        def begin(seed: int | None) -> Array:
            api.reset(seed)
            rng, trace = np.random.default_rng(0), []
            for _ in range(_FEWEST_STEPS):
                actions = {}
                for key, agent in zip(api.possible_agents, self._agents, strict=True):
                    if key in api.acting:
                        seen = agent.flatten_observations(
                            [api.observations[key]], [api.infos.get(key)]
                        )
                        [actions[key]] = agent.unflatten_actions(random_actions(agent, seen, rng))
                        trace.append(seen)
                api.step(actions)
                if api.over:
                    break
            return np.concatenate(trace, axis=None)

        try:
            return uses_seeds(seeds, api.env, begin)
        finally:
            discard(api.env)

    def close(self) -> None:
        pass


@contextmanager
def _global_generators_kept() -> Iterator[None]:
    """Copies that draw from one generator are still independent."""
    torch = sys.modules.get("torch")
    states = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()
    yield
    random.setstate(states[0])
    np.random.set_state(states[1])
    if torch:
        torch.set_rng_state(states[2])


class Prober:
    def __init__(self, factory: Factory, agents: Sequence[AgentSpec], making: float) -> None:
        """`making` is how many seconds the factory took."""
        self._build = partial(_Trial, factory, agents)
        self._making = making

    @contextmanager
    def _worker(self, fresh: bool) -> Iterator[Worker]:
        worker = Worker("the probe", self._build, fresh=fresh, quiet=True)
        try:
            worker.result(start_deadline())
            yield worker
        finally:
            worker.kill()

    @cached_property
    def needs(self) -> Needs:
        """A simulator that fails even alone needs nothing: training will say what is wrong."""
        with suppress(TaskError):
            return self._needs(False, _GRACE_SECONDS + _SLOWDOWN * self._making)
        with suppress(TaskError):  # It may be slow, or have left state here that forks inherit.
            return self._needs(True, start_deadline())
        return Needs()

    def _needs(self, fresh: bool, deadline: float) -> Needs:
        with self._worker(fresh) as worker:
            began = time.monotonic()
            trace = worker.ask(deadline, "alone", None)
            patience = _GRACE_SECONDS + _SLOWDOWN * (time.monotonic() - began)
            with suppress(TaskError):
                return Needs(_disturbed(worker, trace, patience), fresh, patience)
        # Company is to blame only if as many steps go well without it.
        with self._worker(fresh) as worker:
            worker.ask(4 * patience, "alone", 4 * len(trace))
        return Needs(True, fresh, patience)

    @cached_property
    def secret_seeds(self) -> SecretSeeds:
        """The least guessable seeding that the simulator accepts and really uses."""
        accepted: list[SecretSeeds] = []
        for seeds in secret_seedings():
            with suppress(TaskError), self._worker(self.needs.fresh) as worker:
                if worker.ask(3 * self.needs.patience, "uses_seeds", seeds):
                    return seeds
                accepted += [seeds] if seeds.bits else []
        return accepted[0] if accepted else SecretSeeds(SAFE_BITS)


def _disturbed(worker: Worker, trace: Array, patience: float) -> bool:
    """Is some number always the same when a copy is alone, and never that in company?"""
    suspect, until = np.ones(trace.shape, bool), time.monotonic() + _ROUNDS_SECONDS
    for turn in range(_ROUNDS):
        suspect &= worker.ask(patience, "in_company", len(trace)) != trace
        if suspect.any():
            suspect &= worker.ask(patience, "alone", len(trace)) == trace
        if not suspect.any():
            return False
        if turn >= _FEWEST_ROUNDS and time.monotonic() > until:
            break  # A process a copy is never wrong, and costs so slow a simulator nothing.
    return True
