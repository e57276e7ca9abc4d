"""One member's hold on one team key: making it, encrypting under it, and decrypting together."""

from collections.abc import Sequence
from typing import NamedTuple

from ppmarl.errors import SchemeError
from ppmarl.protocol.party import COORDINATOR, Party, Script
from ppmarl.schemes.base import Scheme, Workload
from ppmarl.schemes.guarded import GuardedKey, key_id, scheme_errors
from ppmarl.schemes.membership import Exchange, Key
from ppmarl.team.channel import Channel, Standing

BLANK = "blank"
"""The label of the encrypted zeros that stand in for members who have left."""


def label(step: int, position: int = 0) -> str:
    """Of a vector: the step counts a round's messages of ciphertexts, from 1."""
    return f"{step}.{position}"


class Keyring(NamedTuple):
    channel: Channel
    material: Key
    key: GuardedKey
    quorum: int

    def gather_shares(
        self, replies: Sequence[bytes], exchange: Exchange, common: bool
    ) -> Script[list[list[bytes]]]:
        """A quorum's shares of each reply: this member's, and those of the next after it.

        All members call this together. Unless the replies are `common` to all, each sends its own
        to its helpers, who learn nothing from their share of it.
        """
        if self.quorum == 1:
            return [[] for _ in replies]
        member = self.channel.member
        seat, count = member.members.index(member.index), len(member.members)
        helpers = [member.members[(seat + step) % count] for step in range(1, self.quorum)]
        readers = [member.members[seat - step] for step in range(1, self.quorum)]
        own = [self._share(reply, exchange) for reply in replies]
        answers = dict.fromkeys(readers, own)
        if not common:
            requests = {helper: list(replies) for helper in helpers}
            asked = yield from self.channel.swap(requests, list[bytes], [])
            answers = {x: [self._share(reply, exchange) for reply in asked[x]] for x in readers}
        given = yield from self.channel.swap(answers, list[bytes], [])
        return [
            [share, *(x for helper in helpers for x in given[helper][place : place + 1])]
            for place, share in enumerate(own)
        ]

    def _share(self, reply: bytes, exchange: Exchange) -> bytes:
        try:
            return self.key.share(reply, exchange)
        except SchemeError:  # Its reader then refuses the reply, which is the way to blame.
            return b""


def make_keyring(
    party: Party,
    index: int,
    members: list[int],
    scheme: Scheme,
    workload: Workload,
    standing: Standing,
) -> Script[Keyring]:
    if len(members) < scheme.quorum:
        raise SchemeError(
            f"scheme {scheme.name} needs {scheme.quorum} holders to decrypt, and a team has "
            f"{len(members)} members"
        )
    channel = Channel(party, index, members)
    yield from channel.open(standing)
    agreement, received = scheme.agree(workload, channel.member), None
    while True:
        with scheme_errors(f"scheme {scheme.name} cannot make a key"):
            try:
                messages = next(agreement) if received is None else agreement.send(received)
            except StopIteration as stop:
                material = Key(*stop.value)
                break
        received = yield from channel.swap(messages, bytes, b"")
    # Before any teammate can finish, and so before the coordinator can use the new key.
    party.key_ids[COORDINATOR] = key_id(material.public)
    yield from channel.confirm([channel.member.team_secret, material.public], "another key")
    return Keyring(channel, material, GuardedKey(scheme, workload, *material), scheme.quorum)


class Sent(NamedTuple):
    """A vector of the latest round, as its sender remembers it."""

    exchange: Exchange
    rows: int
    bound: float
    ciphertext: bytes
