"""BFV through TenSEAL: exact integer arithmetic, for ppmarl's `sum` and `linear` critics."""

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
    KeyHolder,
    Keys,
    Scheme,
    SchemeError,
    Workload,
)

RING = 8192
PLAIN_BITS = 50  # The ring's default modulus leaves room for this and one product with a weight.


class Vector(NamedTuple):
    parts: list[ts.BFVVector]
    scalings: int


def fixed_point(workload: Workload) -> FixedPoint:
    """Refuses a workload whose results would wrap around the plain modulus."""
    return FixedPoint(workload, most_bits=PLAIN_BITS - 1)


def encrypt_parts(context: ts.Context, integers: list[int]) -> list[ts.BFVVector]:
    return [
        ts.bfv_vector(context, integers[at : at + RING]) for at in range(0, len(integers), RING)
    ]


def load_parts(context: ts.Context, parts: list[bytes]) -> list[ts.BFVVector]:
    if not parts or not all(parts):  # TenSEAL can crash on an empty buffer.
        raise SchemeError("a ciphertext is empty")
    return [ts.bfv_vector_from(context, part) for part in parts]


class BfvHolder(KeyHolder):
    def __init__(self, workload: Workload, secret: bytes) -> None:
        self.numbers, self.context = fixed_point(workload), ts.context_from(secret, n_threads=1)

    def encrypt(self, values: NDArray) -> bytes:
        parts = encrypt_parts(self.context, self.numbers.encode(values))
        return msgpack.encode([part.serialize() for part in parts])

    def decrypt(self, reply: bytes) -> NDArray:
        vectors = []
        for parts, scalings in msgpack.decode(reply, type=list[tuple[list[bytes], int]]):
            integers = [x for part in load_parts(self.context, parts) for x in part.decrypt()]
            vectors.append(self.numbers.decode(integers, scalings))
        return np.array(vectors)


class BfvEvaluator(Evaluator[Vector]):
    def __init__(self, workload: Workload, public: bytes) -> None:
        self.numbers, self.context = fixed_point(workload), ts.context_from(public, n_threads=1)

    def load(self, upload: bytes, rows: int) -> Vector:
        parts = load_parts(self.context, msgpack.decode(upload, type=list[bytes]))
        if sum(part.size() for part in parts) != rows:
            raise SchemeError(f"an upload must hold {rows} rows")
        return Vector(parts, 0)

    def add(self, a: Vector, b: Vector) -> Vector:
        try:
            return Vector([x + y for x, y in zip(a.parts, b.parts, strict=True)], a.scalings)
        except RuntimeError:  # SEAL also refuses terms that cancel exactly.
            zeros = encrypt_parts(self.context, [0] * sum(part.size() for part in a.parts))
            parts = [x + zero + y for x, zero, y in zip(a.parts, zeros, b.parts, strict=True)]
            return Vector(parts, a.scalings)

    def scale(self, a: Vector, weight: float) -> Vector:
        factor = self.numbers.weight(weight) or 1  # SEAL refuses a product with zero.
        return Vector([part * factor for part in a.parts], a.scalings + 1)

    def reply(self, vectors: Sequence[Vector], bound: float) -> bytes:
        replies = []
        for vector in vectors:
            if vector.scalings:
                rows = sum(part.size() for part in vector.parts)
                noise = encrypt_parts(self.context, self.numbers.reply_noise(rows, vector.scalings))
                vector = self.add(vector, Vector(noise, vector.scalings))
            replies.append(([part.serialize() for part in vector.parts], vector.scalings))
        return msgpack.encode(replies)


class BFV(Scheme):
    name = "bfv"
    capabilities = frozenset({Capability.ADD, Capability.SCALE})
    precision = 1e-3  # The arithmetic is exact. Rounding to integers and reply noise are not.
    security_bits = 128

    def generate(self, workload: Workload, holders: int) -> Keys:
        fixed_point(workload)
        modulus = sealapi.PlainModulus.Batching(RING, PLAIN_BITS).value()
        context = ts.context(ts.SCHEME_TYPE.BFV, RING, modulus, n_threads=1)
        public = context.serialize(save_secret_key=False, save_relin_keys=False)
        secret = context.serialize(save_secret_key=True, save_relin_keys=False)
        return Keys(public, [secret] * holders)

    def key_holder(self, workload: Workload, public: bytes, secret: bytes) -> BfvHolder:
        return BfvHolder(workload, secret)

    def evaluator(self, workload: Workload, public: bytes) -> BfvEvaluator:
        return BfvEvaluator(workload, public)
