"""DP-SGD with an episode as the unit, on Opacus's per-sample gradient and norm kernels.

Its kernels are called directly. Its wrappers take one row as the unit, and let NaN through.
"""

from dataclasses import dataclass
from typing import Any

import torch
from opacus.grad_sample import GradSampleModuleFastGradientClipping as Kernels
from opacus.validators import ModuleValidator
from torch import Tensor, nn

from ppmarl import randomness
from ppmarl.errors import ConfigError
from ppmarl.nn.optimisers import OptimiserSettings, flatten
from ppmarl.nn.trainable import USUAL_ADAM, Trainable

_NOISE_DRAWS = 4  # As Opacus's secure mode does: one draw's low bits can give it away.


@dataclass(frozen=True)
class Clipping:
    episode_steps: int
    norm: float
    """Taking an episode out moves the clipped sum by at most this; replacing one, by twice it."""
    multiplier: float
    expected_episodes: float


class PrivateTrainable(Trainable):
    """`input_widths` describes the module's inputs, for a trial run that shows it is safe."""

    def __init__(
        self,
        module: nn.Module,
        device: str,
        clipping: Clipping,
        input_widths: list[int],
        settings: OptimiserSettings = USUAL_ADAM,
    ) -> None:
        super().__init__(module, device, settings)
        self.clipping, self.steps = clipping, 0
        self.latest = torch.zeros_like(self.weights)
        """The last of its `steps` noised gradients."""
        self._layers = [
            layer
            for layer in module.modules()
            if any(parameter.requires_grad for parameter in layer.parameters(recurse=False))
        ]
        self._calls: list[tuple[nn.Module, Tensor, Any]] = []
        self._refuse_unsafe([torch.randn(3, width, device=device) for width in input_widths])

    def _refuse_unsafe(self, inputs: list[Tensor]) -> None:
        def refuse(reason: str) -> ConfigError:
            return ConfigError(f"dp sgd cannot train {type(self.module).__name__}: {reason}")

        for problem in ModuleValidator.validate(self.module, strict=False):
            raise refuse(str(problem).split(". ")[0])
        if any(True for _ in self.module.buffers()):
            raise refuse("it has buffers, which could keep raw data")
        for layer in self._layers:
            if type(layer) not in Kernels.GRAD_SAMPLERS:
                raise refuse(f"Opacus has no per-sample gradient for {type(layer).__name__}")
        rows = [tensor.requires_grad_() for tensor in inputs]
        outputs = self.forward(*rows)
        owned = [id(p) for layer, _, _ in self._calls for p in layer.parameters(recurse=False)]
        if len(set(owned)) != len(owned) or len(self._calls) != len(self._layers):
            raise refuse("each layer and weight must be used exactly once in a pass")
        if any(len(activations) != len(outputs) for _, activations, _ in self._calls):
            raise refuse("each layer must keep the rows along its first axis")
        mixed = (outputs[0] * torch.randn_like(outputs[0])).sum()
        if any(pull[1:].any() for pull in torch.autograd.grad(mixed, rows, materialize_grads=True)):
            raise refuse("one row's output depends on other rows")

    def forward(self, *inputs: Tensor) -> Tensor:
        def record(layer: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> Tensor:
            # The edge outlives an in-place activation, unless that acts on a view.
            output = output.clone()
            edge = torch.autograd.graph.get_gradient_edge(output)
            self._calls.append((layer, arguments[0].detach(), edge))
            return output

        self._calls = []
        hooks = [layer.register_forward_hook(record) for layer in self._layers]
        try:
            return super().forward(*inputs)
        finally:
            for hook in hooks:
                hook.remove()

    def clipped_sum(self, row_losses: Tensor) -> Tensor:
        """Over episodes, of each one's gradient cut to `clipping.norm`. A NaN one adds zero.

        It works in float64: where an episode's steps nearly cancel, float32 loses its norm.
        """
        steps = self.clipping.episode_steps
        episodes = len(row_losses) // steps
        calls, self._calls = self._calls, []
        pulls = torch.autograd.grad(row_losses.sum() / steps, [edge for _, _, edge in calls])
        squares = torch.zeros(episodes, dtype=torch.float64, device=row_losses.device)
        linear: list[tuple[nn.Linear, Tensor, Tensor]] = []
        whole: dict[Tensor, Tensor] = {}
        for (layer, activations, _), pull in zip(calls, pulls, strict=True):
            if type(layer) is nn.Linear:
                # Norms from Gram matrices: no episode's gradient is ever written out.
                pair = [x.reshape(episodes, -1, x.shape[-1]).double() for x in (activations, pull)]
                linear.append((layer, pair[0], pair[1]))
                norms = Kernels.NORM_SAMPLERS[nn.Linear](layer, pair[:1], pair[1]).values()
                # The most that rounding can have taken from their squares, even in float64.
                uncancelled = ((1 + pair[0].norm(dim=2)) * pair[1].norm(dim=2)).sum(dim=1)
                terms = pair[0].shape[1] ** 2 + layer.in_features + layer.out_features
                squares += terms * torch.finfo(torch.float64).eps * uncancelled.square()
            else:
                # The convolution kernel misreads channels-last memory.
                by_row = Kernels.GRAD_SAMPLERS[type(layer)](
                    layer, [activations.contiguous()], pull.contiguous()
                )
                for parameter, each in by_row.items():
                    whole[parameter] = each.reshape(episodes, steps, -1).sum(dim=1).double()
                norms = [whole[parameter].norm(dim=1) for parameter in by_row]
            squares += sum(norm.square() for norm in norms)
        factors = (self.clipping.norm / squares.sqrt()).clamp(max=1).nan_to_num(0.0)
        sound = squares.isfinite()
        keep: Any = slice(None) if sound.all() else sound
        sums = {parameter: factors[keep] @ each[keep] for parameter, each in whole.items()}
        for layer, activations, pull in linear:
            scaled = (pull[keep] * factors[keep, None, None]).flatten(0, 1)
            rows = activations[keep].flatten(0, 1)
            sums |= {layer.weight: scaled.T @ rows, layer.bias: scaled.sum(dim=0)}
        return flatten([sums[parameter] for parameter in self.parameters]).to(row_losses.dtype)

    def gradient(self, row_losses: Tensor) -> Tensor:
        clipping, total = self.clipping, self.clipped_sum(row_losses)
        self.steps += 1
        draws = randomness.normal(_NOISE_DRAWS * len(total)).reshape(_NOISE_DRAWS, -1)
        noise = total.new_tensor(draws.sum(axis=0) / _NOISE_DRAWS**0.5)
        noised = total + clipping.multiplier * clipping.norm * noise
        self.latest = noised / clipping.expected_episodes
        return self.latest.clone()
