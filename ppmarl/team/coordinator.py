"""What a coordinator does under every algorithm: name rounds, add up, and put liars out."""

import statistics
from collections import Counter
from collections.abc import Callable

from ppmarl.arrays import State
from ppmarl.errors import PeerError, TeamError
from ppmarl.protocol.messages import (
    Accusations,
    Addend,
    Audit,
    Checked,
    Confirm,
    EvaluationKey,
    Message,
    Quarantine,
    Round,
    Total,
)
from ppmarl.protocol.party import COORDINATOR, Party, Script
from ppmarl.protocol.session import Session, agent_address
from ppmarl.schemes.base import Workload
from ppmarl.schemes.guarded import Hidden, key_id, total
from ppmarl.schemes.membership import Exchange
from ppmarl.team.members import Team
from ppmarl.team.secure import addend_bound


class Coordinator(Party):
    """It is only ever given a scheme's `Evaluator`, which is built from public bytes."""

    def __init__(self, session: Session, workloads: list[Workload]) -> None:
        """There is a workload for each team."""
        super().__init__(COORDINATOR, session.addresses, session.messages)
        self.session, self._workloads = session, workloads
        self.services: dict[type[Message], Callable[[Team], Script[None]]] = {
            Addend: self.add_up,
            Confirm: self._relay_tags,
        }
        """What it does when a team's members send each kind of message."""
        self.teams: dict[int, Team] = {}
        self.quarantined: dict[str, int] = {}
        """By the agent's own name: the first round that went on without it."""
        self.discarded = 0
        """Rounds in which some agent refused a reply."""

    def set_up(self) -> Script[None]:
        for index in range(len(self.session.teams)):
            yield from self._take_key(index)

    def _take_key(self, index: int) -> Script[None]:
        agents = [agent for agent in self.session.teams[index] if agent not in self.absent]
        key = yield from self.expect(EvaluationKey, agent_address(agents[0]))
        made = Exchange(self.round_id, "", tuple(agents))
        self.teams[index] = Team(self.session, index, made, key, self._workloads[index])
        self.key_ids |= dict.fromkeys(self.teams[index].members, key_id(key.public))

    def run_round(self, round_id: int) -> Script[None]:
        self.round_id = round_id
        for index, team in self.teams.items():
            if team.refusals:
                yield from self._audit(team)
                yield from self._take_key(index)
            for member, tags in self.teams[index].hand_out_tags():
                self.send(member, Round(tags))
        for team in self.teams.values():
            team.begin_round(round_id)
            yield from self._serve(team)
        for team in self.teams.values():
            checks = yield from self.expect_all(Checked, team.members)
            team.tags = [check.tags for check in checks]
            team.refusals = sum(not check.accepted for check in checks)
            self.discarded += team.refusals > 0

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

    def _relay_tags(self, team: Team) -> Script[None]:
        team.tags = [x.tags for x in (yield from self.expect_all(Confirm, team.members))]
        for member, tags in team.hand_out_tags():
            self.send(member, Confirm(tags))

    def _audit(self, team: Team) -> Script[None]:
        """Show the members the failed round's uploads, and put out whom most of them name."""
        self.tell(team, Audit(team.evidence()))
        answers = yield from self.expect_all(Accusations, team.members)
        [(liars, votes)] = Counter(tuple(answer.accused) for answer in answers).most_common(1)
        if votes < team.quorum or not set(liars) <= set(team.agents):
            raise TeamError("the members do not agree on whom to put out: too many of them lie")
        names = [self.session.task.names[liar] for liar in liars]
        out = {*liars, *map(self.session.task.names.index, self.quarantined)}
        if self.session.too_few(self.absent | out, out):
            raise TeamError(
                f"the members found {' and '.join(names)} at fault in round {self.round_id - 1}, "
                f"and took no step on it. The rest cannot go on: among so few, or over the same "
                "logs again, a sum gives a member's term away"
            )
        self.tell(team, Quarantine(list(liars)))
        self.absent.update(liars)
        self.quarantined |= dict.fromkeys(names, self.round_id)

    def tell(self, team: Team, message: Message) -> None:
        for member in team.members:
            self.send(member, message)

    def add_up(self, team: Team) -> Script[None]:
        bound = addend_bound(team.workload, len(team.seats))
        addends = yield from self.expect_all(Addend, team.members)
        rows = statistics.median_low(addend.rows for addend in addends)  # Blames the odd one out.
        loaded = team.load([[x.ciphertext] for x in addends], rows, [[bound]] * len(addends))
        self.tell(team, Total(team.reply([self.combine(team, [x for [x] in loaded])])))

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
