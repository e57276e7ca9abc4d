"""MADDPG, with one critic a team. The coordinator reads observations, actions and rewards."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ppmarl.algorithms.central import CentralAgent, CentralCoordinator
from ppmarl.algorithms.central_networks import joint_network
from ppmarl.algorithms.local import VALUE_GAIN, Batch, actor_steps_now
from ppmarl.protocol.party import Script
from ppmarl.simulation.spaces import AgentSpec
from ppmarl.team.roll import Team


class MaddpgAgent(CentralAgent):
    def train(self, batch: Batch) -> Script[None]:
        behaviour = self.behaviour
        for step, part in enumerate(batch.parts(self.config.local_steps)):
            with self.learning:
                actions = [
                    part.action * part.present,
                    behaviour.next_action(part) * part.continuing,
                ]
                proposal = behaviour.propose(part) if actor_steps_now(self.config, step) else None
            proposed = [proposal.action * part.present] if proposal else []
            slopes = yield from self.consult_centre(part, actions + proposed, proposed)
            if proposal:
                with self.learning:
                    behaviour.ascend(proposal, slopes[0] * proposed[0], self.round_id)
        behaviour.trainable.move_target(self.config.target_rate)


class MaddpgCoordinator(CentralCoordinator):
    def make_network(self, team: Sequence[AgentSpec]) -> nn.Module:
        return joint_network(team, sum(map(self.extra_width, team)), self.config.hidden, 1)

    def extra_width(self, agent: AgentSpec) -> int:
        return agent.action.width

    def value(self, module: nn.Module, state: Tensor, extra: Tensor) -> Tensor:
        return torch.mul(module(state, extra), VALUE_GAIN)

    def answer(
        self, team: Team, state: Tensor, replayed: Tensor, goal: Tensor, proposed: Tensor | None
    ) -> list[Tensor]:
        critic = self.networks[team.index].module
        self.descend(team, self.value(critic, state, replayed), goal)
        if proposed is None:
            return []
        # Each agent's slope is taken with the others' actions as they were replayed.
        widths = torch.tensor([agent.action.width for agent in self.specs[team.index]])
        owners = torch.eye(len(widths), dtype=torch.bool).repeat_interleave(widths, dim=1)
        trials = torch.where(owners[:, None].to(state.device), proposed.requires_grad_(), replayed)
        values = self.value(critic, state.expand(len(widths), -1, -1), trials)
        return list(torch.autograd.grad(values.sum(), proposed))
