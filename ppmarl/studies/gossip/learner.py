"""The paper's Algorithm 2: off-policy actors, and emphatic critics that gossip."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ppmarl.arrays import Array
from ppmarl.studies.gossip.mixing import Gossip
from ppmarl.studies.gossip.networks import Networks
from ppmarl.studies.gossip.settings import Settings

_ENTROPY_ENDS = 0.7
"""The share of training over which the entropy bonus falls to nothing."""
_TINY = 1e-30


class Channels(NamedTuple):
    critics: Gossip
    ratios: Gossip


class ActionSample(NamedTuple):
    actions: Array
    """[runs, agents, copies]"""
    features: Array
    log_policy: Tensor
    """[runs × agents, actions, copies], with its graph if the agents were exploring."""


class ActorCritics:
    """Every agent of every run. With no `channels` they are isolated.

    Arrays are [runs, agents, copies, ...], with 1 in place of agents for what all of them see.
    An update is the mean of the paper's over the copies.
    """

    def __init__(
        self,
        settings: Settings,
        features: int,
        actions: int,
        rngs: Sequence[np.random.Generator],
        channels: Channels | None,
    ) -> None:
        self.settings, self._channels = settings, channels
        seen = features // settings.agents if settings.local_actors else features
        self.actor = Networks([seen, *settings.hidden, actions], settings.agents, rngs)
        # Each copy has its own eligibility trace, so it needs its own gradient of the value.
        self.critic = Networks(
            [features, *settings.hidden, 1], settings.agents, rngs, settings.copies
        )
        self._actions = actions
        self.anneal(0.0)
        self.begin_episode()

    def anneal(self, progress: float) -> None:
        """`progress` runs from 0 to 1 over training."""
        s = self.settings
        self._critic_rate = s.critic_rate / (1 + s.critic_slowing * progress)
        self._entropy = s.entropy * max(1 - progress / _ENTROPY_ENDS, 0)

    def begin_episode(self) -> None:
        runs, agents, size = self.critic.weights.shape
        shape = (runs, agents, self.settings.copies)
        self._follow_on = np.zeros(shape, np.float32)  # γ ρ F, from the step before.
        self._trace = np.zeros((*shape, size), np.float32)  # γ λ ρ e, likewise.

    def act(self, features: Array, draws: Array, *, explore: bool) -> ActionSample:
        """`draws` are uniform on [0, 1)."""
        seen = features
        if self.settings.local_actors:  # Each agent has an equal part of the features, in turn.
            runs, _, copies, _ = features.shape
            seen = features.reshape(runs, copies, self.settings.agents, -1).swapaxes(1, 2)
        with torch.set_grad_enabled(explore):
            # Actions go before copies, as torch's softmax is slow along a short last axis.
            log_policy = self.actor(seen[:, :, None]).mT.log_softmax(dim=1)
        policy = np.exp(log_policy.numpy(force=True)).mT.reshape(*draws.shape, -1)
        probs = self._behaviour(policy) if explore else policy
        actions = (probs[..., :-1].cumsum(axis=-1) <= draws[..., None]).sum(axis=-1)
        return ActionSample(actions, features, log_policy)

    def _behaviour(self, policy: Array) -> Array:
        """Under uniform behaviour, the product of all agents' ratios would explode."""
        share = self.settings.exploration
        return (1 - share) * policy + share / self._actions

    @torch.enable_grad()
    def learn(
        self,
        sample: ActionSample,
        rewards: Array,
        next_features: Array,
        active: Array,
        ended: Array,
    ) -> None:
        """`active` and `ended` mark the copies whose episode was on, and is now over."""
        s = self.settings
        shape = sample.actions.shape
        taken = torch.from_numpy(sample.actions.reshape(-1, 1, s.copies))
        log_probs = sample.log_policy.gather(1, taken)
        probs = np.exp(log_probs.numpy(force=True)).reshape(shape)
        ratios = self._joint_ratios(probs) * active
        both_values = self.critic(np.stack([sample.features, next_features], axis=-2))
        values, next_values = both_values.numpy(force=True).T.reshape(2, *shape)
        errors = rewards + s.discount * next_values * ~ended - values

        # The emphatic policy gradient. An entropy bonus is a reward of -log π.
        follow_on = self._follow_on
        advantages = errors - self._entropy * np.log(np.maximum(probs, _TINY))
        weights = (1 + s.actor_emphasis * follow_on) * ratios * advantages / s.copies
        actor_loss = (torch.from_numpy(-weights.reshape(taken.shape)) * log_probs).sum()
        # TD(λ) descends no loss: its trace takes the value's own gradient. One pass gives both.
        gradients = torch.autograd.grad(
            [actor_loss, both_values[:, 0].sum()], self.actor.parameters + self.critic.parameters
        )
        split = len(self.actor.parameters)
        self.actor.weights -= s.actor_rate * self.actor.flatten(gradients[:split])[:, :, 0]

        emphasis = 1 + (1 - s.trace_decay) * follow_on
        trace = self._trace + emphasis[..., None] * self.critic.flatten(gradients[split:])
        step = ((ratios * errors / s.copies)[..., None, :] @ trace)[..., 0, :]
        stepped = self.critic.weights + self._critic_rate * step
        # The paper leaves ρ out of the carried trace, which updates the fixed point.
        self._trace = (s.discount * s.trace_decay * ratios)[..., None] * trace
        self._follow_on = s.discount * ratios * (1 + follow_on)

        mixed = self._channels.critics.mix(stepped) if self._channels else stepped
        np.copyto(self.critic.weights, mixed, where=active.any(axis=-1, keepdims=True))

    def _joint_ratios(self, probs: Array) -> Array:
        """Each agent's estimate of the product of all their π/μ, by consensus on the logarithms."""
        own = np.maximum(probs / self._behaviour(probs), _TINY)
        if not self._channels:
            return own
        gossip, logs = self._channels.ratios, np.log(own)
        totals = self.settings.agents * gossip.consensus(logs)
        totals[:, : gossip.liars] = logs.sum(axis=1, keepdims=True)  # Liars know everything.
        # An agent knows its own ratio, so it caps only what it takes on trust.
        ratios: Array = own * np.minimum(np.exp(totals - logs), self.settings.ratio_cap)
        return ratios
