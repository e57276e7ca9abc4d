"""A module with its optimiser and its slowly following target."""

import copy

import torch
from torch import Tensor, nn

from ppmarl.arrays import State
from ppmarl.errors import ConfigError
from ppmarl.nn.optimisers import OPTIMISERS, OptimiserSettings, flatten, gather

USUAL_ADAM = OptimiserSettings()


def _learned(module: nn.Module) -> list[nn.Parameter]:
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    if not parameters:
        raise ConfigError(f"{type(module).__name__} has no trainable parameters")
    return parameters


class Trainable:
    """A `module`, its optimiser, and a `target` copy that follows it slowly."""

    def __init__(
        self, module: nn.Module, device: str, settings: OptimiserSettings = USUAL_ADAM
    ) -> None:
        self.module = module.to(device)
        self.target = copy.deepcopy(self.module).eval()
        self.parameters = _learned(self.module)
        self._optimiser = OPTIMISERS[settings.optimiser](self.parameters, betas=settings.adam_betas)
        self.weights, self.target_weights = self._optimiser.weights, gather(_learned(self.target))
        self.target.requires_grad_(False)
        self._buffers = list(zip(self.target.buffers(), self.module.buffers(), strict=True))

    def forward(self, *inputs: Tensor) -> Tensor:
        """The pass whose gradient the next `step` takes."""
        outputs: Tensor = self.module(*inputs)
        return outputs

    def gradient(self, row_losses: Tensor) -> Tensor:
        """Of the losses' mean, as one vector."""
        parts = torch.autograd.grad(row_losses.mean(), self.parameters, materialize_grads=True)
        return flatten(parts)

    def step(self, row_losses: Tensor, learning_rate: float, most_norm: float = 0) -> None:
        """Lower the mean of the losses, with the gradient cut to `most_norm` if that is given."""
        gradient = self.gradient(row_losses)
        if most_norm:
            gradient *= most_norm / gradient.norm().clamp_min(most_norm)
        self.apply(gradient, learning_rate)

    def apply(self, gradient: Tensor, learning_rate: float) -> None:
        self._optimiser.apply(gradient, learning_rate)

    def move_target(self, rate: float) -> None:
        """Move the target's weights this share of the way to the module's."""
        self.target_weights.lerp_(self.weights, rate)
        for target, current in self._buffers:
            target.copy_(current)

    def scale_outputs(self, factor: float) -> None:
        """Through the last linear layer, which is exact where that gives the outputs."""
        for module in (self.module, self.target):
            for layer in [x for x in module.modules() if isinstance(x, nn.Linear)][-1:]:
                for parameter in layer.parameters():
                    parameter.detach().mul_(factor)

    def _tensors(self) -> dict[str, Tensor]:
        return {
            **{f"online.{name}": tensor for name, tensor in self.module.state_dict().items()},
            **{f"target.{name}": tensor for name, tensor in self.target.state_dict().items()},
            **self._optimiser.tensors,
        }

    def state_dict(self) -> State:
        return {name: tensor.numpy(force=True) for name, tensor in self._tensors().items()}

    def load_state_dict(self, state: State) -> None:
        tensors = self._tensors()
        shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
        if shapes != {name: array.shape for name, array in state.items()}:
            raise ConfigError(
                f"{type(self.module).__name__} does not match the checkpoint's network"
            )
        for name, tensor in tensors.items():
            tensor.copy_(torch.from_numpy(state[name]))
