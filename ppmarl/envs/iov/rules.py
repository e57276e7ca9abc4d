"""The task's arguments. docs/iov.md explains each."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

MOST_STATIONS = 256
SIDE_KM = 10.0
Kilometres = Annotated[float, Meta(ge=0.01, le=1000)]
Coordinate = Annotated[float, Meta(ge=-1000, le=1000)]
Places = Annotated[
    tuple[tuple[Coordinate, Coordinate], ...], Meta(min_length=1, max_length=MOST_STATIONS)
]
Latitude = Annotated[float, Meta(ge=-89, le=89)]
Longitude = Annotated[float, Meta(ge=-180, le=180)]
Day = Annotated[int, Meta(ge=1, le=10**6)]
Files = str | Annotated[tuple[str, ...], Meta(min_length=1)]
Days = Day | Annotated[tuple[Day, ...], Meta(min_length=1)]
TEST_KEYS = ("test_trace", "test_days")
TRACE_KEYS = ("days", *TEST_KEYS, "centre", "columns", "date_order", "time_zone", "stale_days")


class IovRules(Struct, frozen=True, forbid_unknown_fields=True):
    """They never hold demand, but some come from a trace. `IovTask` says which are public."""

    rewards: Literal["own", "shared"] = "own"
    trace: Files | None = None
    days: Days | None = None
    test_trace: Files | None = None
    test_days: Days | None = None
    centre: tuple[Latitude, Longitude] | None = None
    side: Kilometres = SIDE_KM
    zones: Annotated[int, Meta(ge=1, le=32)] = 4
    stations: Annotated[int, Meta(ge=1, le=MOST_STATIONS)] | Places = 4
    radius: Kilometres | tuple[Kilometres, ...] = 4.0
    fleet: Annotated[float, Meta(ge=1, le=1e9)] | None = None
    load: Annotated[float, Meta(ge=0.01, le=100)] = 0.7
    columns: str | None = None
    date_order: str | None = None
    time_zone: str | None = None
    stale_days: int | None = None
