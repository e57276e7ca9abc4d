"""Forward and backward passes that keep no graph for the caller: tensors in, arrays out.

On a default MLP and a minibatch, torch's bookkeeping costs several times the arithmetic, so the
chain rule is written out in NumPy. Any other module or device goes through autograd.
"""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np
import torch
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]
from torch import Tensor, nn

from ppmarl.arrays import Array
from ppmarl.nn.networks import Network

_thread_pools = functools.cache(ThreadpoolController)


def torch_threads_for_numpy() -> AbstractContextManager[object]:
    """Left alone, NumPy spreads a small product over every core, which slows it down."""
    limit: AbstractContextManager[object] = _thread_pools().limit(
        limits=torch.get_num_threads(), user_api="blas"
    )
    return limit


class Passes(Protocol):
    def trace(self, *inputs: Tensor) -> Array:
        """The pass that the next call of `gradient` goes back through."""

    def gradient(self, pull: Array) -> Tensor:
        """Of the mean over rows of `pull` · outputs, as one vector over the weights."""

    def slope(self, features: Tensor, action: Array, pull: Callable[[Array], Array]) -> Array:
        """Of each row's `pull(outputs)` · outputs, along its action."""


class Differentiable(Protocol):
    module: nn.Module

    def forward(self, *inputs: Tensor) -> Tensor: ...

    def gradient(self, row_losses: Tensor) -> Tensor: ...


class AutogradPasses:
    def __init__(self, owner: Differentiable) -> None:
        self._owner = owner

    def trace(self, *inputs: Tensor) -> Array:
        self._outputs = self._owner.forward(*inputs)
        return self._outputs.numpy(force=True)

    def gradient(self, pull: Array) -> Tensor:
        row_losses = self._outputs * torch.from_numpy(pull).to(self._outputs)
        return self._owner.gradient(row_losses.sum(dim=-1, keepdim=True))

    def slope(self, features: Tensor, action: Array, pull: Callable[[Array], Array]) -> Array:
        free = torch.from_numpy(action).to(features).requires_grad_()
        outputs = self._owner.module(features, free)
        back = torch.from_numpy(pull(outputs.numpy(force=True))).to(outputs)
        # As one number, since passing `back` to autograd would make it import SymPy.
        [slope] = torch.autograd.grad((outputs * back).sum(), free, materialize_grads=True)
        return slope.numpy(force=True)


def is_dense(module: nn.Module) -> bool:
    plain = type(module) is Network and not module.has_images
    return plain and all(x.requires_grad and x.is_cpu for x in module.parameters())


@functools.lru_cache(maxsize=64)
def _filled(shape: tuple[int, ...], value: float) -> Array:
    """NumPy's maximum is five times as fast against an array as against a number."""
    return np.full(shape, value, np.float32)


class DensePasses:
    """For a module that `is_dense`. It holds views of the weights, so it follows their updates."""

    def __init__(self, module: nn.Module) -> None:
        arrays = [parameter.detach().numpy() for parameter in module.parameters()]
        *self._hidden, self._last = zip(arrays[::2], arrays[1::2], strict=True)
        self._weights = arrays[::2]
        self._vector = np.concatenate([array.ravel() for array in arrays])
        parts = np.split(self._vector, np.cumsum([array.size for array in arrays])[:-1])
        self._parts = [part.reshape(x.shape) for part, x in zip(parts, arrays, strict=True)]
        self._traced: list[Array] = []

    def _forward(self, inputs: list[Array]) -> tuple[list[Array], Array]:
        """Each layer's input, and the outputs."""
        seen = [np.concatenate(inputs, axis=1) if len(inputs) > 1 else inputs[0]]
        for weight, bias in self._hidden:
            units = seen[-1].dot(weight.T)
            units += bias
            seen.append(np.maximum(units, _filled(units.shape, 0), out=units))
        weight, bias = self._last
        return seen, seen[-1].dot(weight.T) + bias

    def _back(self, pull: Array, layer: int, seen: Array) -> Array:
        through: Array = pull.dot(self._weights[layer])
        through *= seen > 0
        return through

    def trace(self, *inputs: Tensor) -> Array:
        self._traced, outputs = self._forward([tensor.numpy() for tensor in inputs])
        return outputs

    def gradient(self, pull: Array) -> Tensor:
        pull = pull / len(pull)
        ones = _filled(pull.shape[:1], 1)
        for layer in reversed(range(len(self._weights))):
            seen = self._traced[layer]
            pull.T.dot(seen, self._parts[2 * layer])
            ones.dot(pull, self._parts[2 * layer + 1])
            if layer:
                pull = self._back(pull, layer, seen)
        return torch.from_numpy(self._vector.copy())

    def slope(self, features: Tensor, action: Array, pull: Callable[[Array], Array]) -> Array:
        seen, outputs = self._forward([features.numpy(), action])
        back = pull(outputs)
        for layer in reversed(range(1, len(self._weights))):
            back = self._back(back, layer, seen[layer])
        slope: Array = back @ self._weights[0][:, -action.shape[1] :]
        return slope
