"""`paillier`: additive encryption on SecretFlow's HEU, with many rows packed in each ciphertext."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from heu import phe
from msgspec import Struct, msgpack

from ppmarl.arrays import Array
from ppmarl.errors import SchemeError
from ppmarl.schemes.base import Capability, Evaluator, Inspector, KeyHolder, Keys, Scheme, Workload
from ppmarl.schemes.fixed_point import FixedPoint
from ppmarl.schemes.inspection import mask_noise

_SECURITY_BITS = {2048: 112, 3072: 128}  # NIST SP 800-57's ratings of factoring.


class Packet(Struct, array_like=True):
    rows: int
    scalings: int
    parts: list[bytes]


class Vector(NamedTuple):
    rows: int
    scalings: int
    parts: list[Any]


class Packing:
    """Signed integers as the digits of one large number, which sums and weights act on in step."""

    def __init__(self, workload: Workload, key_bits: int, packed: bool) -> None:
        self.numbers = FixedPoint(workload, most_bits=62)
        self._width = self.numbers.bits
        self.digits = (key_bits - 3) // self._width if packed else 1

    def parts(self, rows: int) -> int:
        return -(-rows // self.digits)

    def pack(self, integers: list[int]) -> list[int]:
        return [
            sum(x << place * self._width for place, x in enumerate(integers[at : at + self.digits]))
            for at in range(0, len(integers), self.digits)
        ]

    def unpack(self, numbers: list[int]) -> list[int]:
        half = 1 << self._width - 1
        [offset] = self.pack([half] * self.digits)  # Makes every digit positive.
        return [
            (shifted >> place * self._width) % (2 * half) - half
            for shifted in (number + offset for number in numbers)
            for place in range(self.digits)
        ]


_LATEST_KEY: dict[bytes, Any] = {}
"""Making or loading a public key builds tables for seconds, so a process's parties share it."""


def _public_key(public: bytes, made: Any = None) -> Any:
    if (key := _LATEST_KEY.get(public)) is None:
        _LATEST_KEY.clear()
        key = _LATEST_KEY[public] = made or phe.PublicKey.load_from(public)
    return key


class PaillierHolder(KeyHolder):
    def __init__(self, packing: Packing, public: bytes, secret: bytes) -> None:
        kit = phe.setup(_public_key(public), phe.SecretKey.load_from(secret))
        self._packing, self._encryptor, self._decryptor = packing, kit.encryptor(), kit.decryptor()

    def encrypt(self, values: Array) -> bytes:
        numbers = self._packing.pack(self._packing.numbers.encode(values))
        parts = [self._encryptor.encrypt_raw(number).serialize() for number in numbers]
        return msgpack.encode(Packet(len(values), 0, parts))

    def decrypt(self, reply: bytes) -> Array:
        return np.array([self._open(packet) for packet in msgpack.decode(reply, type=list[Packet])])

    def _open(self, packet: Packet) -> Array:
        numbers = [self._decryptor.decrypt_raw(phe.Ciphertext.load_from(x)) for x in packet.parts]
        integers = self._packing.unpack(numbers)[: packet.rows]
        return self._packing.numbers.decode(integers, packet.scalings)


class PaillierEvaluator(Evaluator[Vector]):
    def __init__(self, packing: Packing, public: bytes) -> None:
        kit = phe.setup(_public_key(public))
        self._packing, self._encryptor, self._heu = packing, kit.encryptor(), kit.evaluator()

    def load(self, upload: bytes, rows: int) -> Vector:
        packet = msgpack.decode(upload, type=Packet)
        if (packet.rows, packet.scalings, len(packet.parts)) != (
            rows,
            0,
            self._packing.parts(rows),
        ):
            raise SchemeError(f"an upload must be a fresh vector of {rows} rows")
        return Vector(rows, 0, [phe.Ciphertext.load_from(part) for part in packet.parts])

    def add(self, a: Vector, b: Vector) -> Vector:
        return a._replace(parts=list(map(self._heu.add, a.parts, b.parts)))

    def scale(self, a: Vector, weight: float) -> Vector:
        factor = self._packing.numbers.weight(weight)
        return Vector(a.rows, a.scalings + 1, [self._heu.mul(part, factor) for part in a.parts])

    def reply(self, vectors: Sequence[Vector], bound: float) -> bytes:
        packets = []
        for rows, scalings, parts in vectors:
            if scalings:
                noise = self._packing.pack(self._packing.numbers.reply_noise(rows, scalings))
                parts = list(map(self._heu.add, parts, map(self._encryptor.encrypt_raw, noise)))
            packets.append(Packet(rows, scalings, [part.serialize() for part in parts]))
        return msgpack.encode(packets)


class PaillierInspector(PaillierEvaluator, Inspector):
    def __init__(self, packing: Packing, public: bytes) -> None:
        super().__init__(packing, public)
        self._holder = functools.cache(functools.partial(PaillierHolder, packing, public))

    def mask(self, upload: bytes, rows: int, width: float) -> bytes:
        noise = self._packing.pack(self._packing.numbers.encode(mask_noise(rows, width)))
        parts = self.load(upload, rows).parts
        masked = map(self._heu.add, parts, map(self._encryptor.encrypt_raw, noise))
        every_digit = len(parts) * self._packing.digits
        return msgpack.encode([Packet(every_digit, 0, [part.serialize() for part in masked])])

    def lanes(self, masked: bytes, secret: bytes) -> Array:
        return self._holder(secret).decrypt(masked).ravel()


class Paillier(Scheme):
    """`packed=False` puts one row in each ciphertext, which is only useful as a comparison."""

    name = "paillier"
    capabilities = frozenset({Capability.ADD, Capability.SCALE})
    precision = 1e-3

    def __init__(self, key_bits: int = 3072, packed: bool = True) -> None:
        if key_bits not in _SECURITY_BITS:
            raise SchemeError(f"Paillier's key_bits must be 2048 or 3072, got {key_bits!r}")
        self.security_bits = _SECURITY_BITS[key_bits]
        self._key_bits = key_bits
        self._packing = functools.partial(Packing, key_bits=key_bits, packed=packed)

    def generate(self, workload: Workload, holders: int) -> Keys:
        self._packing(workload)  # Refuses bounds that do not fit, before the slow part.
        kit = phe.setup(phe.SchemaType.ZPaillier, self._key_bits)
        public = kit.public_key().serialize()
        _public_key(public, kit.public_key())
        return Keys(public, [kit.secret_key().serialize()] * holders)

    def key_holder(self, workload: Workload, public: bytes, secret: bytes) -> PaillierHolder:
        return PaillierHolder(self._packing(workload), public, secret)

    def evaluator(self, workload: Workload, public: bytes) -> PaillierEvaluator:
        return PaillierEvaluator(self._packing(workload), public)

    def inspector(self, workload: Workload, public: bytes) -> PaillierInspector:
        return PaillierInspector(self._packing(workload), public)
