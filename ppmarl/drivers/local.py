"""All parties in one process. Every message still crosses as bytes, and is counted."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from ppmarl.arrays import State
from ppmarl.envs.batch import Batch
from ppmarl.learning.networks import Architecture
from ppmarl.parties.agent import Belongings
from ppmarl.parties.algorithms import ALGORITHMS
from ppmarl.parties.party import WORLD, Party, Script
from ppmarl.parties.session import Session
from ppmarl.parties.wire import Envelope
from ppmarl.parties.world import World
from ppmarl.privacy.ledger import Ledger


class Stopwatch:
    """CPU seconds, added up over each `with` block."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def __enter__(self) -> None:
        self.seconds -= time.process_time()

    def __exit__(self, *exception: object) -> None:
        self.seconds += time.process_time()


@dataclass
class Meter:
    """Bytes by phase and message kind. The world's traffic is reality, so it is left out."""

    traffic: dict[str, Counter[str]] = field(
        default_factory=lambda: {phase: Counter() for phase in ("setup", "execution", "training")}
    )
    rounds: Stopwatch = field(default_factory=Stopwatch)
    learning: Stopwatch = field(default_factory=Stopwatch)

    @property
    def exchange_seconds(self) -> float:
        return self.rounds.seconds - self.learning.seconds

    def reset(self) -> None:
        self.load_state_dict(Meter().state_dict())

    def state_dict(self) -> State:
        return {**self.traffic, "rounds": self.rounds.seconds, "learning": self.learning.seconds}

    def load_state_dict(self, state: State) -> None:
        self.traffic = {phase: Counter(state[phase]) for phase in self.traffic}
        self.rounds.seconds, self.learning.seconds = state["rounds"], state["learning"]


class LocalDriver:
    def __init__(
        self,
        session: Session,
        architecture: Architecture,
        ledgers: Sequence[Ledger],
        batch: Batch | None,
    ) -> None:
        """Without a `batch` there is no world, and agents are given their experience directly."""
        roles = ALGORITHMS[session.config.algo]
        self.meter = Meter()
        self.tap: Callable[[Envelope], None] | None = None
        """Sees every message before it is delivered."""
        self.agents = [
            roles.agent(session, index, Belongings(architecture, ledger))
            for index, ledger in enumerate(ledgers)
        ]
        self.coordinator = roles.coordinator(session) if roles.coordinator else None
        self.world = World(session, batch) if batch else None
        everyone = (*self.agents, self.coordinator, self.world)
        self.parties: dict[str, Party] = {party.name: party for party in everyone if party}
        for party in self.parties.values():
            party.learning = self.meter.learning

    def set_up(self) -> None:
        self._run("setup", ((party, party.set_up()) for party in self.parties.values()))

    def collect(self, steps: int) -> None:
        if self.world:
            self._run("execution", [(self.world, self.world.collect(steps))])

    def exchange(self, round_id: int) -> None:
        with self.meter.rounds:
            self._run("training", ((p, p.lead_round(round_id)) for p in self.parties.values()))

    def _run(self, phase: str, scripts: Iterable[tuple[Party, Script[None]]]) -> None:
        queue = deque(envelope for party, script in scripts for envelope in party.start(script))
        while queue:
            envelope = queue.popleft()
            if WORLD not in (envelope.sender, envelope.recipient):
                self.meter.traffic[phase][envelope.kind] += len(envelope.data)
            if self.tap:
                self.tap(envelope)
            queue.extend(self.parties[envelope.recipient].receive(envelope.sender, envelope.data))
        if waiting := [name for name, party in self.parties.items() if not party.idle]:
            raise RuntimeError(f"the protocol stalled, with {', '.join(waiting)} waiting")
