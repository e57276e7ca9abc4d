"""The task's arguments. docs/iov.md explains each."""

from typing import Annotated, Literal

from msgspec import Meta

from ppmarl.envs.traces.rules import Days, Files, TraceRules

MOST_STATIONS = 256
SIDE_KM = 10.0
Kilometres = Annotated[float, Meta(ge=0.01, le=1000)]
Coordinate = Annotated[float, Meta(ge=-1000, le=1000)]
Places = Annotated[
    tuple[tuple[Coordinate, Coordinate], ...], Meta(min_length=1, max_length=MOST_STATIONS)
]
TEST_KEYS = ("test_trace", "test_days")
TRACE_KEYS = ("days", *TEST_KEYS, "centre", "columns", "date_order", "time_zone", "stale_days")


class IovRules(TraceRules, frozen=True):
    """They never hold demand, but some come from a trace. `IovTask` says which are public."""

    rewards: Literal["own", "shared"] = "own"
    test_trace: Files | None = None
    test_days: Days | None = None
    side: Kilometres = SIDE_KM
    zones: Annotated[int, Meta(ge=1, le=32)] = 4
    stations: Annotated[int, Meta(ge=1, le=MOST_STATIONS)] | Places = 4
    radius: Kilometres | tuple[Kilometres, ...] = 4.0
    fleet: Annotated[float, Meta(ge=1, le=1e9)] | None = None
    load: Annotated[float, Meta(ge=0.01, le=100)] = 0.7
