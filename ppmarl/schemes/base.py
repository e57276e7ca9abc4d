"""What an encryption scheme provides. A ciphertext stands for a vector: one number a row."""

import hmac
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Generic, NamedTuple, Self, TypeVar

from msgspec import msgpack

from ppmarl.arrays import Array
from ppmarl.errors import SchemeError
from ppmarl.schemes.membership import Exchange, Key, KeyAgreement, MemberSecrets, Protection

Ciphertext = TypeVar("Ciphertext")
REPLY_NOISE = 1e-4
"""Standard deviation of the noise that hides, from its reader, how a weighted reply was made."""


class Capability(Enum):
    """What a scheme can compute on ciphertexts."""

    ADD = "addition"
    SCALE = "products with a plain number"
    MULTIPLY = "products of ciphertexts"
    SCALE_ROWS = "products with a plain vector"


@dataclass(frozen=True)
class Term:
    """One kind of result: its largest size, and the most factors of each kind in any summand."""

    bound: float
    inputs: int = 1
    scalars: int = 0
    vectors: int = 0

    def covers(self, other: "Term") -> bool:
        return (
            other.bound <= self.bound * (1 + 1e-9)
            and other.inputs <= self.inputs
            and other.scalars <= self.scalars
            and other.vectors <= self.vectors
        )


@dataclass(frozen=True)
class Workload:
    """All that will be asked of one key, known before the key is made."""

    input_bound: float
    terms: tuple[Term, ...]
    rows: int
    """The longest vector."""
    weight_bits: int | None = None
    """If set, each plain number that scales a ciphertext is a multiple of 2 ** -weight_bits."""

    @property
    def result_bound(self) -> float:
        return max(term.bound for term in self.terms)

    @property
    def needs(self) -> frozenset[Capability]:
        used = {
            Capability.ADD: True,
            Capability.SCALE: any(term.scalars for term in self.terms),
            Capability.MULTIPLY: any(term.inputs > 1 for term in self.terms),
            Capability.SCALE_ROWS: any(term.vectors for term in self.terms),
        }
        return frozenset(capability for capability, needed in used.items() if needed)

    @property
    def only_adds(self) -> bool:
        return self.needs == {Capability.ADD}


class Keys(NamedTuple):
    """What key generation gives: public bytes for everyone, and the holders' secrets."""

    public: bytes
    """For everyone, the coordinator included."""
    secrets: Sequence[bytes]
    """One for each key holder. They may all be the same."""


class Role:
    exchange: Exchange
    """The round, label, sender and members of the call at hand. It is set before each call."""

    def on(self, exchange: Exchange) -> Self:
        """For ppmarl's own use, as in `holder.on(exchange).encrypt(values)`."""
        self.exchange = exchange
        return self


class KeyHolder(Role, ABC):
    """An agent's side. Inputs reach it already checked, and `self.exchange` says whose they are."""

    @abstractmethod
    def encrypt(self, values: Array) -> bytes:
        """[rows] -> what `Evaluator.load` reads."""

    @abstractmethod
    def decrypt(self, reply: bytes) -> Array:
        """What `Evaluator.reply` wrote -> [vectors, rows]; from `reply_sums`, [vectors, 1]."""

    def share(self, reply: bytes) -> bytes:
        """This holder's part of a joint decryption, where the scheme's quorum is above one."""
        return b""

    def combine(self, reply: bytes, shares: Sequence[bytes]) -> Array:
        """Decrypt, given the shares of a quorum of holders. This holder's comes first."""
        return self.decrypt(reply)


class Evaluator(Role, ABC, Generic[Ciphertext]):
    """The coordinator's side, built from public bytes alone. No operation changes an operand.

    `self.exchange` is set before each `load`, `reply` and `reply_sums`.
    """

    @abstractmethod
    def load(self, upload: bytes, rows: int) -> Ciphertext:
        """Read an upload, raising if it is anything but a fresh encryption of `rows` numbers."""

    @abstractmethod
    def add(self, a: Ciphertext, b: Ciphertext) -> Ciphertext:
        """Without MULTIPLY, both operands have been scaled equally often."""

    @abstractmethod
    def reply(self, vectors: Sequence[Ciphertext], bound: float) -> bytes:
        """Serialise results no larger than `bound`.

        Unless the workload only adds, the reader must not learn how they were made: randomise
        the ciphertexts afresh and add noise of about `REPLY_NOISE`.
        """

    def scale(self, a: Ciphertext, weight: float) -> Ciphertext:
        """SCALE."""
        raise NotImplementedError

    def scale_rows(self, a: Ciphertext, weights: Array) -> Ciphertext:
        """SCALE_ROWS: one weight a row."""
        raise NotImplementedError

    def multiply(self, a: Ciphertext, b: Ciphertext) -> Ciphertext:
        """MULTIPLY: row by row."""
        raise NotImplementedError

    def shift(self, a: Ciphertext, constant: float) -> Ciphertext:
        """MULTIPLY: add a plain number to each row."""
        raise NotImplementedError

    def negate(self, a: Ciphertext) -> Ciphertext:
        """MULTIPLY."""
        raise NotImplementedError

    def reply_sums(self, vectors: Sequence[Ciphertext], bound: float) -> bytes:
        """MULTIPLY: as `reply`, but the reader learns each vector's sum and none of its rows."""
        raise NotImplementedError


class Inspector(ABC):
    """Lets key holders check the size of a teammate's upload, without reading it."""

    @abstractmethod
    def mask(self, upload: bytes, rows: int, width: float) -> bytes:
        """The coordinator's side: add fresh noise, uniform within ±`width`, to every lane.

        A lane is anywhere that a number can hide: rows, padding and imaginary parts alike.
        """

    @abstractmethod
    def lanes(self, masked: bytes, secret: bytes) -> Array:
        """A key holder's side: every lane of what `mask` wrote."""


class Scheme(ABC):
    """A way to make keys, and the two roles that use them. It keeps no key itself."""

    name: str
    capabilities: frozenset[Capability]
    precision: float
    """The largest error in a result of size up to 1. Larger results may err in proportion."""
    security_bits: int
    """Zero declares that the scheme hides nothing."""
    quorum: int = 1
    """How many key holders a decryption takes."""

    def protection(self, workload: Workload, members: int) -> Protection:
        return Protection()

    def generate(self, workload: Workload, holders: int) -> Keys:
        """Make fresh keys. Raise `SchemeError` if the workload's bounds cannot be held."""
        raise NotImplementedError(f"scheme {self.name} must define generate or agree")

    def agree(self, workload: Workload, member: MemberSecrets) -> KeyAgreement:
        """One member's part in making a key. By default the first deals out `generate`'s.

        Where all should get one secret, they check that they did: a member with another would
        send uploads that look like lies.
        """
        dealer, count = member.members[0], len(member.members)
        if member.index == dealer:
            public, secrets = self.generate(workload, count)
            key, *theirs = (Key(public, secret) for secret in secrets)
            yield dict(zip(member.members[1:], map(msgpack.encode, theirs), strict=True))
        else:
            key = msgpack.decode((yield {})[dealer], type=Key)
        own = hmac.digest(member.team_secret, key.secret, "sha256")
        shown = yield dict.fromkeys(member.pair_secrets, own)
        others = [other for other, theirs in shown.items() if theirs != own]
        if others and len(set(self.generate(workload, count).secrets)) == 1:
            raise SchemeError(
                f"members {member.index} and {others[0]} hold different secret keys: member "
                f"{dealer} dealt a false one, or one of them lies"
            )
        return key

    @abstractmethod
    def key_holder(self, workload: Workload, public: bytes, secret: bytes) -> KeyHolder:
        """A member's side of a key."""

    @abstractmethod
    def evaluator(self, workload: Workload, public: bytes) -> Evaluator[Any]:
        """The coordinator's side, which is built from public bytes alone."""

    def inspector(self, workload: Workload, public: bytes) -> Inspector | None:
        """Optional. Without one, a reply out of range stops the run, as no liar can be named."""
        return None
