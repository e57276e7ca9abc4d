"""Where each episode's seed comes from."""

import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ppmarl import randomness
from ppmarl.arrays import Array

SAFE_BITS = 31
"""Every simulator that takes a seed takes one of this width."""
SEARCHABLE_BITS = 32
_TRIES = 4


class PublicSeeds(NamedTuple):
    seed: int

    @property
    def repeatable(self) -> bool:
        return True

    def next(self, env: Any, copy: int, episode: int) -> int:
        return int(np.random.SeedSequence([self.seed, copy, episode]).generate_state(1)[0] >> 1)


class SecretSeeds(NamedTuple):
    """Seeds of this many bits from the operating system. With 0, generators are set directly."""

    bits: int

    @property
    def repeatable(self) -> bool:
        return False

    def next(self, env: Any, copy: int, episode: int) -> int | None:
        if not self.bits or not episode:  # An environment may ignore its seed.
            _scramble(env)
        return _secret_bits(self.bits) if self.bits else None


Seeds = PublicSeeds | SecretSeeds


def _secret_bits(bits: int) -> int:
    return int.from_bytes(randomness.secret()) % (1 << bits)


def secret_generator() -> np.random.Generator:
    return np.random.default_rng(_secret_bits(128))


def _scramble(env: Any) -> None:
    """Give the generators that an environment is likely to draw from a full, secret state."""
    core = getattr(env, "unwrapped", env)
    for rng in [np.random, random, *getattr(core, "__dict__", {}).values()]:
        if isinstance(rng, np.random.Generator):
            rng.bit_generator.state = type(rng.bit_generator)(_secret_bits(128)).state
        elif rng is np.random or isinstance(rng, np.random.RandomState):
            rng.seed(np.frombuffer(randomness.secret(), np.uint32))
        elif rng is random or isinstance(rng, random.Random):
            rng.seed(randomness.secret())


def secret_seedings() -> Iterator[SecretSeeds]:
    """From the best to the last resort, which a determined agent can search."""
    return map(SecretSeeds, (128, 63, 0, SEARCHABLE_BITS, SAFE_BITS))


def uses_seeds(seeds: SecretSeeds, env: Any, begin: Callable[[int | None], Array]) -> bool:
    """Do episodes that are seeded so depend on all that they are given?

    `begin` resets `env` with a seed and gives what follows. It raises if the seed is refused.
    """

    def varies(starts: Iterator[Array]) -> bool:
        first = next(starts)
        return any(not np.array_equal(first, start) for start in starts)

    def unseeded() -> Array:
        begin(0)
        return begin(seeds.next(env, 0, 0))

    if seeds.bits:  # Many simulators keep only a seed's low bits, and say nothing.
        return varies(begin((1 << seeds.bits) - 1 - (n << seeds.bits - 4)) for n in range(_TRIES))
    # Others fall back to a fixed seed, which noise of their own could disguise.
    return not varies(begin(0) for _ in range(2)) and varies(unseeded() for _ in range(_TRIES))
