"""A member's link through the coordinator: it shares a key with its team, and checks replies."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from ppmarl.arrays import Array
from ppmarl.errors import PeerError, SchemeError, TeamError
from ppmarl.privacy.incidents import Incident, check_may_go_on, proven_liars
from ppmarl.protocol.messages import Addend, Audit, Checked, Confirm, EvaluationKey, Round, Total
from ppmarl.protocol.party import COORDINATOR, Party, Script
from ppmarl.protocol.session import Session
from ppmarl.schemes.base import Workload
from ppmarl.schemes.masking import derive
from ppmarl.schemes.membership import Exchange
from ppmarl.team.blame import UNIT_BOUND, Blame
from ppmarl.team.channel import Standing, digest
from ppmarl.team.floor import GainSettings
from ppmarl.team.keyring import BLANK, Keyring, Sent, label, make_keyring
from ppmarl.team.link import Link


def addend_bound(workload: Workload, seats: int) -> float:
    """Every vector of a sum is scaled to this, the most that the key can add up."""
    return min(workload.input_bound, workload.terms[0].bound / seats)


class SecureLink(Link):
    keyring: Keyring

    def __init__(self, party: Party, session: Session, index: int, workload: Workload) -> None:
        super().__init__(party, session, index)
        self.seats, self.workload = session.team_of(index), workload
        self.sent: dict[str, Sent] = {}
        """The latest round's vectors, by label."""
        self._step = 0
        self._unconfirmed = False
        """Its teammates have yet to show that they were given the replies that it `heard`."""

    def _exchange(self, name: str, sender: int | None = None) -> Exchange:
        return Exchange(self.party.round_id, name, tuple(self.members), sender)

    def set_up(self) -> Script[None]:
        """The members make a new key, and the first gives the coordinator its public part."""
        party, session, members = self.party, self.session, self.members
        if self.index in party.absent:
            return
        check_may_go_on(self.ledger.incidents, members, session.task.names)
        least = session.least_members(self.seats, proven_liars(self.ledger.incidents))
        if len(members) < least:
            raise TeamError(
                f"{self.party.name} would sum among {len(members)} members, and accepts no fewer "
                f"than {least}, as colluders could then read its term; min_members sets that"
            )
        heard = b"" if self.spoiled else self.heard
        currency = session.config[GainSettings].currency
        standing = Standing(self.summed_with, heard, self.ledger.samples, currency)
        self.keyring = yield from make_keyring(
            party, self.index, members, session.scheme, self.workload, standing
        )
        self._take_stock(list(self.keyring.channel.standings.values()))
        self.heard, self.spoiled, self.sent, self._unconfirmed = heard, False, {}, False
        if not session.repeatable:
            self.sampling_secret = derive(self.keyring.channel.member.team_secret, "sampling")
        if self.index == members[0]:
            blank = b""
            if len(members) < len(self.seats) and not self.workload.only_adds:
                zeros = np.zeros(self.workload.rows)
                blank = self.keyring.key.encrypt(zeros, self._exchange(BLANK, self.index))
            party.send(COORDINATOR, EvaluationKey(self.keyring.material.public, blank))

    def _take_stock(self, standings: list[Standing]) -> None:
        """Every member sees the same standings, so all keep their rows or all drop them."""
        if len({x.heard for x in standings} - {b""}) > 1:
            raise TeamError(
                f"the members were given different replies in round {self.party.round_id} or the "
                "one before: the coordinator cheated with a member's help, or a member lies"
            )
        self._follow(x.summed_with for x in standings)
        if self.stale and self.session.task.logged_steps:
            raise TeamError("the members are at different checkpoints, and logs cannot be dropped")
        currencies = [x.currency for x in standings]
        self.settles = None not in currencies and currencies == currencies[:1] * len(self.seats)
        self.ledger.join(len(standings), samples=max(x.samples for x in standings))

    def begin_round(self) -> Script[bool]:
        party = self.party
        if self.index in party.absent:
            return False
        if isinstance((yield from party.coming(COORDINATOR)), Audit):
            yield from Blame(self, self.keyring, self.workload, self.sent).settle()
            yield from self.set_up()
            if self.index in party.absent:
                return False
        if self.spoiled:
            raise PeerError(COORDINATOR, "it goes on under a key that a refused reply has retired")
        self._check_confirmed((yield from party.expect(Round, COORDINATOR)).tags)
        self.sent, self._step, self.heard = {}, 0, b""
        return True

    def _tags(self) -> dict[int, bytes]:
        return self.keyring.channel.tags(self.heard) if self._unconfirmed else {}

    def confirm(self) -> Script[None]:
        """Before it sends anything that depends on a reply of this round."""
        if tags := self._tags():
            self.party.send(COORDINATOR, Confirm(tags))
            self._check_confirmed((yield from self.party.expect(Confirm, COORDINATOR)).tags)

    def _check_confirmed(self, tags: dict[int, bytes]) -> None:
        """It stops here, as even an upload of zeros would take its masks off the others' terms."""
        if self._unconfirmed and (others := self.keyring.channel.dissenters(self.heard, tags)):
            names = ", ".join(self.session.task.names[other] for other in others)
            fault = f"{names} did not confirm the replies that {self.party.name} was given"
            self.ledger.record(Incident(self.party.round_id, "refusal", [self.index], fault))
            raise PeerError(COORDINATOR, fault)
        self._unconfirmed = False

    def end_round(self) -> Script[None]:
        yield from ()
        self.party.send(COORDINATOR, Checked(not self.spoiled, self._tags()))

    def upload(
        self, vectors: Sequence[Array], bounds: Sequence[float] | None = None
    ) -> Script[list[bytes]]:
        """The ciphertexts of one message to the coordinator.

        Without `bounds` they are signs or release factors, of which members send unequal numbers.
        """
        yield from self.confirm()
        self._step += 1
        ciphertexts = []
        for position, values in enumerate(vectors):
            exchange = self._exchange(label(self._step, position), self.index)
            if bounds:
                bound = bounds[position]
                ciphertext = yield from self.encrypt(values, bound, exchange)
            else:
                bound, ciphertext = UNIT_BOUND, self.keyring.key.encrypt(values, exchange)
            self.sent[exchange.label] = Sent(exchange, len(values), bound, ciphertext)
            ciphertexts.append(ciphertext)
        return ciphertexts

    def encrypt(self, values: Array, bound: float, exchange: Exchange) -> Script[bytes]:
        """Every term that this member sends goes through here; `bound` is what it may hold."""
        yield from ()
        self.party.observer.sent(values)
        return self.keyring.key.encrypt(values, exchange)

    def decrypt(
        self, replies: Sequence[bytes], shape: tuple[int, int], bound: float, *, common: bool
    ) -> Script[list[Array]]:
        """Zeros in place of a bad reply, so that the round's messages go on as usual.

        All members call this together, even those with no reply, as it may take several of them.
        """
        exchange, read = self._exchange(label(self._step)), []
        shares = yield from self.keyring.gather_shares(replies, exchange, common)
        for reply, its_shares in zip(replies, shares, strict=True):
            try:
                read.append(self.keyring.key.decrypt(reply, shape, bound, exchange, its_shares))
                self.party.observer.read(reply, read[-1])
            except SchemeError as error:
                if not self.spoiled:  # On disk before the coordinator can tell.
                    self.ledger.record(
                        Incident(exchange.round, "refusal", [self.index], str(error))
                    )
                self.spoiled = True
                read.append(np.zeros(shape))
        if common:
            self.heard = digest([self.heard, exchange.round, replies, self.spoiled])
            self._unconfirmed = True
        return read

    def sum(self, values: Array, bound: float) -> Script[Array]:
        limit = addend_bound(self.workload, len(self.seats))
        # After a refused reply, which all have confirmed by then, no common scale can be assumed.
        scaled = np.zeros(len(values)) if self.spoiled else values * (limit / bound)
        [ciphertext] = yield from self.upload([scaled], [limit])
        self.party.send(COORDINATOR, Addend(ciphertext, len(values)))
        reply = (yield from self.party.expect(Total, COORDINATOR)).ciphertext
        shape, largest = (1, len(values)), limit * len(self.members)
        [[added]] = yield from self.decrypt([reply], shape, largest, common=True)
        return cast(Array, added * (bound / limit))
