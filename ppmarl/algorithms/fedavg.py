"""Federated averaging: DDPG agents of one shape, who average their weights every few rounds.

Every agent learns the average. The coordinator learns each agent's weight changes under scheme
`none`, and nothing under a scheme that encrypts. A robust aggregator needs the former.
"""

import dataclasses
import functools

import numpy as np
import torch

from ppmarl.algorithms.agent import Belongings
from ppmarl.algorithms.local import Batch, to_array
from ppmarl.arrays import State
from ppmarl.errors import ConfigError
from ppmarl.protocol.party import Script
from ppmarl.protocol.session import LARGEST_MODEL_CHANGE, Session
from ppmarl.robust import Aggregator
from ppmarl.schemes.guarded import Hidden, total
from ppmarl.team.coordinator import Coordinator
from ppmarl.team.roll import Team
from ppmarl.team.secure import KeyedAgent

_SQUEEZE = 8
"""Brings the logarithm of any likely input scaling within the range of a weight's change."""


class FedAvgAgent(KeyedAgent):
    mixes = True
    """It adopts each average, as any but a greedy agent does."""

    def __init__(self, session: Session, index: int, belongings: Belongings) -> None:
        super().__init__(session, index, belongings)
        first = session.task.agents[self.team[0]]
        if (first.observation, first.action) != (self.spec.observation, self.spec.action):
            raise ConfigError(
                f"fedavg needs teammates with the same spaces, and {self.spec.name}'s "
                f"differ from {first.name}'s; use algo ppmarl"
            )
        self.critic = self.make_critic(1)
        self._weights = [self.behaviour.trainable.weights, self.critic.trainable.weights]
        self._average = torch.cat(self._weights)
        self._scaling_shared = False

    def network_identity(self) -> int:
        return self.team[0]

    def train(self, batch: Batch) -> Script[None]:
        with self.learning:
            self.critic.learn_alone(batch, self.round_id)
        if self.round_id % self.config.average_every == 0:
            yield from self._mix()

    def _mix(self) -> Script[None]:
        """The first average covers the input scaling too, or equal weights would act unequally."""
        actor, limit, count = self.behaviour.actor, LARGEST_MODEL_CHANGE, len(self._average)
        vector = torch.cat(self._weights) - self._average
        if not self._scaling_shared:
            vector = torch.cat(
                [vector, actor.shift.asinh() / _SQUEEZE, actor.scale.log() / _SQUEEZE]
            )
        added = yield from self.add_up(to_array(vector).clip(-limit, limit), limit)
        mean = self.behaviour.tensor(added / len(self.members))
        if not self._scaling_shared and not self.spoiled:
            shift, scale = (mean[count:] * _SQUEEZE).chunk(2)
            actor.shift.copy_(shift.sinh())
            actor.scale.copy_(scale.exp())
            self._scaling_shared = True
        self._average += mean[:count]
        if self.mixes:
            parts = self._average.split_with_sizes([len(weights) for weights in self._weights])
            for weights, part in zip(self._weights, parts, strict=True):
                weights.copy_(part)

    def state_dict(self) -> State:
        return super().state_dict() | {
            "average": to_array(self._average),
            "scaling_shared": self._scaling_shared,
        }

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._average = self.behaviour.tensor(state["average"])
        self._scaling_shared = state.get("scaling_shared", False)


class FedAvgCoordinator(Coordinator):
    def serve(self, team: Team) -> Script[None]:
        if self.round_id % self.config.average_every == 0:
            rules = self.session.aggregators
            combine = functools.partial(_robust_total, rules[team.index]) if rules else total
            yield from self.add_up(team, LARGEST_MODEL_CHANGE, combine)


def _robust_total(rule: Aggregator, vectors: list[Hidden]) -> Hidden:
    """What the sum would be if every member had sent the rule's choice."""
    chosen = rule(np.stack([vector.ciphertext for vector in vectors]))
    bounded = chosen.clip(-LARGEST_MODEL_CHANGE, LARGEST_MODEL_CHANGE)
    return total([dataclasses.replace(vectors[0], ciphertext=bounded)] * len(vectors))
