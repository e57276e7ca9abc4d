"""An agent that shares a key with its team, follows a coordinator's rounds, and checks replies."""

from collections.abc import Callable
from typing import cast

import numpy as np

from ppmarl import randomness
from ppmarl.algorithms.agent import Agent, Belongings
from ppmarl.arrays import Array, State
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
from ppmarl.protocol.party import COORDINATOR, Script, blaming
from ppmarl.protocol.session import Session, agent_address
from ppmarl.schemes.guarded import GuardedKey, key_id
from ppmarl.schemes.inspection import breaks_bound, inspector_for


class KeyedAgent(Agent):
    key: GuardedKey
    secret: TeamSecret

    def __init__(self, session: Session, index: int, belongings: Belongings) -> None:
        super().__init__(session, index, belongings)
        self.workload = session.workload(len(self.team))
        self.spoiled = False
        """A reply of this round was out of range, so nothing may be learned from the round."""
        self.speak: Callable[[Array, float], bytes] = lambda values, _: self.key.encrypt(values)
        """(what it should send, the bound on that) -> its ciphertext. An attack replaces this."""

    def set_up(self) -> Script[None]:
        """The team's first member makes its key, and gives the coordinator the public part."""
        if self.index in self.absent:
            return
        session, maker = self.session, agent_address(self.members[0])
        if self.name == maker:
            public, secrets = session.scheme.generate(self.workload, len(self.members))
            sampling = self.sampling_secret if session.repeatable else randomness.secret()
            self.secret, *theirs = (TeamSecret(public, secret, sampling) for secret in secrets)
            for teammate, message in zip(self.teammates, theirs, strict=True):
                self.send(teammate, message)
        else:
            self.secret = yield from self.expect(TeamSecret, maker)
        public = self.secret.public
        with blaming(maker):
            self.key = GuardedKey(session.scheme, self.workload, public, self.secret.secret)
        if self.name == maker:
            whole = len(self.members) == len(self.team)
            blank = b"" if whole else self.key.encrypt(np.zeros(session.rows))
            self.send(COORDINATOR, EvaluationKey(public, blank))
        self.sampling_secret = self.secret.sampling_secret
        self.key_ids[COORDINATOR] = key_id(public)

    def run_round(self, first: bool, rescaling: bool) -> Script[None]:
        if self.index in self.absent:
            return
        if isinstance((yield from self.coming(COORDINATOR)), Audit):
            yield from self._accuse()
        if isinstance((yield from self.coming(COORDINATOR)), Quarantine):
            yield from self._regroup()
            if self.index in self.absent:
                return
            rescaling = self.config.reward_range is None  # The last vote may have been spoiled.
        yield from self.expect(Round, COORDINATOR)
        self.spoiled = False
        yield from super().run_round(first, rescaling)
        self.send(COORDINATOR, Checked(not self.spoiled))

    def _accuse(self) -> Script[None]:
        audit = yield from self.expect(Audit, COORDINATOR)
        inspector = inspector_for(self.session.scheme, self.workload, self.secret.public)
        accused = {
            sender
            for sender, bound, masked in audit.vectors
            if breaks_bound(inspector, masked, self.secret.secret, bound)
        }
        self.send(COORDINATOR, Accusations(sorted(accused)))

    def _regroup(self) -> Script[None]:
        quarantine = yield from self.expect(Quarantine, COORDINATOR)
        absent = self.absent | set(quarantine.agents)
        if self.session.too_few(absent):
            raise PeerError(COORDINATOR, "it would leave so few that a sum gives a member away")
        self.absent = absent
        yield from self.set_up()

    def decrypt(self, reply: bytes, shape: tuple[int, int], bound: float) -> Array:
        """Zeros in place of a bad reply, so that the round's messages go on as usual."""
        try:
            return self.key.decrypt(reply, shape, bound)
        except SchemeError:
            self.spoiled = True
            return np.zeros(shape)

    def add_up(self, values: Array, bound: float) -> Script[Array]:
        self.send(COORDINATOR, Addend(self.speak(values, bound), len(values)))
        total = yield from self.expect(Total, COORDINATOR)
        [added] = self.decrypt(total.ciphertext, (1, len(values)), bound * len(self.members))
        return cast(Array, added)

    def state_dict(self) -> State:
        return super().state_dict() | {"absent": sorted(self.absent)}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.absent = set(state.get("absent", ()))
