"""The smallest secure CKKS parameters that hold a workload without overflow.

Nothing is rescaled until a reply, so a result's scale is the product of its factors' scales, and
the modulus must hold that scale times the result's bound.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tenseal import sealapi as seal

from ppmarl.errors import SchemeError
from ppmarl.schemes.base import Capability, Term, Workload

_RINGS = (2048, 4096, 8192, 16384)
_SECURITY_MARGIN = 3  # Bits left unused below the limit in SEAL's 128-bit table.
_LARGEST_PRIME, _LARGE_SPECIAL_PRIME = 60, 46
_LEAST_PRECISION, _WANTED_PRECISION, _MOST_PRECISION = 14, 16, 24
# Bits of each factor's scale that its own error takes: encryption noise, then rounding.
_INPUT_NOISE, _VECTOR_NOISE, _SCALAR_NOISE = 8, 4, 1
_RESCALING_NOISE, _RELINEARISING_NOISE = 10, 14
RESULT_MARGIN = 3.0
"""Modulus per unit of a result: two signs, and a real and an imaginary part."""


@dataclass(frozen=True)
class Parameters:
    ring: int
    primes: tuple[int, ...]
    """Bit sizes. Replies keep the first; the last of several serves only to relinearise."""
    precision_bits: int
    scalar_bits: int

    @property
    def input_scale(self) -> float:
        return 2.0 ** (self.precision_bits + _INPUT_NOISE)

    @property
    def vector_scale(self) -> float:
        return 2.0 ** (self.precision_bits + _VECTOR_NOISE)

    @property
    def scalar_scale(self) -> float:
        return 2.0**self.scalar_bits


def choose_parameters(
    workload: Workload, ring: int | None = None, primes: Sequence[int] | None = None
) -> Parameters:
    if ring is not None and ring not in _RINGS:
        raise SchemeError(f"CKKS ring must be one of {_RINGS}, got {ring!r}")
    if primes is not None:
        if ring is None:
            raise SchemeError("CKKS primes need a ring too")
        return _checked(workload, ring, primes)
    for candidate in (ring,) if ring else _RINGS:
        if chain := _smallest_chain(workload, candidate):
            return _checked(workload, candidate, chain)
    raise SchemeError(
        f"no secure CKKS parameters up to ring {ring or _RINGS[-1]} hold results as large as "
        f"{workload.result_bound:g} at this depth; use a larger ring, lower bounds or fewer layers"
    )


def _secure_bits(ring: int) -> int:
    return int(seal.CoeffModulus.MaxBitCount(ring, seal.SEC_LEVEL_TYPE.TC128))


def _headroom(workload: Workload, term: Term, ring: int) -> int:
    # A row sum first adds up the ciphertexts that a long vector spans.
    spans = math.ceil(2 * workload.rows / ring) if Capability.MULTIPLY in workload.needs else 1
    return math.ceil(math.log2(max(term.bound, 1) * spans * RESULT_MARGIN))


def _scalar_bits(workload: Workload, precision: int) -> int:
    return workload.weight_bits or precision + _SCALAR_NOISE


def _bits_needed(workload: Workload, ring: int, precision: int) -> int:
    return max(
        _headroom(workload, term, ring)
        + term.inputs * (precision + _INPUT_NOISE)
        + term.vectors * (precision + _VECTOR_NOISE)
        + term.scalars * _scalar_bits(workload, precision)
        for term in (*workload.terms, Term(workload.input_bound))
    )


def _reply_bits(workload: Workload, ring: int) -> int:
    headroom = max(_headroom(workload, term, ring) for term in workload.terms)
    return headroom + _RESCALING_NOISE + _LEAST_PRECISION


def _whole_bytes(bits: int) -> int:
    """SEAL's compression is fastest on primes that fill their bytes, and no larger."""
    return min(-(-bits // 8) * 8, _LARGEST_PRIME)


def _smallest_chain(workload: Workload, ring: int) -> list[int] | None:
    room = _secure_bits(ring) - _SECURITY_MARGIN
    least = _bits_needed(workload, ring, _LEAST_PRECISION)
    wanted = _bits_needed(workload, ring, _WANTED_PRECISION)
    if Capability.MULTIPLY not in workload.needs and least <= min(room, _LARGEST_PRIME):
        return [min(_whole_bytes(wanted), room)]
    # One prime halves the cost of everything, but needs a large special prime beside it.
    if least <= _LARGEST_PRIME <= room - _LARGE_SPECIAL_PRIME:
        return [_LARGEST_PRIME, _LARGE_SPECIAL_PRIME]
    special = ring.bit_length() + 3
    bits = min(wanted, room - special)
    count = max(math.ceil(bits / _LARGEST_PRIME), 2)
    first = max(math.ceil(bits / count), _reply_bits(workload, ring))
    rest = max(math.ceil((bits - first) / (count - 1)), 24)
    for chain in (
        [_whole_bytes(first), *[_whole_bytes(rest)] * (count - 1)],
        [first, *[min(rest, (room - special - first) // (count - 1))] * (count - 1)],
    ):
        if least <= sum(chain) <= room - special and chain[0] >= first and first <= _LARGEST_PRIME:
            return [*chain, special]
    return None


def _checked(workload: Workload, ring: int, primes: Sequence[int]) -> Parameters:
    sizes = range(ring.bit_length() + 3, _LARGEST_PRIME + 1)
    if not primes or not all(isinstance(bits, int) and bits in sizes for bits in primes):
        raise SchemeError(f"CKKS primes must be bit sizes from {sizes[0]} to {sizes[-1]}: {primes}")
    if sum(primes) > _secure_bits(ring):
        raise SchemeError(
            f"CKKS parameters are insecure: ring {ring} allows {_secure_bits(ring)} bits of "
            f"primes at 128-bit security, and these have {sum(primes)}"
        )
    data = primes[:-1] or primes
    too_small = f"CKKS primes {list(primes)} are too small for the bounds"
    least = _bits_needed(workload, ring, _LEAST_PRECISION)
    if sum(data) < least:
        raise SchemeError(f"{too_small}: results need {least} bits, and they give {sum(data)}")
    spare = sum(primes) - max(data) - _reply_bits(workload, ring) + _RESCALING_NOISE
    if Capability.MULTIPLY in workload.needs and spare < _RELINEARISING_NOISE:
        missing = _RELINEARISING_NOISE - spare
        raise SchemeError(f"{too_small}: products need {missing} more bits beside the largest")
    if len(data) > 1 and data[0] < _reply_bits(workload, ring):
        raise SchemeError(f"{too_small}: the first needs {_reply_bits(workload, ring)} bits")
    precisions = range(_LEAST_PRECISION, _MOST_PRECISION + 1)
    best = max(p for p in precisions if _bits_needed(workload, ring, p) <= sum(data))
    return Parameters(ring, tuple(primes), best, _scalar_bits(workload, best))
