"""A team as the coordinator knows it: its members, its public key, and what it last sent."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ppmarl.errors import PeerError
from ppmarl.protocol.messages import EvaluationKey
from ppmarl.protocol.party import blaming
from ppmarl.protocol.session import Session, agent_address
from ppmarl.schemes.base import Workload
from ppmarl.schemes.guarded import GuardedEvaluator, Hidden, scheme_errors
from ppmarl.schemes.membership import Exchange
from ppmarl.team.keyring import BLANK, Sent, label


class Team:
    def __init__(
        self, session: Session, index: int, made: Exchange, key: EvaluationKey, workload: Workload
    ) -> None:
        """`made` has the round in which the key was made, and those of team `index` who hold it."""
        self.index, self._made, self._key, self._scheme = index, made, key, session.scheme
        self.agents = list(made.members)
        self.members = [agent_address(agent) for agent in self.agents]
        self.seats = [agent_address(agent) for agent in session.teams[index]]
        """Everyone, present or not, in the order of the global critic's inputs."""
        self.workload, self.quorum = workload, session.quorum(session.teams[index])
        with blaming(self.members[0]):
            self.evaluator = GuardedEvaluator(session.scheme, self.workload, key.public)
        self.refusals = 0
        """How many members refused a reply in the latest round."""
        self.tags: list[dict[int, bytes]] = []
        """Each member's latest tags for its teammates, on the replies that it was given."""
        self._heard: list[Sent] = []
        self._round = self._step = 0

    def begin_round(self, round_id: int) -> None:
        self._heard, self._round, self._step = [], round_id, 0

    def hand_out_tags(self) -> Iterator[tuple[str, dict[int, bytes]]]:
        """Each member, and the tags that are for it by their sender."""
        for agent, member in zip(self.agents, self.members, strict=True):
            sent = zip(self.agents, self.tags, strict=False)
            yield member, {sender: tags[agent] for sender, tags in sent if agent in tags}

    def _exchange(self, position: int = 0, sender: int | None = None) -> Exchange:
        return Exchange(self._round, label(self._step, position), self._made.members, sender)

    def load(
        self, uploads: Sequence[list[bytes]], rows: int, bounds: Sequence[list[float]]
    ) -> list[list[Hidden]]:
        """One message of ciphertexts from each member, given the bounds on what each holds."""
        self._step += 1
        loaded = []
        for agent, own, limits in zip(self.agents, uploads, bounds, strict=True):
            if len(own) != len(limits):
                fault = f"it holds {len(own)} vectors, not {len(limits)}"
                raise PeerError(agent_address(agent), fault)
            heard = [
                Sent(self._exchange(position, agent), rows, bound, ciphertext)
                for position, (ciphertext, bound) in enumerate(zip(own, limits, strict=True))
            ]
            self._heard += heard
            with blaming(agent_address(agent)):
                loaded.append([self._load(sent) for sent in heard])
        return loaded

    def _load(self, sent: Sent) -> Hidden:
        return self.evaluator.load(sent.ciphertext, sent.rows, sent.bound, sent.exchange)

    def seated(self, loaded: list[list[Hidden]], bounds: list[float]) -> list[list[Hidden]]:
        """The members' vectors by seat, with zeros in each empty one."""
        by_member = dict(zip(self.members, loaded, strict=True))
        exchange, rows = replace(self._made, label=BLANK, sender=self.agents[0]), self.workload.rows
        with blaming(self.members[0]):
            return [
                by_member.get(seat)
                or [self._load(Sent(exchange, rows, bound, self._key.blank)) for bound in bounds]
                for seat in self.seats
            ]

    def reply(self, vectors: Sequence[Hidden], *, summed: bool = False) -> bytes:
        return self.evaluator.reply(vectors, self._exchange(), summed=summed)

    def evidence(self) -> list[tuple[int, str, bytes]]:
        """The latest round's uploads for an audit: as they are if masked, or else under noise."""
        shown = [sent.ciphertext for sent in self._heard]
        if not self.evaluator.masked:
            inspector = self._scheme.inspector(self.workload, self._key.public)
            # Liars alone must not be able to force this, as it shows a little of each vector.
            if inspector is None or self.refusals < self.quorum:
                return []
            with scheme_errors("cannot add an audit's noise"):
                shown = [inspector.mask(x.ciphertext, x.rows, x.bound) for x in self._heard]
        return [
            (sent.exchange.sender or 0, sent.exchange.label, ciphertext)
            for sent, ciphertext in zip(self._heard, shown, strict=True)
        ]
