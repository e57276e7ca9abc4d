"""What a coordinator does under every algorithm: name rounds, add up, and put liars out."""

import itertools
import statistics
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from ppmarl.arrays import State
from ppmarl.errors import PpmarlError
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
from ppmarl.schemes.guarded import Hidden, key_id, total
from ppmarl.team.roll import Team

_MOST_FAILURES = 10


class TeamError(PpmarlError):
    """A team cannot go on safely."""


class Coordinator(Party, ABC):
    """It is only ever given a scheme's `Evaluator`, which is built from public bytes."""

    def __init__(self, session: Session) -> None:
        super().__init__(COORDINATOR, session.addresses)
        self.session, self.config = session, session.config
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
        self.teams[index] = Team(self.session, index, agents, key)
        self.key_ids |= dict.fromkeys(self.teams[index].members, key_id(key.public))

    def lead_round(self, round_id: int) -> Script[None]:
        self.round_id, regrouped = round_id, set()
        for index, team in self.teams.items():
            if team.failures and (liars := (yield from self._audit(team))):
                yield from self._quarantine(team, liars)
                regrouped.add(index)
            self.tell(self.teams[index], Round())
        for team in self.teams.values():
            team.heard.clear()
            voting_again = team.index in regrouped and self.config.reward_range is None
            if self.session.rescale_due(round_id) or voting_again:
                yield from self.add_up(team, bound=1.0)
            yield from self.serve(team)
        for team in self.teams.values():
            checks = yield from self.expect_all(Checked, team.members)
            complaints = sum(not check.in_range for check in checks)
            self.discarded += complaints > 0
            # Liars alone must not be able to force an audit, which shows a little of each vector.
            team.failures = team.failures + 1 if complaints >= self._quorums[team.index] else 0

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
                f"{FEWEST_MEMBERS}, a sum gives a member's term away"
            )
        self.tell(team, Quarantine(liars))
        self.absent.update(liars)
        self.quarantined |= dict.fromkeys(names, self.round_id)
        yield from self._take_key(team.index)

    def tell(self, team: Team, message: Message) -> None:
        for member in team.members:
            self.send(member, message)

    def add_up(
        self, team: Team, bound: float, combine: Callable[[list[Hidden]], Hidden] = total
    ) -> Script[None]:
        addends = yield from self.expect_all(Addend, team.members)
        rows = statistics.median_low(addend.rows for addend in addends)  # Blames the odd one out.
        vectors = [
            team.load(member, [addend.ciphertext], rows, [bound])[0]
            for member, addend in zip(team.members, addends, strict=True)
        ]
        self.tell(team, Total(team.evaluator.reply([combine(vectors)])))

    @abstractmethod
    def serve(self, team: Team) -> Script[None]:
        """The coordinator's side of one team's round."""

    def state_dict(self) -> State:
        return super().state_dict() | {"quarantined": self.quarantined, "discarded": self.discarded}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.quarantined, self.discarded = state.get("quarantined", {}), state.get("discarded", 0)
        self.absent = {self.session.task.names.index(name) for name in self.quarantined}
