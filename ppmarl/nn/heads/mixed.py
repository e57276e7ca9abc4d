"""The head of a Dict or Tuple action that has a Box in it."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor, nn

from ppmarl.nn.heads.base import Head
from ppmarl.simulation.fields import Field


class MixedHead(Head):
    """A head for each part, side by side."""

    def __init__(self, field: Field, heads: list[Head]) -> None:
        super().__init__()
        self._heads = heads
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

    def mean_draw(self, outputs: Tensor, mask: Tensor) -> Tensor:
        return torch.cat([head.mean_draw(*x) for head, *x in self._masked(outputs, mask)], dim=-1)

    def from_draw(self, draw: Tensor) -> Tensor:
        return torch.cat([head.from_draw(x) for head, x in self._each((draw, self._widths))], -1)

    def to_env(self, action: Tensor) -> Tensor:
        parts = self._each((action, self._widths))
        return torch.cat([head.to_env(x).float() for head, x in parts], dim=-1)

    def from_env(self, action: Tensor) -> Tensor:
        return torch.cat([head.from_env(x) for head, x in self._each((action, self._numbers))], -1)
