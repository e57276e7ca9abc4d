"""A policy's delay over whole days, beside the baselines' and the optimum."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ppmarl.arrays import Array
from ppmarl.envs.iov.city import City
from ppmarl.envs.iov.core import observations
from ppmarl.envs.iov.optimum import optimal_split

Act = Callable[[list[Array]], list[Array]]


def score_days(act: Act, city: City, days: int, rng: np.random.Generator) -> dict[str, Any]:
    """On `days` fresh synthetic days, or on a trace's first test days. Means are by request."""
    if city.synthetic:
        chosen = (city.whole_days(1, rng)[0] for _ in range(days))
    else:
        chosen = (city.demand(day) for day in city.scored_vehicles[:days])
    measured = [_measure_day(act, city, day) for day in chosen]
    totals = {key: np.array([day[key] for day in measured]) for key in measured[0]}
    demand = totals.pop("demand")
    own_demand, own_delay = (totals.pop(key).sum(axis=0) for key in ("own_demand", "own_delay"))

    def means(slots: Array) -> dict[str, float]:
        return {key: float(x[:, slots].sum() / demand[:, slots].sum()) for key, x in totals.items()}

    count, slots = demand.shape
    overall, hours = means(np.arange(slots)), np.arange(slots) * 24 // slots
    # The standard error of a ratio of sums.
    residuals = (totals["score"] - overall["score"] * demand).sum(axis=1) / (demand.sum() / count)
    return {
        "score": overall["score"],
        "standard_error": float(residuals.std(ddof=1) / math.sqrt(count)) if count > 1 else None,
        "higher_is_better": False,
        "episodes": count,
        "agent_scores": {
            name: float(delay / requests)
            for name, delay, requests in zip(city.names, own_delay, own_demand, strict=True)
            if requests
        },
        "agent_requests": dict(zip(city.names, (own_demand / count).tolist(), strict=True)),
        "oracle": overall["oracle"],
        "baselines": {name: overall[name] for name in ("DB", "RC")},
        "demand": "synthetic" if city.synthetic else "trace",
        "by_hour": [
            {"hour": hour, **means(hours == hour)}
            for hour in range(24)
            if demand[:, hours == hour].any()
        ],
    }


def _measure_day(act: Act, city: City, demand: Array) -> dict[str, Array]:
    """Slots do not affect each other, so a day is played at once."""
    network = city.network
    splits = {
        "score": network.split(act(observations(network, demand))),
        "oracle": optimal_split(network, demand),
        "DB": network.nearest_split(),
        "RC": network.cloud_split(),
    }
    by_zone = {name: network.zone_delays(demand, split) for name, split in splits.items()}
    return {name: x.sum(axis=1) for name, x in (by_zone | {"demand": demand}).items()} | {
        "own_demand": network.ownership @ demand.sum(axis=0),
        "own_delay": network.ownership @ by_zone["score"].sum(axis=0),
    }
