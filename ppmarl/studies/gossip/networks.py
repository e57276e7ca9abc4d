"""A small network for every agent of every run, in one array, so that they all step at once."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ppmarl.arrays import Array


class Networks:
    """Linear with no hidden layer, and otherwise a tanh MLP.

    `weights` is [runs, agents, d], in NumPy, as these are the vectors that agents gossip. Each
    network runs as so many `replicas`, to which autograd gives a gradient each.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        agents: int,
        rngs: Sequence[np.random.Generator],
        replicas: int = 1,
    ) -> None:
        # The features span a constant, so only the later layers have a bias, as their last row.
        shapes = [(a + (n > 0), b) for n, (a, b) in enumerate(itertools.pairwise(sizes))]
        # The paper starts at zero, where hidden layers get no gradient. The last layer can.
        starts = [
            [
                *(rng.normal(0, a**-0.5, a * b) for a, b in shapes[:-1]),
                np.zeros(np.prod(shapes[-1])),
            ]
            for rng in rngs
        ]
        self.weights = np.array([[np.concatenate(start)] * agents for start in starts], np.float32)
        self._replicas = np.repeat(self.weights[:, :, None], replicas, axis=2)
        flat = torch.from_numpy(self._replicas).flatten(0, 2)
        first, *later = (
            part.view(-1, *shape)
            for part, shape in zip(
                flat.split_with_sizes([a * b for a, b in shapes], 1), shapes, strict=True
            )
        )
        parts = [first, *(part for layer in later for part in (layer[:, :-1], layer[:, -1:]))]
        self.parameters = [part.detach().requires_grad_() for part in parts]

    def __call__(self, features: Array) -> Tensor:
        """[runs, agents or 1, replicas, rows, features] -> [all the replicas, rows, outputs]."""
        self._replicas[...] = self.weights[:, :, None]
        inputs = np.empty((*self._replicas.shape[:3], *features.shape[-2:]), np.float32)
        inputs[...] = features
        first, *later = self.parameters
        outputs = torch.from_numpy(inputs.reshape(-1, *features.shape[-2:])).bmm(first)
        for weight, bias in zip(later[::2], later[1::2], strict=True):
            outputs = bias.baddbmm(outputs.tanh(), weight)
        return outputs

    def flatten(self, gradients: Sequence[Tensor]) -> Array:
        """One for each of `parameters` -> [runs, agents, replicas, d]."""
        parts = [part.numpy().reshape(*self._replicas.shape[:3], -1) for part in gradients]
        return np.concatenate(parts, axis=-1)
