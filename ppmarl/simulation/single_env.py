"""One copy of a batched task, as a PettingZoo environment."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar

import msgspec
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from ppmarl.arrays import Array
from ppmarl.errors import TaskError
from ppmarl.simulation.simulator import Step
from ppmarl.simulation.spaces import AgentSpec, describe_agent

ByAgent = dict[str, Any]


class Lockstep(Protocol):
    """Copies whose agents all play until a time limit."""

    def restart(self) -> None: ...

    def observe(self) -> tuple[list[Array], Array]: ...

    def advance(self, actions: Sequence[Array]) -> Step:
        """One step, with no restart after the last."""


Core = TypeVar("Core", bound=Lockstep)
Rules = TypeVar("Rules", bound=msgspec.Struct)


class SingleEnv(ParallelEnv, ABC, Generic[Core]):  # type: ignore[misc]
    def __init__(self, observation_spaces: ByAgent, action_spaces: ByAgent) -> None:
        self.observation_spaces, self.action_spaces = observation_spaces, action_spaces
        self.possible_agents = list(action_spaces)
        self.agents: list[str] = []
        self._simulator = self._one_copy(None)

    @abstractmethod
    def _one_copy(self, seed: int | None) -> Core: ...

    @abstractmethod
    def _info(self, step: Step) -> dict[str, Any]: ...

    def observation_space(self, agent: str) -> Any:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self.action_spaces[agent]

    def agent_specs(self) -> list[AgentSpec]:
        return [
            describe_agent(agent, self.observation_spaces[agent], self.action_spaces[agent])
            for agent in self.possible_agents
        ]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        if seed is None:
            self._simulator.restart()
        else:
            self._simulator = self._one_copy(seed)
        self.agents = list(self.possible_agents)
        return self._observations(), {agent: {} for agent in self.agents}

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        agents = self.agents
        if not agents:
            raise TaskError("the episode is over or has not begun: call reset()")
        step = self._simulator.advance(
            [self._checked(agent, actions.get(agent)) for agent in agents]
        )
        over = bool(step.ended[0])
        if over:
            self.agents = []
        return (
            self._observations(),
            dict(zip(agents, step.rewards[:, 0].tolist(), strict=True)),
            dict.fromkeys(agents, False),
            dict.fromkeys(agents, over),
            {agent: self._info(step) for agent in agents},
        )

    def _checked(self, agent: str, action: Any) -> Array:
        space = self.action_spaces[agent]
        if isinstance(space, spaces.Discrete):
            if action not in space:
                raise TaskError(f"{agent} needs an action in {space}: {action!r}")
        elif np.shape(action) != space.shape or not np.isfinite(action).all():
            raise TaskError(
                f"{agent} needs an action of {space.shape[0]} finite numbers: {action!r}"
            )
        return np.reshape(action, (1, -1))

    def _observations(self) -> ByAgent:
        flat, _ = self._simulator.observe()
        return {
            agent: rows[0, : self.observation_spaces[agent].shape[0]]
            for agent, rows in zip(self.possible_agents, flat, strict=True)
        }


def checked_rules(task: str, kind: type[Rules], given: Mapping[str, Any]) -> Rules:
    """A task's keywords, as its record of rules."""

    def plain(value: Any) -> Any:
        return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)

    try:
        return msgspec.convert(msgspec.to_builtins(given, enc_hook=plain), kind)
    except msgspec.ValidationError as error:
        known = ", ".join(kind.__struct_fields__)
        raise TaskError(f"{task} task: {error}; it takes {known}") from error
