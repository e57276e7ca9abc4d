"""The head of a Box action."""

import math

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from ppmarl.nn.heads.base import Head, normal, uniform
from ppmarl.simulation.fields import Field

_WIDEST_ANGLE = 0.99 * math.pi / 2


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
            return 2 * uniform(outputs, rng) - 1
        return (outputs.tanh() + level * normal(outputs, rng)).clamp(-1, 1)

    def sample(self, outputs: Tensor, log_std: Tensor, mask: Tensor, rng: Generator) -> Tensor:
        return outputs + log_std.exp() * normal(outputs, rng)

    def log_prob_and_entropy(
        self, outputs: Tensor, log_std: Tensor, mask: Tensor, draw: Tensor
    ) -> tuple[Tensor, Tensor]:
        log_scale = log_std.sum(dim=-1) + self.spread_width * math.log(2 * math.pi) / 2
        log_prob = -((draw - outputs) / log_std.exp()).square().sum(dim=-1) / 2 - log_scale
        return log_prob, (log_scale + self.spread_width / 2).expand_as(log_prob)

    def mean_draw(self, outputs: Tensor, mask: Tensor) -> Tensor:
        return outputs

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
