"""Fair timing: rivals take turns, so that they share the machine's good and bad moments."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

Key = TypeVar("Key")
Clock = Callable[[], float]


class Figure(NamedTuple):
    what: str
    value: float | None
    unit: str
    """Or, with no value, why there is none."""


def times_ms(
    rivals: Mapping[Key, Callable[[], object]], turns: int, clock: Clock = time.process_time
) -> dict[Key, list[float]]:
    times: dict[Key, list[float]] = {name: [] for name in rivals}
    for _ in range(turns):
        for name, rival in rivals.items():
            start = clock()
            rival()
            times[name].append((clock() - start) * 1e3)
    return times


def median_ms(
    rivals: Mapping[Key, Callable[[], object]], turns: int, clock: Clock = time.process_time
) -> dict[Key, float]:
    return {name: statistics.median(x) for name, x in times_ms(rivals, turns, clock).items()}
