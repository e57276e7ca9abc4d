"""Adam and SOAP, on weights that are gathered in one vector so that a step is a few kernels."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal

import torch
from msgspec import Struct
from torch import Tensor, nn

from ppmarl.config import Count, Fraction, Positive

_WIDEST_ROTATION = 128
_RECENT_GRADIENTS, _TURN_EVERY = 12, 32
_EPSILON = 1e-8


class OptimiserSettings(Struct, frozen=True, kw_only=True):
    """The optimiser, its learning rates and their decay."""

    optimiser: Literal["adam", "soap"] = "adam"
    actor_lr: Positive = 3e-3
    critic_lr: Positive = 5e-3
    adam_betas: tuple[Fraction, Fraction] = (0.9, 0.999)
    decay_updates: Count = 600

    def decay(self, update: int) -> float:
        """The share of each rate in use: all for half of `decay_updates`, then down to a tenth."""
        return min(max(2 * (1 - update / self.decay_updates), 0.1), 1.0)


def flatten(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def gather(parameters: Sequence[Tensor]) -> Tensor:
    """Make the parameters views of one vector."""
    vector = flatten(parameters).detach()
    nn.utils.vector_to_parameters(vector, parameters)
    return vector


class Adam(torch.optim.Optimizer):
    """Kingma and Ba, 2015, for one group of parameters. Torch's own imports its compiler."""

    def __init__(
        self, params: Iterable[Tensor], lr: float = 1e-3, betas: tuple[float, float] = (0.9, 0.999)
    ) -> None:
        self.parameters = list(params)
        super().__init__(self.parameters, {"lr": lr, "betas": betas})
        self.weights = gather(self.parameters)
        self._first, self._second = self.weights.new_zeros(2, len(self.weights))
        self._steps = torch.zeros(())
        self.state[self.parameters[0]] = {
            "adam.1": self._first, "adam.2": self._second, "adam.steps": self._steps
        }  # fmt: skip

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise ValueError(f"{type(self).__name__} takes one group of parameters")
        self.param_groups.append(self.defaults | param_group)

    @property
    def tensors(self) -> dict[str, Tensor]:
        """Its whole state, by name."""
        tensors: dict[str, Tensor] = self.state[self.parameters[0]]
        return tensors

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for name, tensor in state_dict["state"][0].items():
            self.tensors[name].copy_(tensor)
        self.param_groups[0] |= {key: state_dict["param_groups"][0][key] for key in self.defaults}

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        parts = (torch.zeros_like(x) if x.grad is None else x.grad for x in self.parameters)
        self.apply(flatten(parts), self.param_groups[0]["lr"])
        return loss

    def apply(self, gradient: Tensor, rate: float) -> None:
        """A step, given the gradient as one vector."""
        divisor, size = self._moved(gradient, rate)
        self.weights.addcdiv_(self._first, divisor, value=size)

    def _moved(self, gradient: Tensor, rate: float) -> tuple[Tensor, float]:
        """Move the moments. The step is then `size` times the first moment over the divisor."""
        steps, (beta1, beta2) = int(self._steps) + 1, self.param_groups[0]["betas"]
        self._steps.fill_(steps)
        self._first.lerp_(gradient, 1 - beta1)
        self._second.lerp_(gradient * gradient, 1 - beta2)
        correction = math.sqrt(1 - beta2**steps)
        divisor = self._second.sqrt().add_(_EPSILON * correction)
        return divisor, -rate * correction / (1 - beta1**steps)


class _Layer:
    """A linear layer's part of `Soap`. Its arguments are views of the whole vectors."""

    def __init__(self, work: Tensor, first: Tensor, second: Tensor) -> None:
        self._work, self._first, self._second = work, first, second
        self.recent = work.new_zeros(_RECENT_GRADIENTS, *work.shape)
        self._slots = self.recent.unbind()
        self.bases = [torch.eye(side, device=work.device) for side in work.shape]
        self._transposed = [basis.T for basis in self.bases]

    def _turn(self) -> None:
        """Move to the recent gradients' eigenvectors, and take Adam's moments along."""
        sides = torch.cat(self._slots, dim=1), torch.cat(self._slots).T
        # In single precision, dead units can make the solver fail.
        bases = [torch.linalg.eigh((x @ x.T).nan_to_num().double())[1].float() for x in sides]
        left, right = (new.T @ old for new, old in zip(bases, self.bases, strict=True))
        self._first.copy_(left @ self._first @ right.T)
        self._second.copy_(left.square() @ self._second @ right.T.square())
        for old, new in zip(self.bases, bases, strict=True):
            old.copy_(new)

    def rotate(self, steps: int) -> None:
        self._slots[steps % _RECENT_GRADIENTS].copy_(self._work)
        if steps % _TURN_EVERY == 0:
            self._turn()
        torch.mm(self._transposed[0].mm(self._work), self.bases[1], out=self._work)

    def rotate_back(self) -> None:
        torch.mm(self.bases[0].mm(self._work), self._transposed[1], out=self._work)


def _linear_layers(shapes: list[torch.Size]) -> Iterator[Tensor]:
    """The places of each matrix in the vector, with those of its bias as a last column."""
    sizes = [shape.numel() for shape in shapes]
    places = torch.arange(sum(sizes)).split_with_sizes(sizes)
    for n, shape in enumerate(shapes):
        if len(shape) == 2 and max(shape) <= _WIDEST_ROTATION:
            bias = places[n + 1 : n + 2] if shapes[n + 1 : n + 2] == [shape[:1]] else ()
            yield torch.column_stack([places[n].reshape(shape), *bias])


class Soap(Adam):
    """Adam, run in the eigenvectors of each linear layer's gradients (Vyas et al., 2024).

    A layer's inputs are correlated, so Adam on single weights crawls along most directions.
    Wide layers, and all other weights, get plain Adam.
    """

    def __init__(
        self, params: Iterable[Tensor], lr: float = 1e-3, betas: tuple[float, float] = (0.9, 0.999)
    ) -> None:
        super().__init__(params, lr, betas)
        self._work, order = torch.zeros_like(self.weights), torch.arange(len(self.weights))
        self._layers = []
        for index, places in enumerate(_linear_layers([x.shape for x in self.parameters])):
            span = slice(int(places.min()), int(places.max()) + 1)
            order[span] = places.ravel()
            views = (x[span].view(places.shape) for x in (self._work, self._first, self._second))
            self._layers.append(layer := _Layer(*views))
            for place, tensor in enumerate((layer.recent, *layer.bases)):
                self.tensors[f"soap.{index}.{place}"] = tensor
        self._order = order.to(self.weights.device)

    def apply(self, gradient: Tensor, rate: float) -> None:
        torch.index_select(gradient, 0, self._order, out=self._work)
        steps = int(self._steps)
        for layer in self._layers:
            layer.rotate(steps)
        divisor, size = self._moved(self._work, rate)
        torch.div(self._first, divisor, out=self._work)
        for layer in self._layers:
            layer.rotate_back()
        self.weights.index_add_(0, self._order, self._work, alpha=size)


OPTIMISERS = {"adam": Adam, "soap": Soap}
