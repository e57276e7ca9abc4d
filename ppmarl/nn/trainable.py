"""A module with its optimiser and its slowly following target."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from ppmarl.arrays import State
from ppmarl.config import USUAL_ADAM, Optimising
from ppmarl.errors import ConfigError
from ppmarl.nn.optimisers import start_optimiser
from ppmarl.nn.passes import AutogradPasses, DensePasses, Passes, is_dense


def _gather(module: nn.Module) -> tuple[list[nn.Parameter], Tensor]:
    """Make the trainable parameters views of one vector, so that each update is one kernel."""
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    if not parameters:
        raise ConfigError(f"{type(module).__name__} has no trainable parameters")
    vector = nn.utils.parameters_to_vector(parameters).detach()
    nn.utils.vector_to_parameters(vector, parameters)
    return parameters, vector


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


class Trainable:
    def __init__(self, module: nn.Module, device: str, optimising: Optimising = USUAL_ADAM) -> None:
        self.module = module.to(device)
        self.target = copy.deepcopy(self.module).eval()
        self.parameters, self.weights = _gather(self.module)
        _, self.target_weights = _gather(self.target)
        self.target.requires_grad_(False)
        self._buffers = list(zip(self.target.buffers(), self.module.buffers(), strict=True))
        shapes = [parameter.shape for parameter in self.parameters]
        self._optimiser = start_optimiser(optimising, self.weights, shapes)
        self._by_autograd = AutogradPasses(self)
        self.by_hand = DensePasses(self.module) if is_dense(self.module) else None

    @property
    def passes(self) -> Passes:
        """Through torch while something watches its operations, as a FLOP counter does."""
        if self.by_hand and not is_in_torch_dispatch_mode():
            return self.by_hand
        return self._by_autograd

    def forward(self, *inputs: Tensor) -> Tensor:
        """The pass whose gradient the next `gradient` call takes."""
        outputs: Tensor = self.module(*inputs)
        return outputs

    def gradient(self, row_losses: Tensor) -> Tensor:
        """Of the losses' mean, as one vector."""
        parts = torch.autograd.grad(row_losses.mean(), self.parameters, materialize_grads=True)
        return flatten(parts)

    def step(self, row_losses: Tensor, learning_rate: float) -> None:
        self.descend(self.gradient(row_losses), learning_rate)

    def descend(self, gradient: Tensor, learning_rate: float) -> None:
        self._optimiser.descend(gradient, learning_rate)

    def move_target(self, rate: float) -> None:
        self.target_weights.lerp_(self.weights, rate)
        for target, current in self._buffers:
            target.copy_(current)

    def _tensors(self) -> dict[str, Tensor]:
        return {
            **{f"online.{name}": tensor for name, tensor in self.module.state_dict().items()},
            **{f"target.{name}": tensor for name, tensor in self.target.state_dict().items()},
            **self._optimiser.tensors(),
        }

    def state_dict(self) -> State:
        return {name: tensor.numpy(force=True) for name, tensor in self._tensors().items()}

    def load_state_dict(self, state: State) -> None:
        tensors = self._tensors()
        if {n: tuple(t.shape) for n, t in tensors.items()} != {
            n: a.shape for n, a in state.items()
        }:
            raise ConfigError(
                f"{type(self.module).__name__} does not match the checkpoint's network"
            )
        for name, tensor in tensors.items():
            tensor.copy_(torch.from_numpy(state[name]))
