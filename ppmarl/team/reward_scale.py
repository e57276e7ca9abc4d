"""Rewards of any size, brought to the range that the critics and the keys are made for."""

import math
from dataclasses import dataclass

import numpy as np

from ppmarl.arrays import Array
from ppmarl.buffers.replay import Rows

VALUE_RANGE = 5.0
"""A team's scaled return is within about this of zero, whatever the discount."""
EXPONENTS = range(-64, 64)
"""The powers of two that a team's reward spread can be."""


@dataclass
class RewardScale:
    """The centre is each agent's own. The spread is the team's, or its objective would change."""

    discount: float
    bound: float
    centre: float = 0.0
    spread: float = 0.0

    def declare(self, low: float, high: float) -> None:
        # Termination is worth zero for ever, so the range of values always holds zero.
        low, high = min(low, 0), max(high, 0)
        self.centre, self.spread = (low + high) / 2, (high - low) / 2

    def centre_on(self, rows: Rows) -> None:
        self.centre = float(rows.reward[rows.present].mean()) if rows.present.any() else 0.0

    def vote(self, rows: Rows) -> Array:
        """One-hot over `EXPONENTS`: the spread that these rows need. All zero if they need none."""
        need = np.abs(rows.reward - self.centre * rows.present).max()
        if not (rows.present & rows.continuing).all():
            need = max(need, abs(self.centre))
        ballot = np.zeros(len(EXPONENTS))
        if need > 1e-9 * abs(self.centre):
            ballot[np.clip(math.ceil(math.log2(need)) - EXPONENTS[0], 0, len(ballot) - 1)] = 1
        return ballot

    def adopt(self, votes: Array) -> None:
        """The largest spread that any member has ever needed."""
        for index in np.nonzero(votes > 0.5)[0]:
            self.spread = max(self.spread, 2.0 ** EXPONENTS[index])

    def apply(self, rows: Rows) -> Array:
        """Centring is shaping by a constant potential, so it changes no policy's rank."""
        horizon = (rows.present - self.discount * rows.continuing) / (1 - self.discount)
        factor = VALUE_RANGE * (1 - self.discount) / (self.spread or 1)
        scaled: Array = ((rows.reward - self.centre * horizon) * factor).clip(
            -self.bound, self.bound
        )
        return scaled
