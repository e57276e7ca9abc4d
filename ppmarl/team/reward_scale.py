"""Rewards of any size, brought to the range that the critics and the keys are made for."""

import math

import numpy as np

from ppmarl.arrays import Array, State
from ppmarl.buffers.rollout import Transitions
from ppmarl.config import Config
from ppmarl.privacy.modes import mode_of
from ppmarl.protocol.party import Script
from ppmarl.team.link import Link

VALUE_RANGE = 5.0
"""A team's scaled return is usually within about this of zero."""
EXPONENTS = range(-64, 64)
"""The powers of two that a team can vote for."""
_LONGEST_HORIZON = 10
"""Rewards are scaled as for a horizon no longer than this. Values that need more ask for it."""
_USUAL = 6
"""A reward this many times further from the median than most others is an outlier."""
_HYSTERESIS = 4
_MOST_HEADROOM = 2.0**14  # More would leave the usual rewards below the key's precision.
_MOST_DEFERENCE = 8
"""A member learns in the team's spread only up to this many times its own need."""
_SAVED = (
    "centre", "spread", "unit", "team_spread", "need", "voted", "settled", "usual_value",
    "peak_value",
)  # fmt: skip


def settling_shift(mean_value: float, decay: Array, present: Array, settling: float) -> Array:
    """To take from scaled rewards, so that the values' mean fades by `settling` each step.

    With a discount near 1, that mean would otherwise grow until it drowned what actions change.
    `decay` is each row's present − γ·continuing, so this is shaping by a constant potential.
    """
    if (usual := float(decay.mean())) <= 0 or not present.any():
        return 0 * decay
    return max(1 - settling - usual / float(present.mean()), 0) * mean_value / usual * decay


class RewardScale:
    """Each member learns in a centre and a spread of its own, and sends in the team's `unit`.

    The spread follows the usual rewards, so that an outlier flattens no other. The unit follows
    the largest, so that the outlier still counts in full. One liar can forge the whole of an
    anonymous vote, so the vote has only a bounded say in the spread.
    """

    def __init__(self, config: Config, reward_bound: float) -> None:
        self._discount, self._bound = config.rewards.discount, reward_bound
        self._declared, self._horizon = config.rewards.reward_range, 1 / (1 - self._discount)
        short = self._horizon <= _LONGEST_HORIZON * 1.001
        self.measured = not (mode_of(config).end_to_end or (self._declared and short))
        """It follows the rewards themselves, and not just their declared range."""
        self.centre, self.spread, self.unit = 0.0, 1.0, 1.0
        """A term of 1 in a sum stands for `unit` in this member's critic."""
        self.team_spread, self.need = 1.0, 0.0
        """The vote's outcome, and this member's latest ballot in it."""
        self.frozen = False
        """For a measurement: neither this scale nor the learner's input scaling changes."""
        self.voted = self.settled = False
        """The present members have voted on some rows, and those rows showed a spread."""
        self.usual_value = self.peak_value = 0.0
        """Of the member's latest values, as shares of their bound without headroom."""
        if self.measured:
            self._horizon = min(self._horizon, _LONGEST_HORIZON)
        elif self._declared:
            # Termination is worth zero for ever, so the range of values always holds zero.
            low, high = min(self._declared[0], 0), max(self._declared[1], 0)
            self.centre, self.spread = (low + high) / 2, (high - low) / 2

    @property
    def factor(self) -> float:
        return VALUE_RANGE / (self._horizon * self.spread)

    @property
    def headroom(self) -> float:
        """By which the bounds on rewards and values are widened."""
        return min(self.unit, _MOST_HEADROOM)

    @property
    def drowned(self) -> bool:
        """In the team's unit, this member's terms are below the key's precision."""
        return self.unit > _MOST_HEADROOM

    def decay(self, rows: Transitions) -> Array:
        decay: Array = rows.present - self._discount * rows.continuing
        return decay

    def _centred(self, rows: Transitions) -> Array:
        """Centring is shaping by a constant potential, so it changes no policy's rank."""
        return rows.reward - self.centre / (1 - self._discount) * self.decay(rows)

    def apply(self, rows: Transitions, shift: Array | float = 0.0) -> Array:
        limit = self._bound * self.headroom
        scaled: Array = (self._centred(rows) * self.factor - shift).clip(-limit, limit)
        return scaled

    def note_values(self, shares: Array) -> None:
        self.usual_value, self.peak_value = np.quantile(np.abs(shares), [0.9, 1]).tolist()

    def agree(self, link: Link, rows: Transitions) -> Script[float]:
        """Vote on the spread and the headroom. Gives the factor by which values have changed."""
        if not self.measured or self.frozen:
            return 1.0
        if (decay := self.decay(rows).sum()) > 0:
            self.centre = float(rows.reward.sum() / decay) * (1 - self._discount)
        ballots = [ballot_for(need) for need in self._needs(rows)]
        votes = yield from link.sum(np.concatenate(ballots), bound=1.0)
        self.voted = len(rows.reward) > 0
        if link.spoiled:
            return 1.0
        # A member's own ballots count whatever the tally says, so that its terms stay in range.
        need = largest_vote(ballots[0])
        spread, peak = map(largest_vote, map(np.maximum, np.split(votes, 2), ballots))
        if not self.settled:
            self.team_spread = spread or 1.0
        elif spread > self.team_spread or 0 < spread <= self.team_spread / _HYSTERESIS:
            self.team_spread = spread
        before, self.need = self.spread, need or self.need
        self.spread = min(self.team_spread, _MOST_DEFERENCE * self.need or math.inf)
        self.unit = min(max(peak / self.team_spread, 1), _MOST_HEADROOM)
        self.unit *= self.team_spread / self.spread
        untrained, self.settled = not self.peak_value, self.settled or bool(spread)
        return 1.0 if untrained else min(before / self.spread, _MOST_DEFERENCE**2)

    def _needs(self, rows: Transitions) -> tuple[float, float]:
        """The spreads that would suit this member's usual rewards and values, and its largest."""
        if not len(rewards := rows.reward[rows.present]):
            return 0.0, 0.0
        median = np.median(rewards)
        offsets = np.abs(rewards - median)
        offsets = offsets[offsets > 1e-9 * abs(median)]
        usual = min(offsets.max(), _USUAL * np.median(offsets)) if len(offsets) else 0.0
        if (rows.present & (rows.continuing == 0)).any():  # Ending forgoes the steady reward.
            usual = max(usual, abs(median - self.centre))
        peak = np.abs(self._centred(rows)).max() * self.factor / self._bound
        if self.settled:
            usual = max(usual, self.spread * self.usual_value / 0.7 * (self.usual_value > 0.15))
        return usual, self.spread * max(peak, self.peak_value / 0.7)

    def state_dict(self) -> State:
        return {name: getattr(self, name) for name in _SAVED}

    def load_state_dict(self, state: State) -> None:
        vars(self).update({name: state[name] for name in _SAVED})


def ballot_for(need: float) -> Array:
    """All zero if there is no need."""
    ballot = np.zeros(len(EXPONENTS))
    if need > 0:
        ballot[np.clip(math.ceil(math.log2(need)) - EXPONENTS[0], 0, len(ballot) - 1)] = 1
    return ballot


def largest_vote(votes: Array) -> float:
    [chosen] = np.nonzero(votes > 0.5)
    return float(2.0 ** EXPONENTS[chosen[-1]]) if len(chosen) else 0.0
