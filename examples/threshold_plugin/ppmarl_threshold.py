"""Threshold encryption on TenSEAL's BFV, for ppmarl's `sum` and `linear` critics.

It uses replicated secret sharing (Ito, Saito and Nishizeki, 1987). There is one BFV key for each
set of members that is one short of the quorum, and only those outside the set hold it. A vector is
split into random summands, one under each key. So any quorum holds every key, and fewer miss one.

No dealer ever sees all the keys. The price is a ciphertext for each: 3 for a quorum of 2 of 3.
Members cannot tell what a reply is made of, so the coordinator must compute the right one.
"""

import itertools
import math
import secrets
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tenseal as ts
from msgspec import msgpack
from numpy.typing import NDArray
from tenseal import sealapi

from ppmarl.schemes import (
    Capability,
    Evaluator,
    FixedPoint,
    Key,
    KeyAgreement,
    KeyHolder,
    Member,
    Protection,
    Scheme,
    SchemeError,
    Workload,
)

RING, PLAIN_BITS, MOST_KEYS = 8192, 50, 64
MODULUS = sealapi.PlainModulus.Batching(RING, PLAIN_BITS).value()


class Vector(NamedTuple):
    summands: list[list[ts.BFVVector]]
    """By key, then by stretch of `RING` rows."""
    scalings: int


def fixed_point(workload: Workload) -> FixedPoint:
    return FixedPoint(workload, most_bits=PLAIN_BITS - 1)


def centred(integers: NDArray) -> NDArray:
    return (integers + MODULUS // 2) % MODULUS - MODULUS // 2


def read_context(data: bytes) -> ts.Context:
    return ts.context_from(data, n_threads=1)


def public_contexts(public: bytes) -> list[ts.Context]:
    return [read_context(data) for data in msgpack.decode(public, type=list[bytes])]


def encrypt_summands(contexts: list[ts.Context], integers: list[int]) -> list[list[ts.BFVVector]]:
    random = [[secrets.randbelow(MODULUS) for _ in integers] for _ in contexts[1:]]
    summands = centred(np.array([np.array(integers) - np.sum(random, axis=0, dtype=int), *random]))
    return [
        [ts.bfv_vector(context, row[at : at + RING]) for at in range(0, len(row), RING)]
        for context, row in zip(contexts, summands.tolist(), strict=True)
    ]


def write(summands: list[list[ts.BFVVector]]) -> list[list[bytes]]:
    return [[part.serialize() for part in parts] for parts in summands]


def read(context: ts.Context, parts: list[bytes]) -> list[ts.BFVVector]:
    if not parts or not all(parts):  # TenSEAL can crash on an empty buffer.
        raise SchemeError("a ciphertext is empty")
    return [ts.bfv_vector_from(context, part) for part in parts]


Reply = list[tuple[list[list[bytes]], int]]
Share = dict[int, list[list[int]]]
"""By key: each vector's summand."""


class ThresholdHolder(KeyHolder):
    def __init__(self, workload: Workload, public: bytes, secret: bytes) -> None:
        self.numbers, self.contexts = fixed_point(workload), public_contexts(public)
        held = msgpack.decode(secret, type=dict[int, bytes])
        self.held = {key: read_context(data) for key, data in held.items()}

    def encrypt(self, values: NDArray) -> bytes:
        return msgpack.encode(write(encrypt_summands(self.contexts, self.numbers.encode(values))))

    def share(self, reply: bytes) -> bytes:
        vectors = [summands for summands, _ in msgpack.decode(reply, type=Reply)]
        share: Share = {
            key: [[x for part in read(context, v[key]) for x in part.decrypt()] for v in vectors]
            for key, context in self.held.items()
        }
        return msgpack.encode(share)

    def combine(self, reply: bytes, shares: Sequence[bytes]) -> NDArray:
        summands: Share = {}
        for share in reversed(shares):  # Where two differ, this holder's own counts.
            summands |= msgpack.decode(share, type=Share)
        if len(summands) != len(self.contexts):
            raise SchemeError("these shares are fewer than a quorum's")
        totals = centred(np.sum(list(summands.values()), axis=0)).tolist()
        scalings = [count for _, count in msgpack.decode(reply, type=Reply)]
        return np.array(list(map(self.numbers.decode, totals, scalings)))

    def decrypt(self, reply: bytes) -> NDArray:
        return self.combine(reply, [self.share(reply)])


class ThresholdEvaluator(Evaluator[Vector]):
    def __init__(self, workload: Workload, public: bytes) -> None:
        self.numbers, self.contexts = fixed_point(workload), public_contexts(public)

    def load(self, upload: bytes, rows: int) -> Vector:
        sent = msgpack.decode(upload, type=list[list[bytes]])
        summands = [read(*pair) for pair in zip(self.contexts, sent, strict=True)]
        if any(sum(part.size() for part in parts) != rows for parts in summands):
            raise SchemeError(f"an upload must hold {rows} rows")
        return Vector(summands, 0)

    def _fresh(self, like: Vector, noisy: bool) -> Vector:
        rows = sum(part.size() for part in like.summands[0])
        integers = self.numbers.reply_noise(rows, like.scalings) if noisy else [0] * rows
        return Vector(encrypt_summands(self.contexts, integers), like.scalings)

    def add(self, a: Vector, b: Vector) -> Vector:
        pairs = zip(a.summands, b.summands, strict=True)
        try:
            return Vector([[x + y for x, y in zip(*p, strict=True)] for p in pairs], a.scalings)
        except RuntimeError:  # SEAL refuses terms that cancel exactly.
            return self.add(self.add(a, self._fresh(a, noisy=False)), b)

    def scale(self, a: Vector, weight: float) -> Vector:
        factor = self.numbers.weight(weight) or 1  # SEAL refuses a product with zero.
        return Vector([[part * factor for part in parts] for parts in a.summands], a.scalings + 1)

    def reply(self, vectors: Sequence[Vector], bound: float) -> bytes:
        cleaned = [self.add(x, self._fresh(x, noisy=True)) if x.scalings else x for x in vectors]
        return msgpack.encode([(write(x.summands), x.scalings) for x in cleaned])


class Threshold(Scheme):
    name = "threshold"
    capabilities = frozenset({Capability.ADD, Capability.SCALE})
    precision = 1e-3
    security_bits = 128

    def __init__(self, quorum: int = 2) -> None:
        if not isinstance(quorum, int) or quorum < 2:
            raise SchemeError(f"the quorum must be a whole number above 1, got {quorum!r}")
        self.quorum = quorum

    def protection(self, workload: Workload, members: int) -> Protection:
        return Protection(colluders=min(self.quorum - 1, members - 2))

    def agree(self, workload: Workload, member: Member) -> KeyAgreement:
        """The first holder of each key makes it. All get its public part, and holders the rest."""
        fixed_point(workload)
        if (count := math.comb(len(member.members), self.quorum - 1)) > MOST_KEYS:
            raise SchemeError(f"this quorum would need {count} keys, and {MOST_KEYS} are allowed")
        outside = itertools.combinations(member.members, self.quorum - 1)
        holders = [[x for x in member.members if x not in others] for others in outside]
        dealt: dict[int, dict[int, tuple[bytes, bytes]]] = {x: {} for x in member.members}
        for key in (key for key in range(count) if holders[key][0] == member.index):
            context = ts.context(ts.SCHEME_TYPE.BFV, RING, MODULUS, n_threads=1)
            public = context.serialize(save_secret_key=False, save_relin_keys=False)
            secret = context.serialize(save_secret_key=True, save_relin_keys=False)
            for other in member.members:
                dealt[other][key] = (public, secret if other in holders[key] else b"")
        by_maker = {member.index: dealt.pop(member.index)}
        received = yield {other: msgpack.encode(keys) for other, keys in dealt.items()}
        for maker, data in received.items():
            by_maker[maker] = msgpack.decode(data, type=dict[int, tuple[bytes, bytes]])
        keys = [by_maker[holders[key][0]][key] for key in range(count)]
        held = {key: secret for key, (_, secret) in enumerate(keys) if secret}
        return Key(msgpack.encode([public for public, _ in keys]), msgpack.encode(held))

    def key_holder(self, workload: Workload, public: bytes, secret: bytes) -> ThresholdHolder:
        return ThresholdHolder(workload, public, secret)

    def evaluator(self, workload: Workload, public: bytes) -> ThresholdEvaluator:
        return ThresholdEvaluator(workload, public)
