"""FedQ: Q-learning in which each agent's head reads its teammates' action values.

There is no coordinator. Teammates read each other's action values, even while acting, and rewards.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from ppmarl.algorithms.agent import Agent
from ppmarl.algorithms.local import VALUE_GAIN, Batch, to_array
from ppmarl.arrays import Array
from ppmarl.errors import ConfigError
from ppmarl.nn.networks import FederatedQ
from ppmarl.protocol.messages import Values
from ppmarl.protocol.party import Script, check_shapes


class FedQAgent(Agent):
    def make_actor_network(self) -> nn.Module:
        if len(self.spec.action.sizes) != 1:
            raise ConfigError(
                f"fedq needs one Discrete action, and {self.spec.name} has none; "
                "for the drone task, add --env-arg discrete=true"
            )
        others = [self.session.task.agents[agent] for agent in self.team if agent != self.index]
        self._other_widths = [other.action.width for other in others]
        return self.architecture.federated_q(self.spec, others)

    def _trade(self, arrays: list[Array], per_action: int) -> Script[list[list[Array]]]:
        """Teammates' counterparts of each array. The first `per_action` have a column an action."""
        for teammate in self.teammates:
            self.send(teammate, Values(arrays))
        messages = yield from self.expect_all(Values, self.teammates)
        for teammate, width, message in zip(
            self.teammates, self._other_widths, messages, strict=True
        ):
            due = [(len(x), width) if n < per_action else x.shape for n, x in enumerate(arrays)]
            check_shapes(teammate, message.arrays, due)
        return [[message.arrays[n] for message in messages] for n in range(len(arrays))]

    def _combine(self, network: nn.Module, own: Tensor, others: Sequence[Array]) -> Tensor:
        return cast(FederatedQ, network).combine(own, [self.behaviour.tensor(x) for x in others])

    def add_up(self, values: Array, bound: float) -> Script[Array]:
        [others] = yield from self._trade([values], per_action=0)
        return np.add(values, sum(others))

    def consult(self, outputs: Tensor) -> Script[Tensor]:
        [others] = yield from self._trade([to_array(outputs)], per_action=1)
        with torch.no_grad():
            return self._combine(self.behaviour.trainable.module, outputs, others)

    def train(self, batch: Batch) -> Script[None]:
        config, network = self.config, self.behaviour.trainable
        rate = config.critic_lr * config.learning_rate_share(self.round_id)
        for part in batch.parts(config.local_steps):
            with self.learning:
                own, own_next = network.forward(part.features), network.target(part.next_features)
            shared = [to_array(x) for x in (own, own_next, part.reward)]
            others, others_next, rewards = yield from self._trade(shared, per_action=2)
            with self.learning:
                ahead = self._combine(network.target, own_next, others_next)
                best = self.behaviour.actor.head.greedy(ahead, part.next_mask)
                taken = self._combine(network.module, own, others) * part.action
                change = taken - config.discount * part.continuing * ahead * best
                reward = self.behaviour.tensor(np.mean([shared[2], *rewards], axis=0))
                error = VALUE_GAIN * change.sum(dim=-1, keepdim=True) - reward
                network.step(part.present * error.square() / 2, rate)
        network.move_target(config.target_rate)
