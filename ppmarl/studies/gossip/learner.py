"""The paper's Algorithm 2: off-policy actors, and emphatic critics that gossip."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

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


class Choice(NamedTuple):
    actions: Array
    """[runs, agents, copies]"""
    features: Array
    policy: Array
    inputs: list[Array]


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
        self.critic = Networks([features, *settings.hidden, 1], settings.agents, rngs)
        self._one_hot = np.eye(actions, dtype=np.float32)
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
        self._carried_emphasis = np.zeros(shape, np.float32)  # γ ρ F, from the step before.
        self._carried_trace = np.zeros((*shape, size), np.float32)  # γ λ ρ e, likewise.

    def act(self, features: Array, draws: Array, *, explore: bool) -> Choice:
        """`draws` are uniform on [0, 1)."""
        seen = features
        if self.settings.local_actors:  # Each agent has an equal part of the features, in turn.
            runs, _, copies, _ = features.shape
            seen = features.reshape(runs, copies, self.settings.agents, -1).swapaxes(1, 2)
        logits, inputs = self.actor.forward(seen)
        policy = np.exp(logits - logits.max(axis=-1, keepdims=True))
        policy /= policy.sum(axis=-1, keepdims=True)
        chances = self._behaviour(policy) if explore else policy
        actions = (chances[..., :-1].cumsum(axis=-1) <= draws[..., None]).sum(axis=-1)
        return Choice(actions, features, policy, inputs)

    def _behaviour(self, policy: Array) -> Array:
        """Under uniform behaviour, the product of all agents' ratios would explode."""
        share = self.settings.exploration
        return (1 - share) * policy + share / len(self._one_hot)

    def learn(
        self, choice: Choice, rewards: Array, next_features: Array, playing: Array, ended: Array
    ) -> None:
        """`playing` and `ended` mark the copies whose episode was on, and is now over."""
        s = self.settings
        taken = self._one_hot[choice.actions]
        chances = np.einsum("...a,...a->...", choice.policy, taken)
        ratios = self._joint_ratios(chances) * playing
        values, inputs = self.critic.forward(choice.features)
        next_values, _ = self.critic.forward(next_features)
        errors = rewards + s.discount * next_values[..., 0] * ~ended - values[..., 0]
        weighted = ratios * errors / s.copies

        carried = self._carried_emphasis
        emphasis = 1 + (1 - s.trace_decay) * carried
        trace = self._carried_trace + self.critic.gradients(inputs, emphasis[..., None])
        stepped = (
            self.critic.weights + self._critic_rate * (weighted[..., None, :] @ trace)[..., 0, :]
        )
        # The paper leaves ρ out of the carried trace, which moves the fixed point.
        self._carried_trace = (s.discount * s.trace_decay * ratios)[..., None] * trace
        self._carried_emphasis = s.discount * ratios * (1 + carried)

        # An entropy bonus is a reward of -log π.
        advantages = errors - self._entropy * np.log(np.maximum(chances, _TINY))
        push = s.actor_rate / s.copies * (1 + s.actor_emphasis * carried) * ratios * advantages
        self.actor.ascend(choice.inputs, push[..., None] * (taken - choice.policy))

        mixed = self._channels.critics.mix(stepped) if self._channels else stepped
        np.copyto(self.critic.weights, mixed, where=playing.any(axis=-1, keepdims=True))

    def _joint_ratios(self, chances: Array) -> Array:
        """Each agent's estimate of the product of all their π/μ, by consensus on the logarithms."""
        own = np.maximum(chances / self._behaviour(chances), _TINY)
        if not self._channels:
            return own
        gossip, logs = self._channels.ratios, np.log(own)
        totals = self.settings.agents * gossip.agree(logs)
        totals[:, : gossip.liars] = logs.sum(axis=1, keepdims=True)  # Liars know everything.
        # An agent knows its own ratio, so it caps only what it takes on trust.
        ratios: Array = own * np.minimum(np.exp(totals - logs), self.settings.ratio_cap)
        return ratios
