"""A team as the coordinator knows it: its members, its public key, and what it last sent."""

from typing import NamedTuple

from ppmarl.errors import PeerError
from ppmarl.protocol.messages import EvaluationKey
from ppmarl.protocol.party import blaming
from ppmarl.protocol.session import Session, agent_address
from ppmarl.schemes.base import Workload
from ppmarl.schemes.guarded import GuardedEvaluator, Hidden
from ppmarl.schemes.inspection import inspector_for


class Heard(NamedTuple):
    sender: str
    ciphertext: bytes
    rows: int
    bound: float


class Team:
    def __init__(
        self,
        session: Session,
        index: int,
        agents: list[int],
        key: EvaluationKey,
        workload: Workload,
    ) -> None:
        """`agents` are those of team `index` who are present."""
        self.index, self.agents, self._key, self._scheme = index, agents, key, session.scheme
        self.members = [agent_address(agent) for agent in agents]
        self.seats = [agent_address(agent) for agent in session.teams[index]]
        """Everyone, present or not, in the order of the global critic's inputs."""
        self.workload = workload
        with blaming(self.members[0]):
            self.evaluator = GuardedEvaluator(session.scheme, self.workload, key.public)
        self.heard: list[Heard] = []
        """The latest round's ciphertexts, for an audit."""
        self.failures = 0
        """Rounds in a row that a quorum found out of range."""

    def load(
        self, sender: str, uploads: list[bytes], rows: int, bounds: list[float]
    ) -> list[Hidden]:
        if len(uploads) != len(bounds):
            raise PeerError(sender, f"it holds {len(uploads)} vectors, not {len(bounds)}")
        heard = [Heard(sender, x, rows, bound) for x, bound in zip(uploads, bounds, strict=True)]
        self.heard += heard
        with blaming(sender):
            return [self.evaluator.load(x.ciphertext, rows, x.bound) for x in heard]

    def load_seats(
        self, uploads: list[list[bytes]], rows: int, bounds: list[float]
    ) -> list[list[Hidden]]:
        """The members' vectors by seat, with zeros in each empty one."""
        sent = dict(zip(self.members, uploads, strict=True))
        blanks = [self._key.blank] * len(bounds)
        return [
            self.load(
                seat if seat in sent else self.members[0], sent.get(seat, blanks), rows, bounds
            )
            for seat in self.seats
        ]

    def masked_vectors(self) -> list[tuple[int, float, bytes]]:
        inspector = inspector_for(self._scheme, self.workload, self._key.public)
        indices = dict(zip(self.members, self.agents, strict=True))
        return [
            (indices[sender], bound, inspector.mask(ciphertext, rows, bound))
            for sender, ciphertext, rows, bound in self.heard
        ]
