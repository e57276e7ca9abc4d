"""The drone task as a PettingZoo environment: one copy of the batched core."""

from typing import Any, ClassVar

import msgspec
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from ppmarl.arrays import Array
from ppmarl.envs.drone.core import DISCRETE_MOVES, SIDE, STEPS, DroneBatch, DroneRules
from ppmarl.errors import TaskError

ByAgent = dict[str, Any]


class DroneEnv(ParallelEnv):  # type: ignore[misc]
    """Each step's `infos[agent]["covered"]` is what it adds to the score."""

    metadata: ClassVar[dict[str, Any]] = {
        "name": "drone",
        "render_modes": ["rgb_array"],
        "render_fps": 3,
    }

    def __init__(self, rules: DroneRules, render_mode: str | None = None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise TaskError(f"render_mode must be 'rgb_array' or None, got {render_mode!r}")
        self.rules = rules
        self.render_mode = render_mode
        self.possible_agents = [f"drone_{index}" for index in range(rules.drones)]
        self.agents: list[str] = []
        self.state_space = spaces.Box(0, SIDE, (2 * (rules.drones + rules.targets),), np.float64)
        self.observation_spaces = {
            agent: spaces.Box(-1, 1, (rules.observation_width,)) for agent in self.possible_agents
        }
        self.action_spaces: ByAgent = {
            agent: spaces.Discrete(len(DISCRETE_MOVES))
            if rules.discrete
            else spaces.Box(-1, 1, (2,))
            for agent in self.possible_agents
        }
        self._batch = DroneBatch(rules, copies=1, seed=None)

    def observation_space(self, agent: str) -> Any:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        if seed is None:
            self._batch.restart()
        else:
            self._batch = DroneBatch(self.rules, copies=1, seed=seed)
        self.agents = list(self.possible_agents)
        return self._observations(), {agent: {} for agent in self.agents}

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        agents = self.agents
        if not agents:
            raise TaskError("the episode is over or has not begun: call reset()")
        step = self._batch.advance([self._checked(agent, actions.get(agent)) for agent in agents])
        over = bool(step.ended[0])
        if over:
            self.agents = []
        return (
            self._observations(),
            dict(zip(agents, step.rewards[:, 0].tolist(), strict=True)),
            dict.fromkeys(agents, False),
            dict.fromkeys(agents, over),
            {agent: {"covered": int(step.points[0, 0])} for agent in agents},
        )

    def _checked(self, agent: str, action: Any) -> Array:
        if self.rules.discrete:
            if action not in self.action_spaces[agent]:
                raise TaskError(
                    f"{agent} needs an action in {self.action_spaces[agent]}: {action!r}"
                )
        elif np.shape(action) != (2,) or not np.isfinite(action).all():
            raise TaskError(f"{agent} needs an action of two finite numbers: {action!r}")
        return np.reshape(action, (1, -1))

    def _observations(self) -> ByAgent:
        flat, _ = self._batch.observe()
        return {
            agent: rows[0, : self.rules.observation_width]
            for agent, rows in zip(self.possible_agents, flat, strict=True)
        }

    def state(self) -> Array:
        """Drones' x, y, then targets' x, y, in metres."""
        return np.concatenate([self._batch.drones, self._batch.targets]).view(float).ravel()

    def render(self) -> Array | None:
        if self.render_mode is None:
            return None
        from ppmarl.envs.drone.picture import draw

        caption = f"step {self._batch.time} of {STEPS}"
        return draw(self._batch.drones[:, 0], self._batch.targets[:, 0], caption)


def parallel_env(*, render_mode: str | None = None, **rules: Any) -> DroneEnv:
    """Make the task. The keywords are the fields of `DroneRules`."""
    plain = {key: x.item() if isinstance(x, np.generic) else x for key, x in rules.items()}
    try:
        return DroneEnv(msgspec.convert(plain, DroneRules), render_mode)
    except msgspec.ValidationError as error:
        known = ", ".join(DroneRules.__struct_fields__)
        raise TaskError(f"drone task: {error}; it takes {known}") from error
