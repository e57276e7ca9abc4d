"""Experience as an agent collects it, and as its networks take it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ppmarl.arrays import Array
from ppmarl.simulation.spaces import AgentSpec


class Transitions(NamedTuple):
    """One row a step. A row's number is the only thing about it that a team shares."""

    observation: Array
    action: Array
    reward: Array
    next_observation: Array
    present: Array
    """The agent acted in this row."""
    continuing: Array
    """Its next state has a value."""
    cover: Array
    """The part of `reward` that only hides it from teammates."""


def blank_transitions(spec: AgentSpec, *shape: int) -> Transitions:
    observations = (*shape, spec.observation_width)
    return Transitions(
        np.zeros(observations, spec.observation_dtype),
        np.zeros((*shape, spec.action.width), np.float32),
        np.zeros(shape, np.float64),
        np.zeros(observations, spec.observation_dtype),
        np.zeros(shape, bool),
        np.zeros(shape, bool),
        np.zeros(shape, np.float64),
    )


def row_bytes(spec: AgentSpec) -> int:
    return sum(column.nbytes for column in blank_transitions(spec, 1))


class Rollout(NamedTuple):
    """Consecutive steps of every copy of the task. Each array is [steps, copies, ...]."""

    steps: Transitions
    starting: Array
    """The team's episode starts with this step."""
    ended: Array

    @property
    def rows(self) -> Transitions:
        """The same, step after step along one axis."""
        return Transitions(*(x.reshape(self.ended.size, *x.shape[2:]) for x in self.steps))


class Batch(NamedTuple):
    """Rows as the networks take them. `present` and `continuing` are [rows, 1]."""

    features: Tensor
    mask: Tensor
    action: Tensor
    next_features: Tensor
    next_mask: Tensor
    present: Tensor
    continuing: Tensor

    def split(self, parts: int) -> Iterator["Batch"]:
        return map(Batch._make, zip(*(column.tensor_split(parts) for column in self), strict=True))
