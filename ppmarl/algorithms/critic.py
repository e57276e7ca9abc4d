"""A member's part of the team's value, and the goals that the team's TD error sets for it."""

import numpy as np
from torch import Tensor

from ppmarl.algorithms.learner import Member
from ppmarl.arrays import Array
from ppmarl.buffers.rollout import Transitions
from ppmarl.errors import DivergenceError
from ppmarl.nn.actor import to_array
from ppmarl.nn.trainable import Trainable
from ppmarl.protocol.party import Script
from ppmarl.team.exchange import Exchange
from ppmarl.team.reward_scale import RewardScale, settling_shift

VALUE_GAIN = 0.25
"""Shrinks the jitter that Adam's steps put into q, beside the small effect of one action."""


class LocalCritic:
    """`settling` is the factor by which the values' common offset should fade in one step."""

    def __init__(
        self, member: Member, network: Trainable, scale: RewardScale, settling: float = 0.9
    ) -> None:
        self.network, self._member, self.scale, self._settling = network, member, scale, settling
        privacy = member.privacy
        self.exchange = Exchange(
            member.link, privacy.ledger, privacy.sampling and privacy.sgd_mechanism
        )
        self._shape = self.exchange.critic.shape

    def bounded(self, outputs: Tensor, counts: Tensor) -> Tensor:
        """The network's outputs -> q, which a tanh keeps in range. It is zero where `counts` is."""
        bound = self._shape.q_bound * self.scale.headroom
        return (outputs * (VALUE_GAIN / bound)).tanh() * (bound * counts)

    def agree_on_scale(self, rows: Transitions) -> Script[float]:
        """Gives the factor by which values change. Every member must call it in the same rounds."""
        if (factor := (yield from self.scale.agree(self._member.link, rows))) != 1:
            self.network.scale_outputs(factor)
        return factor

    def rewards(self, rows: Transitions, q: Array) -> Array:
        """In the critic's units, given its values in the same rows."""
        if not self.scale.measured:
            return self.scale.apply(rows)
        self.scale.note_values(q / self._shape.q_bound)
        team_value = float(q.sum(axis=1).mean()) * self._shape.agents
        shift = settling_shift(team_value, self.scale.decay(rows), rows.present, self._settling)
        return self.scale.apply(rows, shift)

    def team_error(
        self, rows: Transitions, q: Tensor, q_next: Tensor
    ) -> Script[tuple[Tensor, Tensor]]:
        """This member's share e / N of the team's TD error, [rows, 1], and its slopes g = ∂Q/∂q.

        Lowering ½(e/N + g·(q(θ) − q))² then follows 1/N of the joined model's gradient.
        """
        member, now, ahead = self._member, to_array(q), to_array(q_next)
        if member.privacy.sampling:  # Stopping on a NaN would show that its episode was drawn.
            now, ahead = np.nan_to_num(now), np.nan_to_num(ahead)
            rows = rows._replace(reward=np.nan_to_num(rows.reward))
        if not np.isfinite(now.sum() + ahead.sum()):
            raise DivergenceError(member.spec.name, member.link.party.round_id)
        unit, rewards = self.scale.unit, self.rewards(rows, now)
        scaled = (x.astype(float) / unit for x in (now, ahead, rewards))
        error, slopes = yield from self.exchange.td_error(*scaled, unit=unit)
        share = error * (unit / len(member.link.members))
        if self.scale.drowned:  # The total is only noise, so it learns as if alone.
            shape = self._shape
            share = (now - shape.discount * ahead).sum(axis=1) - rewards / shape.agents
            slopes = np.ones_like(slopes)
        return q.new_tensor(share[:, None]), q.new_tensor(slopes).expand_as(q)
