"""CKKS for a key that only adds: pairwise masks under the encryption, and a MAC over it.

The MAC covers the ciphertext, not its rows. So it is exact, takes no slot, and is checked before
the secret key is used.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, msgpack
from tenseal import sealapi as seal

from ppmarl.arrays import Array
from ppmarl.errors import SchemeError
from ppmarl.schemes.ckks.context import Context
from ppmarl.schemes.ckks.layout import SEED_BYTES, Layout
from ppmarl.schemes.masking import MaskedEvaluator, MaskedHolder, Ring, tag_count
from ppmarl.schemes.membership import MemberSecrets


class Packet(Struct, array_like=True):
    """Each ciphertext's first polynomial, then each one's second unless `seeds` stand for them."""

    rows: int
    residues: bytes
    tags: bytes
    seeds: list[bytes] = []


class Vector(NamedTuple):
    rows: int
    first: Array
    second: list[Any]
    """Ciphertexts whose first polynomial is zero, as only SEAL can expand a seed."""
    tags: Array


class _Seeds:
    def __init__(self, context: Context, layout: Layout) -> None:
        self._context, self._layout = context, layout
        self._zero = np.zeros((len(context.data_primes), context.parameters.ring), np.uint64)

    def expand(self, seeds: list[bytes], rows: int) -> list[Any]:
        if [len(seed) for seed in seeds] != [SEED_BYTES] * self._context.spans(rows):
            raise SchemeError(f"an upload must be one fresh vector of {rows} rows")
        return [self._layout.ciphertext(self._zero, seed) for seed in seeds]

    def joined(self, first: Array, second: list[Any]) -> Array:
        return np.concatenate([first, *(self._layout.read_ciphertext(x)[0][1] for x in second)], 1)


class MaskedCkksHolder(MaskedHolder):
    def __init__(self, context: Context, secret: bytes, member: MemberSecrets) -> None:
        super().__init__(member, context.data_primes)
        self._context, self._layout = context, Layout(context)
        self._seeds, self.part_rows = _Seeds(context, self._layout), context.capacity
        secret_key = context.load(seal.SecretKey, secret)
        self._encryptor = seal.Encryptor(context.seal, secret_key)
        self._decryptor = seal.Decryptor(context.seal, secret_key)

    def encrypt(self, values: Array) -> bytes:
        context, rows = self._context, len(values)
        plains = (
            context.encode(x, context.parameters.input_scale) for x in context.lay_out(values)
        )
        parts = [self._layout.read_ciphertext(self._encryptor.encrypt_symmetric(x)) for x in plains]
        first = self.masked(np.concatenate([polynomials[0] for polynomials, _ in parts], 1))
        seeds = [seed for _, seed in parts]
        both = self._seeds.joined(first, self._seeds.expand(seeds, rows))
        tags = self.mac.tags(both, self.exchange.nonce, [self.member.index])
        return msgpack.encode(Packet(rows, self.ring.pack(first), tags, seeds))

    def decrypt(self, reply: bytes) -> Array:
        packet = msgpack.decode(reply, type=Packet)
        spans = self._context.spans(packet.rows)
        both = self.ring.unpack(packet.residues, 2 * spans * self.part_rows)
        self.mac.verify(both, packet.tags, self.exchange.nonce, self.member.members)
        parts = [self._context.lanes(self._decrypted(both, part)) for part in range(spans)]
        return np.concatenate(parts)[None, : packet.rows]

    def _decrypted(self, both: Array, part: int) -> Any:
        polynomials = both.reshape(len(both), 2, -1, self.part_rows)[:, :, part].swapaxes(0, 1)
        plain = seal.Plaintext()
        self._decryptor.decrypt(self._layout.ciphertext(polynomials), plain)
        return plain

    def _upload(self, packet: Packet, rows: int) -> Array:
        second = self._seeds.expand(packet.seeds, rows)
        first = self.ring.unpack(packet.residues, len(second) * self.part_rows)
        return self._seeds.joined(first, second)

    def verify(self, upload: bytes, rows: int) -> None:
        packet, exchange = msgpack.decode(upload, type=Packet), self.exchange
        if packet.rows != rows or exchange.sender is None:
            raise SchemeError(f"an upload must be one member's vector of {rows} rows")
        self.mac.verify(self._upload(packet, rows), packet.tags, exchange.nonce, [exchange.sender])

    def residues(self, upload: bytes) -> Array:
        packet = msgpack.decode(upload, type=Packet)
        both, parts = self._upload(packet, packet.rows), range(len(packet.seeds))
        return np.hstack([self._layout.read_plaintext(self._decrypted(both, x)) for x in parts])

    def encode(self, values: Array) -> Array:
        scale = self._context.parameters.input_scale
        return self._layout.read_plaintext(self._context.encode(values.view(complex), scale))

    def decode(self, residues: Array) -> Array:
        context = self._context
        scale = context.parameters.input_scale
        return context.lanes(self._layout.plaintext(residues, scale, context.first_level))


class MaskedCkksEvaluator(MaskedEvaluator[Vector]):
    def __init__(self, context: Context) -> None:
        self._context, self._ring = context, Ring(context.data_primes)
        self._seeds, self._seal = _Seeds(context, Layout(context)), seal.Evaluator(context.seal)

    def load(self, upload: bytes, rows: int) -> Vector:
        packet, unpack = msgpack.decode(upload, type=Packet), self._ring.unpack
        second = self._seeds.expand(packet.seeds, rows)
        length = len(second) * self._context.capacity
        first, tags = unpack(packet.residues, length), unpack(packet.tags, tag_count(2 * length))
        return Vector(rows, first, second, tags)

    def add(self, a: Vector, b: Vector) -> Vector:
        second = [seal.Ciphertext() for _ in a.second]
        for operands in zip(a.second, b.second, second, strict=True):
            self._seal.add(*operands)
        add = self._ring.add
        return Vector(a.rows, add(a.first, b.first), second, add(a.tags, b.tags))

    def reply(self, vectors: Sequence[Vector], bound: float) -> bytes:
        [total], pack = vectors, self._ring.pack
        both = self._seeds.joined(total.first, total.second)
        return msgpack.encode(Packet(total.rows, pack(both), pack(total.tags)))
