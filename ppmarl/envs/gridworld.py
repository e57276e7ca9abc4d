"""The 6x6 gridworld of the ClippedGossip paper: rules for any batch, and a PettingZoo face."""

import functools
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np
from gymnasium import spaces
from msgspec import Meta, Struct
from pettingzoo import ParallelEnv

from ppmarl.arrays import Array
from ppmarl.errors import TaskError

SIDE = 6
MOVES = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])
_FIRST_GOALS = [(3, 2), (3, 4), (2, 3), (1, 4)]  # Figura et al., 2021.

ByAgent = dict[str, Any]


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


class GridworldEnv(ParallelEnv):  # type: ignore[misc]
    """An agent observes its offsets to its goal and to each other agent, in units of 5 cells."""

    metadata: ClassVar[dict[str, Any]] = {"name": "gridworld", "render_modes": []}
    render_mode = None

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.possible_agents = [f"agent_{index}" for index in range(grid.agents)]
        self.agents: list[str] = []
        self.state_space = spaces.Box(0, SIDE - 1, (2 * grid.agents,), np.int64)
        self.observation_spaces = {
            agent: spaces.Box(-1, 1, (2 * grid.agents,)) for agent in self.possible_agents
        }
        self.action_spaces: ByAgent = {x: spaces.Discrete(len(MOVES)) for x in self.possible_agents}
        self._rng = np.random.default_rng()
        self._positions, self._time = grid.start(self._rng), 0

    def observation_space(self, agent: str) -> Any:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self._positions, self._time = self.grid.start(self._rng), 0
        self.agents = list(self.possible_agents)
        return self._observations(), {agent: {} for agent in self.agents}

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        agents = self.agents
        if not agents:
            raise TaskError("the episode is over or has not begun: call reset()")
        for agent in agents:
            if (action := actions.get(agent)) not in self.action_spaces[agent]:
                raise TaskError(f"{agent} needs an action from 0 to {len(MOVES) - 1}: {action!r}")
        chosen = np.array([actions[agent] for agent in agents], int)
        self._positions, rewards, arrived = self.grid.step(self._positions, chosen)
        self._time += 1
        late = not arrived and self._time == self.grid.steps
        if arrived or late:
            self.agents = []
        return (
            self._observations(),
            dict(zip(agents, map(float, rewards), strict=True)),
            dict.fromkeys(agents, bool(arrived)),
            dict.fromkeys(agents, late),
            {agent: {} for agent in agents},
        )

    def _observations(self) -> ByAgent:
        """An agent's goal takes the place of the agent itself."""
        seen = np.tile(self._positions, (self.grid.agents, 1, 1))
        seen[np.diag_indices(self.grid.agents)] = self.grid.goals
        offsets = ((seen - self._positions[:, None]) / (SIDE - 1)).astype(np.float32)
        return dict(zip(self.possible_agents, offsets.reshape(self.grid.agents, -1), strict=True))

    def state(self) -> Array:
        """Each agent's x and y."""
        return self._positions.flatten()


def parallel_env(**rules: Any) -> GridworldEnv:
    """Make the task. The keywords are the fields of `Grid`."""
    plain = {key: x.item() if isinstance(x, np.generic) else x for key, x in rules.items()}
    try:
        return GridworldEnv(msgspec.convert(plain, Grid))
    except msgspec.ValidationError as error:
        known = ", ".join(Grid.__struct_fields__)
        raise TaskError(f"gridworld task: {error}; it takes {known}") from error
