"""Simulators that step many copies in one call."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppmarl.arrays import Array, State
from ppmarl.errors import TaskError
from ppmarl.simulation.adapter import SHORTEST_STAGGERED, discard
from ppmarl.simulation.apis import running
from ppmarl.simulation.seeding import secret_generator
from ppmarl.simulation.simulator import LONGEST_EPISODE, Step
from ppmarl.simulation.spaces import AgentSpec
from ppmarl.simulation.video import Film

ByAgent = Mapping[Any, Any]
_STAGGER = 8
"""Steps between one group of copies and the next, as a restart may cost as much as a step."""


class BatchedEnv(ABC):
    """Subclass this, and name the class or a function that makes it as the task.

    Spaces describe one copy. Observations, actions and rewards are dicts by agent, of NumPy
    arrays whose first axis is the copy. Every agent acts at every step.
    """

    possible_agents: Sequence[Any]
    copies_wanted = 512
    """The default for the `copies` setting."""

    @abstractmethod
    def observation_space(self, agent: Any) -> Any: ...

    @abstractmethod
    def action_space(self, agent: Any) -> Any: ...

    @abstractmethod
    def reset(self, copies: int, rng: np.random.Generator) -> ByAgent:
        """Begin this many episodes, and give their observations. Keep `rng` for all randomness."""

    @abstractmethod
    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, Any, Any]:
        """Observations, rewards, and which copies terminated and were truncated: [copies] each."""

    @abstractmethod
    def restart(self, ended: Array) -> ByAgent:
        """Begin new episodes where `ended` is true, and give observations. Only those are read."""

    def render(self) -> Any:
        """The first copy, as [height, width, 3] bytes."""
        return None

    def close(self) -> None:  # noqa: B027
        pass


class BatchedSimulator:
    """Its episodes cannot be replayed one by one, so a resumed run starts new ones."""

    def __init__(
        self,
        env: BatchedEnv,
        copies: int,
        seed: int | None,
        agents: Sequence[AgentSpec],
        film: Film | None = None,
        staggered: bool = False,
    ) -> None:
        """If `staggered`, copies that first end together have their next long episodes cut.

        Otherwise they would keep in step, and a rollout would show only one part of an episode.
        """
        self._env, self._copies, self._film, self._staggered = env, copies, film, staggered
        self._agents = dict(zip(env.possible_agents, agents, strict=True))
        self._everyone = np.ones((len(agents), copies), bool)
        self._begin(secret_generator() if seed is None else np.random.default_rng(seed))

    def _begin(self, rng: np.random.Generator) -> None:
        self._ages = np.zeros(self._copies, int)
        self._cuts = np.zeros(self._copies, int)
        """The age at which each copy's episode will be cut short, or 0."""
        self._in_step = self._staggered
        with running("on reset()"):
            self._flat = self._flatten(self._env.reset(self._copies, rng))
        self._add_frame()

    def _add_frame(self) -> None:
        if self._film:
            with running("when asked to render"):
                self._film.add(self._env.render())

    def _in_order(self, what: str, values: Any) -> list[Any]:
        if not isinstance(values, Mapping) or values.keys() != self._agents.keys():
            given = list(values) if isinstance(values, Mapping) else type(values).__name__
            raise TaskError(f"the {what} must be a dict of {list(self._agents)}, not {given}")
        return [values[key] for key in self._agents]

    def _flatten(self, observations: Any) -> list[Array]:
        seen = zip(self._agents.values(), self._in_order("observations", observations), strict=True)
        return [agent.flatten_batch(batch, self._copies) for agent, batch in seen]

    def _column(self, what: str, values: Any, kind: type) -> Array:
        column: Array = np.array(values, kind)
        if column.shape not in ((self._copies,), (self._copies, 1)):
            raise TaskError(f"{what} must have shape ({self._copies},), not {column.shape}")
        if not np.isfinite(column).all():
            raise TaskError(f"{what} hold NaN or infinity")
        return column.ravel()

    def observe(self) -> tuple[list[Array], Array]:
        return self._flat, self._everyone

    def step(self, actions: Sequence[Array]) -> Step:
        chosen = zip(self._agents.items(), actions, strict=True)
        with running("in step()"):
            results = self._env.step({key: x.action.shaped(own) for (key, x), own in chosen})
            if not isinstance(results, tuple) or len(results) != 4:
                raise TaskError("step() must return (observations, rewards, terminated, truncated)")
            paid = zip(self._agents, self._in_order("rewards", results[1]), strict=True)
            rewards = np.array([self._column(f"{key}'s rewards", x, float) for key, x in paid])
            terminated = self._column("terminated", results[2], bool)
            ended = terminated | self._column("truncated", results[3], bool)
        self._flat = self._flatten(results[0])
        self._add_frame()
        self._ages += 1
        ended |= self._ages == LONGEST_EPISODE
        cut = (self._ages == self._cuts) & ~ended
        ended |= cut
        points = np.where(cut, np.nan, rewards)
        step = Step(rewards, self._flat, self._everyone & ~terminated, ended, points)
        if ended.any():
            self._plan_cuts(ended)
            self._ages[ended] = 0
            with running("in restart()"):
                begun = self._flatten(self._env.restart(ended.copy()))
            # The others keep what they saw, which noise could have changed.
            pairs = zip(begun, self._flat, strict=True)
            self._flat = [np.where(ended[:, None], new, old) for new, old in pairs]
        return step

    def _plan_cuts(self, ended: Array) -> None:
        self._cuts[ended] = 0
        if self._in_step and 2 * ended.sum() > self._copies:
            length, self._in_step = int(self._ages.max()), False
            groups = length // _STAGGER if length >= SHORTEST_STAGGERED else 1
            self._cuts[ended] = np.arange(ended.sum()) % groups * length // groups

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:
        self._begin(secret_generator())  # Its seed would give the run's first episodes again.

    def footage(self) -> Film | None:
        return self._film

    def close(self) -> None:
        discard(self._env)
