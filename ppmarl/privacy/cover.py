"""Cover: the decoy that a member adds to each reward, lest teammates read it off a sum."""

import hashlib

import numpy as np

from ppmarl import randomness
from ppmarl.arrays import Array, State
from ppmarl.privacy.rewards import Payments, RawRewards

_POOL, _POOLED_ENDINGS = 8192, 1024
_ENDING = -1
"""The moment of an episode's last step. Any other's is its number in the episode."""
_LEAST_STRATUM = 16
_USUAL = 20
"""A reward this many times further from the median than most is rare. Where most are equal, any
other is rare, and one so far beyond those is of a third kind."""
_OUTLIER = 5  # Standard deviations.
_DITHER = 0.25
_NO_ROWS = {"names": np.zeros(0, np.uint64), "raw": np.zeros(0), "covered": np.zeros(0)}
"""Logged rows' names, their rewards (NaN if unknown), and those rewards under cover."""


class Cover(RawRewards):
    """Adds to each reward a decoy: another recent reward of the same moment, less their mean.

    The result is symmetric in the two. So a reader can explain at most half of the reward's
    variance, even one who knows the moment, or that the reward was a rare one. This is no
    differential privacy: it does not hide that some rare, large reward was paid.
    """

    def __init__(self) -> None:
        self._pool, self._moments = np.zeros(0), np.zeros(0, np.int64)
        self._ages = np.zeros(0, np.int64)

    def __call__(self, paid: Payments, update: int) -> Array:
        covered, counts = paid.reward.copy(), paid.present | (paid.reward != 0)
        moments = self._moments_of(paid)[counts]
        if len(moments):
            covered[counts] += self._noise(paid.reward[counts], moments)
        if paid.names is not None:
            covered[counts] = self._as_before(
                paid.names[counts], paid.reward[counts], covered[counts]
            )
        return covered

    def _moments_of(self, paid: Payments) -> Array:
        steps, copies = np.arange(len(paid.ended))[:, None], paid.ended.shape[1]
        earlier = self._ages if len(self._ages) == copies else 0
        began = np.maximum.accumulate(np.where(paid.starting, steps, -earlier), axis=0)
        self._ages = len(steps) - began[-1]
        return np.where(paid.ended, _ENDING, steps - began)

    def _noise(self, rewards: Array, moments: Array) -> Array:
        pool, moments = np.append(self._pool, rewards), np.append(self._moments, moments)
        kept = moments == _ENDING
        kept[np.flatnonzero(kept)[:-_POOLED_ENDINGS]], kept[-_POOL:] = False, True
        self._pool, self._moments = pool[kept], moments[kept]
        fresh, offsets = np.arange(len(pool))[-len(rewards) :], np.abs(pool - np.median(pool))
        strata = _Groups(pool, _strata(moments, offsets > 0))
        decoys = strata.draw(fresh)
        # The dither keeps rewards that take few values from being decoded.
        dither = _DITHER * strata.deviations[fresh] * randomness.normal(len(fresh))
        noise: Array = strata.centred[decoys] + dither
        # A usual decoy hides nothing of a rare reward's size, so each then gets one of its kind.
        usual = [np.median(x) for x in (offsets, offsets[offsets > 0]) if len(x)]
        rare = np.searchsorted(_USUAL * np.array(usual), offsets)
        if (unlike := rare[fresh] != rare[decoys]).any():
            kinds = _Groups(pool, 3 * strata.labels + rare)
            noise[unlike] += sum(kinds.centred[kinds.draw(x[unlike])] for x in (fresh, decoys))
        return noise

    def _as_before(self, names: Array, raw: Array, covered: Array) -> Array:
        """A logged row keeps the cover of any earlier run, or the runs would average it out."""
        drawn = self.drawn or _NO_ROWS
        _, before, now = np.intersect1d(drawn["names"], names, return_indices=True)
        same = np.isnan(drawn["raw"][before]) | (drawn["raw"][before] == raw[now])
        covered[now[same]] = drawn["covered"][before[same]]
        latest = {"names": names, "raw": raw, "covered": covered}
        self.drawn = {
            key: np.append(np.delete(drawn[key], before), column) for key, column in latest.items()
        }
        return covered

    def state_dict(self) -> State:
        pool = {"pool": self._pool, "moments": self._moments, "ages": self._ages}
        return super().state_dict() | pool

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        if "pool" in state:
            self._pool, self._moments, self._ages = state["pool"], state["moments"], state["ages"]


def row_names(step_ids: Array, observations: Array) -> Array:
    """A step id alone would not do, as each month's logs may count from zero."""
    digests = (
        hashlib.blake2b(step.tobytes() + seen.tobytes(), digest_size=8).digest()
        for step, seen in zip(step_ids.astype("<i8"), observations.astype("<f4"), strict=True)
    )
    return np.frombuffer(b"".join(digests), "<u8")


def _strata(moments: Array, telling: Array) -> Array:
    """A moment with enough `telling` rewards is a stratum. All the other moments make up one."""
    _, labels = np.unique(moments, return_inverse=True)
    enough = np.bincount(labels, telling | (moments == _ENDING)) >= _LEAST_STRATUM
    strata: Array = (np.cumsum(enough) * enough)[labels]
    return strata


class _Groups:
    """Values in groups, with each one's offset from its group's mean, and that group's spread."""

    def __init__(self, values: Array, labels: Array) -> None:
        self.labels, self._order = labels, np.argsort(labels, kind="stable")
        self._sizes = np.bincount(labels)
        self._starts = np.cumsum(self._sizes) - self._sizes
        offsets = values - self._means(values, np.ones(len(values)))
        # An outlier's share of the mean is spread over all groups, and it has none in the dither.
        inliers = offsets**2 <= _OUTLIER**2 * self._means(offsets**2, np.ones(len(values)))
        offsets = values - self._means(values, inliers)
        self.centred, self.deviations = (
            offsets - offsets.mean(),
            self._means(offsets**2, inliers) ** 0.5,
        )

    def _means(self, values: Array, counted: Array) -> Array:
        """Of each one's group."""
        totals, counts = (np.bincount(self.labels, x) for x in (values * counted, counted))
        means: Array = (totals / np.maximum(counts, 1))[self.labels]
        return means

    def draw(self, places: Array) -> Array:
        """For each, a place in the same group."""
        labels = self.labels[places]
        offsets = (randomness.uniform(len(places)) * self._sizes[labels]).astype(np.int64)
        drawn: Array = self._order[self._starts[labels] + offsets]
        return drawn
