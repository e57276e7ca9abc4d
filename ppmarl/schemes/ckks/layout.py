"""SEAL's serialised form, which is the bindings' only way to the residues of a polynomial.

An object is a 16-byte header and a body, which SEAL writes under zstd and also reads plain.
"""

import struct
from typing import Any

import numpy as np
import zstandard
from tenseal import sealapi as seal

from ppmarl.arrays import Array
from ppmarl.schemes.ckks.context import Context

_HEADER = 16
_CIPHERTEXT_FIELDS, _PLAINTEXT_FIELDS = struct.Struct("<4Q?QQQdQ"), struct.Struct("<4QQd")
_ARRAY_START = _HEADER + 8
SEED_BYTES = 65
"""The generator's kind, then its seed."""


class Layout:
    """Polynomials are [primes, ring], in NTT form."""

    def __init__(self, context: Context) -> None:
        self._context, self._zstd = context, zstandard.ZstdDecompressor()
        self._version = context.save(seal.Plaintext())[:5]
        self._shape = (len(context.data_primes), context.parameters.ring)
        self._largest = 16 * self._shape[0] * self._shape[1] + 256

    def _framed(self, body: bytes) -> bytes:
        return self._version + struct.pack("<BHQ", 0, 0, _HEADER + len(body)) + body

    def _array(self, residues: Array) -> bytes:
        return self._framed(
            struct.pack("<Q", residues.size) + residues.astype("<u8", copy=False).tobytes()
        )

    def _read(self, thing: Any, fields: int) -> tuple[Array, bytes]:
        body = self._zstd.decompress(self._context.save(thing)[_HEADER:], self._largest)
        start = fields + _ARRAY_START
        [count] = struct.unpack_from("<Q", body, start - 8)
        residues = np.frombuffer(body, "<u8", count, start).reshape(-1, *self._shape)
        return residues, body[start + 8 * count + _HEADER :]

    def read_ciphertext(self, ciphertext: Any) -> tuple[Array, bytes]:
        """Both polynomials or, from a symmetric encryption, the first and the second's seed."""
        return self._read(ciphertext, _CIPHERTEXT_FIELDS.size)

    def read_plaintext(self, plaintext: Any) -> Array:
        polynomial: Array = self._read(plaintext, _PLAINTEXT_FIELDS.size)[0][0]
        return polynomial

    def ciphertext(self, polynomials: Array, seed: bytes = b"") -> Any:
        """At the level and scale of an upload."""
        context, (primes, ring) = self._context, self._shape
        scale = context.parameters.input_scale
        fields = _CIPHERTEXT_FIELDS.pack(*context.first_level, True, 2, ring, primes, scale, 1)
        body = fields + self._array(polynomials) + (seed and self._framed(seed))
        return context.load(seal.Ciphertext, self._framed(body))

    def plaintext(self, polynomial: Array, scale: float, level: list[int]) -> Any:
        body = _PLAINTEXT_FIELDS.pack(*level, polynomial.size, scale) + self._array(polynomial)
        return self._context.load(seal.Plaintext, self._framed(body))
