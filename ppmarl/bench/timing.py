"""Fair timing: rivals take turns, so that they share the machine's good and bad moments."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

Key = TypeVar("Key")


class Figure(NamedTuple):
    what: str
    value: float | None
    unit: str
    """Or, with no value, why there is none."""


def median_ms(rivals: Mapping[Key, Callable[[], object]], turns: int) -> dict[Key, float]:
    times: dict[Key, list[float]] = {name: [] for name in rivals}
    for _ in range(turns):
        for name, rival in rivals.items():
            start = time.process_time()
            rival()
            times[name].append(time.process_time() - start)
    return {name: statistics.median(seconds) * 1e3 for name, seconds in times.items()}
