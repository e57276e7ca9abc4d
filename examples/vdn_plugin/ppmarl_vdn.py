"""Private value-decomposition Q-learning (VDN; Sunehag et al., 2018), as a plug-in for ppmarl.

The team's action value is a sum, Q = Σ q_i(o_i, a_i). Each member's best action is then also the
team's, and the team's TD error is a sum of terms that each member can work out alone:

    e = Σ_i [q_i(o_i, a_i) − γ max q_i(o_i', ·) − r_i / N]

The coordinator adds those terms under encryption, and each member fits its own q_i to the total.
"""

from typing import ClassVar

import torch
from msgspec import Struct
from torch import Tensor

from ppmarl.algorithms import (
    IN_THE_CLEAR,
    Algorithm,
    Alone,
    Batch,
    Config,
    ConfigError,
    Learner,
    LocalCritic,
    Losses,
    Member,
    OffPolicySettings,
    ReplayAlgorithm,
    ReplayLearner,
    ReplaySettings,
    Script,
    TaskSpec,
    Transitions,
)


class VdnSettings(Struct, frozen=True, kw_only=True):
    """Each field is a key that users can set, as in `--set double_q=false`."""

    double_q: bool = True
    """The online network picks the next action, and the target network values it."""


class VdnLearner(ReplayLearner):
    """The actor's outputs are its action values, so acting greedily takes the largest.

    The base class explores ε-greedily, keeps the replay memory, and samples the same rows as
    every teammate. This learner has no state of its own, so the base's checkpoints are whole.
    """

    def __init__(self, member: Member) -> None:
        super().__init__(member, member.architecture.actor(member.spec))
        self.critic = LocalCritic(member, self.policy, self.scale)

    def learn(self, rows: Transitions, update: int) -> Script[Losses]:
        settings = self.settings
        with self.member.learning, torch.no_grad():
            batch = self.batch(rows)
            q = self.value(self.policy.module(batch.features), batch.action, batch.present)
            q_next = self.next_value(batch)

        # The one step that needs the team. It gives this member's share, e / N, of the error.
        error, _ = yield from self.critic.team_error(rows, q, q_next)
        if self.link.spoiled:  # The reply failed its checks, so this round teaches nothing.
            return {}

        with self.member.learning:
            goals = (q - settings.error_gain * error).tensor_split(settings.local_steps)
            minibatches = list(zip(batch.split(settings.local_steps), goals, strict=True))
            for part, goal in minibatches * settings.local_epochs:
                taken = self.value(self.policy.forward(part.features), part.action, part.present)
                losses = (taken - goal).square() / 2
                self.policy.step(losses, self.rates.critic_lr * self.rates.decay(update))
            self.policy.move_target(settings.target_rate)
        return {"critic": float(error.square().mean()) / 2}

    def value(self, outputs: Tensor, action: Tensor, counts: Tensor) -> Tensor:
        """q of a one-hot action, [rows, 1]. It is bounded, as the key needs, and keeps its rank."""
        return self.critic.bounded((outputs * action).sum(dim=-1, keepdim=True), counts)

    def next_value(self, batch: Batch) -> Tensor:
        outputs = ranking = self.policy.target(batch.next_features)
        if self.config[VdnSettings].double_q:
            ranking = self.policy.module(batch.next_features)
        best = self.actor.head.greedy(ranking, batch.next_mask)
        return self.value(outputs, best, batch.continuing)

    def agree_on_scale(self, rows: Transitions) -> Script[None]:
        """When the team's reward scale changes, the action values must change with it."""
        return self.critic.agree_on_scale(rows)


class VDN(ReplayAlgorithm):
    """The base class brings the encrypted link, the coordinator and the privacy statement."""

    settings = (*Algorithm.settings, ReplaySettings, OffPolicySettings, VdnSettings)
    # There is no separate actor or critic for these to apply to.
    unused = (
        "actor_lr", "actor_every", "actor_delay", "action_penalty", "imitation", "critic_module",
        "critic_init_scale",
    )  # fmt: skip

    def learner(self, member: Member) -> Learner:
        return VdnLearner(member)

    def check(self, config: Config, task: TaskSpec) -> None:
        if config.privacy.dp == "sgd":
            raise ConfigError("vdn has not been written for dp sgd; use --dp reward")
        super().check(config, task)
        for agent in task.agents:
            if agent.action.kind != "choice":
                raise ConfigError(f"vdn needs discrete actions, and {agent.name}'s are continuous")


class IQL(Alone, VDN):
    """The control: the same learner, linked to nobody, is independent Q-learning."""

    fixed: ClassVar = {**VDN.fixed, **IN_THE_CLEAR}
