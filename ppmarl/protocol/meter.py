"""What a run has cost so far, in bytes and in time."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from ppmarl.arrays import State


class Stopwatch:
    """Seconds, added up over each `with` block."""

    def __init__(self, clock: Callable[[], float] = time.process_time) -> None:
        self.seconds, self._clock = 0.0, clock

    def __enter__(self) -> None:
        self.seconds -= self._clock()

    def __exit__(self, *exception: object) -> None:
        self.seconds += self._clock()


@dataclass
class Meter:
    """Bytes by phase and message kind. The world's traffic is reality, so it is left out."""

    traffic: dict[str, Counter[str]] = field(
        default_factory=lambda: {phase: Counter() for phase in ("setup", "execution", "training")}
    )
    rounds: Stopwatch = field(default_factory=Stopwatch)
    learning: Stopwatch = field(default_factory=Stopwatch)
    wall: Stopwatch = field(default_factory=lambda: Stopwatch(time.perf_counter))

    @property
    def exchange_seconds(self) -> float:
        return self.rounds.seconds - self.learning.seconds

    def reset(self) -> None:
        self.load_state_dict(Meter().state_dict())

    def state_dict(self) -> State:
        watches = {"rounds": self.rounds, "learning": self.learning, "wall": self.wall}
        traffic = {phase: dict(counts) for phase, counts in self.traffic.items()}
        return traffic | {name: watch.seconds for name, watch in watches.items()}

    def load_state_dict(self, state: State) -> None:
        self.traffic = {phase: Counter(state[phase]) for phase in self.traffic}
        self.rounds.seconds, self.learning.seconds = state["rounds"], state["learning"]
        self.wall.seconds = state.get("wall", 0.0)
