"""What a global critic tells the agents and the coordinator to do.

A critic holds no weights, so both sides build the same one; the coordinator alone has weights.
Every critic has Q(0) = 0, so agents mark a terminal state by sending q' = 0.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ppmarl.arrays import Array
from ppmarl.schemes.base import Term, Workload
from ppmarl.schemes.guarded import Hidden, total

Weights = dict[str, Array]
LARGEST_LINEAR_WEIGHT = 2.0
ERROR_CLIP = 1.0
"""A release counts a row's TD error as no larger than this."""


@dataclass(frozen=True)
class Shape:
    agents: int
    q_size: int
    q_bound: float
    reward_bound: float
    discount: float

    @property
    def inputs(self) -> int:
        return self.agents * self.q_size


@dataclass(frozen=True)
class Inputs:
    """A team's encrypted batch, with one entry of `q` and `q_next` for each input."""

    q: list[Hidden]
    q_next: list[Hidden]
    reward: Hidden


@dataclass(frozen=True)
class Evaluation:
    error: Hidden
    slopes: list[Hidden] = field(default_factory=list)
    """∂Q/∂q for each input, where it depends on the row."""
    plain_slopes: list[float] = field(default_factory=list)
    statistics: Callable[[list[Hidden]], list[Hidden]] = list
    """From the agents' release factors, the vectors whose row means give the gradient."""


SignOracle = Callable[[list[Hidden]], Generator[None, None, list[Hidden]]]
"""Asks the agents which pre-activations are positive, and gives encrypted 0/1 masks."""


class GlobalCritic(ABC):
    """The defaults suit a learned critic that multiplies ciphertexts."""

    sign_rounds = 0
    hidden_slopes = True

    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    @abstractmethod
    def terms(self) -> tuple[Term, ...]:
        """The results that it asks a scheme for; the TD error comes first."""

    @abstractmethod
    def evaluate(
        self, weights: Weights, uploads: Sequence[list[Hidden]], signs: SignOracle
    ) -> Generator[None, None, Evaluation]:
        """The team's TD error e = Q(q) − γ Q(q') − r, and its slopes."""

    def workload(self, rows: int) -> Workload:
        return Workload(max(self.upload_bounds()), self.terms(), rows)

    def error_bound(self, value_bound: float) -> float:
        return 2 * value_bound + self.shape.reward_bound

    def uploads(self, q: Array, q_next: Array, reward: Array) -> list[Array]:
        """What one agent encrypts, from [rows, q_size], [rows, q_size] and [rows]."""
        return [*q.T, *q_next.T, reward / self.shape.agents]

    def upload_bounds(self) -> list[float]:
        shape = self.shape
        return [*[shape.q_bound] * (2 * shape.q_size), shape.reward_bound / shape.agents]

    def gather(self, uploads: Sequence[list[Hidden]]) -> Inputs:
        size = self.shape.q_size
        return Inputs(
            q=[vector for upload in uploads for vector in upload[:size]],
            q_next=[vector for upload in uploads for vector in upload[size:-1]],
            reward=total(upload[-1] for upload in uploads),
        )

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        """Every critic starts at, or near, the plain sum."""
        return {"linear": np.ones(self.shape.inputs)}

    def constrain(self, weights: Weights) -> Weights:
        """The nearest weights within the bounds that the key was made for."""
        return weights | {"linear": weights["linear"].clip(0, LARGEST_LINEAR_WEIGHT)}

    @abstractmethod
    def statistic_bounds(self) -> Array:
        """The most that one row can add to each released sum."""

    def factors(self, member: int, error: Array, q: Array) -> list[Array]:
        """What one agent encrypts for a release, each within ±1. `error` is already within ±1."""
        return list(error * q.T / self.shape.q_bound)

    def factor_count(self, member: int) -> int:
        return self.shape.q_size

    @abstractmethod
    def gradient(self, weights: Weights, means: Array) -> Weights:
        """Of half the mean squared TD error, from the statistics' means over their bounds."""

    def step_sizes(self) -> dict[str, float]:
        """Learning rates of the weights that need one other than the common rate, as multiples."""
        return {}

    def descend(self, weights: Weights, means: Array, learning_rate: float) -> Weights:
        gradient, sizes = self.gradient(weights, means), self.step_sizes()
        return self.constrain(
            {
                name: weight - learning_rate * sizes.get(name, 1) * gradient[name]
                for name, weight in weights.items()
            }
        )


def within_unit_l1(matrix: Array, axis: int) -> Array:
    shrunk: Array = matrix / np.maximum(np.abs(matrix).sum(axis=axis, keepdims=True), 1)
    return shrunk


def signed_total(vectors: Sequence[Hidden]) -> Hidden:
    """Add the first, subtract the second, add the third, and so on."""
    return total(-vector if index % 2 else vector for index, vector in enumerate(vectors))


def alternating(count: int) -> Array:
    """The signs of `signed_total`."""
    return np.resize([1.0, -1.0], count)
