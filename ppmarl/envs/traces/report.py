"""What a trace holds, for `ppmarl traces`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from ppmarl.envs.traces.fixes import DAY, Trace
from ppmarl.envs.traces.grids import read_grids
from ppmarl.envs.traces.square import densest_square, inside


def describe_trace(trace: Trace, side: float) -> dict[str, Any]:
    fixes, (start, end) = trace.fixes, trace.span()
    centre = densest_square(fixes, side)
    held = inside(fixes, centre, side).select(pl.len()).collect(engine="streaming").item()
    hours = (fixes["clock"] // (DAY // 24)).unique()
    days = (hours // 24).n_unique()
    return {
        "fixes": len(fixes),
        "vehicles": fixes["vehicle"].n_unique(),
        "start": start,
        "end": end,
        "days": days,
        "empty_hours": 24 * days - len(hours),
        "dropped": trace.dropped,
        "columns": trace.columns,
        "densest_square": {"centre": centre, "side_km": side, "fixes": held},
    }


def describe_grids(paths: Sequence[Path]) -> dict[str, Any]:
    """Counts name no fixes, vehicles or dates."""
    counts = read_grids(paths)
    totals = counts.sum(axis=(2, 3), dtype=float)
    return {
        **dict.fromkeys(("fixes", "vehicles", "start", "end")),
        "dropped": {},
        **dict(zip(("days", "slots", "grid_rows", "grid_columns"), counts.shape, strict=True)),
        "vehicles_in_a_slot": [float(totals.min()), float(totals.max())],
    }
