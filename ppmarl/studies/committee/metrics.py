"""The paper's four metrics."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from ppmarl.arrays import Array
from ppmarl.studies.committee.settings import Settings


def threshold(fractions: Array, accuracy: Array) -> float | None:
    """Where accuracy first falls below a half, by interpolation. None if it never does."""
    below = np.flatnonzero(accuracy < 0.5)
    if not len(below):
        return None
    around = [below[0], max(below[0] - 1, 0)]
    return float(np.interp(0.5, accuracy[around], fractions[around]))


def resilience(fractions: Array, accuracy: Array) -> float:
    """The area under the curve, as a share of a perfect committee's."""
    return float(np.trapezoid(accuracy, fractions) / fractions[-1])


def amplification(baseline: float, strategic: float, random: float) -> float | None:
    """How many times more accuracy strategic liars take. None where random ones take nothing."""
    return float((baseline - strategic) / (baseline - random)) if random < baseline else None


@dataclass(frozen=True)
class CommitteeResult:
    settings: Settings
    accuracy: Array
    """[voters, strategies, sizes, fractions, seeds]"""
    undecided: Array

    @property
    def amplified_at(self) -> int:
        """The place of the fraction, past zero, that is nearest a third."""
        return 1 + int(np.abs(np.array(self.settings.fractions[1:]) - 1 / 3).argmin())

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        s = self.settings
        # Every configuration's rounds are independent trials.
        variances = (self.accuracy * (1 - self.accuracy) / s.rounds).mean(axis=(1, 2, 4))
        errors = np.sqrt(variances / (len(s.strategies) * len(s.sizes) * s.seeds))

        def by_voter(table: Array) -> dict[str, list[float]]:
            return dict(zip(s.voters, table.tolist(), strict=True))

        return {
            "accuracy": by_voter(self.accuracy.mean(axis=(1, 2, 4))),
            "standard_error": by_voter(errors),
            "undecided": by_voter(self.undecided.mean(axis=(1, 2, 4))),
            "threshold": self._by_curve(threshold),
            "amplification": self._amplification(),
            "resilience": self._by_curve(resilience),
            "curves": self._by_curve(lambda _, accuracy: accuracy.tolist()),
            "configurations": self.accuracy.size,
            "settings": msgspec.to_builtins(s),
        }

    def _by_curve(self, metric: Callable[[Array, Array], Any]) -> dict[str, Any]:
        """Voter -> strategy -> size -> the metric of its curve."""
        s, curves = self.settings, self.accuracy.mean(axis=-1)
        fractions = np.array(s.fractions)
        return {
            voter: {
                strategy: {
                    str(n): metric(fractions, curves[v, b, k]) for k, n in enumerate(s.sizes)
                }
                for b, strategy in enumerate(s.strategies)
            }
            for v, voter in enumerate(s.voters)
        }

    def _amplification(self) -> dict[str, dict[str, float | None]]:
        s, curves = self.settings, self.accuracy.mean(axis=-1)
        if not {"strategic", "random"} <= set(s.strategies):
            return {}
        baseline = curves[..., 0].mean(axis=1)  # With no liar, every strategy plays the same game.
        strategic, random = (
            curves[:, s.strategies.index(x), :, self.amplified_at] for x in ("strategic", "random")
        )
        return {
            voter: {
                str(size): amplification(baseline[v, k], strategic[v, k], random[v, k])
                if round(size * s.fractions[self.amplified_at])
                else None
                for k, size in enumerate(s.sizes)
            }
            for v, voter in enumerate(s.voters)
        }
