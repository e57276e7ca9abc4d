"""`none`: the same protocol with nothing hidden. Numbers travel as 32-bit floats."""

import os
from collections.abc import Sequence

import numpy as np
from msgspec import msgpack

from ppmarl.arrays import Array
from ppmarl.errors import SchemeError
from ppmarl.schemes.base import Capability, Evaluator, Inspector, KeyHolder, Keys, Scheme, Workload
from ppmarl.schemes.inspection import mask_noise


class PlainHolder(KeyHolder):
    def encrypt(self, values: Array) -> bytes:
        return values.astype("<f4").tobytes()

    def decrypt(self, reply: bytes) -> Array:
        vectors = msgpack.decode(reply, type=list[bytes])
        return np.array([np.frombuffer(vector, "<f4") for vector in vectors], dtype=float)


class PlainEvaluator(Evaluator[Array]):
    def load(self, upload: bytes, rows: int) -> Array:
        if len(upload) != 4 * rows:
            raise SchemeError(f"{len(upload)} bytes cannot be {rows} rows")
        return np.frombuffer(upload, "<f4").astype(float)

    def add(self, a: Array, b: Array) -> Array:
        return np.add(a, b)

    def scale(self, a: Array, weight: float) -> Array:
        return a * weight

    def scale_rows(self, a: Array, weights: Array) -> Array:
        return self.multiply(a, weights)

    def multiply(self, a: Array, b: Array) -> Array:
        return np.multiply(a, b)

    def shift(self, a: Array, constant: float) -> Array:
        return a + constant

    def negate(self, a: Array) -> Array:
        return -a

    def reply(self, vectors: Sequence[Array], bound: float) -> bytes:
        return msgpack.encode([vector.astype("<f4").tobytes() for vector in vectors])

    def reply_sums(self, vectors: Sequence[Array], bound: float) -> bytes:
        return self.reply([vector.sum(keepdims=True) for vector in vectors], bound)


class PlainInspector(Inspector):
    def mask(self, upload: bytes, rows: int, width: float) -> bytes:
        return PlainHolder().encrypt(self.lanes(upload, b"") + mask_noise(rows, width))

    def lanes(self, masked: bytes, secret: bytes) -> Array:
        return np.frombuffer(masked, "<f4")


class Plain(Scheme):
    name = "none"
    capabilities = frozenset(Capability)
    precision = 1e-6
    security_bits = 0

    def generate(self, workload: Workload, holders: int) -> Keys:
        # The public part only tells one session's messages from another's.
        return Keys(os.urandom(16), [b""] * holders)

    def key_holder(self, workload: Workload, public: bytes, secret: bytes) -> PlainHolder:
        return PlainHolder()

    def evaluator(self, workload: Workload, public: bytes) -> PlainEvaluator:
        return PlainEvaluator()

    def inspector(self, workload: Workload, public: bytes) -> PlainInspector:
        return PlainInspector()
