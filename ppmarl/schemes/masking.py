"""Pairwise masks (Bonawitz et al., 2017) and a homomorphic MAC (Agrawal and Boneh, 2009).

Both act on residues, [primes, length], and protocols/secure-sum.md specifies them.
"""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.constant_time import bytes_eq
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from ppmarl.arrays import Array
from ppmarl.errors import SchemeError
from ppmarl.schemes.base import Ciphertext, Evaluator, KeyHolder
from ppmarl.schemes.membership import MemberSecrets

TAGS, BLOCK = 4, 2048
"""Each block of residues has this many tags."""
_KEY_BITS = 21  # So that an inner product with 2^11 words of 32 bits fits in 64.


def derive(secret: bytes, purpose: str) -> bytes:
    return HKDF(hashes.SHA256(), 32, None, f"ppmarl {purpose}".encode()).derive(secret)


class Stream:
    """AES-256-CTR under a key for one purpose."""

    def __init__(self, secret: bytes, purpose: str) -> None:
        key = algorithms.AES(derive(secret, purpose))
        self._cipher = Cipher(key, modes.CTR(bytes(16))).encryptor()

    def residues(self, nonce: bytes, moduli: Sequence[int], length: int) -> Array:
        """[moduli, length], exactly uniform."""
        self._cipher.reset_nonce(nonce + bytes(4))
        return np.array([self._below(modulus, length) for modulus in moduli])

    def _below(self, modulus: int, count: int) -> Array:
        words = np.frombuffer(self._cipher.update(bytes(8 * count)), "<u8")
        draws: Array = words >> np.uint64(64 - (modulus - 1).bit_length())
        while len(kept := draws if draws.max() < modulus else draws[draws < modulus]) < count:
            draws = np.concatenate([kept, self._below(modulus, count - len(kept))])
        return kept


class Ring:
    """Arithmetic on residues, whose last axis but one runs over the primes."""

    def __init__(self, primes: Sequence[int]) -> None:
        self.primes = list(primes)
        self._column = np.array(primes, np.uint64)[:, None]
        self.width = -(-max(primes).bit_length() // 8)

    def add(self, a: Array, b: Array) -> Array:
        total = a + b
        reduced: Array = np.minimum(total, total - self._column)  # Wraps where it is too small.
        return reduced

    def subtract(self, a: Array, b: Array) -> Array:
        difference = a - b
        reduced: Array = np.minimum(difference, difference + self._column)
        return reduced

    def pack(self, residues: Array) -> bytes:
        """Little-endian, in as few whole bytes as the largest prime needs."""
        if self.width == 4:
            return residues.astype("<u4").tobytes()
        words = np.ascontiguousarray(residues, "<u8")
        return np.ndarray(words.size, f"V{self.width}", words, strides=8).tobytes()

    def unpack(self, data: bytes, length: int) -> Array:
        count = len(self.primes) * length
        if len(data) != count * self.width or not count:
            raise SchemeError(f"{len(data)} bytes cannot be {count} residues")
        if self.width == 4:
            words = np.frombuffer(data, "<u4").astype(np.uint64)
        else:
            overlapping = np.ndarray(count, "<u8", data + bytes(8), strides=self.width)
            words = overlapping & np.uint64(256**self.width - 1)
        residues: Array = words.reshape(-1, length)
        if any(row.max() >= prime for row, prime in zip(residues, self.primes, strict=True)):
            raise SchemeError("a residue is larger than its modulus")
        return residues


def tag_count(length: int) -> int:
    return TAGS * -(-length // BLOCK)


class Mac:
    """Tags that add up as their vectors do. Every member has the key, and the coordinator not."""

    def __init__(self, member: MemberSecrets, ring: Ring) -> None:
        key = Stream(member.team_secret, "mac key").residues(
            bytes(12), [2**_KEY_BITS], TAGS * BLOCK
        )
        self._key = key.reshape(TAGS, BLOCK)
        self._offsets = Stream(member.team_secret, "mac offsets")
        self._members, self._ring = member.members, ring

    def tags(self, residues: Array, nonce: bytes, senders: Sequence[int]) -> bytes:
        """What the tags of these senders add up to, if their vectors add up to `residues`."""
        primes, count = self._ring.primes, tag_count(residues.shape[1])
        if self._ring.width <= 4:
            products = self._products(residues)
        else:
            low, high = self._products(residues & np.uint64(2**32 - 1)), residues >> np.uint64(32)
            products = [a + (b << 32) for a, b in zip(low, self._products(high), strict=True)]
        offsets = self._offsets.residues(nonce, primes, count * len(self._members)).tolist()
        starts = [count * self._members.index(sender) for sender in senders]
        tags = [
            (products[row * count + tag] + sum(offsets[row][at + tag] for at in starts)) % prime
            for row, prime in enumerate(primes)
            for tag in range(count)
        ]
        return self._ring.pack(np.array(tags, np.uint64))

    def _products(self, words: Array) -> list[int]:
        """Of the keys with each block of 32-bit words, by prime, block and key."""
        if short := -words.shape[1] % BLOCK:
            words = np.hstack([words, np.zeros((len(words), short), np.uint64)])
        products: list[int] = (
            np.einsum("bl,kl", words.reshape(-1, BLOCK), self._key).ravel().tolist()
        )
        return products

    def verify(self, residues: Array, tags: bytes, nonce: bytes, senders: Sequence[int]) -> None:
        if not bytes_eq(tags, self.tags(residues, nonce, senders)):
            raise SchemeError("its tags are wrong, so it is not what this round's senders made")


class MaskedHolder(KeyHolder):
    """A holder whose uploads carry masks and tags, and what blame needs to examine them."""

    part_rows: int
    """The fewest rows that can be opened together. A part has as many residues as rows."""

    def __init__(self, member: MemberSecrets, primes: Sequence[int]) -> None:
        self.member, self.ring = member, Ring(primes)
        self.mac = Mac(member, self.ring)
        self._pairs = {x: Stream(secret, "mask") for x, secret in member.pair_secrets.items()}

    def masked(self, residues: Array, only: int | None = None) -> Array:
        """Of each pair, the lower index adds the mask and the higher subtracts it."""
        nonce, ring = self.exchange.nonce, self.ring
        for other in self._pairs if only is None else [only]:
            stream = self._pairs[other]
            apply = ring.add if self.member.index < other else ring.subtract
            residues = apply(residues, stream.residues(nonce, ring.primes, residues.shape[1]))
        return residues

    def opening(self, pair_secret: bytes, rows: int, part: int, width: float) -> Array:
        """A pair's mask on one part, less noise within ±`width` that only the pair knows."""
        nonce, size = self.exchange.nonce, self.part_rows
        mask = Stream(pair_secret, "mask").residues(
            nonce, self.ring.primes, -(-rows // size) * size
        )
        [draws] = Stream(pair_secret, f"blur {part}").residues(nonce, [2**32], size)
        noise = self.encode((draws / 2**31 - 1) * width)
        return self.ring.subtract(mask[:, part * size : (part + 1) * size], noise)

    @abstractmethod
    def verify(self, upload: bytes, rows: int) -> None:
        """Raise unless the upload is well formed, and its tags are its sender's."""

    @abstractmethod
    def residues(self, upload: bytes) -> Array:
        """An upload decrypted, with the pairwise masks still on."""

    @abstractmethod
    def encode(self, values: Array) -> Array:
        """One part's numbers as residues."""

    @abstractmethod
    def decode(self, residues: Array) -> Array:
        """One part's residues as numbers."""


class MaskedEvaluator(Evaluator[Ciphertext]):
    """Its uploads hide their values from key holders too, so an audit can show them as they are."""
