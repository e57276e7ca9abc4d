"""Forward and backward passes that hand plain tensors to the caller, and keep no graph for it.

On a default MLP, autograd's bookkeeping costs more than the arithmetic, so its chain rule is
written out. Any other module goes through autograd.
"""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor, nn

from ppmarl.learning.networks import Network

_through_relu = torch.ops.aten.threshold_backward.default


class Passes(Protocol):
    def run(self, *inputs: Tensor) -> Tensor: ...

    def trace(self, *inputs: Tensor) -> Tensor:
        """The pass that the next call of `gradient` goes back through."""

    def gradient(self, pull: Tensor) -> Tensor:
        """Of the mean over rows of `pull` · outputs, as one vector over the weights."""

    def slope(self, features: Tensor, action: Tensor, pull: Callable[[Tensor], Tensor]) -> Tensor:
        """Of each row's `pull(outputs)` · outputs, along its action."""


class Differentiable(Protocol):
    module: nn.Module

    def forward(self, *inputs: Tensor) -> Tensor: ...

    def gradient(self, row_losses: Tensor) -> Tensor: ...


class AutogradPasses:
    def __init__(self, owner: Differentiable) -> None:
        self._owner = owner

    @torch.no_grad()
    def run(self, *inputs: Tensor) -> Tensor:
        outputs: Tensor = self._owner.module(*inputs)
        return outputs

    def trace(self, *inputs: Tensor) -> Tensor:
        self._outputs = self._owner.forward(*inputs)
        return self._outputs.detach()

    def gradient(self, pull: Tensor) -> Tensor:
        return self._owner.gradient((self._outputs * pull).sum(dim=-1, keepdim=True))

    def slope(self, features: Tensor, action: Tensor, pull: Callable[[Tensor], Tensor]) -> Tensor:
        action = action.detach().requires_grad_()
        outputs = self._owner.module(features, action)
        [slope] = torch.autograd.grad(
            outputs, action, pull(outputs.detach()), materialize_grads=True
        )
        return slope


def is_dense(module: nn.Module) -> bool:
    plain = type(module) is Network and not module.has_images
    return plain and all(parameter.requires_grad for parameter in module.parameters())


class DensePasses:
    """For a module that `is_dense`. It holds views of the weights, so it follows their updates."""

    def __init__(self, module: nn.Module) -> None:
        parameters = [parameter.detach() for parameter in module.parameters()]
        self._weights = parameters[::2]
        self._layers = [(b, w.T) for w, b in zip(self._weights, parameters[1::2], strict=True)]
        self._vector = torch.cat([parameter.flatten() for parameter in parameters])
        parts = self._vector.split_with_sizes([parameter.numel() for parameter in parameters])
        self._parts = [part.view_as(x) for part, x in zip(parts, parameters, strict=True)]
        self._traced: list[Tensor] = []

    def _activations(self, *inputs: Tensor) -> list[Tensor]:
        """Each layer's input, then the outputs."""
        values = [torch.cat(inputs, dim=1) if len(inputs) > 1 else inputs[0]]
        for bias, transposed in self._layers:
            if len(values) > 1:
                values[-1].relu_()
            values.append(torch.addmm(bias, values[-1], transposed))
        return values

    def run(self, *inputs: Tensor) -> Tensor:
        return self._activations(*inputs)[-1]

    def trace(self, *inputs: Tensor) -> Tensor:
        self._traced = self._activations(*inputs)
        return self._traced[-1]

    def gradient(self, pull: Tensor) -> Tensor:
        for layer in reversed(range(len(self._layers))):
            seen = self._traced[layer]
            torch.mm(pull.T, seen, out=self._parts[2 * layer])
            torch.sum(pull, dim=0, out=self._parts[2 * layer + 1])
            if layer:
                pull = _through_relu(pull.mm(self._weights[layer]), seen, 0)
        return self._vector / len(pull)

    def slope(self, features: Tensor, action: Tensor, pull: Callable[[Tensor], Tensor]) -> Tensor:
        values = self._activations(features, action)
        back = pull(values[-1])
        for layer in reversed(range(1, len(self._layers))):
            back = _through_relu(back.mm(self._weights[layer]), values[layer], 0)
        return back.mm(self._weights[0][:, features.shape[1] :])
