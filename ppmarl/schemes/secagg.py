"""`secagg`: secure aggregation in fixed point, with pairwise masks, a team pad and a MAC."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct, msgpack

from ppmarl.arrays import Array
from ppmarl.errors import SchemeError
from ppmarl.schemes.base import Capability, Scheme, Workload
from ppmarl.schemes.masking import MaskedEvaluator, MaskedHolder, Ring, Stream, derive, tag_count
from ppmarl.schemes.membership import Key, KeyAgreement, MemberSecrets, Protection

PRIME = 2**31 - 1
"""Modulo a power of two, adding half the modulus would pass each tag half the time."""
_HEADROOM = 4  # Totals up to this many times their bound still read as out of range.
_LEAST_FRACTION_BITS = 16


class Packet(Struct, array_like=True):
    rows: int
    residues: bytes
    tags: bytes


class Vector(NamedTuple):
    residues: Array
    tags: Array


def _unit(workload: Workload) -> float:
    largest = max(workload.result_bound, workload.input_bound, 1)
    bits = math.floor(math.log2(PRIME / 2 / (_HEADROOM * largest)))
    if not workload.only_adds:
        raise SchemeError("secagg only adds; use --scheme ckks")
    if bits < _LEAST_FRACTION_BITS:
        raise SchemeError(f"secagg cannot hold sums as large as {largest:g}; use --scheme ckks")
    return 2.0**bits


class SecAggHolder(MaskedHolder):
    part_rows = 1

    def __init__(self, workload: Workload, member: MemberSecrets) -> None:
        super().__init__(member, [PRIME])
        self._unit, self._pads = _unit(workload), Stream(member.team_secret, "pad")

    def _pad(self, rows: int) -> Array:
        """The first member adds it, and it hides the total from the coordinator."""
        return self._pads.residues(self.exchange.nonce, [PRIME], rows)

    def encode(self, values: Array) -> Array:
        return (np.rint(values * self._unit).astype(np.int64) % PRIME).view(np.uint64)[None]

    def decode(self, residues: Array) -> Array:
        signed = residues[0].view(np.int64)
        values: Array = (signed - PRIME * (signed > PRIME // 2)) / self._unit
        return values

    def encrypt(self, values: Array) -> bytes:
        me, residues = self.member.index, self.masked(self.encode(values))
        if me == self.member.members[0]:
            residues = self.ring.add(residues, self._pad(len(values)))
        tags = self.mac.tags(residues, self.exchange.nonce, [me])
        return msgpack.encode(Packet(len(values), self.ring.pack(residues), tags))

    def residues(self, upload: bytes) -> Array:
        """The residues of an upload or of a sum, without the pad."""
        packet, exchange = msgpack.decode(upload, type=Packet), self.exchange
        senders = self.member.members if exchange.sender is None else [exchange.sender]
        residues = self.ring.unpack(packet.residues, packet.rows)
        self.mac.verify(residues, packet.tags, exchange.nonce, senders)
        padded = self.member.members[0] in senders
        return self.ring.subtract(residues, self._pad(packet.rows)) if padded else residues

    def decrypt(self, reply: bytes) -> Array:
        return self.decode(self.residues(reply))[None]

    def verify(self, upload: bytes, rows: int) -> None:
        if self.residues(upload).shape[1] != rows:
            raise SchemeError(f"an upload must hold {rows} rows")


class SecAggEvaluator(MaskedEvaluator[Vector]):
    def __init__(self) -> None:
        self._ring = Ring([PRIME])

    def load(self, upload: bytes, rows: int) -> Vector:
        packet, unpack = msgpack.decode(upload, type=Packet), self._ring.unpack
        return Vector(unpack(packet.residues, rows), unpack(packet.tags, tag_count(rows)))

    def add(self, a: Vector, b: Vector) -> Vector:
        return Vector(*map(self._ring.add, a, b))

    def reply(self, vectors: Sequence[Vector], bound: float) -> bytes:
        [total] = vectors
        return msgpack.encode(Packet(total.residues.shape[1], *map(self._ring.pack, total)))


class SecAgg(Scheme):
    name = "secagg"
    capabilities = frozenset({Capability.ADD})
    precision = 1e-3
    security_bits = 128

    def protection(self, workload: Workload, members: int) -> Protection:
        return Protection(colluders=max(members - 2, 0), checks_sums=True)

    def agree(self, workload: Workload, member: MemberSecrets) -> KeyAgreement:
        yield from ()  # The secrets that every scheme is given are all that this one needs.
        _unit(workload)
        return Key(derive(member.team_secret, "key id"), msgpack.encode(member))

    def key_holder(self, workload: Workload, public: bytes, secret: bytes) -> SecAggHolder:
        return SecAggHolder(workload, msgpack.decode(secret, type=MemberSecrets))

    def evaluator(self, workload: Workload, public: bytes) -> SecAggEvaluator:
        return SecAggEvaluator()
