"""The 6x6 gridworld of the ClippedGossip paper: rules for any batch, and a PettingZoo face."""

import functools
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from gymnasium import spaces
from msgspec import Meta, Struct

from ppmarl.arrays import Array
from ppmarl.simulation.simulator import Step
from ppmarl.simulation.single_env import ByAgent, SingleEnv, checked_rules

SIDE = 6
MOVES = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])
_FIRST_GOALS = [(3, 2), (3, 4), (2, 3), (1, 4)]  # Figura et al., 2021.


class Grid(Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    """Positions are integer arrays [..., agents, 2]."""

    agents: Annotated[int, Meta(ge=1, le=SIDE * SIDE)] = 4
    steps: Annotated[int, Meta(ge=1, le=10_000)] = 100
    crew: Annotated[int, Meta(ge=0)] = 0
    """The last `crew` agents share their costs of distance, each blind to its own along y."""

    def __post_init__(self) -> None:
        if self.crew == 1 or self.crew > self.agents:
            raise ValueError(f"a crew of {self.crew} is not between 2 and the {self.agents} agents")

    @functools.cached_property
    def goals(self) -> Array:
        # 11 is coprime to 36, so this visits every cell, and scatters them.
        others = (divmod(11 * index % SIDE**2, SIDE) for index in range(SIDE**2))
        return np.array(list(dict.fromkeys([*_FIRST_GOALS, *others]))[: self.agents])

    @functools.cached_property
    def _shares(self) -> Array:
        """[axis, whose distance, who pays]. Every distance is paid for once in all."""
        shares = np.tile(np.eye(self.agents), (2, 1, 1))
        if crew := self.crew:
            shares[:, -crew:, -crew:] = (
                np.ones((crew, crew)) / crew,
                (1 - np.eye(crew)) / (crew - 1),
            )
        return shares

    def start(self, rng: np.random.Generator, *batch: int) -> Array:
        return rng.integers(SIDE, size=(*batch, self.agents, 2))

    def step(self, positions: Array, actions: Array) -> tuple[Array, Array, Array]:
        """New positions, rewards [..., agents], and whether all are at their goals [...].

        As in the paper, distance is charged where an agent stood, and collisions where it lands.
        """
        moved = (positions + MOVES[actions]).clip(0, SIDE - 1)
        cells = moved[..., 0] * SIDE + moved[..., 1]
        collisions = (cells[..., None] == cells[..., None, :]).sum(axis=-1) - 1
        gaps = np.abs(positions - self.goals)
        rewards = -(gaps[..., 0] @ self._shares[0] + gaps[..., 1] @ self._shares[1] + collisions)
        return moved, rewards, (moved == self.goals).all(axis=(-2, -1))


class _Board:
    """One copy of the task, in the form that `SingleEnv` steps."""

    def __init__(self, grid: Grid, seed: int | None) -> None:
        self._grid, self._rng = grid, np.random.default_rng(seed)
        self.restart()

    def restart(self) -> None:
        self.positions, self.arrived, self._time = self._grid.start(self._rng), False, 0

    def observe(self) -> tuple[list[Array], Array]:
        agents = self._grid.agents
        seen = np.tile(self.positions, (agents, 1, 1))
        seen[np.diag_indices(agents)] = self._grid.goals
        offsets = ((seen - self.positions[:, None]) / (SIDE - 1)).astype(np.float32)
        return list(offsets.reshape(agents, 1, -1)), np.full((agents, 1), not self.arrived)

    def advance(self, actions: Sequence[Array]) -> Step:
        chosen = np.array(actions, int).ravel()
        self.positions, rewards, arrived = self._grid.step(self.positions, chosen)
        self.arrived, self._time = bool(arrived), self._time + 1
        ended = np.array([self.arrived or self._time == self._grid.steps])
        return Step(rewards[:, None], *self.observe(), ended, rewards[:, None])


class GridworldEnv(SingleEnv[_Board]):
    """An agent observes its offset to each agent, and in its own place, to its goal."""

    metadata: ClassVar[dict[str, Any]] = {"name": "gridworld", "render_modes": []}
    render_mode = None

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.state_space = spaces.Box(0, SIDE - 1, (2 * grid.agents,), np.int64)
        agents = [f"agent_{index}" for index in range(grid.agents)]
        super().__init__(
            {agent: spaces.Box(-1, 1, (2 * grid.agents,)) for agent in agents},
            {agent: spaces.Discrete(len(MOVES)) for agent in agents},
        )

    def _one_copy(self, seed: int | None) -> _Board:
        return _Board(self.grid, seed)

    def _info(self, step: Step) -> dict[str, Any]:
        return {}

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        observations, rewards, terminated, truncated, infos = super().step(actions)
        if self._simulator.arrived:  # The face takes every end for a time limit.
            terminated, truncated = truncated, terminated
        return observations, rewards, terminated, truncated, infos

    def state(self) -> Array:
        """Each agent's x and y."""
        return self._simulator.positions.flatten()


def parallel_env(**rules: Any) -> GridworldEnv:
    """Make the task. The keywords are the fields of `Grid`."""
    return GridworldEnv(checked_rules("gridworld", Grid, rules))
