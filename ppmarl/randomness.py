"""Random numbers from the operating system, for everything that a seed must never reach."""

import hashlib
from os import urandom

import numpy as np

from ppmarl.arrays import Array


def _unit_interval(entropy: bytes) -> Array:
    """52 bits a number, strictly between 0 and 1."""
    integers: Array = np.frombuffer(entropy, "<u8") >> np.uint64(12)
    return (integers + 0.5) * 2.0**-52


def secret() -> bytes:
    return urandom(32)


def uniform(count: int) -> Array:
    return _unit_interval(urandom(8 * count))


def shared_uniform(secret: bytes, label: str, count: int) -> Array:
    """The same numbers for all who hold `secret`, and unpredictable to anyone else."""
    return _unit_interval(hashlib.shake_256(secret + label.encode()).digest(8 * count))


def normal(count: int) -> Array:
    pairs = (count + 1) // 2
    radius, angle = np.sqrt(-2 * np.log(uniform(pairs))), 2 * np.pi * uniform(pairs)
    return np.concatenate([radius * np.cos(angle), radius * np.sin(angle)])[:count]


def integers_below(limit: int, count: int) -> Array:
    """Exactly uniform, by rejection."""
    shift = np.uint64(64 - limit.bit_length())
    kept = np.empty(0, np.uint64)
    while len(kept) < count:
        draws = np.frombuffer(urandom(8 * (count + 16)), "<u8") >> shift
        kept = np.concatenate([kept, draws[draws < limit]])
    return kept[:count]
