"""A member's link through the coordinator: it shares a key with its team, and checks replies."""

from typing import cast

import numpy as np

from ppmarl import randomness
from ppmarl.arrays import Array
from ppmarl.errors import PeerError, SchemeError
from ppmarl.protocol.messages import (
    Accusations,
    Addend,
    Audit,
    Checked,
    EvaluationKey,
    Quarantine,
    Round,
    TeamSecret,
    Total,
)
from ppmarl.protocol.party import COORDINATOR, Party, Script, blaming
from ppmarl.protocol.session import Session, agent_address
from ppmarl.schemes.base import Workload
from ppmarl.schemes.guarded import GuardedKey, key_id
from ppmarl.schemes.inspection import breaks_bound, inspector_for
from ppmarl.team.link import Link


def addend_bound(workload: Workload, seats: int) -> float:
    """Every vector of a sum is scaled to this, the most that the key can add up."""
    return min(workload.input_bound, workload.terms[0].bound / seats)


class SecureLink(Link):
    key: GuardedKey
    secret: TeamSecret

    def __init__(self, party: Party, session: Session, index: int, workload: Workload) -> None:
        super().__init__(party, session, index)
        self.seats, self.workload = session.team_of(index), workload

    def set_up(self) -> Script[None]:
        """The team's first member makes its key, and gives the coordinator the public part."""
        party, session = self.party, self.session
        if self.index in party.absent:
            return
        maker = agent_address(self.members[0])
        if party.name == maker:
            public, secrets = session.scheme.generate(self.workload, len(self.members))
            sampling = self.sampling_secret if session.repeatable else randomness.secret()
            self.secret, *theirs = (TeamSecret(public, secret, sampling) for secret in secrets)
            for teammate, message in zip(self.teammates, theirs, strict=True):
                party.send(teammate, message)
        else:
            self.secret = yield from party.expect(TeamSecret, maker)
        public = self.secret.public
        with blaming(maker):
            self.key = GuardedKey(session.scheme, self.workload, public, self.secret.secret)
        if party.name == maker:
            whole = len(self.members) == len(self.seats)
            blank = b"" if whole else self.key.encrypt(np.zeros(self.workload.rows))
            party.send(COORDINATOR, EvaluationKey(public, blank))
        self.sampling_secret = self.secret.sampling_secret
        party.key_ids[COORDINATOR] = key_id(public)

    def begin_round(self) -> Script[bool]:
        party = self.party
        if self.index in party.absent:
            return False
        if isinstance((yield from party.coming(COORDINATOR)), Audit):
            yield from self._accuse()
        if isinstance((yield from party.coming(COORDINATOR)), Quarantine):
            yield from self._regroup()
            if self.index in party.absent:
                return False
        yield from party.expect(Round, COORDINATOR)
        self.spoiled = False
        return True

    def end_round(self) -> Script[None]:
        yield from ()
        self.party.send(COORDINATOR, Checked(not self.spoiled))

    def _accuse(self) -> Script[None]:
        audit = yield from self.party.expect(Audit, COORDINATOR)
        inspector = inspector_for(self.session.scheme, self.workload, self.secret.public)
        accused = {
            sender
            for sender, bound, masked in audit.vectors
            if breaks_bound(inspector, masked, self.secret.secret, bound)
        }
        self.party.send(COORDINATOR, Accusations(sorted(accused)))

    def _regroup(self) -> Script[None]:
        quarantine = yield from self.party.expect(Quarantine, COORDINATOR)
        absent = self.party.absent | set(quarantine.agents)
        if self.session.too_few(absent):
            raise PeerError(COORDINATOR, "it would leave so few that a sum gives a member away")
        self.party.absent = absent
        yield from self.set_up()

    def encrypt(self, values: Array, bound: float) -> Script[bytes]:
        """Every term that this member sends goes through here; `bound` is what it may hold."""
        yield from ()
        return self.key.encrypt(values)

    def decrypt(self, reply: bytes, shape: tuple[int, int], bound: float) -> Array:
        """Zeros in place of a bad reply, so that the round's messages go on as usual."""
        try:
            return self.key.decrypt(reply, shape, bound)
        except SchemeError:
            self.spoiled = True
            return np.zeros(shape)

    def sum(self, values: Array, bound: float) -> Script[Array]:
        limit = addend_bound(self.workload, len(self.seats))
        ciphertext = yield from self.encrypt(values * (limit / bound), limit)
        self.party.send(COORDINATOR, Addend(ciphertext, len(values)))
        total = yield from self.party.expect(Total, COORDINATOR)
        [added] = self.decrypt(total.ciphertext, (1, len(values)), limit * len(self.members))
        return cast(Array, added * (bound / limit))
