"""What an agent learns by itself: its actor, and its local critic."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ppmarl.arrays import Array, State
from ppmarl.buffers.replay import Rows
from ppmarl.config import Config
from ppmarl.nn.actor import Actor
from ppmarl.nn.networks import Network
from ppmarl.nn.passes import torch_threads_for_numpy
from ppmarl.nn.trainable import Trainable

VALUE_GAIN = 0.25
"""Shrinks the jitter that Adam's steps put into q, beside the small effect of one action."""


class Batch(NamedTuple):
    """Rows as the networks take them. `reward`, `present` and `continuing` are [rows, 1]."""

    features: Tensor
    mask: Tensor
    action: Tensor
    reward: Tensor
    next_features: Tensor
    next_mask: Tensor
    present: Tensor
    continuing: Tensor

    def parts(self, count: int) -> Iterator["Batch"]:
        return map(Batch._make, zip(*(column.tensor_split(count) for column in self), strict=True))


class Proposal(NamedTuple):
    action: Tensor
    penalty: Tensor


def to_array(tensor: Tensor) -> Array:
    return tensor.numpy(force=True)


class Behaviour:
    """The actor, how it explores, and how it follows an objective."""

    def __init__(self, actor: Actor, trainable: Trainable, config: Config, seed: int) -> None:
        self.actor, self.trainable = actor.to(config.device), trainable
        self._config = config
        self._generator = np.random.default_rng(seed)

    def tensor(self, values: Array) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self._config.device)

    def batch(self, rows: Rows, scaled_rewards: Array) -> Batch:
        return Batch(
            *self.actor.split(self.tensor(rows.observation)),
            self.tensor(rows.action),
            self.tensor(scaled_rewards[:, None]),
            *self.actor.split(self.tensor(rows.next_observation)),
            self.tensor(rows.present[:, None]),
            self.tensor(rows.continuing[:, None]),
        )

    @torch.no_grad()
    def look(self, observations: Array) -> tuple[Tensor, Tensor]:
        """The network's outputs for acting, and the action mask."""
        features, mask = self.actor.split(self.tensor(observations))
        if self.trainable.by_hand:  # A plain MLP has no modes to switch.
            return self.actor.network(features), mask
        outputs = self.actor.network.eval()(features)
        self.actor.network.train()
        return outputs, mask

    def choose(self, outputs: Tensor, mask: Tensor, update: int) -> tuple[Array, Array]:
        """An exploring action, as it is stored and as the environment takes it."""
        level = self._config.exploration_level(update) if update else math.inf
        action = self.actor.head.explore(outputs, mask, level, self._generator)
        return to_array(action), to_array(self.actor.head.to_env(action))

    @torch.no_grad()
    def next_action(self, batch: Batch) -> Tensor:
        return self.actor.head.greedy(self.trainable.target(batch.next_features), batch.next_mask)

    def propose(self, batch: Batch) -> Proposal:
        config = self._config
        outputs = self.trainable.forward(batch.features)
        action = self.actor.head.relaxed(outputs, batch.mask, self._generator)
        # Keeps tanh and softmax out of saturation, where no gradient would pass.
        penalty = config.action_penalty * outputs.square()
        if config.imitation:
            penalty = penalty + config.imitation * (action - batch.action).square()
        return Proposal(action, penalty.mean(dim=-1, keepdim=True) * batch.present)

    def ascend(self, proposal: Proposal, objective: Tensor, update: int) -> None:
        """`objective` is [rows, any], and its row sums are what the proposal should raise."""
        losses = proposal.penalty - objective.sum(dim=-1, keepdim=True)
        self.trainable.step(
            losses, self._config.actor_lr * self._config.learning_rate_share(update)
        )

    def climb(self, batch: Batch, slope_at: Callable[[Array], Array], update: int) -> None:
        """`propose` and `ascend` for a Box action, given the objective's slope along it."""
        config, passes = self._config, self.trainable.passes
        outputs = passes.trace(batch.features)
        action, counts = np.tanh(outputs), to_array(batch.present) * (2 / outputs.shape[1])
        rise = slope_at(action)
        if config.imitation:
            rise = rise - config.imitation * counts * (action - to_array(batch.action))
        pull = config.action_penalty * counts * outputs - rise * (1 - action * action)
        rate = config.actor_lr * config.learning_rate_share(update)
        self.trainable.descend(passes.gradient(pull), rate)

    def state_dict(self) -> State:
        return {
            "network": self.trainable.state_dict(),
            "shift": to_array(self.actor.shift),
            "scale": to_array(self.actor.scale),
            "generator": self._generator.bit_generator.state,
        }

    def load_state_dict(self, state: State) -> None:
        self.trainable.load_state_dict(state["network"])
        self.actor.shift.copy_(self.tensor(state["shift"]))
        self.actor.scale.copy_(self.tensor(state["scale"]))
        if isinstance(state["generator"], dict):  # Older checkpoints hold torch's generator.
            self._generator.bit_generator.state = state["generator"]


class LocalCritic:
    """q(o, a), kept within ±`bound` by a tanh. It is zero where the agent is absent."""

    def __init__(
        self, trainable: Trainable, behaviour: Behaviour, config: Config, bound: float
    ) -> None:
        self.trainable = trainable
        self._behaviour, self._config, self._bound = behaviour, config, bound
        if isinstance(trainable.module, Network):
            next(trainable.module.layers.parameters()).detach().mul_(config.critic_init_scale)
            trainable.move_target(1)

    def _bounded(self, raw: Tensor, counts: Tensor) -> Tensor:
        return (raw * (VALUE_GAIN / self._bound)).tanh() * (self._bound * counts)

    def value(self, batch: Batch, action: Tensor) -> Tensor:
        return self._bounded(self.trainable.module(batch.features, action), batch.present)

    def proposed_value(self, batch: Batch, proposal: Proposal) -> Tensor:
        head = self._behaviour.actor.head
        return head.relaxed_value(proposal.action, lambda action: self.value(batch, action))

    def replayed_value(self, batch: Batch) -> Tensor:
        """The value that `descend` will take the gradient of."""
        return self._bounded(self.trainable.forward(batch.features, batch.action), batch.present)

    @torch.no_grad()
    def next_value(self, batch: Batch) -> Tensor:
        raw = self.trainable.target(batch.next_features, self._behaviour.next_action(batch))
        return self._bounded(raw, batch.continuing)

    @torch.no_grad()
    def values(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return self.value(batch, batch.action), self.next_value(batch)

    def descend(self, row_losses: Tensor, update: int) -> None:
        config = self._config
        self.trainable.step(row_losses, config.critic_lr * config.learning_rate_share(update))

    def learn(self, batch: Batch, q: Tensor, error: Tensor, slopes: Tensor, update: int) -> None:
        """Take the exchange's local steps. `error` is this agent's share of the team's, e / N.

        Each step lowers ½(e/N + g·(q(θ) − q))², whose gradient at the exchange's own weights is
        1/N of the joined model's. The actor raises g·q(o, π(o)).
        """
        config, steps = self._config, self._config.local_steps
        goal = (slopes * q).sum(dim=-1, keepdim=True) - config.error_gain * error
        columns = (np.array_split(to_array(x), steps) for x in (goal, slopes * batch.present))
        minibatches = list(zip(batch.parts(steps), *columns, strict=True)) * config.local_epochs
        with torch_threads_for_numpy():
            for step, (part, part_goal, part_slopes) in enumerate(minibatches):
                self._fit(part, part_goal, part_slopes, update)
                if actor_steps_now(config, step):
                    self._improve_actor(part, part_slopes, update)
        self.move_targets()

    def _share_and_slope(self, raw: Array, slopes: Array) -> tuple[Array, Array]:
        """g·q for each number of q, and its slope along the network's output."""
        squashed = np.tanh(raw * (VALUE_GAIN / self._bound))
        weighted = slopes * squashed
        return self._bound * weighted, VALUE_GAIN * (slopes - weighted * squashed)

    def _fit(self, batch: Batch, goal: Array, slopes: Array, update: int) -> None:
        config, passes = self._config, self.trainable.passes
        share, slope = self._share_and_slope(passes.trace(batch.features, batch.action), slopes)
        gradient = passes.gradient((share.sum(axis=1, keepdims=True) - goal) * slope)
        self.trainable.descend(gradient, config.critic_lr * config.learning_rate_share(update))

    def _improve_actor(self, batch: Batch, slopes: Array, update: int) -> None:
        def slope_at(action: Array) -> Array:
            return self.trainable.passes.slope(
                batch.features, action, lambda raw: self._share_and_slope(raw, slopes)[1]
            )

        behaviour = self._behaviour
        if behaviour.actor.head.is_tanh:
            behaviour.climb(batch, slope_at, update)
        else:
            proposal = behaviour.propose(batch)
            objective = behaviour.tensor(slopes) * self.proposed_value(batch, proposal)
            behaviour.ascend(proposal, objective, update)

    def learn_alone(self, batch: Batch, update: int) -> None:
        """DDPG: a team of one."""
        q, q_next = self.values(batch)
        error = q - self._config.discount * q_next - batch.reward
        self.learn(batch, q, error, torch.ones_like(q), update)

    def move_targets(self) -> None:
        for trainable in (self.trainable, self._behaviour.trainable):
            trainable.move_target(self._config.target_rate)


def actor_steps_now(config: Config, local_step: int) -> bool:
    return (local_step + 1) % config.actor_every == 0
