"""A small network for every agent of every run, in one array, so that they all step at once."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from ppmarl.arrays import Array


class Networks:
    """Linear with no hidden layer, and otherwise a tanh MLP. `weights` is [runs, agents, d].

    Inputs are [runs, 1, copies, features]: all agents see the same state.
    """

    def __init__(
        self, sizes: Sequence[int], agents: int, rngs: Sequence[np.random.Generator]
    ) -> None:
        # The features span a constant, so only the later layers have a bias, as their last row.
        self._shapes = [(a + (n > 0), b) for n, (a, b) in enumerate(itertools.pairwise(sizes))]
        self._ends = list(itertools.accumulate(a * b for a, b in self._shapes))
        self.weights = np.zeros((len(rngs), agents, self._ends[-1]), np.float32)
        self._layers = self._split(self.weights)
        # The paper starts at zero, where hidden layers get no gradient. The last layer can.
        for layer in self._layers[:-1]:
            inputs = layer.shape[-2]
            layer[...] = [rng.normal(0, inputs**-0.5, (1, *layer.shape[2:])) for rng in rngs]

    def _split(self, flat: Array) -> list[Array]:
        return [
            flat[..., end - a * b : end].reshape(*flat.shape[:-1], a, b)
            for end, (a, b) in zip(self._ends, self._shapes, strict=True)
        ]

    def forward(self, features: Array) -> tuple[Array, list[Array]]:
        """Outputs [runs, agents, copies, outputs], and each layer's input, for the gradients."""
        inputs, outputs = [features], features @ self._layers[0]
        for layer in self._layers[1:]:
            inputs.append(hidden := np.ones((*outputs.shape[:-1], layer.shape[-2]), np.float32))
            np.tanh(outputs, out=hidden[..., :-1])
            outputs = hidden @ layer
        return outputs, inputs

    def gradients(self, inputs: list[Array], slopes: Array) -> Array:
        """Of slopes · outputs, for each copy: [runs, agents, copies, d]."""
        flat = np.empty((*slopes.shape[:-1], self._ends[-1]), np.float32)
        parts = self._split(flat)
        for index, slope in self._backward(inputs, slopes):
            np.multiply(inputs[index][..., None], slope[..., None, :], out=parts[index])
        return flat

    def ascend(self, inputs: list[Array], slopes: Array) -> None:
        """Add the gradient of slopes · outputs, summed over the copies."""
        for index, slope in list(self._backward(inputs, slopes)):
            self._layers[index] += inputs[index].mT @ slope

    def _backward(self, inputs: list[Array], slopes: Array) -> Iterator[tuple[int, Array]]:
        for index in range(len(self._layers) - 1, 0, -1):
            yield index, slopes
            slopes = ((slopes @ self._layers[index].mT) * (1 - inputs[index] ** 2))[..., :-1]
        yield 0, slopes
