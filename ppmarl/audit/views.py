"""What each party receives about each row, read from the frames addressed to it and no others."""

from collections.abc import Sequence

import numpy as np

from ppmarl.algorithms.agent import Agent
from ppmarl.algorithms.baselines.central import Experience, Gradients
from ppmarl.algorithms.replaying import OffPolicySettings
from ppmarl.arrays import Array
from ppmarl.attacks.collusion import open_upload, spare_holder, way_in
from ppmarl.audit.ciphertexts import Eavesdropper
from ppmarl.buffers.rollout import Rollout
from ppmarl.protocol import messages
from ppmarl.protocol.observer import Observer
from ppmarl.protocol.party import COORDINATOR
from ppmarl.protocol.wire import Envelope, read_frame
from ppmarl.runs.parties import Parties
from ppmarl.schemes.conformance.coalition import Way
from ppmarl.team.keyring import Sent
from ppmarl.team.secure import SecureLink

Table = dict[str, Array]
"""Columns by name, all with the same rows."""


class Notes(Observer):
    """What one agent played, valued, sent and read."""

    rollout: Rollout

    def __init__(self) -> None:
        self.q: Array | None = None
        self.terms: list[Array] = []
        self.plain: dict[bytes, Array] = {}

    def played(self, rollout: Rollout) -> None:
        self.rollout = rollout

    def valued(self, q: Array) -> None:
        self.q = q

    def sent(self, values: Array) -> None:
        self.terms.append(values)

    def read(self, reply: bytes, values: Array) -> None:
        self.plain[reply] = values


class Views:
    """Of the coordinator, and of a team's last member, in the latest exchange."""

    def __init__(self, driver: Parties, team: Sequence[Agent], notes: Notes) -> None:
        """`notes` are the last member's."""
        self._session, self._rows = driver.plan.session, driver.plan.rows
        self._team, self._curious = team, team[-1]
        self._links = {x.index: x.link for x in team if isinstance(x.link, SecureLink)}
        self._colluder = self._links.get(self._curious.index)
        self._eavesdropper: Eavesdropper | None = None
        self.way_in: Way | None = None
        """How the curious member's key opens the first member's upload, if it does."""
        self._frames: list[Envelope] = []
        driver.tap = self._frames.append
        self._terms, self._plain = notes.terms, notes.plain

    def clear(self) -> None:
        for noted in (self._frames, self._terms, self._plain):
            noted.clear()

    def recipients(self) -> dict[str, bool]:
        """Whether each is sent anything. A coordinator may be, in rounds that were not watched."""
        told = {frame.recipient for frame in self._frames}
        told |= {frame.sender for frame in self._frames} & {COORDINATOR}
        return {"coordinator": COORDINATOR in told, "teammate": self._curious.name in told}

    def table(self) -> Table:
        scheme, curious, colluder = self._session.scheme, self._curious, self._colluder
        uploads = [sent for agent in self._team for sent in self._uploads(agent)]
        told = self._received(curious.name, COORDINATOR)
        replies = [
            self._plain[x.ciphertext].T
            for x in told
            if isinstance(x, messages.Reply | messages.Total)
        ]
        signs = [self._sign_sizes(x) for x in told if isinstance(x, messages.SignQuery)]
        opened, read = [], []
        if colluder and uploads:
            eavesdropper = self._eavesdropper or self._prepare(colluder, uploads[0])
            opened = [
                open_upload(colluder, x.ciphertext, x.rows, x.exchange, self.way_in)
                for x in uploads
            ]
            in_the_clear = self.way_in and not scheme.security_bits
            read = opened if in_the_clear else list(map(eavesdropper.read, uploads))
        if colluder and not scheme.protection(colluder.workload, len(self._team)).hides_results:
            read = [*read, *replies]
        own = self._uploads(curious)
        heard = self._in_the_clear(curious.name, [COORDINATOR, *curious.link.teammates])
        views = {
            "coordinator": [*read, *self._in_the_clear(COORDINATOR, [x.name for x in self._team])],
            "opened": [x for x, sent in zip(opened, uploads, strict=True) if sent not in own],
            "messages": [*replies, *signs, *heard],
            "reply": replies[-1:],
            "sent": self._terms,
        }
        # A vector of another length, such as a network's weights, is about no one row.
        nothing = np.empty((self._rows, 0))
        return {
            name: np.column_stack([nothing, *(x for x in columns if len(x) == self._rows)])
            for name, columns in views.items()
        }

    def _received(self, party: str, sender: str) -> list[messages.Message]:
        return [
            (frame.frame or read_frame(frame.sender, frame.data, self._session.messages)).message
            for frame in self._frames
            if (frame.sender, frame.recipient) == (sender, party)
        ]

    def _uploads(self, agent: Agent) -> list[Sent]:
        ciphertexts = []
        for message in self._received(COORDINATOR, agent.name):
            if isinstance(message, messages.Upload):
                ciphertexts += message.ciphertexts
            elif isinstance(message, messages.Addend):
                ciphertexts.append(message.ciphertext)
        sent = self._links[agent.index].sent.values() if ciphertexts else []
        return [x for x in sent if x.ciphertext in ciphertexts and x.rows == self._rows]

    def _prepare(self, colluder: SecureLink, example: Sent) -> Eavesdropper:
        """Both attacks on uploads first find their way on values of their own choosing."""
        self.way_in = way_in(colluder, self._links[example.exchange.sender or 0], example)
        oracles = {index: spare_holder(link) for index, link in self._links.items()}
        self._eavesdropper = Eavesdropper(oracles, example)
        return self._eavesdropper

    def not_measured(self, table: Table) -> dict[str, str]:
        """By party, why its attack had nothing to work on, though there were messages."""
        told, unread = self.recipients(), "the audit finds nothing about single steps in"
        reasons = {
            party: f"{unread} what the {party} receives"
            for party, column in (("coordinator", "coordinator"), ("teammate", "messages"))
            if told[party] and not table[column].size
        }
        if self._eavesdropper and not table["opened"].size:
            reasons["collusion"] = (
                "a member's key opened no upload through the scheme's own methods, and the audit "
                "has no attack that is written for this scheme"
            )
        elif "coordinator" in reasons and not table["opened"].size:
            reasons["collusion"] = reasons["coordinator"]
        return reasons

    def _sign_sizes(self, query: messages.SignQuery) -> Array:
        """Units are dealt anew each round, so only their sorted sizes can be compared."""
        sizes = [np.log1p(np.abs(self._plain[unit][0])) for unit in query.ciphertexts]
        return np.sort(sizes, axis=0).T

    def _in_the_clear(self, party: str, senders: Sequence[str]) -> list[Array]:
        rows, columns = self._rows, []
        for sender in senders:
            by_step = []
            for message in self._received(party, sender):
                if not isinstance(message, Experience | Gradients | messages.Values):
                    continue
                if rows in (shape := message.arrays[0].shape)[: max(len(shape) - 1, 1)]:
                    axis = shape.index(rows)
                    columns += [x.swapaxes(0, axis).reshape(rows, -1) for x in message.arrays]
                elif len(shape) == 2:
                    by_step.append(message.arrays)
            if by_step:
                columns.append(_stacked(by_step, rows, self._session.config[OffPolicySettings]))
        return columns


def _stacked(messages: list[list[Array]], rows: int, settings: OffPolicySettings) -> Array:
    """There is a message for each local step, or each actor's step. Rows without any are zero."""
    steps = list(range(settings.local_steps * settings.local_epochs))
    if len(messages) < len(steps):
        steps = list(filter(settings.actor_steps, steps))
    places = np.array_split(np.arange(rows), settings.local_steps)
    parts = [np.hstack(arrays) for arrays in messages]
    columns = np.zeros((rows, max(part.shape[1] for part in parts)))
    for step, part in zip(steps, parts, strict=True):
        columns[places[step % len(places)], : part.shape[1]] = part
    return columns
