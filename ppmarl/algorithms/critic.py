"""A member's part of the team's value, and the goals that the team's TD error sets for it."""

from torch import Tensor

from ppmarl.algorithms.learner import Member
from ppmarl.buffers.rollout import Transitions
from ppmarl.nn.actor import to_array
from ppmarl.nn.trainable import Trainable
from ppmarl.protocol.party import Script
from ppmarl.team.reward_scale import RewardScale

VALUE_GAIN = 0.25
"""Shrinks the jitter that Adam's steps put into q, beside the small effect of one action."""


class LocalCritic:
    """`settling` is the factor by which the values' common offset should fade in one step."""

    def __init__(
        self, member: Member, network: Trainable, scale: RewardScale, settling: float = 0.9
    ) -> None:
        self.network, self.signal, self.scale = network, member.signal, scale
        self.settling = settling

    def bounded(self, outputs: Tensor, counts: Tensor) -> Tensor:
        """The network's outputs -> q, which a tanh keeps in range. It is zero where `counts` is."""
        bound = self.signal.q_bound * self.scale.headroom
        return (outputs * (VALUE_GAIN / bound)).tanh() * (bound * counts)

    def agree_on_scale(self, rows: Transitions) -> Script[float]:
        """Gives the factor by which values change. Every member must call it in the same rounds."""
        if (factor := (yield from self.signal.agree_on_scale(rows))) != 1:
            self.network.scale_outputs(factor)
        return factor

    def team_error(
        self, rows: Transitions, q: Tensor, q_next: Tensor
    ) -> Script[tuple[Tensor, Tensor]]:
        """This member's share e / N of the team's TD error, [rows, 1], and its slopes g = ∂Q/∂q.

        Lowering ½(e/N + g·(q(θ) − q))² then follows 1/N of the joined model's gradient.
        """
        own, rest, slopes = yield from self.errors(rows, q, q_next)
        return (own + rest) / len(self.signal.link.members), slopes

    def errors(self, rows: Transitions, q: Tensor, q_next: Tensor) -> Script[list[Tensor]]:
        """The team's TD error as this member's own term and the rest, [rows, 1], and its slopes."""
        own, rest, slopes = yield from self.signal.exchange(
            rows, to_array(q), to_array(q_next), self.settling
        )
        parts = [q.new_tensor(x[:, None]) for x in (own, rest)]
        return [*parts, q.new_tensor(slopes).expand_as(q)]
