"""The arguments of any task that reads a trace. docs/traces.md explains each."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from ppmarl.arrays import Array
from ppmarl.errors import TaskError

Files = str | Annotated[tuple[str, ...], Meta(min_length=1)]
Day = Annotated[int, Meta(ge=1, le=10**6)]
Days = Day | Annotated[tuple[Day, ...], Meta(min_length=1)]
Centre = tuple[Annotated[float, Meta(ge=-89, le=89)], Annotated[float, Meta(ge=-180, le=180)]]
TRACE_KEYS = ("days", "centre", "columns", "date_order", "time_zone", "stale_days")
_A_TRACE = "a trace; name one with --env-arg trace=FILE"


class TraceRules(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    trace: Files | None = None
    days: Days | None = None
    centre: Centre | None = None
    columns: str | None = None
    date_order: str | None = None
    time_zone: str | None = None
    stale_days: int | None = None

    def refuse(self, keys: Iterable[str], applies_to: str = _A_TRACE) -> None:
        for key in (key for key in keys if getattr(self, key) is not None):
            raise TaskError(f"{key} applies to {applies_to}")


def locate(files: Files) -> tuple[Files, list[Path]]:
    """Made absolute: as the rules keep them, and as paths."""
    names = [files] if isinstance(files, str) else files
    paths = [Path(name).expanduser().absolute() for name in names]
    return tuple(map(str, paths)) if len(paths) > 1 else str(paths[0]), paths


def chosen_days(key: str, days: Days | None, count: int) -> Array:
    """Their indices. The user counts them from 1."""
    chosen = np.arange(count) if days is None else np.unique(days) - 1
    if chosen[-1] >= count:
        raise TaskError(f"{key} names day {chosen[-1] + 1}, and the trace has {count}")
    return chosen
