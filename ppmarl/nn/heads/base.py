"""What every head does."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn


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
    def mean_draw(self, outputs: Tensor, mask: Tensor) -> Tensor: ...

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


def uniform(like: Tensor, rng: Generator) -> Tensor:
    return torch.from_numpy(rng.random(like.shape, np.float32)).to(like.device)


def normal(like: Tensor, rng: Generator) -> Tensor:
    return torch.from_numpy(rng.standard_normal(like.shape, np.float32)).to(like.device)


def gumbel(like: Tensor, rng: Generator) -> Tensor:
    return -(-uniform(like, rng).clamp_min(1e-20).log()).log()
