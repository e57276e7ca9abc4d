"""MADDPG (Lowe et al., 2017), with one critic a team: PP-MARL's actors, on pooled data."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar, cast

import torch
from torch import Tensor, nn

from ppmarl.algorithms.algorithm import Disclosures
from ppmarl.algorithms.baselines.central import (
    CentralAlgorithm,
    CentralCoordinator,
    Minibatch,
    ask_gradients,
    send_rows,
)
from ppmarl.algorithms.baselines.networks import CentralCritic, PooledCentralCritic
from ppmarl.algorithms.learner import Learner, Losses, Member, mean_of
from ppmarl.algorithms.off_policy import ActorLearner
from ppmarl.buffers.rollout import Transitions
from ppmarl.nn.architecture import Architecture, NetworkSettings
from ppmarl.nn.networks import first_scaled
from ppmarl.protocol.party import COORDINATOR, Script
from ppmarl.protocol.session import Session
from ppmarl.simulation.spaces import AgentSpec
from ppmarl.team.coordinator import Coordinator
from ppmarl.team.members import Team


class MaddpgLearner(ActorLearner):
    def learn(self, rows: Transitions, update: int) -> Script[Losses]:
        settings = self.settings
        with self.member.learning:
            batch = self.batch(rows)
            ahead = self.next_action(batch) * (batch.continuing > 0)
        send_rows(self, rows, batch, batch.action * batch.present, ahead)
        for step, part in enumerate(
            list(batch.split(settings.local_steps)) * settings.local_epochs
        ):
            if settings.actor_steps(step):
                with self.member.learning:
                    proposal = self.propose(part)
                    action = proposal.action * part.present
                [slopes] = yield from ask_gradients(self, [action])
                with self.member.learning:
                    losses = self.improve_actor(proposal, slopes * action, update)
        self.policy.move_target(settings.target_rate)
        return {"actor": mean_of(losses)}


class MaddpgCoordinator(CentralCoordinator):
    def make_network(self, team: Sequence[AgentSpec]) -> nn.Module:
        settings = self.config[NetworkSettings]
        if family := self.session.family:
            make = partial(Architecture(settings, family).critic, COORDINATOR, (), 0)
            return PooledCentralCritic(make, len(team), 1)
        critic = CentralCritic(team, settings.hidden)
        first_scaled(critic.layers, settings.critic_init_scale)
        return critic

    def features(self, team: Team, state: Tensor) -> Tensor:
        if not (family := self.session.family):
            return state
        each = state.chunk(len(self.specs[team.index]), dim=1)
        return torch.cat([family.describe(own) for own in each], dim=1)

    def input_width(self, agent: AgentSpec) -> int:
        return agent.action.width

    def local_step(self, team: Team, part: Minibatch, actors_step: bool) -> Script[None]:
        critic = cast(CentralCritic | PooledCentralCritic, self.networks[team.index].module)
        with self.learning:
            self.fit(team, critic(part.state, part.replayed), part.goal)
        if not actors_step:
            return
        [proposed] = yield from self.inputs(team, part, 1)
        with self.learning:
            values = critic.deviating(part.state, part.replayed, proposed)
            slopes = torch.autograd.grad(values.sum(), proposed)
        self.answer(team, slopes)


class MADDPG(CentralAlgorithm):
    fixed: ClassVar = {**CentralAlgorithm.fixed, "critic_module": None}

    def learner(self, member: Member) -> Learner:
        return MaddpgLearner(member)

    def coordinator(self, session: Session) -> Coordinator:
        return MaddpgCoordinator(session, self.workloads(session))

    def disclosures(self, session: Session) -> Disclosures:
        return Disclosures(
            None, ["The coordinator reads every sampled observation, action and reward."]
        )
