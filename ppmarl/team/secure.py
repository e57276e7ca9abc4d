"""A member's link through the coordinator: it shares a key with its team, and checks replies."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from ppmarl.arrays import Array
from ppmarl.errors import PeerError, SchemeError
from ppmarl.privacy.incidents import Incident, check_may_go_on
from ppmarl.protocol.messages import Addend, Audit, Checked, EvaluationKey, Round, Total
from ppmarl.protocol.party import COORDINATOR, Party, Script
from ppmarl.protocol.session import Session
from ppmarl.schemes.base import Workload
from ppmarl.schemes.masking import derive
from ppmarl.schemes.membership import Exchange
from ppmarl.team.blame import UNIT_BOUND, Blame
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

    def _exchange(self, name: str, sender: int | None = None) -> Exchange:
        return Exchange(self.party.round_id, name, tuple(self.members), sender)

    def set_up(self) -> Script[None]:
        """The members make a new key, and the first gives the coordinator its public part."""
        party, session, members = self.party, self.session, self.members
        if self.index in party.absent:
            return
        check_may_go_on(self.ledger.incidents, members, session.task.names)
        self.keyring = yield from make_keyring(
            party, self.index, members, session.scheme, self.workload
        )
        self.spoiled, self.sent = False, {}
        if not session.repeatable:
            self.sampling_secret = derive(self.keyring.channel.member.team_secret, "sampling")
        if self.index == members[0]:
            blank = b""
            if len(members) < len(self.seats) and not self.workload.only_adds:
                zeros = np.zeros(self.workload.rows)
                blank = self.keyring.key.encrypt(zeros, self._exchange(BLANK, self.index))
            party.send(COORDINATOR, EvaluationKey(self.keyring.material.public, blank))

    def begin_round(self) -> Script[bool]:
        party = self.party
        if self.index in party.absent:
            return False
        if isinstance((yield from party.coming(COORDINATOR)), Audit):
            yield from Blame(self).settle()
            yield from self.set_up()
            if self.index in party.absent:
                return False
        if self.spoiled:
            raise PeerError(COORDINATOR, "it goes on under a key that a refused reply has retired")
        yield from party.expect(Round, COORDINATOR)
        self.sent, self._step = {}, 0
        return True

    def end_round(self) -> Script[None]:
        yield from ()
        self.party.send(COORDINATOR, Checked(not self.spoiled))

    def upload(
        self, vectors: Sequence[Array], bounds: Sequence[float] | None = None
    ) -> Script[list[bytes]]:
        """The ciphertexts of one message to the coordinator.

        Without `bounds` they are signs or release factors, of which members send unequal numbers.
        """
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
            except SchemeError as error:
                if not self.spoiled:  # On disk before the coordinator can tell.
                    self.ledger.record(
                        Incident(exchange.round, "refusal", [self.index], str(error))
                    )
                self.spoiled = True
                read.append(np.zeros(shape))
        return read

    def sum(self, values: Array, bound: float) -> Script[Array]:
        limit = addend_bound(self.workload, len(self.seats))
        [ciphertext] = yield from self.upload([values * (limit / bound)], [limit])
        self.party.send(COORDINATOR, Addend(ciphertext, len(values)))
        reply = (yield from self.party.expect(Total, COORDINATOR)).ciphertext
        shape, largest = (1, len(values)), limit * len(self.members)
        [[added]] = yield from self.decrypt([reply], shape, largest, common=True)
        return cast(Array, added * (bound / limit))
