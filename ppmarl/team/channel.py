"""Private messages among members, under ephemeral keys that last as long as one team key.

The links between members are authenticated already. This layer adds forward secrecy, and the
secrets that masks come from.
"""

import hashlib
import hmac
import itertools
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Struct, msgpack

from ppmarl import randomness
from ppmarl.errors import PeerError, TeamError
from ppmarl.protocol.messages import Greeting, Private
from ppmarl.protocol.party import Party, Script
from ppmarl.protocol.session import agent_address
from ppmarl.schemes.masking import derive
from ppmarl.schemes.membership import MemberSecrets

Value = TypeVar("Value")
_TAG_BYTES = 16


def digest(value: object) -> bytes:
    return hashlib.sha256(msgpack.encode(value)).digest()


def commitment(pair_secret: bytes) -> bytes:
    return derive(pair_secret, "commitment")


class Standing(Struct, array_like=True):
    """Where a member stands as a key is made. The coordinator's word for it is not enough."""

    summed_with: list[int] | None
    """Those among whom its stored rows were summed, if any were."""
    heard: bytes
    """A digest of its latest round's replies, or empty if it learned nothing from them."""
    samples: int
    """DP-SGD samples paid for, by which its episodes age."""
    currency: str | None
    """In which its owner agrees to settle."""


class _Contribution(Struct, array_like=True):
    """To the team's secret, with a commitment to each of the sender's pair secrets."""

    entropy: bytes
    commitments: dict[int, bytes]
    standing: Standing


class Channel:
    member: MemberSecrets
    standings: dict[int, Standing]
    """They are part of the team's secret, so all who confirm the key were told the same."""
    commitments: dict[int, dict[int, bytes]]
    """Both members of each pair vouched for these, so anyone can check a secret that one shows."""

    def __init__(self, party: Party, index: int, members: list[int]) -> None:
        self._party, self._index, self._members = party, index, tuple(members)
        self._others = [member for member in members if member != index]
        self._ciphers: dict[int, AESGCM] = {}
        self._tag_keys: dict[int, bytes] = {}
        self._turn = 0

    def open(self, standing: Standing) -> Script[None]:
        secrets = yield from self._agree_pairs()
        self._ciphers = {x: AESGCM(derive(secret, "channel")) for x, secret in secrets.items()}
        pair_secrets = {x: derive(secret, "pair") for x, secret in secrets.items()}
        self._tag_keys = {x: derive(secret, "confirm") for x, secret in secrets.items()}
        own = _Contribution(
            randomness.secret(), {x: commitment(s) for x, s in pair_secrets.items()}, standing
        )
        given = yield from self.broadcast(own, _Contribution)
        self.standings = {sender: x.standing for sender, x in given.items()}
        self.commitments = {sender: x.commitments for sender, x in given.items()}
        for a, b in itertools.combinations(self._members, 2):
            if self.commitments[a].get(b, b"") != self.commitments[b].get(a):
                pair = f"{agent_address(a)} and {agent_address(b)}"
                raise TeamError(f"{pair} disagree on the secret that they share: one of them lies")
        team_secret = derive(digest(given), "team")
        self.member = MemberSecrets(self._index, self._members, team_secret, pair_secrets)

    def _agree_pairs(self) -> Script[dict[int, bytes]]:
        party, private = self._party, X25519PrivateKey.generate()
        publics = {self._index: private.public_key().public_bytes_raw()}
        for other in self._others:
            party.send(agent_address(other), Greeting(publics[self._index]))
        for other in self._others:
            publics[other] = (yield from party.expect(Greeting, agent_address(other))).public
        transcript = digest([party.round_offset + party.round_id, sorted(publics.items())])
        secrets = {}
        for other in self._others:
            try:
                shared = private.exchange(X25519PublicKey.from_public_bytes(publics[other]))
            except ValueError as error:
                raise PeerError(agent_address(other), "it holds no X25519 key") from error
            secrets[other] = shared + transcript
        return secrets

    def confirm(self, value: object, what: str) -> Script[None]:
        """Stop unless all members hold this value. A broadcast alone may tell each another."""
        own = digest(value)
        for sender, theirs in (yield from self.broadcast(own, bytes)).items():
            if theirs != own:
                raise PeerError(agent_address(sender), f"it was given {what} than this member")

    def _tag(self, other: int, sender: int, heard: bytes) -> bytes:
        return hmac.digest(self._tag_keys[other], sender.to_bytes(4) + heard, "sha256")[:_TAG_BYTES]

    def tags(self, heard: bytes) -> dict[int, bytes]:
        """For each teammate, proof that this member heard that. Anyone may carry them."""
        return {other: self._tag(other, self._index, heard) for other in self._others}

    def dissenters(self, heard: bytes, tags: Mapping[int, bytes]) -> list[int]:
        """The teammates whose tags do not show that they heard the same."""
        return [
            other
            for other in self._others
            if not hmac.compare_digest(tags.get(other, b""), self._tag(other, other, heard))
        ]

    def _nonce(self, sender: int) -> bytes:
        return sender.to_bytes(4) + self._turn.to_bytes(8)

    def swap(
        self, values: Mapping[int, Value], kind: Any, blank: Value
    ) -> Script[dict[int, Value]]:
        """Send each teammate its value, or else `blank`, and read one `kind` from each."""
        self._turn += 1
        for other, cipher in self._ciphers.items():
            content = msgpack.encode(values.get(other, blank))
            box = cipher.encrypt(self._nonce(self._index), content, None)
            self._party.send(agent_address(other), Private(box))
        received = {}
        for other, cipher in self._ciphers.items():
            address = agent_address(other)
            box = (yield from self._party.expect(Private, address)).box
            try:
                content = cipher.decrypt(self._nonce(other), box, None)
                received[other] = msgpack.decode(content, type=kind)
            except InvalidTag as error:
                raise PeerError(address, "it was made for other members or keys") from error
            except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
                raise PeerError(address, f"it is malformed: {error}") from error
        return received

    def broadcast(self, value: Value, kind: Any) -> Script[dict[int, Value]]:
        """Everyone's value, this member's included."""
        received = yield from self.swap({}, kind, value)
        return {member: received.get(member, value) for member in self._members}
