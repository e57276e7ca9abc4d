"""The paper's square-activation network, evaluated as the quadratic form that it equals."""

import math
from collections.abc import Generator, Sequence
from dataclasses import replace

import numpy as np

from ppmarl.arrays import Array
from ppmarl.schemes.base import Term, Workload
from ppmarl.schemes.guarded import Hidden, total, weighted
from ppmarl.team.critics.base import (
    ERROR_CLIP,
    LARGEST_LINEAR_WEIGHT,
    Evaluation,
    GlobalCritic,
    Shape,
    SignOracle,
    Weights,
    alternating,
    signed_total,
    within_unit_l1,
)

_FORM_LEVELS = 16
_CURVATURE = 0.5
"""The quadratic part's bound, as a multiple of the plain sum's."""


def _value_bound(shape: Shape) -> float:
    return shape.inputs * shape.q_bound * (LARGEST_LINEAR_WEIGHT + _CURVATURE)


class QuadraticCritic(GlobalCritic):
    """Q = b·q + qᵀAq with A symmetric: one ciphertext product an input.

    A is rounded to a coarse grid when it is applied, so that a product with it is exact at a small
    scale. To keep the discount off A, agents send √γ q'.
    """

    def workload(self, rows: int) -> Workload:
        return replace(super().workload(rows), weight_bits=self._form_bits)

    @property
    def _form_limit(self) -> float:
        return _CURVATURE / (self.shape.inputs * self.shape.q_bound)

    @property
    def _form_bits(self) -> int:
        return math.ceil(math.log2(_FORM_LEVELS / self._form_limit) - 1e-9)

    def uploads(self, q: Array, q_next: Array, reward: Array) -> list[Array]:
        return super().uploads(q, math.sqrt(self.shape.discount) * q_next, reward)

    def terms(self) -> tuple[Term, ...]:
        return (Term(self.error_bound(_value_bound(self.shape)), inputs=2, scalars=1),)

    def evaluate(
        self, weights: Weights, uploads: Sequence[list[Hidden]], signs: SignOracle
    ) -> Generator[None, None, Evaluation]:
        yield from ()
        inputs, linear, step = self.gather(uploads), weights["linear"], 2.0**-self._form_bits
        form = np.trunc(weights["form"] / step) * step
        q, q_next, factor = inputs.q, inputs.q_next, -math.sqrt(self.shape.discount)
        pulls = [weighted(q, row) for row in form]
        inner = [pull + b for pull, b in zip(pulls, linear, strict=True)]
        # The next value needs no slopes, so the upper triangle is enough.
        upper = -np.triu(form) - np.triu(form, 1)
        inner_next = [weighted(q_next[i:], upper[i, i:]) + factor * b for i, b in enumerate(linear)]
        products = (x * y for x, y in zip(q + q_next, inner + inner_next, strict=True))

        def statistics(factors: list[Hidden]) -> list[Hidden]:
            pairs = zip(*np.triu_indices(len(q)), strict=True)
            return [*factors, *(factors[i] * q[j] for i, j in pairs)]

        slopes = [x + pull for x, pull in zip(inner, pulls, strict=True)]
        return Evaluation(total(products) + -inputs.reward, slopes, statistics=statistics)

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        return super().initial_weights(rng) | {"form": np.zeros((self.shape.inputs,) * 2)}

    def constrain(self, weights: Weights) -> Weights:
        limit = self._form_limit
        return super().constrain(weights) | {"form": weights["form"].clip(-limit, limit)}

    def statistic_bounds(self) -> Array:
        n = self.shape.inputs
        return np.repeat([1, self.shape.q_bound], [n, n * (n + 1) // 2])

    def gradient(self, weights: Weights, means: Array) -> Weights:
        n, bound = self.shape.inputs, self.shape.q_bound
        upper = np.zeros((n, n))
        upper[np.triu_indices(n)] = means[n:] * ERROR_CLIP * bound**2
        return {"linear": means[:n] * ERROR_CLIP * bound, "form": upper + np.triu(upper, 1).T}

    def step_sizes(self) -> dict[str, float]:
        return {"form": 1 / (self.shape.inputs * self.shape.q_bound**2)}


class LowRankCritic(GlobalCritic):
    """Q = b·q + Σ_k ±(c u_k·q)², signs alternating: its cost is linear in the inputs."""

    def __init__(self, shape: Shape, rank: int) -> None:
        super().__init__(shape)
        self.rank = rank
        self.gain = float(np.sqrt(_CURVATURE * shape.inputs / (rank * shape.q_bound)))

    def terms(self) -> tuple[Term, ...]:
        return (Term(self.error_bound(_value_bound(self.shape)), inputs=2, scalars=2),)

    def evaluate(
        self, weights: Weights, uploads: Sequence[list[Hidden]], signs: SignOracle
    ) -> Generator[None, None, Evaluation]:
        yield from ()
        inputs, linear, discount = self.gather(uploads), weights["linear"], self.shape.discount
        directions = self.gain * weights["directions"]
        units = [weighted(inputs.q, row) for row in directions]
        units_next = [weighted(inputs.q_next, np.sqrt(discount) * row) for row in directions]
        error = (
            weighted(inputs.q + inputs.q_next, np.concatenate([linear, -discount * linear]))
            + inputs.reward * -1.0
            + signed_total([unit * unit for unit in units])
            + -signed_total([unit * unit for unit in units_next])
        )
        pulls = 2 * alternating(self.rank) * directions.T
        slopes = [weighted(units, pull) + b for pull, b in zip(pulls, linear, strict=True)]

        def statistics(factors: list[Hidden]) -> list[Hidden]:
            return [*factors, *(factor * unit for unit in units for factor in factors)]

        return Evaluation(error, slopes, statistics=statistics)

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        """With a vector q, each square starts on one entry of every member's, after the first.

        That is V = Σ v_i + Σ_k ±(Σ_i u_ik)², whose local critics can learn any bilinear value.
        """
        n, size = self.shape.inputs, self.shape.q_size
        if size == 1:
            directions = rng.uniform(-0.5, 0.5, (self.rank, n)) / n
            return super().initial_weights(rng) | {"directions": directions}
        entries = np.arange(n) % size
        chosen = entries == 1 + np.arange(self.rank)[:, None] % (size - 1)
        return {"linear": 1.0 - chosen.any(axis=0), "directions": chosen / self.shape.agents}

    def constrain(self, weights: Weights) -> Weights:
        directions = within_unit_l1(weights["directions"], axis=1)
        return super().constrain(weights) | {"directions": directions}

    def statistic_bounds(self) -> Array:
        n = self.shape.inputs
        return np.repeat([1, self.gain * self.shape.q_bound], [n, self.rank * n])

    def gradient(self, weights: Weights, means: Array) -> Weights:
        n = self.shape.inputs
        moments = means * self.statistic_bounds() * ERROR_CLIP * self.shape.q_bound
        pulls = 2 * self.gain * alternating(self.rank)[:, None]
        return {"linear": moments[:n], "directions": pulls * moments[n:].reshape(self.rank, n)}

    def step_sizes(self) -> dict[str, float]:
        return {"directions": 1 / self.shape.inputs**2}
