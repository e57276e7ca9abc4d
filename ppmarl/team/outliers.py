"""Rare, huge errors: they count in full if a member has a part in them, and else as their mean.

One that falls at random teaches nothing, and drowns everything else. Whether it does is a score
test, on how the rows that it hit differ from the others in what the member saw and did.
"""

import math

import numpy as np

from ppmarl.arrays import Array, State
from ppmarl.buffers.rollout import Transitions

_USUAL_SHARE, _BEYOND_USUAL = 0.95, 4
_BENEFIT_OF_DOUBT = 10
"""Outliers count less by a factor e after each so many, until the test finds something."""
_LAGS = 8  # An action may show only in a later reward.
_WIDEST = 2.5  # In standard deviations, so that no one odd row decides the test.


def _columns(values: Array) -> Array:
    """[rows, n] -> [rows, 1 + 2n]: a constant, and each column standardised, and its size."""
    scores = ((values - values.mean(axis=0)) / (values.std(axis=0) + 1e-12)).clip(-_WIDEST, _WIDEST)
    sizes = np.abs(scores)
    return np.hstack([np.ones((len(values), 1)), scores, sizes - sizes.mean(axis=0)])


class Outliers:
    def __init__(self, copies: int) -> None:
        """A row of a rollout comes `copies` after the step before it."""
        self._copies = copies
        self._count, self._sums, self._variances = 0.0, np.zeros(1), np.zeros(1)

    def tamed(self, errors: Array, rows: Transitions, least: float, replays: float) -> Array:
        """No error within `least` of the median is an outlier. A row comes `replays` times."""
        offsets = errors - np.median(errors)
        limit = max(_BEYOND_USUAL * np.quantile(np.abs(offsets), _USUAL_SHARE), least)
        excess = (offsets - offsets.clip(-limit, limit)) * rows.present
        if not excess.any():
            return errors
        self._note(np.sign(excess), rows, replays)
        spread_out = rows.present * (excess.sum() / rows.present.sum())
        tamed: Array = errors + (1 - self.weight) * (spread_out - excess)
        return tamed

    def _note(self, signs: Array, rows: Transitions, replays: float) -> None:
        present, signs = rows.present, signs[rows.present]
        earlier = [np.roll(rows.action, lag * self._copies, 0) for lag in range(1, _LAGS + 1)]
        seen, done = _columns(rows.observation[present]), _columns(rows.action[present])
        lagged, hits = _columns(np.hstack(earlier)[present]), np.abs(signs).sum()
        sums, variances = [], []
        for a, b in ((seen, done), (lagged, done[:, :1])):
            means = a.T @ b / len(a)
            sums.append(((a.T * signs) @ b - signs.sum() * means).ravel())
            variances.append(hits * ((a**2).T @ b**2 / len(a) - means**2).ravel())
        self._count += hits / replays
        self._sums = self._sums + np.concatenate(sums) / replays
        self._variances = self._variances + np.concatenate(variances) / replays

    @property
    def weight(self) -> float:
        score = float((np.abs(self._sums) / np.sqrt(self._variances + 1)).max())
        by_chance = math.sqrt(2 * math.log(len(self._sums))) + 0.5
        doubt = math.exp(-self._count / _BENEFIT_OF_DOUBT)
        return min(max(score - by_chance, doubt), 1)

    def state_dict(self) -> State:
        return {"count": self._count, "sums": self._sums, "variances": self._variances}

    def load_state_dict(self, state: State) -> None:
        self._count, self._sums, self._variances = state["count"], state["sums"], state["variances"]
