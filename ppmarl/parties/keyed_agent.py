"""An agent that shares a key with its team and follows a coordinator's rounds."""

import os
from typing import cast

from ppmarl.arrays import Array
from ppmarl.parties.agent import Agent, Belongings
from ppmarl.parties.messages import Addend, EvaluationKey, Round, TeamSecret, Total
from ppmarl.parties.party import COORDINATOR, Script, blaming
from ppmarl.parties.session import Session, agent_address
from ppmarl.schemes.guarded import GuardedKey, key_id


class KeyedAgent(Agent):
    key: GuardedKey

    def __init__(self, session: Session, index: int, belongings: Belongings) -> None:
        super().__init__(session, index, belongings)
        self.member = self.team.index(index)
        self.openers[COORDINATOR, Round] = lambda frame: self.run_round(frame.round_id)

    def set_up(self) -> Script[None]:
        """The team's first member makes its key, and gives the coordinator the public part."""
        session, maker = self.session, agent_address(self.team[0])
        workload = session.workload(len(self.team))
        if self.name == maker:
            public, secrets = session.scheme.generate(workload, len(self.team))
            sampling = self.sampling_secret if session.repeatable else os.urandom(32)
            mine, *theirs = (TeamSecret(public, secret, sampling) for secret in secrets)
            for teammate, message in zip(self.teammates, theirs, strict=True):
                self.send(teammate, message)
            self.send(COORDINATOR, EvaluationKey(public))
        else:
            mine = yield from self.expect(TeamSecret, maker)
        with blaming(maker):
            self.key = GuardedKey(session.scheme, workload, mine.public, mine.secret)
        self.sampling_secret = mine.sampling_secret
        self.key_ids[COORDINATOR] = key_id(mine.public)

    def decrypt(self, reply: bytes, shape: tuple[int, int], bound: float) -> Array:
        with blaming(COORDINATOR):
            return self.key.decrypt(reply, shape, bound)

    def add_up(self, values: Array, bound: float) -> Script[Array]:
        self.send(COORDINATOR, Addend(self.key.encrypt(values), len(values)))
        total = yield from self.expect(Total, COORDINATOR)
        [added] = self.decrypt(total.ciphertext, (1, len(values)), bound * len(self.team))
        return cast(Array, added)
