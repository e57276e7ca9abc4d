"""What a coordinator does under every algorithm: name rounds, add up, and put liars out."""

import itertools
import statistics
from collections import Counter
from collections.abc import Callable

import numpy as np

from ppmarl.arrays import State
from ppmarl.errors import PeerError, TeamError
from ppmarl.protocol.messages import (
    Accusations,
    Addend,
    Audit,
    Checked,
    EvaluationKey,
    Message,
    Quarantine,
    Round,
    Total,
)
from ppmarl.protocol.party import COORDINATOR, Party, Script
from ppmarl.protocol.session import FEWEST_MEMBERS, Session, agent_address
from ppmarl.robust import quorum
from ppmarl.schemes.base import Workload
from ppmarl.schemes.guarded import Hidden, key_id, total
from ppmarl.team.members import Team
from ppmarl.team.secure import addend_bound

_MOST_FAILURES = 10


class Coordinator(Party):
    """It is only ever given a scheme's `Evaluator`, which is built from public bytes."""

    def __init__(self, session: Session, workloads: list[Workload]) -> None:
        """There is a workload for each team."""
        super().__init__(COORDINATOR, session.addresses, session.messages)
        self.session, self._workloads = session, workloads
        self.services: dict[type[Message], Callable[[Team], Script[None]]] = {Addend: self.add_up}
        """What it does when a team's members send each kind of message."""
        self.teams: dict[int, Team] = {}
        self.quarantined: dict[str, int] = {}
        """By the agent's own name: the first round that went on without it."""
        self.discarded = 0
        """Exchanges that some agent found out of range."""
        self._quorums = [session.quorum(team) for team in session.teams]

    def set_up(self) -> Script[None]:
        for index in range(len(self.session.teams)):
            yield from self._take_key(index)

    def _take_key(self, index: int) -> Script[None]:
        agents = [agent for agent in self.session.teams[index] if agent not in self.absent]
        key = yield from self.expect(EvaluationKey, agent_address(agents[0]))
        self.teams[index] = Team(self.session, index, agents, key, self._workloads[index])
        self.key_ids |= dict.fromkeys(self.teams[index].members, key_id(key.public))

    def run_round(self, round_id: int) -> Script[None]:
        self.round_id = round_id
        for index, team in self.teams.items():
            if team.failures and (liars := (yield from self._audit(team))):
                yield from self._quarantine(team, liars)
            self.tell(self.teams[index], Round())
        for team in self.teams.values():
            team.heard.clear()
            yield from self._serve(team)
        for team in self.teams.values():
            checks = yield from self.expect_all(Checked, team.members)
            complaints = sum(not check.in_range for check in checks)
            self.discarded += complaints > 0
            # Liars alone must not be able to force an audit, which shows a little of each vector.
            team.failures = team.failures + 1 if complaints >= self._quorums[team.index] else 0

    def _serve(self, team: Team) -> Script[None]:
        """Whatever most members ask for next, until they are done; the odd one out is blamed."""
        while True:
            kinds = []
            for member in team.members:
                kinds.append(type((yield from self.coming(member))))
            [(kind, _)] = Counter(kinds).most_common(1)
            if kind is Checked:
                return
            if kind not in self.services:
                raise PeerError(team.members[kinds.index(kind)], f"{kind.__name__} is out of turn")
            yield from self.services[kind](team)

    def _audit(self, team: Team) -> Script[list[int]]:
        if team.failures > _MOST_FAILURES:
            raise TeamError(
                f"{team.failures} exchanges in a row were out of range, and no audit found a "
                f"culprit with {self._quorums[team.index]} accusers: too many agents lie, or the "
                "team's key is faulty"
            )
        vectors = team.masked_vectors()
        for agent, member in zip(team.agents, team.members, strict=True):
            self.send(member, Audit([vector for vector in vectors if vector[0] != agent]))
        answers = yield from self.expect_all(Accusations, team.members)
        votes = np.array([[agent in x.accused for agent in team.agents] for x in answers])
        return list(itertools.compress(team.agents, quorum(votes, self._quorums[team.index])))

    def _quarantine(self, team: Team, liars: list[int]) -> Script[None]:
        names = [self.session.task.names[liar] for liar in liars]
        if self.session.too_few(self.absent.union(liars)):
            raise TeamError(
                f"{' and '.join(names)} sent values out of range in round {self.round_id - 1}, and "
                f"no step was taken on them. The rest cannot go on: among fewer than "
                f"{FEWEST_MEMBERS}, or over the same logs again, a sum gives a member's term away"
            )
        self.tell(team, Quarantine(liars))
        self.absent.update(liars)
        self.quarantined |= dict.fromkeys(names, self.round_id)
        yield from self._take_key(team.index)

    def tell(self, team: Team, message: Message) -> None:
        for member in team.members:
            self.send(member, message)

    def add_up(self, team: Team) -> Script[None]:
        bound = addend_bound(team.workload, len(team.seats))
        addends = yield from self.expect_all(Addend, team.members)
        rows = statistics.median_low(addend.rows for addend in addends)  # Blames the odd one out.
        vectors = [
            team.load(member, [addend.ciphertext], rows, [bound])[0]
            for member, addend in zip(team.members, addends, strict=True)
        ]
        self.tell(team, Total(team.evaluator.reply([self.combine(team, vectors)])))

    def combine(self, team: Team, vectors: list[Hidden]) -> Hidden:
        return total(vectors)

    def tables(self) -> dict[str, list[tuple[object, ...]]]:
        """Files for its folder: a name, and rows under a header."""
        return {}

    def state_dict(self) -> State:
        return super().state_dict() | {"quarantined": self.quarantined, "discarded": self.discarded}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.quarantined, self.discarded = state["quarantined"], state["discarded"]
        self.absent = {self.session.task.names.index(name) for name in self.quarantined}
