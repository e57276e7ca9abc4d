"""What a scheme is told about its team, and what it declares in return."""

import hashlib
from collections.abc import Generator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from msgspec import msgpack


@dataclass(frozen=True)
class MemberSecrets:
    """One member, as a key is made. The secrets are 32 bytes, and new for every key."""

    index: int
    members: tuple[int, ...]
    """Everyone who will hold the key, in rising order."""
    team_secret: bytes
    """Known to all members, and to nobody else."""
    pair_secrets: dict[int, bytes]
    """By teammate: known to that teammate and this member alone."""


class Key(NamedTuple):
    """One member's outcome of key generation. `public` must be the same for all."""

    public: bytes
    secret: bytes


KeyAgreement = Generator[Mapping[int, bytes], Mapping[int, bytes], Key]
"""Each `yield` sends private messages by teammate, and gives back what each of them sent."""


@dataclass(frozen=True)
class Exchange:
    """Which vector a role is handling. Under one key, no sender uses a round and label twice."""

    round: int
    label: str
    """The same for the uploads that are added up, and for their sum."""
    members: tuple[int, ...]
    sender: int | None = None
    """Whose upload it is, or None for a reply."""

    def of(self, sender: int | None) -> "Exchange":
        return replace(self, sender=sender)

    @property
    def nonce(self) -> bytes:
        """12 bytes that stand for the round and the label."""
        return hashlib.sha256(msgpack.encode([self.round, self.label])).digest()[:12]


@dataclass(frozen=True)
class Protection:
    """What a scheme hides beyond single uploads from the coordinator. The statement repeats it."""

    hides_results: bool = True
    """False if the coordinator can read the total, or any other result that it computes."""
    colluders: int = 0
    """How many members can give the coordinator all their secrets, and still open no upload."""
    checks_sums: bool = False
    """`decrypt` raises on any reply but the true sum of this exchange's uploads."""
