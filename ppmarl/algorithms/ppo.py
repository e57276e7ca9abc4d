"""PPO (Schulman et al., 2017) on the team's advantage.

The team's value is V = f(v_1, …, v_N), where each member has its own v_i(o_i). A round is:

1. Every member works out its v for each step of the rollout just played, and for the next.
2. The exchange gives back the team's TD error, and this member's slopes g = ∂V/∂v.
3. Each member turns that into the team's advantage A, by generalised advantage estimation.
4. Its actor takes clipped steps on A, and its critic moves g·v by its share, A / N.

Where rewards are the members' own, v_i values that member's return alone. The advantage is then
its own, plus as much of the rest of the sum as its effect model bears out.

A row is summed once and never again. With a link to nobody this is IPPO. With an open link, every
critic reads all the members' observations, which is MAPPO.
"""

from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple

import torch
from msgspec import Meta, Struct
from torch import Tensor, nn

from ppmarl.algorithms.critic import VALUE_GAIN, LocalCritic
from ppmarl.algorithms.effects import Trust, effect_network
from ppmarl.algorithms.learner import Learner, Losses, Member, mean_of
from ppmarl.algorithms.sharing import average_weights
from ppmarl.arrays import Array, State
from ppmarl.buffers.rollout import Rollout
from ppmarl.config import Amount, Positive, Share, Small
from ppmarl.nn.actor import to_array
from ppmarl.nn.recurrent import state_size, unroll
from ppmarl.nn.trainable import Trainable
from ppmarl.protocol.party import Script
from ppmarl.team.critics import CriticSettings

LOG_STD = "exploration_log_std"
"""The parameter that is added to an actor's network, for the spread of its continuous actions."""
_FIRST_OUTPUTS = 0.01  # So that the first policy is nearly uniform.
_SETTLING = 0.98
_LARGEST_LOG_RATIO = 10.0
_SPREAD_RATE = 0.2


class PpoSettings(Struct, frozen=True, kw_only=True):
    """What PPO does with each rollout."""

    epochs: Small = 2
    minibatches: Small = 4
    gae_lambda: Annotated[float, Meta(ge=0, le=1)] = 0.8
    clip_ratio: Share = 0.3
    entropy_bonus: Amount = 0.02
    logit_penalty: Amount = 2e-3
    max_gradient_norm: Amount = 10.0
    initial_std: Positive = 0.8
    scoring: Literal["better", "greedy", "sampled"] = "better"
    share_weights: tuple[tuple[str, ...], ...] = ()


def generalised_advantage(deltas: Array, ended: Array, decay: float) -> Array:
    """A_t = δ_t + γλ A_t+1 within an episode (Schulman et al., 2016): all are [steps, copies]."""
    advantages, carry = deltas.copy(), decay * ~ended
    for step in reversed(range(len(deltas) - 1)):
        advantages[step] += carry[step] * advantages[step + 1]
    return advantages


class Steps(NamedTuple):
    """What the losses read, each [steps, sequences, ...]. Without memory, a sequence is one row."""

    features: Tensor
    critic_features: Tensor
    starting: Tensor
    present: Tensor
    mask: Tensor
    draw: Tensor
    old_log_prob: Tensor
    advantage: Tensor
    slopes: Tensor
    goal: Tensor
    surprise: Tensor
    """The draw, less its mean under the policy."""
    rest_goal: Tensor


class PpoLearner(Learner):
    """A variant overrides `reward`, `advantage`, `policy_loss`, `entropy_loss` or `value_loss`."""

    def __init__(self, member: Member, network: nn.Module, twins: tuple[int, ...]) -> None:
        """`twins` are the agents whose weights it shares, itself included."""
        super().__init__(member, network)
        self.settings, self._twins = self.config[PpoSettings], twins
        self.log_std = network.get_parameter(LOG_STD)
        self.policy.scale_outputs(_FIRST_OUTPUTS)
        agents, size = member.session.task.agents, self.config[CriticSettings].q_size
        self._widths = [member.architecture.feature_width(agents[x]) for x in self.link.seats]
        visible = [agents[agent] for agent in self.link.visible()]
        module = member.architecture.pooled_critic(member.spec.name, visible, 0, size)
        self.v = member.privacy.trainable(module, [])
        self.critic = LocalCritic(member, self.v, self.scale, _SETTLING)
        width, apart = member.spec.action.width, member.signal.apart
        self.effect = effect_network(member, 0, 1 + width) if apart else None
        """A state's worth to the teammates beyond what they expect, and that of each surprise."""
        self._trust, self._weights = Trust(), dict[str, float]()
        copies = self.config.run.copies
        self._states = [
            self.log_std.new_zeros(copies, state_size(x.module)) for x in self.networks()
        ]
        """Each network's memory, as the next rollout will start from."""
        self._spread = 0.0

    @torch.no_grad()
    def explore(self, outputs: Tensor, mask: Tensor, update: int) -> tuple[Tensor, Tensor]:
        draw = self.actor.head.sample(outputs, self.log_std, mask, self.member.rng)
        return draw, self.actor.head.from_draw(draw)

    def observe(self, rollout: Rollout) -> None:
        self._rollout = rollout
        if not self.link.party.round_id:  # The warm-up only shows how to scale the inputs.
            self.standardise(rollout.rows)

    def update(self, update: int) -> Script[Losses]:
        rollout, starts, losses = self._rollout, list(self._states), {}
        self._spread *= (factor := (yield from self.critic.agree_on_scale(rollout.rows)))
        if self.effect and factor != 1:
            self.effect.scale_outputs(factor)
        steps = yield from self._estimate_advantages(rollout)
        if not self.link.spoiled:
            with self.member.learning:
                for part, states in self._minibatches(steps, starts):
                    losses = self._step(part, states, self.rates.decay(update))
        self.standardise(rollout.rows)  # Only now, as the rollout was played on the old scale.
        yield from average_weights(self, self._twins)
        means = {name: mean_of(rows) for name, rows in losses.items()}
        return means | self.member.signal.figures | self._weights

    def _estimate_advantages(self, rollout: Rollout) -> Script[Steps]:
        shape, rows = rollout.ended.shape, rollout.rows
        batch = self.batch(rows)
        both = to_array(torch.stack([batch.features, batch.next_features]))
        now, ahead = self.actor.tensor((yield from self.link.pool(both, self._widths)))
        with self.member.learning, torch.no_grad():
            starting = self.actor.tensor(rollout.starting.ravel()) > 0
            inputs = [x.unflatten(0, shape) for x in (batch.features, now, starting, batch.present)]
            outputs, _ = self._replayed(0, inputs[0], inputs)
            head = self.actor.head
            log_prob, _ = head.log_prob_and_entropy(outputs, self.log_std, batch.mask, batch.action)
            surprise = batch.action - head.mean_draw(outputs, batch.mask)
            v, v_next = self._replayed(1, inputs[1], inputs, ahead)
            v, v_next = map(self.critic.bounded, (v, v_next), (batch.present, batch.continuing))
        error, rest, slopes = yield from self.critic.errors(rows, v, v_next)
        error = error if self.effect else (error + rest) / len(self.link.members)
        own = advantage = self._summed(-error, rollout)
        goal, rest_goal = (slopes * v).sum(dim=-1, keepdim=True) + own, rest
        if self.effect:
            with self.member.learning, torch.no_grad():
                now, ahead = self._replayed(2, inputs[0], inputs, batch.next_features)
                worth, predicted = self._effects(now, surprise, batch.present)
                next_worth, _ = self._effects(ahead, surprise, batch.continuing)
            rest = self._summed(self.config.rewards.discount * next_worth - worth - rest, rollout)
            rest_goal = (worth + rest) * batch.present
            if not self.link.spoiled:
                heeded, self._weights = self._trust.blend(rest * batch.present, predicted)
                advantage = own if self.member.signal.alone else own + heeded
        advantage = self.advantage(advantage, batch.present)[:, 0]
        columns = batch.mask, batch.action, log_prob, advantage, slopes, goal, surprise, rest_goal
        return Steps(*inputs, *(torch.unflatten(column, 0, shape) for column in columns))

    def _summed(self, deltas: Tensor, rollout: Rollout) -> Tensor:
        decay = self.config.rewards.discount * self.settings.gae_lambda
        by_step = to_array(deltas).reshape(rollout.ended.shape)
        advantages = generalised_advantage(by_step, rollout.ended, decay)
        return self.actor.tensor(advantages).reshape(-1, 1)

    def _replayed(
        self, index: int, features: Tensor, inputs: list[Tensor], ahead: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """One network's outputs over the rollout and, for a critic, on each next observation."""
        network, starts, (*_, starting, present) = self.networks()[index], self._states, inputs
        outputs, states = _run(
            network, features, starts[index], starting, present, no_action=index > 0
        )
        starts[index] = states[-1]
        if ahead is None:
            return outputs, outputs
        # A truncated episode's last observation is in no row, so each is valued in its own right.
        following = network.module(ahead, states.flatten(0, 1))
        return outputs, following[0] if states.shape[-1] else following

    def _effects(self, outputs: Tensor, surprise: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        """What the effect model makes of the state, and of the action. Each is [rows, 1]."""
        outputs = outputs * (VALUE_GAIN * counts)
        return outputs[:, :1], (outputs[:, 1:] * surprise).sum(dim=-1, keepdim=True)

    def advantage(self, advantages: Tensor, present: Tensor) -> Tensor:
        """What the actor learns from, given GAE's estimates. Each is [rows, 1].

        They are standardised by recent rollouts' spread: by its own, one with a rare penalty would
        count for less. Each member does this after decrypting, so nobody else learns anything.
        """
        count = present.sum().clamp_min(1)
        centred = (advantages - (advantages * present).sum() / count) * present
        if (spread := float(centred.square().sum() / count) ** 0.5) and not self.link.spoiled:
            self._spread = (self._spread or spread) ** (1 - _SPREAD_RATE) * spread**_SPREAD_RATE
        return centred / (self._spread or 1)

    def _minibatches(
        self, steps: Steps, starts: list[Tensor]
    ) -> Iterator[tuple[Steps, list[Tensor]]]:
        if not self.actor.state_size:
            steps = Steps(*(column.flatten(0, 1)[None] for column in steps))
            starts = [start.new_zeros(steps.goal.shape[1], 0) for start in starts]
        for _ in range(self.settings.epochs):
            order = torch.as_tensor(
                self.member.rng.permutation(len(starts[0])), device=starts[0].device
            )
            for chosen in order.tensor_split(min(self.settings.minibatches, len(order))):
                part = Steps(*(column.index_select(1, chosen) for column in steps))
                yield part, [start[chosen] for start in starts]

    def _step(self, part: Steps, states: list[Tensor], decay: float) -> dict[str, Tensor]:
        settings, rows = self.settings, Steps(*(column.flatten(0, 1) for column in part))

        outputs, _ = _run(self.policy, part.features, states[0], part.starting, part.present)
        log_prob, entropy = self.actor.head.log_prob_and_entropy(
            outputs, self.log_std, rows.mask, rows.draw
        )
        ratio = (log_prob - rows.old_log_prob).clamp(max=_LARGEST_LOG_RATIO).exp()
        exploring = decay * self.entropy_loss(entropy, outputs)
        actor_losses = (self.policy_loss(ratio, rows.advantage) + exploring) * rows.present[:, 0]
        rate = 0 if self.member.signal.still else self.rates.actor_lr * decay
        self.policy.step(actor_losses, rate, settings.max_gradient_norm)

        values, _ = _run(
            self.v, part.critic_features, states[1], part.starting, part.present, no_action=True
        )
        share = (rows.slopes * self.critic.bounded(values, rows.present)).sum(dim=-1, keepdim=True)
        critic_losses = self.value_loss(share, rows.goal)
        self.v.step(critic_losses, self.rates.critic_lr * decay)

        if self.effect:
            outputs, _ = _run(
                self.effect, part.features, states[2], part.starting, part.present, no_action=True
            )
            worth, predicted = self._effects(outputs, rows.surprise, rows.present)
            missed = worth + predicted - rows.rest_goal
            self.effect.step(missed.square() / 2, self.rates.critic_lr * decay)

        return {"actor": actor_losses, "critic": critic_losses, "entropy": entropy}

    def policy_loss(self, ratio: Tensor, advantage: Tensor) -> Tensor:
        """Each row's clipped surrogate. `ratio` is its action's chance now, over that in play."""
        clipped = ratio.clamp(1 - self.settings.clip_ratio, 1 + self.settings.clip_ratio)
        return -torch.minimum(ratio * advantage, clipped * advantage)

    def entropy_loss(self, entropy: Tensor, outputs: Tensor) -> Tensor:
        """What keeps the actor exploring in each row. It fades with the learning rate."""
        # Entropy's pull vanishes as a choice becomes certain, which it may too soon. This does not.
        penalty = self.settings.logit_penalty * outputs.square().mean(dim=-1)
        return penalty - self.settings.entropy_bonus * entropy

    def value_loss(self, value: Tensor, goal: Tensor) -> Tensor:
        """Each is [rows, 1]."""
        return (value - goal).square() / 2

    def networks(self) -> list[Trainable]:
        return [self.policy, self.v, *filter(None, [self.effect])]

    def state_dict(self) -> State:
        states = {str(index): to_array(state) for index, state in enumerate(self._states)}
        own = {"critic": self.v.state_dict(), "states": states, "spread": self._spread}
        if self.effect:
            own |= {"effect": self.effect.state_dict(), "trust": self._trust.state_dict()}
        return super().state_dict() | own

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.v.load_state_dict(state["critic"])
        self._spread = state["spread"]
        if self.effect:
            self.effect.load_state_dict(state["effect"])
            self._trust.load_state_dict(state["trust"])
        self._states = [self.actor.tensor(x) for x in state["states"].values()]


def _run(
    network: Trainable, features: Tensor, state: Tensor, starting: Tensor, present: Tensor,
    *, no_action: bool = False,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """[steps, sequences, ...] -> outputs [rows, ...], and the state after each step.

    A critic without memory takes an action of no width, so that one kind serves both learners.
    """
    if state.shape[-1]:
        outputs, states = unroll(network.module, features, state, starting, present[..., 0] > 0)
        return outputs.flatten(0, 1), states
    rows, nothing = features.flatten(0, 1), features.new_zeros(*starting.shape, 0)
    return network.module(rows, *[nothing.flatten(0, 1)] * no_action), nothing
