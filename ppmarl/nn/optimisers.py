"""From a gradient to a step, on weights that are gathered in one vector."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ppmarl.arrays import Array
from ppmarl.config import Optimising

_WIDEST_ROTATION = 128
_RECENT_GRADIENTS, _TURN_EVERY = 12, 32


class Adam:
    def __init__(self, weights: Tensor, betas: tuple[float, float]) -> None:
        self._weights, self._betas = weights, betas
        self.moments = torch.zeros_like(weights), torch.zeros_like(weights)
        self.steps = weights.new_zeros(())
        self._one = weights.new_ones(())  # Adding a Python number takes thrice as long.

    def descend(self, gradient: Tensor, learning_rate: float) -> None:
        first, second = self.moments
        # Adam's own kernel: its wrappers take several times as long, and import the compiler.
        torch._fused_adam_(
            [self._weights], [gradient], [first], [second], [],
            [self.steps.add_(self._one)],
            lr=learning_rate, beta1=self._betas[0], beta2=self._betas[1],
            weight_decay=0.0, eps=1e-8, amsgrad=False, maximize=False,
        )  # fmt: skip

    def tensors(self) -> dict[str, Tensor]:
        return {"adam.1": self.moments[0], "adam.2": self.moments[1], "adam.steps": self.steps}


class _Layer:
    """A linear layer's part of `Soap`. Its arguments are views of the whole vectors."""

    def __init__(self, gradient: Array, step: Array, first: Array, second: Array) -> None:
        self._gradient, self._step, self._first, self._second = gradient, step, first, second
        self.recent = np.zeros((_RECENT_GRADIENTS, *gradient.shape), np.float32)
        self.bases = [np.eye(side, dtype=np.float32) for side in gradient.shape]

    def _turn(self) -> None:
        """Move to the recent gradients' eigenvectors, and take Adam's moments along."""
        sides = np.hstack(list(self.recent)), np.vstack(list(self.recent)).T
        # NumPy solves in double precision. In single, as torch would, dead units can make it fail.
        bases = [np.linalg.eigh(np.nan_to_num(side @ side.T))[1] for side in sides]
        left, right = (new.T @ old for new, old in zip(bases, self.bases, strict=True))
        self._first[:] = left @ self._first @ right.T
        self._second[:] = left**2 @ self._second @ right.T**2
        for old, new in zip(self.bases, bases, strict=True):
            old[:] = new

    def rotate_gradient(self, steps: int) -> None:
        self.recent[steps % _RECENT_GRADIENTS] = self._gradient
        if steps % _TURN_EVERY == 0:
            self._turn()
        left, right = self.bases
        left.T.dot(self._gradient).dot(right, self._gradient)

    def rotate_step_back(self) -> None:
        left, right = self.bases
        left.dot(self._step).dot(right.T, self._step)


def _linear_layers(shapes: list[torch.Size]) -> Iterator[Array]:
    """The places of each matrix in the vector, with those of its bias as a last column."""
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    places = np.split(np.arange(ends[-1]), ends[:-1])
    for n, shape in enumerate(shapes):
        if len(shape) == 2 and max(shape) <= _WIDEST_ROTATION:
            bias = places[n + 1 : n + 2] if shapes[n + 1 : n + 2] == [shape[:1]] else []
            yield np.column_stack([places[n].reshape(shape), *bias])


class Soap:
    """Adam, run in the eigenvectors of each linear layer's gradients (Vyas et al., 2024).

    A layer's inputs are correlated, so Adam on single weights crawls along most directions.
    Wide layers, and all other weights, get plain Adam.
    """

    def __init__(
        self, weights: Tensor, betas: tuple[float, float], shapes: list[torch.Size]
    ) -> None:
        self._weights = weights
        self._gradient, self._step = torch.zeros(2, len(weights))
        self._adam = Adam(self._step, betas)
        vectors = [x.numpy() for x in (self._gradient, self._step, *self._adam.moments)]
        self._gradient_array, self._step_array = vectors[:2]
        self._order = np.arange(len(weights))
        self._layers = []
        for places in _linear_layers(shapes):
            span = slice(places.min(), places.max() + 1)
            self._order[span] = places.ravel()
            self._layers.append(_Layer(*(x[span].reshape(places.shape) for x in vectors)))
        self._order_back = self._order.argsort()

    def descend(self, gradient: Tensor, learning_rate: float) -> None:
        self._gradient_array[:] = gradient.numpy(force=True).take(self._order)
        steps = int(self._adam.steps)
        for layer in self._layers:
            layer.rotate_gradient(steps)
        self._step_array.fill(0)
        self._adam.descend(self._gradient, learning_rate)
        for layer in self._layers:
            layer.rotate_step_back()
        step = torch.from_numpy(self._step_array.take(self._order_back))
        self._weights.add_(step.to(self._weights.device))

    def tensors(self) -> dict[str, Tensor]:
        return self._adam.tensors() | {
            f"soap.{index}.{place}": torch.from_numpy(array)
            for index, layer in enumerate(self._layers)
            for place, array in enumerate((layer.recent, *layer.bases))
        }


def start_optimiser(choice: Optimising, weights: Tensor, shapes: list[torch.Size]) -> Adam | Soap:
    if choice.name == "soap":
        return Soap(weights, choice.betas, shapes)
    return Adam(weights, choice.betas)
