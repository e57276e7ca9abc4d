"""The IoV task as a PettingZoo environment: one copy of the batched core, a day an episode."""

from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from ppmarl.arrays import Array
from ppmarl.envs.iov.city import City, open_city
from ppmarl.envs.iov.core import IovSimulator
from ppmarl.envs.iov.network import HIGHEST_BID
from ppmarl.envs.iov.rules import IovRules
from ppmarl.envs.iov.task import IovTask
from ppmarl.simulation.simulator import Step
from ppmarl.simulation.single_env import SingleEnv, checked_rules


class IovEnv(SingleEnv[IovSimulator]):
    """Each step's infos give the slot's `demand` and mean `delay_ms`; both are 0 if it is empty."""

    metadata: ClassVar[dict[str, Any]] = {"name": "iov", "render_modes": []}
    render_mode = None

    def __init__(self, city: City) -> None:
        self.city = city
        self.state_space = spaces.Box(0, np.inf, city.network.centres.shape, np.float64)
        shapes = {x: zones.shape for x, zones in zip(city.names, city.network.covered, strict=True)}
        super().__init__(
            {agent: spaces.Box(0, np.inf, shape) for agent, shape in shapes.items()},
            {agent: spaces.Box(0, HIGHEST_BID, shape) for agent, shape in shapes.items()},
        )

    def _one_copy(self, seed: int | None) -> IovSimulator:
        return IovSimulator(self.city, copies=1, seed=seed, whole_days=True)

    def _info(self, step: Step) -> dict[str, Any]:
        return {
            "demand": self._simulator.served.item(),
            "delay_ms": self._simulator.mean_delay.item(),
        }

    def as_task(self) -> IovTask:
        return IovTask(self.city, self.agent_specs())

    def state(self) -> Array:
        """Each zone's demand, row by row from the south-west corner."""
        return np.array(self._simulator.demand[0])


def parallel_env(**rules: Any) -> IovEnv:
    """Make the task. The keywords are the fields of `IovRules`."""
    return IovEnv(open_city(checked_rules("iov", IovRules, rules)))
