"""Carries messages among the parties of one process, and to any others, and counts the bytes."""

from collections import deque
from collections.abc import Callable, Collection, Iterable
from typing import Protocol

import numpy as np

from ppmarl.protocol.meter import Meter
from ppmarl.protocol.party import WORLD, Party, Script
from ppmarl.protocol.wire import Envelope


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


class Driver:
    def __init__(self, parties: Iterable[Party], remote: Remote | None = None) -> None:
        _keep_freed_memory()
        self.parties = {party.name: party for party in parties}
        self.meter, self._remote = Meter(), remote
        self.tap: Callable[[Envelope], None] | None = None
        """Sees every message before it is delivered."""
        for party in self.parties.values():
            party.learning = self.meter.learning
            party.beside = set(self.parties) & (
                set(self.parties) if party.name == WORLD else {WORLD}
            )

    def run(
        self, phase: str, scripts: Iterable[tuple[Party, Script[None]]], until: Party | None = None
    ) -> None:
        """Carry messages until every script has ended, or just that of the party `until`."""
        queue = deque(envelope for party, script in scripts for envelope in party.start(script))
        watched = [until] if until else self.parties.values()
        while True:
            while queue:
                queue.extend(self._deliver(phase, queue.popleft()))
            if not (waits := {x.name: x.waiting_for for x in watched if x.waiting_for}):
                return
            if self._remote is None:
                raise RuntimeError(f"the protocol stalled, with each waiting for another: {waits}")
            queue.append(self._remote.receive(waits.values()))

    def _deliver(self, phase: str, envelope: Envelope) -> list[Envelope]:
        if phase in self.meter.traffic and WORLD not in (envelope.sender, envelope.recipient):
            self.meter.traffic[phase][envelope.kind] += len(envelope.data)
        if self.tap:
            self.tap(envelope)
        if self._remote and envelope.recipient not in self.parties:
            self._remote.send(envelope)
            return []
        recipient = self.parties[envelope.recipient]
        if envelope.frame:
            return recipient.accept(envelope.sender, envelope.frame)
        return recipient.receive(envelope.sender, envelope.data)
