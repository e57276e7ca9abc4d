"""What a simulator tolerates, found out in throwaway processes, where it may hang or crash."""

import random
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from ppmarl.arrays import Array
from ppmarl.errors import TaskError
from ppmarl.simulation.adapter import Factory, ParallelSimulator, discard, make
from ppmarl.simulation.apis import adapt
from ppmarl.simulation.batched import BatchedSimulator
from ppmarl.simulation.precision import all_fine, fine_where_needed
from ppmarl.simulation.processes import Worker
from ppmarl.simulation.seeding import SAFE_BITS, SECRET_SEEDINGS, SecretSeeds, uses_seeds
from ppmarl.simulation.simulator import Step, random_actions, random_play
from ppmarl.simulation.spaces import AgentSpec
from ppmarl.simulation.workers import start_deadline

_FIRST_STEPS, _FEWEST_STEPS, _MOST_STEPS, _MOST_EPISODES = 4, 8, 48, 3
_MOST_NUMBERS = 1 << 20
_GRACE_SECONDS = 3.0  # The clock only tells when to give up on a simulator that hangs.
_SLOWDOWN = 10
_ROUNDS = 16  # Chance alone keeps a number under suspicion through them once in 4¹⁵ times.


class Habits(NamedTuple):
    agents: Sequence[AgentSpec] = ()
    """With their fine numbers marked."""
    remembers: bool = False
    """An episode depends on more than its seed, as under a running normaliser."""
    alike: bool = False
    """All instances play the same series of episodes, whatever their seeds."""


class Needs(NamedTuple):
    isolated: bool = False
    """Each copy needs a process of its own."""
    fresh: bool = False
    """It cannot run in a fork of this process."""
    patience: float = _GRACE_SECONDS
    """Seconds in which it surely starts and takes a few steps."""
    habits: Habits = Habits()


class _Trial:
    """Plays in the worker. A trace is all that one copy gives for a fixed seed and actions."""

    def __init__(self, factory: Factory, agents: Sequence[AgentSpec]) -> None:
        self._factory, self._agents = factory, all_fine(agents)

    def _open(self, seed: int) -> ParallelSimulator:
        return ParallelSimulator(self._factory, 1, seed, self._agents)

    def _trace(self, simulator: ParallelSimulator, steps: int) -> Array:
        return np.array([_row(*x) for x in islice(random_play(simulator, self._agents), steps)])

    def start(self) -> None:
        self._first = self._open(0)
        self._begun, self._play = self._first.state_dict(), random_play(self._first, self._agents)
        self._played = list(islice(self._play, _FIRST_STEPS))

    def finish(self) -> tuple[Array, Habits]:
        """Play on from `start`, and then again from the same seed."""
        played, most = self._played, min(_MOST_STEPS, _MOST_NUMBERS // _row(*self._played[0]).size)
        with closing(self._first):
            while len(played) < _FEWEST_STEPS or (
                len(played) < most and sum(step.ended[0] for *_, step in played) < _MOST_EPISODES
            ):
                played.append(next(self._play))
            trace = np.array([_row(*x) for x in played])
            self._first.load_state_dict(self._begun)
            remembers = not np.array_equal(trace, self._trace(self._first, len(trace)))
        return trace, Habits(fine_where_needed(self._agents, [x[0] for x in played]), remembers)

    def alone(self, steps: int, seed: int = 0) -> Array:
        with closing(self._open(seed)) as simulator:
            return self._trace(simulator, steps)

    def in_company(self, steps: int) -> Array:
        """Another copy opens, plays and closes in the meantime."""
        with closing(self._open(0)) as simulator:
            with _global_generators_kept():
                other = self._open(1)
            own, others = random_play(simulator, self._agents), random_play(other, self._agents, 1)
            # In strict turns, a shared clock could end the episodes at their usual steps.
            turns, trace = [1, *np.random.default_rng(2).integers(3, size=steps - 3), 0, 0], []
            for step, turn in enumerate(turns):
                with _global_generators_kept():
                    for _ in range(turn):
                        next(others)
                    if step == steps - 2:
                        other.close()
                trace.append(_row(*next(own)))
        return np.array(trace)

    def uses_seeds(self, seeds: SecretSeeds) -> bool:
        api = adapt(make(self._factory))

        def begin(seed: int | None) -> Array:
            api.reset(seed)
            rng, trace = np.random.default_rng(0), []
            for _ in range(_FIRST_STEPS):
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


def _row(seen: list[Array], _: Array, step: Step) -> Array:
    columns = (*seen, *step.observations, step.rewards, step.ended)
    return np.concatenate(columns, axis=None, dtype=np.float32)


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


def batched_habits(factory: Factory, agents: Sequence[AgentSpec]) -> Habits:
    """Found in this process, as a batch needs no other."""
    marked = all_fine(agents)
    with closing(BatchedSimulator(make(factory), 4, 0, marked)) as simulator:
        seen = [x[0] for x in islice(random_play(simulator, marked), _MOST_STEPS)]
    return Habits(fine_where_needed(marked, seen))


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
            worker.ask(deadline, "start")
            began = time.monotonic()
            trace, habits = worker.ask(_MOST_STEPS * deadline, "finish")
            patience = _GRACE_SECONDS + _SLOWDOWN * (time.monotonic() - began + self._making)
            with suppress(TaskError):
                if habits.remembers:
                    other = worker.ask(patience, "alone", len(trace), 1)
                    habits = habits._replace(alike=np.array_equal(trace, other))
                return Needs(_disturbed(worker, trace, patience), fresh, patience, habits)
        # Company is to blame only if as many steps go well without it.
        with self._worker(fresh) as worker:
            worker.ask(4 * patience, "alone", 4 * len(trace))
        return Needs(True, fresh, patience, habits)

    @cached_property
    def secret_seeds(self) -> SecretSeeds:
        """The least guessable seeding that the simulator accepts and really uses."""
        accepted: list[SecretSeeds] = []
        for seeds in SECRET_SEEDINGS:
            with suppress(TaskError), self._worker(self.needs.fresh) as worker:
                if worker.ask(3 * self.needs.patience, "uses_seeds", seeds):
                    return seeds
                accepted += [seeds] if seeds.bits else []
        return accepted[0] if accepted else SecretSeeds(SAFE_BITS)


def _disturbed(worker: Worker, trace: Array, patience: float) -> bool:
    """Is some number always the same when a copy is alone, and never that in company?"""
    suspect = np.ones(trace.shape, bool)
    for _ in range(_ROUNDS):
        suspect &= worker.ask(patience, "in_company", len(trace)) != trace
        if suspect.any():
            suspect &= worker.ask(patience, "alone", len(trace)) == trace
        if not suspect.any():
            return False
    return True
