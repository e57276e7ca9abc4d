"""A task whose simulator comes from outside ppmarl."""

import copy
import inspect
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from ppmarl.errors import TaskError
from ppmarl.simulation.adapter import Factory, Kinds, ParallelSimulator, discard, make
from ppmarl.simulation.apis import adapt, describe_agents, running
from ppmarl.simulation.batched import BatchedEnv, BatchedSimulator
from ppmarl.simulation.probing import Habits, Prober, batched_habits
from ppmarl.simulation.scoring import EVALUATION_STREAM, MOST_COPIES, Act, Score, score_episodes
from ppmarl.simulation.seeding import SEARCHABLE_BITS, PublicSeeds, SecretSeeds
from ppmarl.simulation.simulator import Simulator, TaskSpec
from ppmarl.simulation.task import Settings, Task
from ppmarl.simulation.teams import check_names, check_rewards
from ppmarl.simulation.video import Film, Filmed, record_episode
from ppmarl.simulation.workers import WorkerSimulator

_ISOLATED_COPIES = 4
_COSTLY_EPISODES = 20  # In a score, where a step takes milliseconds.
_STEPS_PER_UPDATE = {"off-policy": (96, 1), "on-policy": (2048, 16)}
"""Over all copies, and the fewest for each copy."""
_BATCHED_STEPS = _STEPS_PER_UPDATE | {"on-policy": (8192, 16)}
_WARM_UP = 256  # Steps, after which a running mean is within about 6% of its spread.
_PROBE_SEED = 2 * EVALUATION_STREAM


class _First:
    """The environment that is made to see what the factory makes."""

    def __init__(self, maker: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
        self.factory: Callable[..., Any] = partial(maker, **arguments)
        wanted = _parameters(self.factory).get("num_envs")
        if wanted and wanted.default is wanted.empty:
            self.factory = partial(self.factory, num_envs=1)
        began = time.monotonic()
        self.env = make(self.factory)
        if _kinds(self.env) & {"gymnasium.VectorEnv", "gym.VectorEnv", "stable_baselines3.VecEnv"}:
            discard(self.env)
            if "env_fns" not in vars(self.env):
                raise TaskError(
                    f"{type(self.env).__name__} is a vector of environments; give the factory of "
                    "one, with any wrappers, as ppmarl runs its own copies"
                )
            self.factory = Kinds(self.env.env_fns)
            self.env = make(self.factory)
        self.seconds = time.monotonic() - began


class OutsideTask(Task):
    simulated = True

    def __init__(self, name: str, first: _First, arguments: Mapping[str, Any]) -> None:
        self._factory = first.factory
        try:
            batched = _as_batched(first, "num_envs" in arguments)
            agents = describe_agents(batched or adapt(first.env))
            self._metadata = dict(getattr(first.env, "metadata", None) or {})
        finally:
            discard(first.env)
        agents = tuple(x.arranged() for x in agents)
        self._prober = Prober(self._factory, agents, first.seconds)
        self._habits = Habits() if batched else self._prober.needs.habits
        if batched is first.env:  # VMAS and JaxMARL compute in float32 already.
            self._habits = batched_habits(self._factory, agents)
        super().__init__(TaskSpec(name, tuple(self._habits.agents or agents)), arguments)
        self._copies_wanted = batched and batched.copies_wanted
        self._make_batched: Callable[[], BatchedEnv] | None = None
        if batched:
            self.batched = True
            self._make_batched = (
                partial(make, self._factory)
                if batched is first.env
                else partial(copy.copy, batched)
            )

    @property
    def isolated(self) -> bool:
        """The simulator allows one instance a process."""
        return not self._make_batched and self._prober.needs.isolated

    @property
    def secret_seeds(self) -> SecretSeeds:
        return self._prober.secret_seeds

    @property
    def guessable_bits(self) -> int | None:
        bits = 0 if self._make_batched else self.secret_seeds.bits
        return bits if 0 < bits <= SEARCHABLE_BITS else None

    def defaults(self, learner: str, given: Mapping[str, Any]) -> Settings:
        pictures = any(field.patch for agent in self.spec.agents for field in agent.observation)
        defaults = {"eval_episodes": _COSTLY_EPISODES} if pictures or self.isolated else {}
        if not self._copies_wanted and not self.isolated:
            return defaults
        usual = self._copies_wanted or max(_ISOLATED_COPIES, _count(given.get("workers"), 1))
        copies = _count(given.get("copies"), usual)
        in_all, fewest = (_BATCHED_STEPS if self.batched else _STEPS_PER_UPDATE)[learner]
        return defaults | {"copies": usual, "steps_per_update": max(fewest, in_all // copies)}

    def simulator(self, copies: int, seed: int | None, workers: int = 1) -> Simulator:
        return self._open(self._factory, copies, seed, workers)

    def _open(
        self,
        factory: Factory,
        copies: int,
        seed: int | None,
        workers: int,
        film: Film | None = None,
    ) -> Filmed:
        agents, training = self.played, seed is None or seed < EVALUATION_STREAM
        if self._make_batched:
            return BatchedSimulator(self._make_batched(), copies, seed, agents, film, training)
        seeds = self.secret_seeds if seed is None else PublicSeeds(seed)
        open_copies = partial(
            ParallelSimulator, factory, seeds=seeds, agents=agents, film=film, staggered=training
        )
        if self.isolated or workers > 1:
            workers = copies if self.isolated else min(workers, copies)
            return WorkerSimulator(open_copies, copies, workers, fresh=self._prober.needs.fresh)
        return open_copies(copies)

    def check_one_team(self, *, play: bool = True) -> None:
        if not play:
            check_names(self.spec)
        elif len(self.spec.agents) > 1:
            with closing(self.simulator(self._copies_wanted or 2, _PROBE_SEED)) as simulator:
                check_rewards(self.spec, simulator)

    def score(self, act: Act, episodes: int, seed: int, workers: int = 1) -> Score:
        copies = self._copies_wanted or (_ISOLATED_COPIES if self.isolated else MOST_COPIES)
        return score_episodes(
            partial(self.simulator, workers=workers), self.spec, act, episodes, seed,
            1 if self._habits.alike else copies, _WARM_UP * self._habits.remembers,
        )  # fmt: skip

    def record_video(self, act: Act, path: Path, seed: int) -> None:
        film = Film(path, self._metadata.get("render_fps"))
        filmed = partial(self._open, copies=1, seed=EVALUATION_STREAM + seed, workers=1, film=film)
        offered = "rgb_array" in (self._metadata.get("render_modes") or ["rgb_array"])
        try:
            simulator = filmed(
                partial(self._factory, render_mode="rgb_array") if offered else self._factory
            )
        except TaskError as error:
            if "unexpected keyword argument 'render_mode'" not in str(error):
                raise
            simulator = filmed(self._factory)
        record_episode(simulator, act)


def open_outside(name: str, maker: Callable[..., Any], arguments: Mapping[str, Any]) -> Task:
    """A wrapper or subclass of a built-in task may change its rules, so it counts as outside."""
    first = _First(maker, arguments)
    if "as_task" in vars(type(first.env)):
        task: Task = first.env.as_task()
        return task
    return OutsideTask(name, first, arguments)


def _count(given: Any, usual: int) -> int:
    """A mistyped setting is left for its record to name."""
    return given if isinstance(given, int) and given > 0 else usual


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    with suppress(ValueError, TypeError):
        return inspect.signature(function).parameters
    return {}


def _kinds(env: Any) -> set[str]:
    """Libraries are known by their classes' names, so that none need be installed."""
    return {f"{kind.__module__.split('.')[0]}.{kind.__name__}" for kind in type(env).__mro__}


def _as_batched(first: _First, copies_given: bool) -> BatchedEnv | None:
    env, kinds = first.env, _kinds(first.env)
    if isinstance(env, BatchedEnv):
        return env
    if "jaxmarl.JaxMARLWrapper" in kinds:
        raise TaskError(f"give JaxMARL's environment without its {type(env).__name__}")
    with running("when asked for its agents"):
        if "vmas.Environment" in kinds:
            from ppmarl.simulation.vmas import Vmas

            return Vmas(first.factory, env, copies_given)
        if "jaxmarl.MultiAgentEnv" in kinds:
            from ppmarl.simulation.jaxmarl import JaxMarl

            return JaxMarl(env)
    return None
