"""Where each episode's seed comes from."""

import random
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ppmarl import randomness
from ppmarl.arrays import Array

SAFE_BITS = 31
"""Every simulator that takes a seed takes one of this width."""
SEARCHABLE_BITS = 32
_TRIES = 4
_DEEPEST, _MOST_ITEMS = 4, 256


class PublicSeeds(NamedTuple):
    seed: int

    @property
    def repeatable(self) -> bool:
        return True

    def next(self, env: Any, copy: int, episode: int) -> int:
        sequence = np.random.SeedSequence([self.seed, copy, episode])
        if not episode:  # An environment may ignore its seed.
            _stir(env, _DEEPEST, partial(np.random.default_rng(sequence).bytes, 32))
        return int(sequence.generate_state(1)[0] >> 1)


class SecretSeeds(NamedTuple):
    """Seeds of this many bits from the operating system. With 0, generators are set directly."""

    bits: int

    @property
    def repeatable(self) -> bool:
        return False

    def next(self, env: Any, copy: int, episode: int) -> int | None:
        if not self.bits or not episode:
            _stir(env, 1 if episode else _DEEPEST, randomness.secret)
        return _secret_bits(self.bits) if self.bits else None


Seeds = PublicSeeds | SecretSeeds
SECRET_SEEDINGS = tuple(map(SecretSeeds, (128, 63, 0, SEARCHABLE_BITS, SAFE_BITS)))
"""From the best to the last resort, which a determined agent can search."""


def _secret_bits(bits: int) -> int:
    return int.from_bytes(randomness.secret()) % (1 << bits)


def secret_generator() -> np.random.Generator:
    return np.random.default_rng(_secret_bits(128))


def _stir(env: Any, depth: int, entropy: Callable[[], bytes]) -> None:
    """Mix entropy into the global generators, and those that an environment holds.

    Each also keeps what it had, as the caller's own program may draw from it later.
    """
    for rng in _held([np.random, random, env, getattr(env, "unwrapped", env)], depth):
        if isinstance(rng, np.random.Generator):
            words = np.frombuffer(rng.bytes(16) + entropy(), np.uint32)
            rng.bit_generator.state = type(rng.bit_generator)(words).state
        elif rng is np.random or isinstance(rng, np.random.RandomState):
            rng.seed(np.frombuffer(rng.bytes(16) + entropy(), np.uint32))
        elif rng is random or isinstance(rng, random.Random):
            rng.seed(rng.randbytes(16) + entropy())


def _held(level: list[Any], depth: int) -> Iterable[Any]:
    """These objects, and what their attributes and short containers hold."""
    found = {id(x): x for x in level}
    for _ in range(depth):
        inner: dict[int, Any] = {}
        for holder in level:
            if not isinstance(holder, ModuleType | type):
                items = getattr(holder, "__dict__", holder)
                items = list(items.values()) if isinstance(items, dict) else items
                if isinstance(items, list | tuple) and len(items) <= _MOST_ITEMS:
                    inner |= {id(x): x for x in items if id(x) not in found}
        found, level = found | inner, list(inner.values())
    return found.values()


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
