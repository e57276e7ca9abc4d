"""From an actor's raw outputs to actions.

Inside the library an action is numbers in [−1, 1], or one-hot choices. A head also maps that to
and from what the environment takes.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from ppmarl.simulation.spaces import Field

_FORBIDDEN = -1e9
_WIDEST_ANGLE = 0.99 * math.pi / 2


class Head(nn.Module, ABC):
    @abstractmethod
    def greedy(self, outputs: Tensor, mask: Tensor) -> Tensor: ...

    @abstractmethod
    def relaxed(self, outputs: Tensor, mask: Tensor, generator: torch.Generator) -> Tensor:
        """An action that a gradient can pass through."""

    @abstractmethod
    def explore(
        self, outputs: Tensor, mask: Tensor, level: float, generator: torch.Generator
    ) -> Tensor:
        """An infinite level draws uniformly."""

    @abstractmethod
    def to_env(self, action: Tensor) -> Tensor: ...

    @abstractmethod
    def from_env(self, action: Tensor) -> Tensor: ...


def _uniform(like: Tensor, generator: torch.Generator) -> Tensor:
    # Drawn on the CPU, so that one generator state serves every device.
    return torch.rand(like.shape, generator=generator).to(like.device)


class BoxHead(Head):
    """Linear between finite bounds. Elsewhere a tangent, which reaches about 64 from the base."""

    slope: Tensor
    intercept: Tensor
    base: Tensor
    open_ended: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, field: Field) -> None:
        super().__init__()
        low, high = field.bounds()
        has_low, has_high = np.isfinite(low), np.isfinite(high)
        bottom, top = np.where(has_low, low, 0), np.where(has_high, high, 0)
        closed = has_low & has_high
        first = np.where(closed, bottom, np.where(has_low, 0, -_WIDEST_ANGLE))
        last = np.where(closed, top, np.where(has_high, 0, _WIDEST_ANGLE))
        self.whole = bool(np.issubdtype(field.dtype, np.integer))
        self.any_open = not closed.all()
        buffers = {
            "slope": (last - first) / 2,
            "intercept": (last + first) / 2,
            "base": bottom + top,
            "low": low,
            "high": high,
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)
        self.register_buffer("open_ended", torch.tensor(~closed), persistent=False)

    def greedy(self, outputs: Tensor, mask: Tensor) -> Tensor:
        return outputs.tanh()

    def relaxed(self, outputs: Tensor, mask: Tensor, generator: torch.Generator) -> Tensor:
        return outputs.tanh()

    def explore(
        self, outputs: Tensor, mask: Tensor, level: float, generator: torch.Generator
    ) -> Tensor:
        if level == math.inf:
            return 2 * _uniform(outputs, generator) - 1
        noise = torch.randn(outputs.shape, generator=generator).to(outputs.device)
        return (outputs.tanh() + level * noise).clamp(-1, 1)

    def to_env(self, action: Tensor) -> Tensor:
        value = self.intercept + self.slope * action
        if self.any_open:
            value = torch.where(self.open_ended, self.base + value.tan(), value)
        return (value.round() if self.whole else value).clamp(self.low, self.high)

    def from_env(self, action: Tensor) -> Tensor:
        value = torch.where(self.open_ended, (action - self.base).atan(), action)
        return ((value - self.intercept) / self.slope).nan_to_num(0.0).clamp(-1, 1)


class ChoiceHead(Head):
    starts: Tensor

    def __init__(self, field: Field) -> None:
        super().__init__()
        self.sizes = list(field.sizes)
        self.register_buffer("starts", torch.tensor(field.starts), persistent=False)

    def _groups(self, values: Tensor) -> list[Tensor]:
        return list(values.split_with_sizes(self.sizes, dim=-1))

    def _picks(self, scores: Tensor) -> Tensor:
        return torch.stack([group.argmax(dim=-1) for group in self._groups(scores)], dim=-1)

    def _one_hot(self, picks: Tensor) -> Tensor:
        columns = [
            picks[..., index, None] == torch.arange(size, device=picks.device)
            for index, size in enumerate(self.sizes)
        ]
        return torch.cat(columns, dim=-1).float()

    def greedy(self, outputs: Tensor, mask: Tensor) -> Tensor:
        return self._one_hot(self._picks(outputs.masked_fill(mask == 0, _FORBIDDEN)))

    def relaxed(self, outputs: Tensor, mask: Tensor, generator: torch.Generator) -> Tensor:
        """Straight-through Gumbel-softmax."""
        gumbel = -(-_uniform(outputs, generator).clamp_min(1e-20).log()).log()
        logits = (outputs + gumbel).masked_fill(mask == 0, _FORBIDDEN)
        soft = torch.cat([_softmax(group) for group in self._groups(logits)], dim=-1)
        return self._one_hot(self._picks(logits)) + soft - soft.detach()

    def explore(
        self, outputs: Tensor, mask: Tensor, level: float, generator: torch.Generator
    ) -> Tensor:
        """A uniformly drawn legal action, with a chance of a third of the level."""
        at_random = _uniform(outputs[..., :1], generator) < level / 3
        return self.greedy(torch.where(at_random, _uniform(outputs, generator), outputs), mask)

    def alternatives(self, action: Tensor) -> Tensor:
        """[rows, width] -> [width, rows, width]: the action with each choice made in turn."""
        groups = torch.repeat_interleave(torch.tensor(self.sizes, device=action.device))
        chosen = torch.eye(len(groups), device=action.device)
        return torch.where(groups[:, None, None] == groups, chosen[:, None], action)

    def to_env(self, action: Tensor) -> Tensor:
        return self._picks(action) + self.starts

    def from_env(self, action: Tensor) -> Tensor:
        return self._one_hot(action.long() - self.starts)


def _softmax(logits: Tensor) -> Tensor:
    # Torch's kernel is several times slower along a short last axis than along the first.
    return logits.transpose(0, -1).contiguous().softmax(dim=0).transpose(0, -1)


def make_head(field: Field) -> Head:
    return ChoiceHead(field) if field.kind == "choice" else BoxHead(field)
