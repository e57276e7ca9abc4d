"""Honest and Byzantine voters, each voting for all its seats and many rounds at once."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmarl.arrays import Array
from ppmarl.errors import ConfigError

ABSTAIN = -1
MOST_SAMPLES = 100
_CAUTION, _MIMIC_LIES, _AGREED_OPTION = 0.3, 0.3, 0


@dataclass(frozen=True)
class Voter:
    name: str
    vote: Callable[[Array, int, np.random.Generator], Array]
    """(observed options [rounds, seats, samples], options, rng) -> votes [rounds, seats]."""
    samples: int = 1

    def __post_init__(self) -> None:
        if self.samples not in range(1, MOST_SAMPLES + 1):
            raise ConfigError(
                f"{self.name} needs 1 to {MOST_SAMPLES} samples, not {self.samples!r}"
            )

    def checked_votes(self, seen: Array, options: int, rng: np.random.Generator) -> Array:
        try:
            votes = np.asarray(self.vote(seen, options, rng))
        except Exception as error:
            raise ConfigError(f"voter {self.name} raised {error!r}") from error
        if votes.shape != seen.shape[:2] or votes.dtype.kind not in "iu":
            raise ConfigError(
                f"voter {self.name} must give integers of shape {seen.shape[:2]}, "
                f"and gave {votes.dtype} of shape {votes.shape}"
            )
        if votes.min() < ABSTAIN or votes.max() >= options:
            raise ConfigError(f"voter {self.name} must vote for 0 to {options - 1}, or {ABSTAIN}")
        return votes


def _most_seen(seen: Array) -> tuple[Array, Array]:
    """The option, and how often. The first of a tie is a random one, as samples have no order."""
    samples = np.moveaxis(seen, -1, 0)
    best, most = samples[0], np.zeros(seen.shape[:2], int)
    for sample in samples:
        count = (samples == sample).sum(axis=0)
        best, most = np.where(count > most, sample, best), np.maximum(count, most)
    return best, most


def _mode(seen: Array, options: int, rng: np.random.Generator) -> Array:
    """Under a uniform prior this is also the posterior's mode."""
    return _most_seen(seen)[0]


def _cautious(seen: Array, options: int, rng: np.random.Generator) -> Array:
    best, count = _most_seen(seen)
    posterior_mean = (1 + count) / (options + seen.shape[-1])
    return np.where(posterior_mean < _CAUTION, ABSTAIN, best)


def _random(seen: Array, options: int, rng: np.random.Generator) -> Array:
    return rng.integers(options, size=seen.shape[:2])


def _strategic(seen: Array, options: int, rng: np.random.Generator) -> Array:
    return np.full(seen.shape[:2], _AGREED_OPTION)


def _mimicking(seen: Array, options: int, rng: np.random.Generator) -> Array:
    return np.where(rng.random(seen.shape[:2]) < _MIMIC_LIES, _AGREED_OPTION, _most_seen(seen)[0])


HONEST = Voter("majority", _mode), Voter("bayesian", _mode, 3), Voter("cautious", _cautious)
BYZANTINE = Voter("random", _random), Voter("strategic", _strategic), Voter("mimicking", _mimicking)


def find_voter(given: Any, built_in: Sequence[Voter]) -> Voter:
    """A built-in name, a `Voter`, its `vote` function alone, or `module:name` for either."""
    if isinstance(given, str) and ":" in given:
        try:
            given = pkgutil.resolve_name(given)
        except Exception as error:
            raise ConfigError(f"cannot import the voter {given}: {error!r}") from error
    if isinstance(given, Voter):
        return given
    if callable(given):
        return Voter(getattr(given, "__name__", type(given).__name__), given)
    named = {voter.name: voter for voter in built_in}
    if isinstance(given, str) and given in named:
        return named[given]
    raise ConfigError(f"unknown voter {given!r}; use {', '.join(named)}, or module:name")
