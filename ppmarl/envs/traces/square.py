"""Fixes on a square map: where to put it, and how many vehicles each zone holds."""

import math

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from ppmarl.arrays import Array
from ppmarl.envs.traces.fixes import DAY
from ppmarl.envs.traces.rules import Centre
from ppmarl.errors import TaskError

SLOTS = 96
_KM_PER_DEGREE = 111.195
_STEPS = 40  # The square is placed to within this part of its side.
_MOST_PLACES_TRIED = 64
_MOST_COUNTS = 1 << 26


def on_map(fixes: pl.DataFrame, centre: Centre, side: float) -> pl.LazyFrame:
    """Adds `east` and `north`, which run from 0 to 1 across the square."""
    latitude, longitude = centre
    east = (pl.col("longitude") - longitude + 180) % 360 - 180
    return fixes.lazy().with_columns(
        east=east * (_KM_PER_DEGREE * math.cos(math.radians(latitude)) / side) + 0.5,
        north=(pl.col("latitude") - latitude) * (_KM_PER_DEGREE / side) + 0.5,
    )


def inside(fixes: pl.DataFrame, centre: Centre, side: float) -> pl.LazyFrame:
    within = pl.col("east", "north").is_between(0, 1, closed="left")
    return on_map(fixes, centre, side).filter(pl.all_horizontal(within))


def densest_square(fixes: pl.DataFrame, side: float) -> Centre:
    """The latitude and longitude of the centre of the square that holds most fixes."""
    middle = fixes.select(pl.col("latitude", "longitude").quantile(0.5)).row(0)
    cells = (
        on_map(fixes, middle, side)
        .group_by((pl.col("north", "east") * _STEPS).floor().cast(pl.Int64))
        .len()
        .collect(engine="streaming")
    )
    north, east = _best_corner(cells) / _STEPS * side / _KM_PER_DEGREE
    longitude = middle[1] + east / math.cos(math.radians(middle[0]))
    return round(float(middle[0] + north), 3), round(float((longitude + 180) % 360 - 180), 3)


def _best_corner(cells: pl.DataFrame) -> Array:
    """Any square lies within a block of twice its side, so the fullest blocks are searched."""
    tiles = cells.group_by(pl.col("north", "east") // _STEPS).agg(pl.col("len").sum())
    blocks = (
        pl.concat(
            tiles.with_columns(pl.col("north") - down, pl.col("east") - left)
            for down, left in np.ndindex(2, 2)
        )
        .group_by("north", "east")
        .agg(pl.col("len").sum())
        .sort("len", "north", "east", descending=True)
    )
    places, counts = cells.select("north", "east").to_numpy(), cells["len"].to_numpy()
    most = 0
    corners: list[Array] = []
    for *tile, total in blocks.head(_MOST_PLACES_TRIED).iter_rows():
        if total < most:
            break
        origin = np.multiply(tile, _STEPS)
        near = ((places >= origin) & (places < origin + 2 * _STEPS)).all(axis=1)
        held = np.zeros((2 * _STEPS, 2 * _STEPS))
        held[*(places[near] - origin).T] = counts[near]
        for axis in (0, 1):
            held = sliding_window_view(held, _STEPS, axis).sum(axis=-1)
        if held.max() > most:
            most, corners = held.max(), []
        corners.append(origin + np.argwhere(held == most))
    # Many squares hold the whole of a small fleet. Take the one that has it in the middle.
    tied = np.unique(np.concatenate(corners), axis=0)
    best: Array = tied[np.square(tied - tied.mean(axis=0)).sum(axis=1).argmin()]
    return best


def count_vehicles(fixes: pl.DataFrame, centre: Centre, side: float, zones: int) -> Array:
    """[days with a fix in the square, slots, zones²], with zones row by row from the south.

    A vehicle counts once in a slot however often it reports, divided among its fixes.
    """
    north, east = ((pl.col(axis) * zones).cast(pl.Int64) for axis in ("north", "east"))
    slot = pl.col("clock") // (DAY // SLOTS)
    weighted = fixes.with_columns(slot=slot).with_columns(
        weight=1 / pl.len().over("vehicle", "slot")
    )
    counts = (
        inside(weighted, centre, side)
        .group_by("slot", zone=north * zones + east)
        .agg(pl.col("weight").sum())
        .collect(engine="streaming")
    )
    day, of_day = np.divmod(counts["slot"].to_numpy(), SLOTS)
    days, day = np.unique(day, return_inverse=True)
    if len(days) * SLOTS * zones**2 > _MOST_COUNTS:
        raise TaskError(f"{len(days):,} days of {zones}² zones are too many; use fewer of either")
    vehicles = np.zeros((len(days), SLOTS, zones**2))
    # Rounded, as the order of a parallel sum would otherwise reach a seeded run.
    vehicles[day, of_day, counts["zone"].to_numpy()] = counts["weight"].to_numpy().round(6)
    return vehicles
