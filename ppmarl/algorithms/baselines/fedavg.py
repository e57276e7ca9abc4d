"""Federated averaging: DDPG agents of one shape, who average their weights every few rounds.

Every agent learns the average. The coordinator learns each agent's weight changes under scheme
`none`, and nothing under a scheme that encrypts. A robust aggregator needs the former.
"""

import dataclasses
from typing import ClassVar

import numpy as np
import torch
from msgspec import Struct

from ppmarl import robust
from ppmarl.algorithms.algorithm import Algorithm, Disclosures
from ppmarl.algorithms.learner import Learner, Losses, Member
from ppmarl.algorithms.off_policy import REPLAY_SETTINGS, ActorCritic
from ppmarl.algorithms.replaying import ReplayAlgorithm
from ppmarl.algorithms.sharing import check_same_spaces, pack_scaling, unpack_scaling
from ppmarl.arrays import State
from ppmarl.buffers.rollout import Transitions
from ppmarl.config import Count, TeamSettings
from ppmarl.errors import ConfigError
from ppmarl.nn.actor import to_array
from ppmarl.protocol.party import Script
from ppmarl.protocol.session import Session
from ppmarl.schemes.base import Term, Workload
from ppmarl.schemes.guarded import Hidden, total
from ppmarl.schemes.plain import Plain
from ppmarl.team.coordinator import Coordinator
from ppmarl.team.link import Link
from ppmarl.team.members import Team
from ppmarl.team.signal import TeamSignal

LARGEST_CHANGE = 4.0
"""Each weight's change between two averages is cut to this."""


class AveragingSettings(Struct, frozen=True, kw_only=True):
    average_every: Count = 2
    aggregator: str = "mean"


class FedAvgLearner(ActorCritic):
    """It learns from its own reward. Only the reward's scale and the weights are the team's."""

    def __init__(self, member: Member) -> None:
        alone = Link(member.link.party, member.session, member.index)
        super().__init__(dataclasses.replace(member, link=alone, signal=TeamSignal(alone, False)))
        self.link, self._weights = member.link, [self.policy.weights, self.q.weights]
        self._average = torch.cat(self._weights)

    def agree_on_scale(self, rows: Transitions) -> Script[None]:
        """Nothing is rescaled by hand here, as the members' weights must stay comparable."""
        yield from self.scale.agree(self.link, rows)

    def standardise(self, rows: Transitions) -> None:
        """After the warm-up, inputs are rescaled only at an average, and alike for all."""
        if self.link.party.round_id:
            self.actor.moments.add(rows.observation[rows.present])
        else:
            super().standardise(rows)

    def learn(self, rows: Transitions, update: int) -> Script[Losses]:
        losses = yield from super().learn(rows, update)
        if update % self.config[AveragingSettings].average_every == 0:
            yield from self._mix()
        return losses

    def _mix(self) -> Script[None]:
        """The average covers the input scaling too, or equal weights would act unequally."""
        change, count = to_array(torch.cat(self._weights) - self._average), len(self._average)
        vector = np.concatenate([change, pack_scaling(self.actor)])
        added = yield from self.link.sum(
            vector.clip(-LARGEST_CHANGE, LARGEST_CHANGE), LARGEST_CHANGE
        )
        mean = added / len(self.link.members)
        self._average += self.actor.tensor(mean[:count])
        if self.link.adopts_average:
            if not self.link.spoiled:
                unpack_scaling(self.actor, mean[count:])
            parts = self._average.split_with_sizes([len(weights) for weights in self._weights])
            for weights, part in zip(self._weights, parts, strict=True):
                weights.copy_(part)

    def state_dict(self) -> State:
        return super().state_dict() | {"average": to_array(self._average)}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._average = self.actor.tensor(state["average"])


class RobustCoordinator(Coordinator):
    def __init__(self, session: Session, workloads: list[Workload]) -> None:
        super().__init__(session, workloads)
        name, tolerate = session.config[AveragingSettings].aggregator, session.config.team.tolerate
        if not isinstance(session.scheme, Plain):
            raise ConfigError(
                f"aggregator {name} must compare the agents' weight changes, so the coordinator "
                "would read them; if that is acceptable, add --scheme none"
            )
        rule, self._rules = session.functions.get("aggregator", name), []
        for team in session.teams:
            most = robust.most_tolerated(rule, len(team)) if tolerate is None else tolerate
            self._rules.append(robust.aggregator(rule, most))
            self._rules[-1].check_rows(len(team))

    def combine(self, team: Team, vectors: list[Hidden]) -> Hidden:
        """What the sum would be if every member had sent the rule's choice."""
        chosen = self._rules[team.index](np.stack([vector.ciphertext for vector in vectors]))
        bounded = chosen.clip(-LARGEST_CHANGE, LARGEST_CHANGE)
        return total([dataclasses.replace(vectors[0], ciphertext=bounded)] * len(vectors))


class FedAvg(ReplayAlgorithm):
    settings = (*REPLAY_SETTINGS, TeamSettings, AveragingSettings)
    fixed: ClassVar = {**Algorithm.fixed, "dp": "none"}
    sums_rewards = False

    def learner(self, member: Member) -> Learner:
        check_same_spaces(member.session.task, member.link.seats, "fedavg", "use algo ppmarl")
        return FedAvgLearner(member)

    def workload(self, session: Session, members: int) -> Workload:
        return Workload(LARGEST_CHANGE, (Term(members * LARGEST_CHANGE),), self.rows(session))

    def coordinator(self, session: Session) -> Coordinator:
        kind = RobustCoordinator if self.reads_uploads(session) else Coordinator
        return kind(session, self.workloads(session))

    def reads_uploads(self, session: Session) -> bool:
        return session.config[AveragingSettings].aggregator != "mean"

    def first_twin(self, session: Session, index: int) -> int:
        return session.team_of(index)[0]

    def allows_latecomers(self, session: Session) -> bool:
        return False

    def disclosures(self, session: Session) -> Disclosures:
        return Disclosures(
            "weight changes",
            ["Each agent learns the average weights and input scaling, and so the others' sum."],
        )
