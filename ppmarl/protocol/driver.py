"""Runs the parties of one process. Every message crosses as bytes, and is counted."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Protocol

import numpy as np

from ppmarl.algorithms.agent import Belongings
from ppmarl.attacks.liars import IDLE, corrupt, planned_attacks
from ppmarl.nn.networks import Architecture
from ppmarl.privacy.ledger import Ledger
from ppmarl.protocol.meter import Meter
from ppmarl.protocol.party import WORLD, Party, Script
from ppmarl.protocol.session import Session, agent_address
from ppmarl.protocol.wire import Envelope
from ppmarl.protocol.world import World
from ppmarl.runs.algorithms import ALGORITHMS
from ppmarl.simulation.simulator import Simulator


class Remote(Protocol):
    """The way to the parties of other processes."""

    coordinates: bool
    """The coordinator is in this one."""

    def send(self, envelope: Envelope) -> None: ...

    def receive(self, waiting_for: Collection[str]) -> Envelope: ...


def _keep_freed_memory() -> None:
    """glibc gives back blocks larger than any freed so far, and must then fault them in again.

    Freeing one large block raises that limit above a batch's arrays, which saves a tenth.
    """
    np.empty(30 << 20, np.uint8)


class LocalDriver:
    def __init__(
        self,
        session: Session,
        architecture: Architecture,
        ledgers: Mapping[int, Ledger],
        batch: Simulator | None,
        remote: Remote | None = None,
    ) -> None:
        """It runs the agents whose ledgers it is given and, given a `batch`, their world."""
        _keep_freed_memory()
        roles = ALGORITHMS[session.config.algo]
        self.meter, self._remote = Meter(), remote
        self.tap: Callable[[Envelope], None] | None = None
        """Sees every message before it is delivered."""
        self.agents = [
            roles.agent(session, index, Belongings(architecture, ledger))
            for index, ledger in ledgers.items()
        ]
        coordinates = remote is None or remote.coordinates
        self.coordinator = roles.coordinator(session) if roles.coordinator and coordinates else None
        players = list(ledgers or range(len(session.addresses)))
        self.world = World(session, batch, players) if batch else None
        everyone = (*self.agents, self.coordinator, self.world)
        self.parties: dict[str, Party] = {party.name: party for party in everyone if party}
        for party in self.parties.values():
            party.learning = self.meter.learning
        self._has_world = not session.task.logged_steps
        self._attacks = planned_attacks(session)
        self._liars = {agent.name for agent in self.agents if agent.index in self._attacks}
        if self._attacks:
            corrupt(self.agents, self._attacks)

    def set_up(self, absent: Collection[int] | None = None) -> None:
        """Make the keys, without those `absent`: by default, whom the checkpoint went without."""
        idle = {agent for agent, attack in self._attacks.items() if attack == IDLE}
        for party in self.parties.values():
            party.absent = idle.union(party.absent if absent is None else absent)
        self.run("setup", ((party, party.set_up()) for party in self.parties.values()))

    def collect(self, steps: int) -> None:
        if self._has_world:
            lost = set(map(agent_address, self.world.absent if self.world else ()))
            players = (party for name, party in self.parties.items() if name not in lost)
            self.run("execution", ((party, party.collect(steps)) for party in players))

    def exchange(self, round_id: int) -> None:
        with self.meter.rounds:
            self.run("training", ((p, p.lead_round(round_id)) for p in self.parties.values()))

    def run(self, phase: str, scripts: Iterable[tuple[Party, Script[None]]]) -> None:
        """Carry messages until every script has ended."""
        queue = deque(envelope for party, script in scripts for envelope in party.start(script))
        for_liars: deque[Envelope] = deque()  # They answer last, having heard the honest.
        while True:
            while queue or for_liars:
                if queue and queue[0].recipient in self._liars:
                    for_liars.append(queue.popleft())
                else:
                    queue.extend(self._deliver(phase, (queue or for_liars).popleft()))
            waits = {x.name: x.waiting_for for x in self.parties.values() if x.waiting_for}
            if not waits:
                return
            if self._remote is None:
                raise RuntimeError(f"the protocol stalled, with each waiting for another: {waits}")
            queue.append(self._remote.receive(waits.values()))

    def _deliver(self, phase: str, envelope: Envelope) -> list[Envelope]:
        if WORLD not in (envelope.sender, envelope.recipient):
            self.meter.traffic[phase][envelope.kind] += len(envelope.data)
        if self.tap:
            self.tap(envelope)
        if self._remote and envelope.recipient not in self.parties:
            self._remote.send(envelope)
            return []
        return self.parties[envelope.recipient].receive(envelope.sender, envelope.data)
