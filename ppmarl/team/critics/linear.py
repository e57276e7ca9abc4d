"""The critics that need no product of ciphertexts: Q = Σ q, and Q = Σ w q."""

from collections.abc import Generator, Sequence

import numpy as np

from ppmarl.arrays import Array
from ppmarl.schemes.base import Term
from ppmarl.schemes.guarded import Hidden, total, weighted
from ppmarl.team.critics.base import (
    ERROR_CLIP,
    LARGEST_LINEAR_WEIGHT,
    Evaluation,
    GlobalCritic,
    SignOracle,
    Weights,
)


class SumCritic(GlobalCritic):
    """Each agent sends its own share of the TD error, and the coordinator only adds."""

    hidden_slopes = False

    def terms(self) -> tuple[Term, ...]:
        return (Term(self.error_bound(self.shape.inputs * self.shape.q_bound)),)

    def uploads(self, q: Array, q_next: Array, reward: Array) -> list[Array]:
        return [(q - self.shape.discount * q_next).sum(axis=1) - reward / self.shape.agents]

    def upload_bounds(self) -> list[float]:
        return [self.terms()[0].bound / self.shape.agents]

    def evaluate(
        self, weights: Weights, uploads: Sequence[list[Hidden]], signs: SignOracle
    ) -> Generator[None, None, Evaluation]:
        yield from ()
        error = total(share for [share] in uploads)
        return Evaluation(error, plain_slopes=[1.0] * self.shape.inputs)

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        return {}

    def constrain(self, weights: Weights) -> Weights:
        return weights

    def statistic_bounds(self) -> Array:
        return np.empty(0)

    def gradient(self, weights: Weights, means: Array) -> Weights:
        return {}


class LinearCritic(GlobalCritic):
    hidden_slopes = False

    def terms(self) -> tuple[Term, ...]:
        value_bound = self.shape.inputs * self.shape.q_bound * LARGEST_LINEAR_WEIGHT
        return (Term(self.error_bound(value_bound), scalars=1),)

    def evaluate(
        self, weights: Weights, uploads: Sequence[list[Hidden]], signs: SignOracle
    ) -> Generator[None, None, Evaluation]:
        yield from ()
        inputs, linear = self.gather(uploads), weights["linear"]
        error = weighted(
            [*inputs.q, *inputs.q_next, inputs.reward],
            np.concatenate([linear, -self.shape.discount * linear, [-1]]),
        )
        return Evaluation(error, plain_slopes=linear.tolist())

    def statistic_bounds(self) -> Array:
        return np.ones(self.shape.inputs)

    def gradient(self, weights: Weights, means: Array) -> Weights:
        return {"linear": means * ERROR_CLIP * self.shape.q_bound}
