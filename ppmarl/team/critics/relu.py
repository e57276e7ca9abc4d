"""The paper's interactive critic: a ReLU network whose signs the agents read, blinded.

Q = b·q + f(q) − f(0), where f adds and subtracts its last layer's units in turn; a ReLU's own
weights can carry any output weight's size. A layer's last column is its bias, in units of the
bound on q. Rows of L1 norm up to 1 keep every unit within that bound.
"""

import itertools
from collections.abc import Generator, Sequence

import numpy as np

from ppmarl import randomness
from ppmarl.arrays import Array
from ppmarl.schemes.base import Term
from ppmarl.schemes.guarded import Hidden, weighted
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

BLINDING_BITS = 16
_UNITS_PER_DECOY = 2


class ReluCritic(GlobalCritic):
    def __init__(self, shape: Shape, hidden: Sequence[int]) -> None:
        super().__init__(shape)
        self.sign_rounds = len(hidden)
        self._shapes = {
            f"layer{depth}": (units, fan_in + 1)
            for depth, (fan_in, units) in enumerate(itertools.pairwise([shape.inputs, *hidden]))
        }
        self._hidden = tuple(hidden)

    def terms(self) -> tuple[Term, ...]:
        bound, depth = self.shape.q_bound, len(self._hidden)
        value = bound * (self.shape.inputs * LARGEST_LINEAR_WEIGHT + 2 * max(self._hidden))
        error = Term(self.error_bound(value), inputs=depth + 1, scalars=depth, vectors=depth)
        blinded = Term(bound * 2**BLINDING_BITS, inputs=depth, scalars=depth, vectors=depth)
        deep_statistic = Term(bound, inputs=depth + 2, scalars=depth - 1, vectors=depth)
        return (error, blinded, deep_statistic) if depth > 1 else (error, blinded)

    def _affine(self, layer: Array, inputs: list[Hidden]) -> list[Hidden]:
        return [weighted(inputs, row[:-1]) + row[-1] * self.shape.q_bound for row in layer]

    def evaluate(
        self, weights: Weights, uploads: Sequence[list[Hidden]], signs: SignOracle
    ) -> Generator[None, None, Evaluation]:
        inputs, linear, discount = self.gather(uploads), weights["linear"], self.shape.discount
        layers = [weights[name] for name in self._shapes]
        activations, following, masks = [inputs.q], inputs.q_next, []
        for layer in layers:
            # ReLU commutes with a positive factor, so the last layer can carry the discount.
            factor = discount if layer is layers[-1] else 1.0
            real = self._affine(layer, activations[-1]) + self._affine(factor * layer, following)
            decoys = self._affine(_decoy_layer(layer), activations[-1])
            answers = yield from signs(real + decoys)
            units = [mask * unit for mask, unit in zip(answers, real, strict=False)]
            masks.append(answers[: len(layer)])
            activations.append(units[: len(layer)])
            following = units[len(layer) :]
        error = (
            weighted(inputs.q + inputs.q_next, np.concatenate([linear, -discount * linear]))
            + inputs.reward * -1.0
            + signed_total(activations[-1])
            + -signed_total(following)
            + -(1 - discount) * self._at_rest(layers)[0]
        )
        deltas, pulls = self._backward(layers, masks)

        def statistics(factors: list[Hidden]) -> list[Hidden]:
            clipped = factors[-1]
            moments = [*factors, *(delta * factor for delta in deltas[0] for factor in factors)]
            for layer_deltas, below in zip(deltas[1:], activations[1:], strict=False):
                columns = [*(clipped * unit for unit in below), clipped]
                moments += [delta * column for delta in layer_deltas for column in columns]
            return moments

        slopes = [pull + b for pull, b in zip(pulls, linear, strict=True)]
        return Evaluation(error, slopes, statistics=statistics)

    def _backward(
        self, layers: list[Array], masks: list[list[Hidden]]
    ) -> tuple[list[list[Hidden]], list[Hidden]]:
        """∂f/∂z for each layer (the last without its alternating signs), and ∂f/∂q."""
        deltas = [masks[-1]]
        signed = [*layers[:-1], alternating(len(layers[-1]))[:, None] * layers[-1]]
        for depth in reversed(range(len(layers))):
            pulls = [weighted(deltas[0], column) for column in signed[depth][:, :-1].T]
            if depth:
                deltas.insert(
                    0, [m * pull for m, pull in zip(masks[depth - 1], pulls, strict=True)]
                )
        return deltas, pulls

    def _at_rest(self, layers: list[Array]) -> tuple[float, list[Array]]:
        """f(0), and its gradient for each layer."""
        columns, units = [], np.zeros(self.shape.inputs)
        for layer in layers:
            columns.append(np.append(units, self.shape.q_bound))
            units = np.maximum(layer @ columns[-1], 0)
        pull = alternating(len(units))
        value, gradients = float(pull @ units), []
        for layer, column in zip(reversed(layers), reversed(columns), strict=True):
            delta = pull * (layer @ column > 0)
            gradients.append(np.outer(delta, column))
            pull = delta @ layer[:, :-1]
        return value, gradients[::-1]

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        layers = {
            name: rng.uniform(-0.5, 0.5, size) / size[1] for name, size in self._shapes.items()
        }
        for layer in layers.values():
            layer[:, -1] *= 0.2  # Put the kinks where most values lie.
        return self.constrain(super().initial_weights(rng) | layers)

    def constrain(self, weights: Weights) -> Weights:
        layers = {name: within_unit_l1(weights[name], axis=1) for name in self._shapes}
        for name in list(layers)[1:]:
            layers[name] = within_unit_l1(layers[name], axis=0)  # Keeps each ∂f/∂z within ±1.
        return super().constrain(weights) | layers

    def factors(self, member: int, error: Array, q: Array) -> list[Array]:
        """The last member also sends the error alone, for the biases."""
        return [*super().factors(member, error, q), error][: self.factor_count(member)]

    def factor_count(self, member: int) -> int:
        return self.shape.q_size + (member == self.shape.agents - 1)

    def statistic_bounds(self) -> Array:
        first, *deeper = self._shapes.values()
        bounds = [np.ones((first[0] + 1) * first[1])]
        for units, columns in deeper:
            bounds.append(np.tile([*[self.shape.q_bound] * (columns - 1), 1], units))
        return np.concatenate(bounds)

    def gradient(self, weights: Weights, means: Array) -> Weights:
        n = self.shape.inputs
        moments, mean_error = means * ERROR_CLIP * self.shape.q_bound, means[n] * ERROR_CLIP
        _, at_rest = self._at_rest([weights[name] for name in self._shapes])
        ends = np.cumsum([n + 1, *(units * columns for units, columns in self._shapes.values())])
        blocks = [
            x.reshape(r.shape) for x, r in zip(np.split(moments, ends)[1:], at_rest, strict=False)
        ]
        blocks[-1] = alternating(len(blocks[-1]))[:, None] * blocks[-1]
        return {"linear": moments[:n]} | {
            name: block - mean_error * rest
            for name, block, rest in zip(self._shapes, blocks, at_rest, strict=True)
        }

    def step_sizes(self) -> dict[str, float]:
        return {name: 1 / (units * columns) for name, (units, columns) in self._shapes.items()}


def _decoy_layer(layer: Array) -> Array:
    """Rows that look like the layer's own: its weights, shuffled down each column."""
    order = randomness.uniform(layer.size).reshape(layer.shape).argsort(axis=0)
    shuffled = np.take_along_axis(layer, order, axis=0)[: -(-len(layer) // _UNITS_PER_DECOY)]
    return within_unit_l1(shuffled, axis=1)
