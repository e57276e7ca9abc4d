"""The baselines' networks on the coordinator, which read the agents' observations."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ppmarl.algorithms.critic import VALUE_GAIN
from ppmarl.nn.networks import Network, PooledCritic
from ppmarl.simulation.spaces import AgentSpec, Field

_MIXING_UNITS = 16


def joint_fields(team: Sequence[AgentSpec]) -> list[Field]:
    return [field for agent in team for field in agent.observation]


class CentralCritic(Network):
    """MADDPG's, in the local critics' units."""

    def __init__(self, team: Sequence[AgentSpec], hidden: Sequence[int]) -> None:
        self.action_widths = [agent.action.width for agent in team]
        super().__init__(joint_fields(team), sum(self.action_widths), hidden, 1)

    def forward(self, features: Tensor, *extra: Tensor) -> Tensor:
        return super().forward(features, *extra) * VALUE_GAIN

    def deviating(self, state: Tensor, replayed: Tensor, proposed: Tensor) -> Tensor:
        """The values when each member in turn takes its proposed action, and the others replay."""
        widths = torch.tensor(self.action_widths, device=state.device)
        owners = torch.diag(widths > 0).repeat_interleave(widths, dim=1)
        trials = torch.where(owners[:, None], proposed, replayed)
        return self.forward(state.expand(len(widths), -1, -1), trials)


class PooledCentralCritic(PooledCritic):
    """The same, made of a task's own critic."""

    def mix(self, total: Tensor) -> Tensor:
        return super().mix(total) * VALUE_GAIN

    def deviating(self, state: Tensor, replayed: Tensor, proposed: Tensor) -> Tensor:
        with torch.no_grad():
            terms = self.terms(state, replayed)
        return self.mix(terms.sum(dim=1, keepdim=True) - terms + self.terms(state, proposed))


class Mixer(nn.Module):
    """FACMAC's mixing network, monotonic in q as QMIX's is, with weights made from the state."""

    def __init__(self, team: Sequence[AgentSpec], hidden: Sequence[int]) -> None:
        super().__init__()
        self.sizes = [len(team) * _MIXING_UNITS, _MIXING_UNITS, _MIXING_UNITS, 1]
        self.hypernetwork = Network(joint_fields(team), 0, hidden[:1], sum(self.sizes))

    def forward(self, state: Tensor, q: Tensor) -> Tensor:
        first, bias, second, offset = self.hypernetwork(state).split(self.sizes, dim=-1)
        first = first.abs().unflatten(-1, (-1, _MIXING_UNITS))
        units = nn.functional.elu((q.unsqueeze(-1) * first).sum(dim=-2) + bias)
        return torch.add((units * second.abs()).sum(dim=-1, keepdim=True), offset)
