"""FACMAC: local critics under a mixer. The coordinator reads observations, rewards and q-values."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ppmarl.algorithms.agent import Belongings
from ppmarl.algorithms.central import CentralAgent, CentralCoordinator
from ppmarl.algorithms.central_networks import Mixer
from ppmarl.algorithms.local import Batch, actor_steps_now
from ppmarl.protocol.party import Script
from ppmarl.protocol.session import Session
from ppmarl.simulation.spaces import AgentSpec
from ppmarl.team.roll import Team


class FacmacAgent(CentralAgent):
    def __init__(self, session: Session, index: int, belongings: Belongings) -> None:
        super().__init__(session, index, belongings)
        self.critic = self.make_critic(len(self.team))

    def train(self, batch: Batch) -> Script[None]:
        critic, behaviour = self.critic, self.behaviour
        for step, part in enumerate(batch.parts(self.config.local_steps)):
            with self.learning:
                q, q_next = critic.replayed_value(part), critic.next_value(part)
                proposal = behaviour.propose(part) if actor_steps_now(self.config, step) else None
                proposed = [critic.proposed_value(part, proposal)] if proposal else []
            slopes = yield from self.consult_centre(part, [q, q_next, *proposed], [q, *proposed])
            with self.learning:
                if proposal:  # First, while the critic still has the weights that it was run with.
                    behaviour.ascend(proposal, slopes[1] * proposed[0], self.round_id)
                critic.descend(slopes[0] * q, self.round_id)
        critic.move_targets()


class FacmacCoordinator(CentralCoordinator):
    def make_network(self, team: Sequence[AgentSpec]) -> nn.Module:
        return Mixer(team, self.config.hidden)

    def extra_width(self, agent: AgentSpec) -> int:
        return 1

    def value(self, module: nn.Module, state: Tensor, extra: Tensor) -> Tensor:
        mixed: Tensor = module(state, extra)
        return mixed

    def answer(
        self, team: Team, state: Tensor, replayed: Tensor, goal: Tensor, proposed: Tensor | None
    ) -> list[Tensor]:
        mixer = self.networks[team.index].module
        value = mixer(state, replayed.requires_grad_())
        loss = (value - goal).square().sum() / 2
        answers = list(torch.autograd.grad(loss, replayed, retain_graph=True))
        if proposed is not None:
            answers += torch.autograd.grad(mixer(state, proposed.requires_grad_()).sum(), proposed)
        self.descend(team, value, goal)
        return answers
