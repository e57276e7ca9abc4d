"""An agent in the field: it acts, and logs its own experience for training later."""

import math
import operator
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from ppmarl.arrays import Array
from ppmarl.errors import TaskError
from ppmarl.runs.policy import Policy
from ppmarl.simulation.logs import SUFFIX, Log, write_log
from ppmarl.simulation.simulator import random_actions
from ppmarl.simulation.spaces import describe_agent


class Recorder:
    """Agents must agree on step ids: whole numbers that rise through each episode, never reused.

    With a `policy`, a share `exploration` of the actions is random; without one, all are.
    A policy's memory is cleared after a step that is recorded as terminated or truncated.
    """

    def __init__(
        self,
        agent: Any,
        observation_space: Any,
        action_space: Any,
        *,
        policy: Policy | None = None,
        exploration: float = 0.3,
        seed: int | None = None,
    ) -> None:
        self.spec = describe_agent(str(agent), observation_space, action_space)
        if policy and policy.actor(self.spec.name).spec.declared() != self.spec:
            raise TaskError(f"{agent}'s spaces differ from those that its policy was trained on")
        self._policy, self._exploration = policy, exploration
        self._rng = np.random.default_rng(seed)
        self._starting = True
        self._rows: list[tuple[Any, ...]] = []

    def act(self, observation: Any, info: Any = None) -> Any:
        """An action for this observation, as the environment takes it."""
        name = self.spec.name
        if self._policy:  # It sees every step, so that one with memory misses none.
            flat = self._policy.flatten(name, observation, info)
            chosen = self._policy.act({name: flat}, starting=np.array([self._starting]))[name]
            self._starting = False
            if self._rng.uniform() >= self._exploration:
                return self.spec.unflatten_actions(chosen)[0]
        flat = self.spec.flatten_observations([observation], [info])
        return self.spec.unflatten_actions(random_actions(self.spec, flat, self._rng))[0]

    def record(
        self,
        step_id: int,
        observation: Any,
        action: Any,
        reward: float,
        next_observation: Any,
        terminated: bool = False,
        truncated: bool = False,
        *,
        info: Any = None,
        next_info: Any = None,
    ) -> None:
        """`info` and `next_info` matter only where they hold the action mask."""
        try:
            seen = self.spec.flatten_observations(
                [observation, next_observation], [info, next_info]
            )
            numbers = self._numbers(action)
            if not math.isfinite(reward):
                raise ValueError(f"its reward is {reward}")
            row = (
                seen[0],
                numbers,
                float(reward),
                seen[1],
                True,
                bool(terminated),
                bool(truncated),
            )
            self._rows.append((operator.index(step_id), *row))
            self._starting = bool(terminated or truncated)
        except (TaskError, ValueError, TypeError, LookupError) as error:
            raise TaskError(
                f"cannot record step {step_id!r} for {self.spec.name}: {error}"
            ) from error

    def _numbers(self, action: Any) -> Array:
        self.spec.action.flatten([action])
        numbers = self.spec.action.numbers(action)
        if not np.isfinite(numbers).all():
            raise ValueError(f"its action is {action}")
        return numbers

    def record_absence(self, step_id: int) -> None:
        """The team took this step without this agent."""
        [blank] = self.spec.blank_observations(1)
        action = np.zeros(math.prod(self.spec.action.shape), np.float32)
        self._rows.append((operator.index(step_id), blank, action, 0.0, blank, False, False, False))

    def save(self, folder: str | Path) -> Path:
        """Write what was recorded since the last save to a new file in `folder`."""
        if not self._rows:
            raise TaskError(f"{self.spec.name} has recorded nothing since its last save")
        Path(folder).mkdir(parents=True, exist_ok=True)
        stem = re.sub(r"\W+", "_", self.spec.name)[:40]
        path = Path(folder) / f"{stem}-{os.urandom(6).hex()}{SUFFIX}"
        write_log(path, self.spec, Log(*map(np.array, zip(*self._rows, strict=True))))
        self._rows = []
        return path
