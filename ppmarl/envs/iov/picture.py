"""Delay over the day."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from ppmarl.arrays import Array

Results = Sequence[Mapping[str, Any]]
_REFERENCES = {
    "DB": ("DB, nearest station", "dimgrey", "-."),
    "RC": ("RC, cloud only", "dimgrey", ":"),
    "oracle": ("optimum", "black", "--"),
}


def draw_day(axes: Axes, policies: Mapping[str, Results]) -> None:
    """A line for each name: the mean of its evaluations, which are all on the same days."""
    hours = np.arange(24) + 0.5
    for name, results in policies.items():
        axes.plot(hours, _by_hour(results, "score"), ".-", linewidth=1.2, markersize=4, label=name)
    for key, (name, colour, dashes) in _REFERENCES.items():
        line = _by_hour(next(iter(policies.values())), key)
        axes.plot(hours, line, color=colour, linestyle=dashes, linewidth=1.2, label=name)
    axes.set(xlabel="Hour of the day", ylabel="Mean delay, ms", yscale="log", xlim=(0, 24))
    axes.set_xticks(range(0, 25, 3))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.spines[["top", "right"]].set_visible(False)


def _by_hour(results: Results, key: str) -> Array:
    """An hour with no request leaves a gap in the line."""
    delays = np.full((len(results), 24), np.nan)
    for own, result in zip(delays, results, strict=True):
        for entry in result["by_hour"]:
            own[entry["hour"]] = entry[key]
    mean: Array = delays.mean(axis=0)
    return mean
