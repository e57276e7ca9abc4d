"""A network and its demand, from a trace or from the synthetic city."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ppmarl.arrays import Array
from ppmarl.envs.iov import synthetic
from ppmarl.envs.iov.network import Network, zone_centres
from ppmarl.envs.iov.rules import TRACE_KEYS, IovRules
from ppmarl.envs.traces.grids import is_grid, read_grids, regrid
from ppmarl.envs.traces.rules import Days, Files, chosen_days, locate
from ppmarl.errors import TaskError

TRAINING_STEPS = 4
_RUSH_QUANTILE = 0.95
_CITY_SPREAD, _ZONE_SPREAD = 0.1, 0.15


@dataclass(frozen=True)
class City:
    rules: IovRules
    """With all that a trace decided filled in, so that another day gets the same network."""
    network: Network
    vehicles: Array
    """[days, slots, zones]: as recorded, or the synthetic city's one usual day."""
    test_vehicles: Array | None = None
    """Days that are kept from training, for the score."""

    @property
    def names(self) -> list[str]:
        return [f"controller_{n}" for n in range(len(self.network.stations))]

    @property
    def scored_vehicles(self) -> Array:
        return self.vehicles if self.test_vehicles is None else self.test_vehicles

    @property
    def synthetic(self) -> bool:
        return self.rules.trace is None

    def demand(self, vehicles: Array) -> Array:
        """In controllers' capacities: the rush-hour fleet asks for `load` of them all."""
        rules, stations = self.rules, len(self.network.stations)
        return vehicles * (rules.load * stations / (rules.fleet or synthetic.FLEET))

    def whole_days(self, count: int, rng: np.random.Generator) -> Array:
        """Demand on recorded days, just as it was, or on fresh synthetic ones."""
        days = self.vehicles[rng.integers(len(self.vehicles), size=count)]
        return self.demand(_varied(days, rng) if self.synthetic else days)

    def training_spells(self, count: int, rng: np.random.Generator) -> Array:
        """Demand in a few slots, varied so that one day cannot be learnt by heart.

        A spell starts at a request drawn at random, as the score is a mean over requests.
        """
        slots = self.vehicles.reshape(-1, self.vehicles.shape[-1])
        starts = rng.choice(len(slots), (count, 1), p=slots.sum(axis=1) / slots.sum())
        return self.demand(_varied(slots[(starts + np.arange(TRAINING_STEPS)) % len(slots)], rng))


def _varied(vehicles: Array, rng: np.random.Generator) -> Array:
    """Poisson counts, after scaling each episode and its zones: [episodes, slots, zones]."""
    episodes, _, zones = vehicles.shape
    city = rng.lognormal(0, _CITY_SPREAD, (episodes, 1, 1))
    return rng.poisson(vehicles * city * rng.lognormal(0, _ZONE_SPREAD, (episodes, 1, zones)))


def open_city(rules: IovRules) -> City:
    if isinstance(rules.stations, int):
        rules = replace(rules, stations=_evenly_placed(rules.stations, rules.side))
    places = np.array(rules.stations) @ [1, 1j]
    if isinstance(rules.radius, tuple) and len(rules.radius) != len(places):
        raise TaskError(f"radius lists {len(rules.radius)} values for {len(places)} stations")
    centres = zone_centres(rules.side, rules.zones)
    network = Network(places, np.broadcast_to(rules.radius, places.shape), centres)
    if rules.trace is None:
        rules.refuse(TRACE_KEYS)
        usual = regrid(synthetic.usual_day()[None], rules.zones)
        return City(rules, network, usual * (rules.fleet or synthetic.FLEET) / _rush_fleet(usual))
    rules, vehicles, test_vehicles = _training_and_test_days(rules, rules.trace)
    # To two digits, which an owner can type again.
    fleet = rules.fleet or max(float(f"{_rush_fleet(vehicles):.2g}"), 1.0)
    return City(replace(rules, fleet=fleet), network, vehicles, test_vehicles)


def _evenly_placed(count: int, side: float) -> tuple[tuple[float, float], ...]:
    rows = np.array_split(np.arange(count), round(math.sqrt(count)))
    return tuple(
        (round(side * (column + 0.5) / len(row), 3), round(side * (north + 0.5) / len(rows), 3))
        for north, row in enumerate(rows)
        for column in range(len(row))
    )


def _rush_fleet(vehicles: Array) -> float:
    totals = vehicles.sum(axis=-1)
    return float(np.quantile(totals[totals > 0], _RUSH_QUANTILE))


def _training_and_test_days(rules: IovRules, trace: Files) -> tuple[IovRules, Array, Array | None]:
    rules, trace, recorded = _recorded(rules, trace)
    rules, days, tested = replace(rules, trace=trace), rules.days, None
    if rules.test_trace is not None:
        _, files, others = _recorded(rules, rules.test_trace)  # In the square that was just found.
        rules = replace(rules, test_trace=files)
        tested = _chosen(others, files, "test_days", rules.test_days)
    elif rules.test_days is not None:
        tested = _chosen(recorded, trace, "test_days", rules.test_days)
        days = days or tuple(np.setdiff1d(np.arange(len(recorded)) + 1, rules.test_days).tolist())
        if not days:
            raise TaskError(f"test_days leaves no day of {trace} to train on")
    trained = _chosen(recorded, trace, "days", days)
    if tested is not None and any(np.array_equal(x, day) for x in tested for day in trained):
        raise TaskError("a test day is also a training day; give days and test_days that differ")
    return rules, trained, tested


def _recorded(rules: IovRules, files: Files) -> tuple[IovRules, Files, Array]:
    """The rules with a centre, the files' absolute paths, and the vehicles on each day."""
    files, paths = locate(files)
    if all(map(is_grid, paths)):
        return rules, files, regrid(read_grids(paths), rules.zones)
    rules, vehicles = _counted_fixes(rules, files, paths)
    return rules, files, vehicles


def _chosen(vehicles: Array, files: Files, key: str, days: Days | None) -> Array:
    if days is not None:
        vehicles = vehicles[chosen_days(key, days, len(vehicles))]
    if not vehicles.any():
        raise TaskError(f"{files} has no vehicle on the days chosen")
    return vehicles[vehicles.any(axis=(1, 2))]


def _counted_fixes(rules: IovRules, files: Files, paths: list[Path]) -> tuple[IovRules, Array]:
    from ppmarl.envs.traces.fixes import read_for_task
    from ppmarl.envs.traces.square import count_vehicles, densest_square

    trace = read_for_task(paths, rules, str(files))
    centre = rules.centre or densest_square(trace.fixes, rules.side)
    vehicles = count_vehicles(trace.fixes, centre, rules.side, rules.zones)
    if not vehicles.any():
        raise TaskError(
            f"{files} has no fix in the {rules.side:g} km square around latitude "
            f"{centre[0]}, longitude {centre[1]}; set centre=[LAT,LON], or centre=none for the "
            "densest square"
        )
    return replace(rules, centre=centre), vehicles
