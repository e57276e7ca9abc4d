"""CKKS for the coordinator: arithmetic and clean replies, from public keys alone."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec import msgpack
from tenseal import sealapi as seal

from ppmarl import randomness
from ppmarl.arrays import Array
from ppmarl.errors import SchemeError
from ppmarl.schemes.base import REPLY_NOISE, Evaluator
from ppmarl.schemes.ckks.context import Context, Packet
from ppmarl.schemes.ckks.layout import Layout
from ppmarl.schemes.ckks.parameters import RESULT_MARGIN


@dataclass(frozen=True)
class Vector:
    parts: list[Any]
    rows: int
    raised: dict[float, list[Any]] = field(default_factory=dict)
    """The parts relinearised, by scale: one TD error goes into every agent's reply."""


def _result(operation: Callable[..., None], *operands: Any) -> Any:
    result = seal.Ciphertext()
    operation(*operands, result)
    return result


class CkksEvaluator(Evaluator[Vector]):
    def __init__(self, context: Context, public_key: bytes, relin_keys: bytes = b"") -> None:
        self._context = context
        self._seal = seal.Evaluator(context.seal)
        self._encryptor = seal.Encryptor(context.seal, context.load(seal.PublicKey, public_key))
        self._relin_keys = relin_keys and context.load(seal.RelinKeys, relin_keys)
        self._quarter_turn = context.encode(1j * context.turn_signs, 1.0)
        self._zero = _result(self._encryptor.encrypt_zero, context.first_level)
        self._layout = Layout(context)

    def load(self, upload: bytes, rows: int) -> Vector:
        context = self._context
        packet = msgpack.decode(upload, type=Packet)
        if packet.rows != rows or len(packet.groups) != 1:
            raise SchemeError(f"an upload must be one vector of {rows} rows")
        parts = context.load_group(packet.groups[0], context.spans(rows), context.first_level)
        if any(part.scale != context.parameters.input_scale for part in parts):
            raise SchemeError("a ciphertext has the wrong scale")
        return Vector(parts, rows)

    def add(self, a: Vector, b: Vector) -> Vector:
        return Vector(list(map(self._add, a.parts, b.parts)), a.rows)

    def negate(self, a: Vector) -> Vector:
        return Vector([_result(self._seal.negate, part) for part in a.parts], a.rows)

    def scale(self, a: Vector, weight: float) -> Vector:
        scale = self._context.parameters.scalar_scale
        plain = self._context.encode(weight, scale)
        return Vector([self._product(part, plain) for part in a.parts], a.rows)

    def scale_rows(self, a: Vector, weights: Array) -> Vector:
        context = self._context
        plains = (
            context.encode(x, context.parameters.vector_scale) for x in context.lay_out(weights)
        )
        return Vector(list(map(self._product, a.parts, plains)), a.rows)

    def _product(self, part: Any, plain: Any) -> Any:
        if not plain.is_zero():
            return _result(self._seal.multiply_plain, part, plain)
        # SEAL refuses a product with zero. Negating copies the stored zero.
        zero = _result(self._seal.negate, self._zero)
        zero.scale = part.scale * plain.scale
        return zero

    def shift(self, a: Vector, constant: float) -> Vector:
        # Slots past the last row stay zero, or they would count in a row sum.
        full, rest = divmod(a.rows, self._context.capacity)
        constants = [*[constant] * full, *[[constant] * rest] * bool(rest)]
        parts = [
            _result(self._seal.add_plain, part, self._context.encode(values, part.scale))
            for part, values in zip(a.parts, constants, strict=True)
        ]
        return Vector(parts, a.rows)

    def multiply(self, a: Vector, b: Vector) -> Vector:
        left, right = (self._raised(x, x.parts[0].scale) for x in (a, b))
        return Vector(
            [_result(self._seal.multiply, *x) for x in zip(left, right, strict=True)], a.rows
        )

    def reply(self, vectors: Sequence[Vector], bound: float) -> bytes:
        context, rows = self._context, vectors[0].rows
        scale = self._reply_scale(vectors, bound)
        width = 1 if context.two_rows_a_slot else 2
        saved = []
        for start in range(0, len(vectors), width):
            pair = vectors[start : start + width]
            parts = [self._lowered(part) for part in self._paired(pair, scale)]
            if not context.workload.only_adds:
                used = context.lay_out(np.ones(rows)) * (1 + 1j * (len(pair) - 1))
                parts = [self._cleaned(*each, bound) for each in zip(parts, used, strict=True)]
            saved.append([context.save(part) for part in parts])
        return msgpack.encode(Packet(rows, saved, len(vectors)))

    def reply_sums(self, vectors: Sequence[Vector], bound: float) -> bytes:
        scale = self._reply_scale(vectors, bound * len(vectors[0].parts))
        groups = []
        for vector in vectors:
            part = self._lowered(functools.reduce(self._add, self._raised(vector, scale)))
            masked = _result(self._seal.add_plain, part, self._mask_of_all_but_sum(part.scale))
            groups.append([self._context.save(self._add(masked, self._zero_like(masked)))])
        return msgpack.encode(Packet(vectors[0].rows, groups, len(vectors), summed=True))

    def _add(self, a: Any, b: Any) -> Any:
        if a.scale != b.scale:
            scale = max(a.scale, b.scale)
            a, b = self._lifted(a, scale), self._lifted(b, scale)
        try:
            return _result(self._seal.add, a, b)
        except RuntimeError as error:
            if "transparent" not in str(error):
                raise
            # The operands cancel exactly, and SEAL refuses a result without randomness.
            return self._add(self._add(a, self._zero_like(a)), b)

    def _zero_like(self, part: Any) -> Any:
        zero = _result(self._encryptor.encrypt_zero, part.parms_id())
        zero.scale = part.scale
        return zero

    def _lifted(self, part: Any, scale: float) -> Any:
        if part.scale == scale:
            return part
        return _result(
            self._seal.multiply_plain, part, self._context.encode(1.0, scale / part.scale)
        )

    def _raised(self, vector: Vector, scale: float) -> list[Any]:
        """Lift first: relinearising adds noise that only the highest scale can bear."""
        if scale not in vector.raised:
            lifted = [self._lifted(part, scale) for part in vector.parts]
            vector.raised[scale] = [
                _result(self._seal.relinearize, part, self._relin_keys) if part.size() > 2 else part
                for part in lifted
            ]
        return vector.raised[scale]

    def _reply_scale(self, vectors: Sequence[Vector], bound: float) -> float:
        """As high as the modulus allows, so that dropping primes costs the least precision."""
        primes = self._context.data_primes
        if self._context.workload.only_adds and len(primes) == 1:
            return float(max(vector.parts[0].scale for vector in vectors))
        bits = sum(prime.bit_length() for prime in primes)
        return float(2.0 ** (bits - math.ceil(math.log2(max(bound, 1) * RESULT_MARGIN))))

    def _paired(self, pair: Sequence[Vector], scale: float) -> list[Any]:
        """One vector in the slots' real parts, and any second in their imaginary parts."""
        real = self._raised(pair[0], scale)
        if len(pair) == 1:
            return real
        second = self._raised(pair[1], scale)
        turned = [_result(self._seal.multiply_plain, part, self._quarter_turn) for part in second]
        return list(map(self._add, real, turned))

    def _lowered(self, part: Any) -> Any:
        while part.parms_id() != self._context.last_level:
            part = _result(self._seal.rescale_to_next, part)
        return part

    def _cleaned(self, part: Any, used: Array, bound: float) -> Any:
        """Fresh randomness, noise on the lanes in use, and large noise on the others."""
        lanes = used.view(float) != 0
        noise = REPLY_NOISE * randomness.normal(len(lanes))
        noise[~lanes] = (randomness.uniform(int((~lanes).sum())) - 0.5) * bound
        plain = self._context.encode(noise.view(complex), part.scale, part.parms_id())
        return self._add(_result(self._seal.add_plain, part, plain), self._zero_like(part))

    def _mask_of_all_but_sum(self, scale: float) -> Any:
        """A polynomial that is uniform but for its constant term, which carries the slots' sum.

        That term is the mean of the NTT values. The encoder cannot make such a plaintext, so it
        is written in SEAL's uncompressed format.
        """
        context = self._context
        prime, ring = context.data_primes[0], context.parameters.ring
        values = randomness.integers_below(prime, ring)
        flood = round(randomness.normal(1)[0] * REPLY_NOISE * scale / math.sqrt(context.slots))
        values[0] = (flood * ring - sum(values[1:].tolist())) % prime
        return self._layout.plaintext(values, scale, context.last_level)
