"""Users from a trace: a fleet's vehicles as they drove, or counts on a grid."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ppmarl.arrays import Array
from ppmarl.envs.drone.demand import Demand, walks
from ppmarl.envs.drone.rules import DroneRules
from ppmarl.envs.traces.grids import is_grid, read_grids
from ppmarl.envs.traces.rules import TRACE_KEYS, chosen_days, locate
from ppmarl.errors import TaskError

_STEP_SECONDS = 10.0


@dataclass(frozen=True)
class Fleet:
    """A row for each vehicle in the square at each step of the trace, in the order of the steps."""

    rules: DroneRules
    steps: Array
    vehicles: Array
    places: Array

    @property
    def checksum(self) -> int:
        """Of the steps and places, so that saving the trace in another format changes nothing."""
        return zlib.crc32(self.steps.astype("<i8").tobytes() + self.places.astype("<c8").tobytes())

    def paths(self, copies: int, rng: np.random.Generator) -> Array:
        """An episode is as likely to start at a moment as there are vehicles in the square."""
        length, targets = self.rules.episode_steps + 2, self.rules.targets
        paths = np.full((length, targets, copies), np.nan, complex)
        for copy, first in enumerate(rng.choice(self.steps, copies) - 1):
            rows = slice(*np.searchsorted(self.steps, [first, first + length]))
            present, which = np.unique(self.vehicles[rows], return_inverse=True)
            # Where there are more vehicles than targets, some are drawn at random.
            seats = rng.permutation(max(len(present), targets))[which]
            kept = seats < targets
            paths[self.steps[rows][kept] - first, seats[kept], copy] = self.places[rows][kept]
        return paths


@dataclass(frozen=True)
class Grid:
    """`counts` is [slots, rows from the south, columns from the west], and spans the square."""

    rules: DroneRules
    counts: Array

    @property
    def checksum(self) -> int:
        return zlib.crc32(self.counts.astype("<f4").tobytes())

    def paths(self, copies: int, rng: np.random.Generator) -> Array:
        """An episode takes one slot, and draws each user's cell by the counts in it."""
        rules, (slots, rows, columns) = self.rules, self.counts.shape
        counts = self.counts.reshape(slots, -1)
        totals = counts.sum(axis=1)
        cells = [
            rng.choice(rows * columns, rules.targets, p=counts[slot] / totals[slot])
            for slot in rng.choice(slots, copies, p=totals / totals.sum())
        ]
        north, east = np.divmod(np.transpose(cells), columns) + rng.random(
            (2, len(cells[0]), copies)
        )
        return walks(rules, rules.side * (east / columns + 1j * north / rows), rng)


def open_demand(rules: DroneRules) -> tuple[DroneRules, Demand | None]:
    """The rules come back with all that a trace decided, so that another day gets this square."""
    if rules.trace is None:
        rules.refuse((*TRACE_KEYS, "step_seconds"))
        return rules, None
    files, paths = locate(rules.trace)
    rules = replace(rules, trace=files)
    return _gridded(rules, paths) if all(map(is_grid, paths)) else _driven(rules, paths)


def _gridded(rules: DroneRules, paths: list[Path]) -> tuple[DroneRules, Demand]:
    rules.refuse(("centre", "step_seconds"), f"a trace of fixes, and {rules.trace} holds counts")
    days = read_grids(paths)
    counts = np.concatenate(days[chosen_days("days", rules.days, len(days))], dtype=float)
    if not counts.any():
        raise TaskError(f"{rules.trace} has no vehicle on the days chosen")
    return rules, Grid(rules, counts)


def _driven(rules: DroneRules, paths: list[Path]) -> tuple[DroneRules, Demand]:
    from ppmarl.envs.traces.fixes import read_for_task
    from ppmarl.envs.traces.square import densest_square
    from ppmarl.envs.traces.tracks import tracks

    if rules.user_speed:
        raise TaskError(f"the vehicles in {rules.trace} move as recorded; leave user_speed out")
    trace = read_for_task(paths, rules, str(rules.trace))
    kilometres, seconds = rules.side / 1000, rules.step_seconds or _STEP_SECONDS
    centre = rules.centre or densest_square(trace.fixes, kilometres)
    rows = tracks(trace.fixes, centre, kilometres, seconds)
    if rows.is_empty():
        raise TaskError(
            f"{rules.trace} has no vehicle in the {rules.side:g} m square around latitude "
            f"{centre[0]}, longitude {centre[1]}; set centre=[LAT,LON], or centre=none for the "
            "densest square"
        )
    days = rows["day"].unique().sort().to_numpy()
    rows = rows.filter(rows["day"].is_in(days[chosen_days("days", rules.days, len(days))].tolist()))
    rules = replace(rules, centre=centre, step_seconds=seconds)
    steps, vehicles, east, north = (
        rows[x].to_numpy() for x in ("step", "vehicle", "east", "north")
    )
    return rules, Fleet(rules, steps, vehicles, rules.side * (east + 1j * north))
