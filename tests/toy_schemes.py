"""Schemes as an outsider might write them from docs/schemes.md, sound and unsound."""

import hashlib
import os

import numpy as np
from cryptography.hazmat.primitives.asymmetric import x25519
from msgspec import msgpack

from ppmarl.schemes import (
    Capability,
    Evaluator,
    FixedPoint,
    Key,
    KeyHolder,
    Keys,
    Protection,
    Scheme,
)
from ppmarl.schemes.plain import Plain, PlainHolder


def stream(secret, name, rows):
    return np.frombuffer(hashlib.shake_256(secret + name.encode()).digest(8 * rows), np.int64)


class WordEvaluator(Evaluator):
    """Adds modulo 2^64. An upload ends with 16 random bytes, so no two are equal."""

    def load(self, upload, rows):
        return np.frombuffer(upload[:-16], np.int64).reshape(rows)

    def add(self, a, b):
        return a + b

    def reply(self, vectors, bound):
        return vectors[0].tobytes()


class WordHolder(KeyHolder):
    def __init__(self, workload, pad):
        """`pad` gives one sender's, from the exchange, that sender and the number of rows."""
        self.numbers, self.pad = FixedPoint(workload, 63), pad

    def encrypt(self, values):
        pad = self.pad(self.exchange, self.exchange.sender, len(values))
        return (np.array(self.numbers.encode(values)) + pad).tobytes() + os.urandom(16)

    def decrypt(self, reply):
        words = np.frombuffer(reply, np.int64).reshape(1, len(reply) // 8 or 1)
        return self.numbers.decode(self.unpadded(words), 0)

    def unpadded(self, words):
        return words - sum(self.pad(self.exchange, x, words.size) for x in self.exchange.members)


class Words(Scheme):
    name, capabilities = "words", frozenset({Capability.ADD})
    precision, security_bits = 1e-3, 128

    def evaluator(self, workload, public):
        return WordEvaluator()


class Padded(Words):
    """One team key, and a pad for whatever `name` tells apart."""

    def __init__(self, name):
        self.pad_name = name

    def generate(self, workload, holders):
        return Keys(os.urandom(16), [os.urandom(32)] * holders)

    def key_holder(self, workload, public, secret):
        def pad(exchange, sender, rows):
            own = type(exchange)(exchange.round, exchange.label, exchange.members, sender)
            return stream(secret, self.pad_name(own), rows)

        return WordHolder(workload, pad)


class Masking(Words):
    """Plain pairwise masks, with a key agreement of its own."""

    def __init__(self, hides_results=False):
        self.hides_results = hides_results

    def protection(self, workload, members):
        return Protection(self.hides_results, colluders=members - 2)

    def agree(self, workload, member):
        private = x25519.X25519PrivateKey.generate()
        theirs = yield dict.fromkeys(member.pair_secrets, private.public_key().public_bytes_raw())
        read = x25519.X25519PublicKey.from_public_bytes
        pairs = {other: private.exchange(read(public)) for other, public in theirs.items()}
        return Key(hashlib.sha256(member.team_secret).digest(), msgpack.encode(pairs))

    def others(self, exchange):
        return exchange.members

    def key_holder(self, workload, public, secret):
        pairs = msgpack.decode(secret)

        def masks(exchange, me, rows):
            name, others = f"{exchange.round} {exchange.label}", self.others(exchange)
            return sum(np.sign(x - me) * stream(pairs[x], name, rows) for x in others if x != me)

        holder = WordHolder(workload, masks)
        holder.unpadded = lambda words: words
        return holder


class MaskingByPosition(Masking):
    """Forgets that members can leave."""

    def others(self, exchange):
        return range(len(exchange.members))


class JointHolder(PlainHolder):
    def __init__(self, secret):
        self.secret = secret

    def share(self, reply):
        return self.secret + hashlib.sha256(reply).digest()

    def combine(self, reply, shares):
        assert len(set(shares)) == 2
        assert {share[1:] for share in shares} == {hashlib.sha256(reply).digest()}
        return self.decrypt(reply)


class TwoToRead(Plain):
    """It hides nothing, but reads a reply only with two holders' shares of that very reply."""

    quorum = 2

    def generate(self, workload, holders):
        return Keys(os.urandom(16), [bytes([holder]) for holder in range(holders)])

    def key_holder(self, workload, public, secret):
        return JointHolder(secret)
