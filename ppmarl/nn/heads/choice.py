"""The head of discrete choices."""

from collections.abc import Callable

import torch
from numpy.random import Generator
from torch import Tensor

from ppmarl.nn.heads.base import Head, gumbel, uniform
from ppmarl.simulation.fields import Field

_FORBIDDEN = -1e9
_MOST_ALTERNATIVES = 32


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
        logits = (outputs + gumbel(outputs, rng)).masked_fill(mask == 0, _FORBIDDEN)
        soft = torch.cat([_softmax(group) for group in self._groups(logits)], dim=-1)
        return self._one_hot(self._picks(logits)) + soft - soft.detach()

    def explore(self, outputs: Tensor, mask: Tensor, level: float, rng: Generator) -> Tensor:
        """A uniformly drawn legal action, with a chance of a third of the level."""
        at_random = uniform(outputs[..., :1], rng) < level / 3
        return self.greedy(torch.where(at_random, uniform(outputs, rng), outputs), mask)

    def sample(self, outputs: Tensor, log_std: Tensor, mask: Tensor, rng: Generator) -> Tensor:
        return self.greedy(outputs + gumbel(outputs, rng), mask)

    def log_prob_and_entropy(
        self, outputs: Tensor, log_std: Tensor, mask: Tensor, draw: Tensor
    ) -> tuple[Tensor, Tensor]:
        # Options go on the first axis, for the reason given in _softmax.
        logits = outputs.masked_fill(mask == 0, _FORBIDDEN).movedim(-1, 0).contiguous()
        logs = torch.cat([x.log_softmax(dim=0) for x in logits.split_with_sizes(self.sizes)])
        return (logs * draw.movedim(-1, 0)).sum(dim=0), -(logs.exp() * logs).sum(dim=0)

    def mean_draw(self, outputs: Tensor, mask: Tensor) -> Tensor:
        groups = self._groups(outputs.masked_fill(mask == 0, _FORBIDDEN))
        return torch.cat([_softmax(group) for group in groups], dim=-1)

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
