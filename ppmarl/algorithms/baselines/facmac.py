"""FACMAC (Peng et al., 2021): local critics under a mixer that reads every observation."""

from collections.abc import Sequence

import torch
from torch import nn

from ppmarl.algorithms.algorithm import Disclosures
from ppmarl.algorithms.baselines.central import (
    CentralAlgorithm,
    CentralCoordinator,
    Minibatch,
    ask_gradients,
    send_rows,
)
from ppmarl.algorithms.baselines.networks import Mixer
from ppmarl.algorithms.learner import Learner, Losses, Member, mean_of
from ppmarl.algorithms.off_policy import ActorCritic
from ppmarl.buffers.rollout import Transitions
from ppmarl.nn.architecture import NetworkSettings
from ppmarl.protocol.party import Script
from ppmarl.protocol.session import Session
from ppmarl.simulation.spaces import AgentSpec
from ppmarl.team.coordinator import Coordinator
from ppmarl.team.members import Team


class FacmacLearner(ActorCritic):
    def learn(self, rows: Transitions, update: int) -> Script[Losses]:
        settings = self.settings
        with self.member.learning, torch.no_grad():
            batch = self.batch(rows)
            whole = batch._replace(continuing=(batch.continuing > 0).float())
            q = self.value(batch, batch.action)
            q_next = self.next_value(whole, self.next_action(whole))
        send_rows(self, rows, batch, q, q_next)
        for step, part in enumerate(
            list(batch.split(settings.local_steps)) * settings.local_epochs
        ):
            with self.member.learning:
                q = self.replayed_value(part)
                proposal = self.propose(part) if settings.actor_steps(step) else None
                proposed = [self.proposed_value(part, proposal)] if proposal else []
            pull, *slopes = yield from ask_gradients(self, [q, *proposed])
            with self.member.learning:
                if proposal:  # First, while the critic still has the weights that it was run with.
                    losses = self.improve_actor(proposal, slopes[0] * proposed[0], update)
                self.fit_critic(pull * q, update)
        self.move_targets()
        return {"actor": mean_of(losses)}


class FacmacCoordinator(CentralCoordinator):
    def make_network(self, team: Sequence[AgentSpec]) -> nn.Module:
        return Mixer(team, self.config[NetworkSettings].hidden)

    def input_width(self, agent: AgentSpec) -> int:
        return 1

    def local_step(self, team: Team, part: Minibatch, actors_step: bool) -> Script[None]:
        mixer = self.networks[team.index].module
        q, *proposed = yield from self.inputs(team, part, 1 + actors_step)
        with self.learning:
            value = mixer(part.state, q)
            loss = (value - part.goal).square().sum() / 2
            gradients = list(torch.autograd.grad(loss, q, retain_graph=True))
            for each in proposed:
                gradients += torch.autograd.grad(mixer(part.state, each).sum(), each)
            self.fit(team, value, part.goal)
        self.answer(team, gradients)


class FACMAC(CentralAlgorithm):
    def learner(self, member: Member) -> Learner:
        return FacmacLearner(member)

    def coordinator(self, session: Session) -> Coordinator:
        return FacmacCoordinator(session, self.workloads(session))

    def disclosures(self, session: Session) -> Disclosures:
        return Disclosures(
            None, ["The coordinator reads every sampled observation, reward and q-value."]
        )
