"""From an actor's raw outputs to actions.

Inside the library an action is numbers in [−1, 1], or one-hot choices. A head also maps that to
and from what the environment takes.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from ppmarl.simulation.fields import Field

_FORBIDDEN = -1e9
_MOST_ALTERNATIVES = 32
_WIDEST_ANGLE = 0.99 * math.pi / 2


class Head(nn.Module, ABC):
    """Randomness comes from NumPy, since torch's generator keeps only 32 bits of its seed."""

    spread_width = 0
    """How many log standard deviations `sample` takes."""
    is_tanh = False
    """`greedy` and `relaxed` are just the tanh of the outputs."""

    @abstractmethod
    def greedy(self, outputs: Tensor, mask: Tensor) -> Tensor: ...

    @abstractmethod
    def relaxed(self, outputs: Tensor, mask: Tensor, rng: Generator) -> Tensor:
        """An action that a gradient can pass through."""

    @abstractmethod
    def explore(self, outputs: Tensor, mask: Tensor, level: float, rng: Generator) -> Tensor:
        """An infinite level draws uniformly."""

    @abstractmethod
    def sample(self, outputs: Tensor, log_std: Tensor, mask: Tensor, rng: Generator) -> Tensor:
        """A draw from the policy: one-hot choices, or Gaussian numbers before their tanh."""

    @abstractmethod
    def log_prob_and_entropy(
        self, outputs: Tensor, log_std: Tensor, mask: Tensor, draw: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Of `sample`'s distribution: [..., width] -> [...] each."""

    @abstractmethod
    def from_draw(self, draw: Tensor) -> Tensor:
        """The action that a draw stands for."""

    def relaxed_value(self, action: Tensor, value: Callable[[Tensor], Tensor]) -> Tensor:
        """`value(action)`, [rows, any], with the best slope to be had along a relaxed action."""
        return value(action)

    @abstractmethod
    def to_env(self, action: Tensor) -> Tensor: ...

    @abstractmethod
    def from_env(self, action: Tensor) -> Tensor: ...


def _uniform(like: Tensor, rng: Generator) -> Tensor:
    return torch.from_numpy(rng.random(like.shape, np.float32)).to(like.device)


def _normal(like: Tensor, rng: Generator) -> Tensor:
    return torch.from_numpy(rng.standard_normal(like.shape, np.float32)).to(like.device)


def _gumbel(like: Tensor, rng: Generator) -> Tensor:
    return -(-_uniform(like, rng).clamp_min(1e-20).log()).log()


class BoxHead(Head):
    """Linear between finite bounds. Elsewhere a tangent, which reaches about 64 from the base."""

    is_tanh = True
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
        self.spread_width = field.width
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

    def relaxed(self, outputs: Tensor, mask: Tensor, rng: Generator) -> Tensor:
        return outputs.tanh()

    def explore(self, outputs: Tensor, mask: Tensor, level: float, rng: Generator) -> Tensor:
        if level == math.inf:
            return 2 * _uniform(outputs, rng) - 1
        return (outputs.tanh() + level * _normal(outputs, rng)).clamp(-1, 1)

    def sample(self, outputs: Tensor, log_std: Tensor, mask: Tensor, rng: Generator) -> Tensor:
        return outputs + log_std.exp() * _normal(outputs, rng)

    def log_prob_and_entropy(
        self, outputs: Tensor, log_std: Tensor, mask: Tensor, draw: Tensor
    ) -> tuple[Tensor, Tensor]:
        log_scale = log_std.sum(dim=-1) + self.spread_width * math.log(2 * math.pi) / 2
        log_prob = -((draw - outputs) / log_std.exp()).square().sum(dim=-1) / 2 - log_scale
        return log_prob, (log_scale + self.spread_width / 2).expand_as(log_prob)

    def from_draw(self, draw: Tensor) -> Tensor:
        return draw.tanh()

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

    def relaxed(self, outputs: Tensor, mask: Tensor, rng: Generator) -> Tensor:
        """Straight-through Gumbel-softmax."""
        logits = (outputs + _gumbel(outputs, rng)).masked_fill(mask == 0, _FORBIDDEN)
        soft = torch.cat([_softmax(group) for group in self._groups(logits)], dim=-1)
        return self._one_hot(self._picks(logits)) + soft - soft.detach()

    def explore(self, outputs: Tensor, mask: Tensor, level: float, rng: Generator) -> Tensor:
        """A uniformly drawn legal action, with a chance of a third of the level."""
        at_random = _uniform(outputs[..., :1], rng) < level / 3
        return self.greedy(torch.where(at_random, _uniform(outputs, rng), outputs), mask)

    def sample(self, outputs: Tensor, log_std: Tensor, mask: Tensor, rng: Generator) -> Tensor:
        return self.greedy(outputs + _gumbel(outputs, rng), mask)

    def log_prob_and_entropy(
        self, outputs: Tensor, log_std: Tensor, mask: Tensor, draw: Tensor
    ) -> tuple[Tensor, Tensor]:
        # Options go on the first axis, for the reason given in _softmax.
        logits = outputs.masked_fill(mask == 0, _FORBIDDEN).movedim(-1, 0).contiguous()
        logs = torch.cat([x.log_softmax(dim=0) for x in logits.split_with_sizes(self.sizes)])
        return (logs * draw.movedim(-1, 0)).sum(dim=0), -(logs.exp() * logs).sum(dim=0)

    def from_draw(self, draw: Tensor) -> Tensor:
        return draw

    def relaxed_value(self, action: Tensor, value: Callable[[Tensor], Tensor]) -> Tensor:
        """Among a few choices, the slope is what each one is really worth.

        A curved critic's own slope at a one-hot corner can point away from the best choice.
        """
        if action.shape[1] > _MOST_ALTERNATIVES:
            return value(action)
        with torch.no_grad():
            worth = torch.stack([value(x) for x in self.alternatives(action)], dim=1)
        return (action[..., None] * worth).sum(dim=1) / len(self.sizes)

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


class MixedHead(Head):
    """A Dict or Tuple action that has a Box in it: a head for each part, side by side."""

    def __init__(self, field: Field) -> None:
        super().__init__()
        self._heads = [make_head(part) for part in field.parts]
        self.parts = nn.ModuleList(self._heads)
        self._widths = [part.width for part in field.parts]
        self._masks = [part.mask_width for part in field.parts]
        self._numbers = [math.prod(part.shape) for part in field.parts]
        self._spreads = [head.spread_width for head in self._heads]
        self.spread_width = sum(self._spreads)
        self.is_tanh = all(head.is_tanh for head in self._heads)

    def _each(self, *columns: tuple[Tensor, list[int]]) -> Iterator[Any]:
        """Each head, with its share of every tensor."""
        shares = (tensor.split_with_sizes(sizes, dim=-1) for tensor, sizes in columns)
        return zip(self._heads, *shares, strict=True)

    def _masked(self, outputs: Tensor, mask: Tensor, *more: tuple[Tensor, list[int]]) -> Any:
        return self._each((outputs, self._widths), (mask, self._masks), *more)

    def greedy(self, outputs: Tensor, mask: Tensor) -> Tensor:
        return torch.cat([head.greedy(*x) for head, *x in self._masked(outputs, mask)], dim=-1)

    def relaxed(self, outputs: Tensor, mask: Tensor, rng: Generator) -> Tensor:
        return torch.cat([head.relaxed(*x, rng) for head, *x in self._masked(outputs, mask)], -1)

    def explore(self, outputs: Tensor, mask: Tensor, level: float, rng: Generator) -> Tensor:
        parts = self._masked(outputs, mask)
        return torch.cat([head.explore(*x, level, rng) for head, *x in parts], dim=-1)

    def sample(self, outputs: Tensor, log_std: Tensor, mask: Tensor, rng: Generator) -> Tensor:
        parts = self._masked(outputs, mask, (log_std, self._spreads))
        return torch.cat([head.sample(x, std, legal, rng) for head, x, legal, std in parts], -1)

    def log_prob_and_entropy(
        self, outputs: Tensor, log_std: Tensor, mask: Tensor, draw: Tensor
    ) -> tuple[Tensor, Tensor]:
        parts = self._masked(outputs, mask, (log_std, self._spreads), (draw, self._widths))
        each = [head.log_prob_and_entropy(x, std, legal, own) for head, x, legal, std, own in parts]
        log_probs, entropies = zip(*each, strict=True)
        return torch.stack(log_probs).sum(dim=0), torch.stack(entropies).sum(dim=0)

    def from_draw(self, draw: Tensor) -> Tensor:
        return torch.cat([head.from_draw(x) for head, x in self._each((draw, self._widths))], -1)

    def to_env(self, action: Tensor) -> Tensor:
        parts = self._each((action, self._widths))
        return torch.cat([head.to_env(x).float() for head, x in parts], dim=-1)

    def from_env(self, action: Tensor) -> Tensor:
        return torch.cat([head.from_env(x) for head, x in self._each((action, self._numbers))], -1)


def make_head(field: Field) -> Head:
    if field.kind == "mixed":
        return MixedHead(field)
    return ChoiceHead(field) if field.kind == "choice" else BoxHead(field)
