"""Networks with memory: module(features, state) -> (outputs, state), one step at a time."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ppmarl.nn.networks import Network
from ppmarl.simulation.spaces import Field

_WIDTH_WITHOUT_LAYERS = 32


def state_size(module: nn.Module) -> int:
    """Zero for a module without memory."""
    return int(getattr(module, "state_size", 0))


class RecurrentNetwork(nn.Module):
    """The default MLP with a GRU for its last hidden layer, and a path around the GRU."""

    def __init__(self, fields: Sequence[Field], hidden: Sequence[int], outputs: int) -> None:
        super().__init__()
        *before, self.state_size = hidden or [_WIDTH_WITHOUT_LAYERS]
        encoded = before.pop() if before else self.state_size
        self.layers = Network(fields, 0, before, encoded)
        self.cell = nn.GRUCell(encoded, self.state_size)
        self.output = nn.Linear(encoded + self.state_size, outputs)

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        encoded = self.layers(features).relu()
        state = self.cell(encoded, state)
        return self.output(torch.cat([encoded, state], dim=-1)), state


def advance(
    module: nn.Module, features: Tensor, state: Tensor, starting: Tensor, present: Tensor
) -> tuple[Tensor, Tensor]:
    """One step of each copy. A new episode starts from zeros, and an absent agent's state waits."""
    state = state.masked_fill(starting[:, None], 0)
    outputs, following = module(features, state)
    return outputs, torch.where(present[:, None], following, state)


def unroll(
    module: nn.Module, features: Tensor, state: Tensor, starting: Tensor, present: Tensor
) -> tuple[Tensor, Tensor]:
    """[steps, copies, ...] from the state before the first step -> outputs, and states after."""
    outputs, states = [], []
    for step in zip(features, starting, present, strict=True):
        output, state = advance(module, step[0], state, *step[1:])
        outputs.append(output)
        states.append(state)
    return torch.stack(outputs), torch.stack(states)
