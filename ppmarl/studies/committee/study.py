"""Play every configuration of the grid."""

import itertools
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ppmarl.arrays import Array
from ppmarl.robust import quorum, quorum_size
from ppmarl.studies.committee.metrics import CommitteeResult
from ppmarl.studies.committee.settings import Settings
from ppmarl.studies.committee.voters import ABSTAIN, BYZANTINE, HONEST, Voter, find_voter
from ppmarl.studies.settings import make_settings

_NUMBERS_AT_ONCE = 200_000


class CommitteeStudy:
    """Checks its settings when it is made. `voters` and `strategies` may hold your own."""

    def __init__(self, /, **given: Any) -> None:
        self._honest, self._byzantine = (
            [find_voter(x, table) for x in _listed(given.get(key, table))]
            for key, table in (("voters", HONEST), ("strategies", BYZANTINE))
        )
        given["voters"] = [voter.name for voter in self._honest]
        given["strategies"] = [voter.name for voter in self._byzantine]
        self.settings = make_settings(Settings, given)

    def run(self) -> CommitteeResult:
        s = self.settings
        axes = self._honest, self._byzantine, s.sizes, s.fractions, range(s.seed, s.seed + s.seeds)
        shares = np.array(
            [self._simulate(*configuration) for configuration in itertools.product(*axes)]
        )
        correct, undecided = shares.T.reshape(2, *map(len, axes))
        return CommitteeResult(s, correct, undecided)

    def _simulate(
        self, honest: Voter, byzantine: Voter, size: int, fraction: float, seed: int
    ) -> tuple[float, float]:
        """The shares of rounds that end in the truth, and in no decision."""
        s = self.settings
        # No result depends on what else is in the grid, and all honest kinds meet the same truths.
        label = repr((byzantine.name, size, fraction)).encode()
        rng = np.random.default_rng([seed, zlib.crc32(label)])
        liars = round(size * fraction)
        groups = [(x, seats) for x, seats in ((byzantine, liars), (honest, size - liars)) if seats]
        widest = max(size * max(honest.samples, byzantine.samples), s.options)
        chunk, correct, undecided = max(_NUMBERS_AT_ONCE // widest, 1), 0, 0
        for done in range(0, s.rounds, chunk):
            truth = rng.integers(s.options, size=min(chunk, s.rounds - done))
            votes = np.hstack([self._vote(voter, seats, truth, rng) for voter, seats in groups])
            decisions = self.decide(votes.astype(int, copy=False), rng)
            correct += int(np.count_nonzero(decisions == truth))
            undecided += int(np.count_nonzero(decisions == ABSTAIN))
        return correct / s.rounds, undecided / s.rounds

    def _vote(self, voter: Voter, seats: int, truth: Array, rng: np.random.Generator) -> Array:
        s = self.settings
        shape = (voter.samples, len(truth), seats)  # NumPy is slow along a short last axis.
        clear = rng.random(shape) < s.signal_quality
        seen = np.where(clear, truth[:, None], rng.integers(s.options, size=shape))
        return voter.checked_votes(np.moveaxis(seen, 0, -1), s.options, rng)

    def decide(self, votes: Array, rng: np.random.Generator) -> Array:
        """Votes [rounds, seats] -> the option with most of them, or ABSTAIN. Ties are drawn."""
        s = self.settings
        rounds, seats = votes.shape
        weights = np.ones(seats)
        weights[: len(s.weights)] = s.weights[:seats]
        cells = (votes - ABSTAIN) * rounds + np.arange(rounds)[:, None]
        totals = np.bincount(cells.ravel(), np.tile(weights, rounds), (s.options + 1) * rounds)
        tally = totals[rounds:].reshape(s.options, rounds)
        leading = (tally > 0) & (tally >= tally.max(axis=0) * (1 - 1e-12))
        if s.rule == "quorum":
            needed = quorum_size(seats, (seats - 1) // 2 if s.tolerate is None else s.tolerate)
            leading &= quorum(tally.T[:, None], needed).T
        winners = (leading + rng.random(tally.shape)).argmax(axis=0)
        return np.where(leading.any(axis=0), winners, ABSTAIN)


def _listed(given: Any) -> Sequence[Any]:
    return given if isinstance(given, list | tuple) else [given]
