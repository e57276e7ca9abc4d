"""What a coordinator does under every algorithm: name rounds, and add up what it cannot read."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from ppmarl.errors import PeerError
from ppmarl.parties.messages import Addend, EvaluationKey, Round, Total
from ppmarl.parties.party import COORDINATOR, Party, Script, blaming
from ppmarl.parties.session import Session, agent_address
from ppmarl.schemes.guarded import GuardedEvaluator, Hidden, key_id, total


@dataclass(frozen=True)
class Team:
    index: int
    members: list[str]
    evaluator: GuardedEvaluator

    def load(
        self, sender: str, uploads: list[bytes], rows: int, bounds: list[float]
    ) -> list[Hidden]:
        if len(uploads) != len(bounds):
            raise PeerError(sender, f"it holds {len(uploads)} vectors, not {len(bounds)}")
        with blaming(sender):
            return [self.evaluator.load(x, rows, b) for x, b in zip(uploads, bounds, strict=True)]


class Coordinator(Party, ABC):
    """It is only ever given a scheme's `Evaluator`, which is built from public bytes."""

    def __init__(self, session: Session) -> None:
        super().__init__(COORDINATOR, session.addresses)
        self.session, self.config = session, session.config
        self.teams: list[Team] = []

    def set_up(self) -> Script[None]:
        for index, agents in enumerate(self.session.teams):
            members = [agent_address(agent) for agent in agents]
            key = yield from self.expect(EvaluationKey, members[0])
            workload = self.session.workload(len(members))
            with blaming(members[0]):
                evaluator = GuardedEvaluator(self.session.scheme, workload, key.public)
            self.teams.append(Team(index, members, evaluator))
            self.key_ids |= dict.fromkeys(members, key_id(key.public))

    def lead_round(self, round_id: int) -> Script[None]:
        self.round_id = round_id
        for address in self.session.addresses:
            self.send(address, Round())
        for team in self.teams:
            if self.session.rescale_due(round_id):
                yield from self.add_up(team, bound=1.0)
            yield from self.serve(team)

    def add_up(self, team: Team, bound: float) -> Script[None]:
        addends = yield from self.expect_all(Addend, team.members)
        vectors = [
            team.load(member, [addend.ciphertext], addends[0].rows, [bound])[0]
            for member, addend in zip(team.members, addends, strict=True)
        ]
        reply = Total(team.evaluator.reply([total(vectors)]))
        for member in team.members:
            self.send(member, reply)

    @abstractmethod
    def serve(self, team: Team) -> Script[None]:
        """The coordinator's side of one team's round."""
