"""Blame on masked uploads: first by their tags, which opens nothing, and then under noise."""

import functools
import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from ppmarl.arrays import Array
from ppmarl.errors import SchemeError
from ppmarl.privacy.incidents import Offence
from ppmarl.protocol.party import Script
from ppmarl.schemes.base import Scheme, Workload
from ppmarl.schemes.guarded import GuardedEvaluator, scheme_errors, total, within
from ppmarl.schemes.inspection import beyond_noise
from ppmarl.schemes.masking import MaskedHolder
from ppmarl.team.channel import Channel, commitment, digest
from ppmarl.team.keyring import Sent

Shown = Mapping[tuple[int, str], bytes]
"""The ciphertexts that the coordinator shows, by sender and label."""
_AGREEMENT = 1e-3  # Two machines may round one opening apart, by far less than this of the bound.


class Place(NamedTuple):
    label: str
    rows: int
    part: int


class Opening(Struct, array_like=True):
    place: Place
    masks: dict[int, bytes]
    """By teammate: the pair's mask on that part, less the pair's noise."""


def examine_uploads(
    holder: MaskedHolder, sent: Mapping[str, Sent], shown: Shown, owned: dict[int, dict[str, bytes]]
) -> dict[int, Offence]:
    """`owned` holds the digests of what each member says that it sent."""
    accused = {}
    for sender, (label, own) in itertools.product(owned, sent.items()):
        if digest(upload := shown.get((sender, label), b"")) != owned[sender].get(label):
            accused[sender] = Offence.DISOWNED
            continue
        try:
            with scheme_errors("unreadable ciphertext"):
                holder.on(own.exchange.of(sender)).verify(upload, own.rows)
        except SchemeError:
            accused[sender] = Offence.TAGS
    return accused


def find_excess(
    scheme: Scheme,
    workload: Workload,
    public: bytes,
    holder: MaskedHolder,
    sent: Mapping[str, Sent],
    shown: Shown,
) -> Place | None:
    """Add the uploads as the coordinator should have. Gives where a sum is out of range."""
    evaluator = GuardedEvaluator(scheme, workload, public)
    for label, (exchange, rows, bound, _) in sent.items():
        vectors = (
            evaluator.load(shown[sender, label], rows, bound, exchange.of(sender))
            for sender in exchange.members
        )
        reply = evaluator.reply([total(vectors)], exchange.of(None))
        with scheme_errors(f"scheme {scheme.name} cannot read a true sum"):
            [values] = holder.on(exchange.of(None)).decrypt(reply)
        if not within(values, bound * len(exchange.members), scheme.precision):
            return Place(label, rows, int(np.abs(values).argmax()) // holder.part_rows)
    return None


def open_part(
    channel: Channel,
    holder: MaskedHolder,
    sent: Mapping[str, Sent],
    shown: Shown,
    place: Place | None,
) -> Script[dict[int, Offence]]:
    """Each pair swaps its uniform mask on one part for bounded noise, and all read the result.

    A member with no `place` opens nothing, and only keeps in step.
    """
    if place is None:
        yield from channel.broadcast(None, Opening | None)
        yield from channel.broadcast({}, dict[int, bytes])
        return {}
    member, part = channel.member, _Part(holder, sent[place.label], place)
    own = {x: holder.ring.pack(part.opening(secret)) for x, secret in member.pair_secrets.items()}
    openings = yield from channel.broadcast(Opening(place, own), Opening | None)
    masks, accused = {}, {}
    for sender, opening in openings.items():
        if opening is not None and opening.place == place:
            try:
                masks[sender] = part.unpack(sender, opening)
            except SchemeError:
                accused[sender] = Offence.OPENING
    # Only a teammate that lied to this member has their secret shown, and it knows that already.
    me = member.index
    lied = [x for x in masks if x != me and part.apart(masks[me][x], masks[x][me])]
    proofs = yield from channel.broadcast(
        {x: member.pair_secrets[x] for x in lied}, dict[int, bytes]
    )
    for witness, secrets in proofs.items():
        for other, secret in secrets.items():
            if other in member.members and commitment(secret) == channel.commitments[witness].get(
                other
            ):
                truth = part.opening(secret)
                for a, b in ((witness, other), (other, witness)):
                    if a in masks and b in masks[a] and part.apart(masks[a][b], truth):
                        accused[a] = Offence.OPENING
    for sender in masks:
        if beyond_noise(part.read(sender, shown[sender, place.label], masks[sender]), part.bound):
            accused.setdefault(sender, Offence.RANGE)
    return accused


class _Part:
    def __init__(self, holder: MaskedHolder, sent: Sent, place: Place) -> None:
        self._holder, self._exchange, self._place = holder, sent.exchange, place
        self.bound = sent.bound

    def opening(self, pair_secret: bytes) -> Array:
        """The noise of all a member's pairs adds up to no more than the bound."""
        width = self.bound / (len(self._exchange.members) - 1)
        holder = self._holder.on(self._exchange)
        return holder.opening(pair_secret, self._place.rows, self._place.part, width)

    def unpack(self, sender: int, opening: Opening) -> dict[int, Array]:
        unpack = functools.partial(self._holder.ring.unpack, length=self._holder.part_rows)
        return {x: unpack(opening.masks.get(x, b"")) for x in self._exchange.members if x != sender}

    def apart(self, a: Array, b: Array) -> bool:
        difference = self._holder.decode(self._holder.ring.subtract(a, b))
        return bool(np.abs(difference).max() > _AGREEMENT * self.bound)

    def read(self, sender: int, upload: bytes, masks: dict[int, Array]) -> Array:
        """The sender's values on this part, plus the noise of its pairs."""
        holder, ring = self._holder.on(self._exchange.of(sender)), self._holder.ring
        start = self._place.part * holder.part_rows
        residues = holder.residues(upload)[:, start : start + holder.part_rows]
        for other, mask in masks.items():
            residues = (ring.subtract if sender < other else ring.add)(residues, mask)
        return holder.decode(residues)
