"""The drone task as a PettingZoo environment: one copy of the batched core."""

from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from ppmarl.arrays import Array
from ppmarl.envs.drone.core import DISCRETE_MOVES, DroneSimulator
from ppmarl.envs.drone.recorded import open_demand
from ppmarl.envs.drone.rules import DroneRules
from ppmarl.envs.drone.task import DroneTask
from ppmarl.errors import TaskError
from ppmarl.simulation.simulator import Step
from ppmarl.simulation.single_env import SingleEnv, checked_rules


class DroneEnv(SingleEnv[DroneSimulator]):
    """Each step's `infos[agent]["covered"]` is how many users the team covers."""

    metadata: ClassVar[dict[str, Any]] = {
        "name": "drone",
        "render_modes": ["rgb_array"],
        "render_fps": 3,
    }

    def __init__(self, rules: DroneRules, render_mode: str | None = None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise TaskError(f"render_mode must be 'rgb_array' or None, got {render_mode!r}")
        self.rules, self._demand = rules, _ = open_demand(rules)
        self.render_mode = render_mode
        lowest, width = -1 if rules.step_seconds else 0, 2 * (rules.drones + rules.targets)
        self.state_space = spaces.Box(lowest, rules.side, (width,), np.float64)
        agents = [f"drone_{index}" for index in range(rules.drones)]
        super().__init__(
            {agent: spaces.Box(-1, 1, (rules.observation_width,)) for agent in agents},
            {
                agent: spaces.Discrete(len(DISCRETE_MOVES))
                if rules.discrete
                else spaces.Box(-1, 1, (2,))
                for agent in agents
            },
        )

    def _one_copy(self, seed: int | None) -> DroneSimulator:
        return DroneSimulator(self.rules, 1, seed, self._demand)

    def _info(self, step: Step) -> dict[str, Any]:
        return {"covered": int(self._simulator.covered().sum())}

    def as_task(self) -> DroneTask:
        return DroneTask(self.rules, self.agent_specs(), self._demand)

    def state(self) -> Array:
        """Drones' x, y, then targets' x, y, in metres. A user who is away reads -1, -1."""
        places = np.concatenate([self._simulator.drones, self._simulator.targets]).ravel()
        return np.where(np.isnan(places), -1 - 1j, places).view(float)

    def render(self) -> Array | None:
        if self.render_mode is None:
            return None
        from ppmarl.envs.drone.picture import draw

        return draw(self._simulator)


def parallel_env(*, render_mode: str | None = None, **rules: Any) -> DroneEnv:
    """Make the task. The keywords are the fields of `DroneRules`."""
    return DroneEnv(checked_rules("drone", DroneRules, rules), render_mode)
