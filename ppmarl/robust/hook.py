"""From a name, a function or an entry point to a checked aggregator."""

import contextlib
import pkgutil
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppmarl.arrays import Array
from ppmarl.errors import RobustnessError
from ppmarl.plugins import with_plug_ins
from ppmarl.robust import rules
from ppmarl.robust.checks import as_numbers, check_count, check_options, check_positive, options_of

ENTRY_POINT_GROUP = "ppmarl.aggregators"
LARGEST_VALUE = 1e100
"""Sums of squares stay finite below this. A row past it counts as a lie, like one with a NaN."""

Rule = Callable[..., Array]
_NAMES = "mean median trimmed_mean krum multi_krum geometric_median centered_clipping"
_BUILT_IN = {name: f"ppmarl.robust.rules:{name}" for name in _NAMES.split()}
_PRE_STEPS: dict[str, Rule] = {"nnm": rules.nearest_neighbour_mixing, "bucketing": rules.bucketing}


class Aggregator:
    """[n, d] -> [d], withstanding `tolerate` rows of any kind. It keeps nothing between calls."""

    def __init__(
        self, name: str, steps: list[Rule], tolerate: int, options: dict[str, Any]
    ) -> None:
        check_count("tolerate", tolerate, 0)
        self.name, self.tolerate = name, tolerate
        self._steps = [(step, _parameters(step)) for step in steps]
        self._options = options
        check_options(name, options, [x for _, own in self._steps for x in own if x != "tolerate"])
        if rules.centered_clipping in steps or rules.bucketing in steps:
            for count in options.keys() & {"iterations", "bucket_size"}:
                check_count(count, options[count], 1)
            if options.get("radius") is not None:
                check_positive("radius", options["radius"])
        self.robust = steps[-1] is not rules.mean

    def rows_needed(self, tolerate: int) -> int:
        """The fewest rows among which the rule can withstand so many liars."""
        steps = [step for step, _ in self._steps]
        if len(steps) == 1 and not self.robust:
            return 1
        needed = 2 * tolerate + (3 if steps[-1] in (rules.krum, rules.multi_krum) else 1)
        for _ in range(steps.count(rules.bucketing)):
            needed = (needed - 1) * self._options.get("bucket_size", rules.BUCKET_SIZE) + 1
        return needed

    def check_rows(self, rows: int) -> None:
        """Refuse too few rows. A call does so too; this is for finding out at set-up."""
        if rows < (needed := self.rows_needed(self.tolerate)):
            raise RobustnessError(
                f"too many liars for {self.name}: to tolerate {self.tolerate} it needs at least "
                f"{needed} vectors, and there are {rows}"
            )

    def __call__(self, vectors: ArrayLike) -> Array:
        given = as_numbers("vectors", vectors)
        if given.ndim != 2 or not given.size:
            raise RobustnessError(f"{self.name} needs vectors of shape [n, d], got {given.shape}")
        self.check_rows(len(given))
        rows, tolerate = given.astype(np.float64), self.tolerate
        if self.robust:
            rows = self._usable(rows)
            tolerate -= len(given) - len(rows)
        options = self._options | {"tolerate": tolerate}
        with np.errstate(over="ignore", invalid="ignore"):  # The plain mean takes what comes.
            for step, own in self._steps:
                rows = step(rows, **{name: options[name] for name in own if name in options})
        result = as_numbers(f"results of {self.name}", rows)
        if result.shape != given.shape[1:]:
            raise RobustnessError(
                f"{self.name} returned shape {result.shape} for vectors of shape {given.shape}"
            )
        if self.robust and not np.isfinite(result).all():
            raise RobustnessError(f"{self.name} returned NaN or infinity for finite vectors")
        return result.astype(given.dtype if given.dtype.kind == "f" else np.float64)

    def _usable(self, rows: Array) -> Array:
        usable = np.abs(rows).max(axis=1) <= LARGEST_VALUE
        if (lies := np.count_nonzero(~usable)) > self.tolerate:
            raise RobustnessError(
                f"too many liars for {self.name}: {lies} of {len(rows)} vectors hold NaN, "
                f"infinity or a value past {LARGEST_VALUE:g}, and it tolerates {self.tolerate}"
            )
        return rows[usable] if lies else rows


def aggregator(rule: str | Rule, tolerate: int = 0, **options: Any) -> Aggregator:
    """A rule by name, with any pre-steps as in "nnm+median", or a function [n, d] -> [d].

    A function or plug-in gets finite rows, the options that it names, and, if it has a parameter
    `tolerate`, the number of liars that may be among those rows. The plain mean withstands
    nothing, whatever `tolerate` is.
    """
    if isinstance(rule, Aggregator) and not options and tolerate in (0, rule.tolerate):
        return rule
    if callable(rule):
        return Aggregator(getattr(rule, "__name__", type(rule).__name__), [rule], tolerate, options)
    if not isinstance(rule, str):
        raise RobustnessError(f"an aggregator is a name or a function, got {rule!r}")
    *before, last = rule.split("+")
    if unknown := [name for name in before if name not in _PRE_STEPS]:
        raise RobustnessError(f"unknown pre-step {unknown[0]!r}; choose {' or '.join(_PRE_STEPS)}")
    steps = [*(_PRE_STEPS[name] for name in before), _load(last)]
    return Aggregator(rule, steps, tolerate, options)


def aggregator_names() -> list[str]:
    """The built-in aggregators, and those of installed plug-ins."""
    return list(with_plug_ins(_BUILT_IN, ENTRY_POINT_GROUP))


def most_tolerated(rule: str | Rule, rows: int, **options: Any) -> int:
    """The most liars that the rule withstands among so many vectors."""
    built = aggregator(rule, **options)
    built.check_rows(rows)
    if not built.robust:
        return 0
    return max(liars for liars in range(rows) if built.rows_needed(liars) <= rows)


def _load(name: str) -> Rule:
    target = _BUILT_IN.get(name) or with_plug_ins(_BUILT_IN, ENTRY_POINT_GROUP).get(name)
    if target is None:
        known = ", ".join(aggregator_names())
        raise RobustnessError(f"unknown aggregator {name!r}; choose from {known}")
    try:
        rule: Rule = pkgutil.resolve_name(target)
    except (Exception, SystemExit) as error:
        raise RobustnessError(f"aggregator {name!r} failed to load: {error!r}") from error
    if not callable(rule):
        raise RobustnessError(f"aggregator {name!r} is {target}, which is not a function")
    return rule


def _parameters(rule: Rule) -> list[str]:
    with contextlib.suppress(ValueError):  # Some compiled functions have no signature.
        return options_of(rule)
    return []
