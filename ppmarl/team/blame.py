"""After a refused reply, the members decide among themselves who is at fault.

The coordinator only shows them ciphertexts, and learns only who is put out.
"""

import itertools
from collections import Counter

from msgspec import Struct

from ppmarl.errors import PeerError, SchemeError
from ppmarl.privacy.incidents import MOST_REFUSALS, Incident, Kind, Offence, unexplained
from ppmarl.protocol.messages import Accusations, Audit, Quarantine
from ppmarl.protocol.party import COORDINATOR, Script
from ppmarl.schemes.base import Workload
from ppmarl.schemes.guarded import scheme_errors
from ppmarl.schemes.inspection import beyond_noise
from ppmarl.schemes.masking import MaskedHolder
from ppmarl.team.channel import digest
from ppmarl.team.keyring import Keyring, Sent
from ppmarl.team.link import Link
from ppmarl.team.opening import Shown, examine_uploads, find_excess, open_part

UNIT_BOUND = 1.0  # Of signs and release factors, of which some members send more than others.


class Testimony(Struct, array_like=True):
    refused: bool
    uploads: dict[str, bytes]
    """By label: the digest of what this member sent."""


class Blame:
    def __init__(
        self, link: Link, keyring: Keyring, workload: Workload, sent: dict[str, Sent]
    ) -> None:
        """`sent` holds the failed round's vectors, by label."""
        self._link, self._keyring, self._channel = link, keyring, keyring.channel
        self._workload, self._sent = workload, sent
        self._quorum = link.session.quorum(link.seats)

    def _record(self, kind: Kind, agents: list[int], detail: str = "") -> None:
        self._link.ledger.record(Incident(self._link.party.round_id - 1, kind, agents, detail))

    def testimony(self) -> Testimony:
        uploads = {label: digest(sent.ciphertext) for label, sent in self._sent.items()}
        return Testimony(self._link.spoiled, uploads)

    def settle(self) -> Script[None]:
        """Answer the coordinator's `Audit`. The key must not be used afterwards."""
        link, party = self._link, self._link.party
        audit = yield from party.expect(Audit, COORDINATOR)
        shown = {(sender, label): ciphertext for sender, label, ciphertext in audit.vectors}
        if len(shown) < len(audit.vectors):
            raise PeerError(COORDINATOR, "it asks about one vector twice")
        testimonies = yield from self._channel.broadcast(self.testimony(), Testimony)
        # Or a liar could have each honest member open another part.
        yield from self._channel.confirm(testimonies, "other testimonies")
        if not (refusers := [member for member, x in testimonies.items() if x.refused]):
            raise PeerError(COORDINATOR, "it asks for an audit, and no member refused a reply")
        self._record("alarm", refusers)
        if isinstance(holder := self._keyring.key.holder, MaskedHolder):
            accused = yield from self._examine_masked(holder, shown, testimonies)
        else:
            accused = self._inspect(shown) if len(refusers) >= self._quorum else {}
        for member in refusers:  # An honest member would have stopped by now.
            if unexplained(link.ledger.incidents, "alarm", member) > MOST_REFUSALS:
                accused.setdefault(member, Offence.ALARMS)
        out = yield from self._vote(accused)
        party.send(COORDINATOR, Accusations(out))
        if (yield from party.expect(Quarantine, COORDINATOR)).agents != out:
            raise PeerError(COORDINATOR, f"it puts out others than the members did, {out}")
        party.absent = party.absent.union(out)

    def _examine_masked(
        self, holder: MaskedHolder, shown: Shown, testimonies: dict[int, Testimony]
    ) -> Script[dict[int, Offence]]:
        scheme, public = self._link.session.scheme, self._keyring.material.public
        owned = {member: testimony.uploads for member, testimony in testimonies.items()}
        accused = examine_uploads(holder, self._sent, shown, owned)
        excess = (
            None
            if accused
            else find_excess(scheme, self._workload, public, holder, self._sent, shown)
        )
        if excess:
            rows = min(holder.part_rows, excess.rows)
            self._record("opening", [], f"{rows:,} of the rows of one sum")
        found = yield from open_part(self._channel, holder, self._sent, shown, excess)
        disowned = [x for x, offence in accused.items() if offence is Offence.DISOWNED]
        if len(disowned) >= self._quorum:  # More than can lie, so the coordinator did.
            return {}
        return accused | found

    def _inspect(self, shown: Shown) -> dict[int, Offence]:
        """Without masks, the coordinator has added noise to each vector. The bounds are our own."""
        link = self._link
        public, secret = self._keyring.material
        inspector = link.session.scheme.inspector(self._workload, public)
        if inspector is None or not shown:
            return {}
        self._record("opening", [], "every vector of the round")
        if not link.spoiled:
            return {}
        accused = {}
        for (sender, label), noised in shown.items():
            bound = self._sent[label].bound if label in self._sent else UNIT_BOUND
            try:
                with scheme_errors("it holds an unreadable ciphertext"):
                    if beyond_noise(inspector.lanes(noised, secret), bound):
                        accused[sender] = Offence.RANGE
            except SchemeError as error:
                raise PeerError(COORDINATOR, str(error)) from error
        return accused

    def _vote(self, accused: dict[int, Offence]) -> Script[list[int]]:
        ballots = yield from self._channel.broadcast(accused, dict[int, Offence])
        charges = list(itertools.chain.from_iterable(x.items() for x in ballots.values()))
        out = []
        for member in self._link.members:
            offences = Counter(offence for suspect, offence in charges if suspect == member)
            if offences.total() >= self._quorum:
                self._record("quarantine", [member], offences.most_common(1)[0][0].value)
                out.append(member)
        return out
