"""PP-MARL's learner (Yuan, Chung and Fu): an actor and a local critic, trained from replay.

The team's value is Q = f(q_1, …, q_N), where each member has its own q_i(o_i, a_i). A round is:

1. Every member samples the same rows, and works out its q and its target network's next q.
2. The exchange gives back the team's TD error e, and this member's slopes g = ∂Q/∂q.
3. The critic moves g·q to remove its share of e, and the actor raises g·q(o, π(o)).

With `own_values`, q_i values that member's return alone. An effect model learns
from the rest of the sum what an action is worth to the others, and the actor raises both.

With a link to nobody, this is DDPG.
"""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from ppmarl.algorithms.algorithm import COMMON_SETTINGS, IN_THE_CLEAR, Algorithm, Alone, Gainful
from ppmarl.algorithms.budget import SgdSettings
from ppmarl.algorithms.critic import LocalCritic
from ppmarl.algorithms.effects import effect_network
from ppmarl.algorithms.learner import Learner, Losses, Member, mean_of
from ppmarl.algorithms.replaying import OffPolicySettings, ReplayAlgorithm, ReplayLearner
from ppmarl.arrays import State
from ppmarl.buffers.replay import ReplaySettings
from ppmarl.buffers.rollout import Batch, Transitions
from ppmarl.config import Config
from ppmarl.nn.trainable import Trainable
from ppmarl.protocol.party import Script
from ppmarl.simulation.simulator import TaskSpec
from ppmarl.simulation.task import Settings, Task
from ppmarl.team.critics import CriticSettings
from ppmarl.team.floor import GainSettings, asks_for_floors
from ppmarl.team.reward_scale import settling_shift

REPLAY_SETTINGS = (*COMMON_SETTINGS, ReplaySettings, OffPolicySettings)


class Proposal(NamedTuple):
    """The actor's action in each row, through which a gradient can pass, and the cost of it."""

    action: Tensor
    penalty: Tensor


class ActorLearner(ReplayLearner):
    """The actor's half, which the baselines with a central critic share."""

    def __init__(self, member: Member) -> None:
        super().__init__(member, member.architecture.actor(member.spec))

    @torch.no_grad()
    def next_action(self, batch: Batch) -> Tensor:
        return self.actor.head.greedy(self.policy.target(batch.next_features), batch.next_mask)

    def propose(self, batch: Batch) -> Proposal:
        outputs = self.policy.forward(batch.features)
        action = self.actor.head.relaxed(outputs, batch.mask, self.member.rng)
        # Keeps tanh and softmax out of saturation, where no gradient would pass.
        penalty = outputs.square() * (
            self.settings.action_penalty / outputs.shape[1] * batch.present
        )
        if imitation := self.settings.imitation:
            strayed = (action - batch.action).square()
            penalty = penalty + strayed * (imitation / outputs.shape[1] * batch.present)
        return Proposal(action, penalty.sum(dim=-1, keepdim=True))

    def improve_actor(self, proposal: Proposal, value: Tensor, update: int) -> Tensor:
        """`value` is [rows, any], and its row sums are what the proposal should raise."""
        losses = proposal.penalty - value.sum(dim=-1, keepdim=True)
        # An untrained critic points anywhere.
        waiting = update <= self.settings.actor_delay or self.member.signal.still
        self.policy.step(losses, 0 if waiting else self.rates.actor_lr * self.rates.decay(update))
        return losses


class ActorCritic(ActorLearner):
    def __init__(self, member: Member) -> None:
        super().__init__(member)
        spec, size = member.spec, self.config[CriticSettings].q_size
        module = member.architecture.critic(spec.name, spec.observation, spec.action.width, size)
        self.q = member.privacy.trainable(module, [self.feature_width, spec.action.width])
        self.critic = LocalCritic(member, self.q, self.scale)
        self.effect = effect_network(member, spec.action.width, 1) if member.signal.apart else None
        """What an action is worth to the teammates, beyond what their own critics expect."""

    def learn(self, rows: Transitions, update: int) -> Script[Losses]:
        settings, effect, signal = self.settings, self.effect, self.member.signal
        with self.member.learning, torch.no_grad():
            batch = self.batch(rows)
            following = self.next_action(batch)
            q, q_next = self.value(batch, batch.action), self.next_value(batch, following)
        error, rest, slopes = yield from self.critic.errors(rows, q, q_next)
        if self.link.spoiled:
            return {}
        error = error if self.effect else (error + rest) / len(self.link.members)
        # Where the rest is distrusted, so is all that the effect model has made of it.
        heeded = 0 if signal.alone else signal.figures.get("team_weight", 1)
        with self.member.learning:
            goal = (slopes * q).sum(dim=-1, keepdim=True) - settings.error_gain * error
            rest_goal = self._effect_goal(effect, rows, batch, following, rest) if effect else rest
            columns = (x.tensor_split(settings.local_steps) for x in (goal, slopes, rest_goal))
            minibatches = list(zip(batch.split(settings.local_steps), *columns, strict=True))
            for step, (part, own, g, others) in enumerate(minibatches * settings.local_epochs):
                share = (g * self.replayed_value(part)).sum(dim=-1, keepdim=True)
                self.fit_critic((share - own).square() / 2, update)
                if effect:
                    missed = self._effect_of(effect, part, part.action) - others
                    effect.step(
                        missed.square() / 2, self.rates.critic_lr * self.rates.decay(update)
                    )
                if settings.actor_steps(step):
                    proposal = self.propose(part)
                    value = g * self.proposed_value(part, proposal)
                    if effect:
                        worth = functools.partial(self._effect_of, effect, part)
                        slope = self.actor.head.relaxed_value(proposal.action, worth)
                        value = torch.cat([value, heeded * slope], dim=1)
                    actor_losses = self.improve_actor(proposal, value, update)
            self.move_targets()
        losses = {"critic": mean_of(error.square()) / 2, "actor": mean_of(actor_losses)}
        return losses | self.member.signal.figures

    def _effect_of(self, effect: Trainable, batch: Batch, action: Tensor) -> Tensor:
        return self.critic.bounded(effect.module(batch.features, action), batch.present)

    @torch.no_grad()
    def _effect_goal(
        self, effect: Trainable, rows: Transitions, batch: Batch, following: Tensor, rest: Tensor
    ) -> Tensor:
        ahead = self.critic.bounded(effect.target(batch.next_features, following), batch.continuing)
        now, decay = self._effect_of(effect, batch, batch.action), self.scale.decay(rows)
        shift = settling_shift(float(now.mean()), decay, rows.present, self.critic.settling)
        target = self.config.rewards.discount * ahead - rest - rest.new_tensor(shift[:, None])
        return now.lerp(target, self.settings.error_gain)

    def value(self, batch: Batch, action: Tensor) -> Tensor:
        return self.critic.bounded(self.q.module(batch.features, action), batch.present)

    def replayed_value(self, batch: Batch) -> Tensor:
        """The value that `fit_critic` will take the gradient of."""
        return self.critic.bounded(self.q.forward(batch.features, batch.action), batch.present)

    def proposed_value(self, batch: Batch, proposal: Proposal) -> Tensor:
        return self.actor.head.relaxed_value(proposal.action, lambda x: self.value(batch, x))

    @torch.no_grad()
    def next_value(self, batch: Batch, following: Tensor) -> Tensor:
        outputs = self.q.target(batch.next_features, following)
        return self.critic.bounded(outputs, batch.continuing)

    def fit_critic(self, row_losses: Tensor, update: int) -> None:
        self.q.step(row_losses, self.rates.critic_lr * self.rates.decay(update))

    def move_targets(self) -> None:
        for network in self.networks():
            network.move_target(self.settings.target_rate)

    def agree_on_scale(self, rows: Transitions) -> Script[None]:
        if (factor := (yield from self.critic.agree_on_scale(rows))) != 1 and self.effect:
            self.effect.scale_outputs(factor)

    def networks(self) -> list[Trainable]:
        return [self.policy, self.q, *filter(None, [self.effect])]

    def state_dict(self) -> State:
        effect = {"effect": self.effect.state_dict()} if self.effect else {}
        return super().state_dict() | {"critic": self.q.state_dict()} | effect

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.q.load_state_dict(state["critic"])
        if self.effect:
            self.effect.load_state_dict(state["effect"])


class PPMARL(ReplayAlgorithm, Gainful):
    settings = (
        *Algorithm.settings,
        CriticSettings,
        GainSettings,
        SgdSettings,
        ReplaySettings,
        OffPolicySettings,
    )
    controls: ClassVar[Mapping[str, str]] = {"alone": "ddpg", "pooled": "maddpg"}

    def learner(self, member: Member) -> Learner:
        return ActorCritic(member)

    def defaults(self, task: Task, given: Mapping[str, Any]) -> Settings:
        return super().defaults(task, given) | self.own_values(
            task, given, wanted=asks_for_floors(given)
        )

    def check(self, config: Config, task: TaskSpec) -> None:
        super().check(config, task)
        self.check_gains(config, task)


class DDPG(Alone, PPMARL):
    settings = REPLAY_SETTINGS
    fixed: ClassVar = {**Algorithm.fixed, **IN_THE_CLEAR}
