"""Checks on what users pass to rules and attacks."""

import inspect
import math
from collections.abc import Callable, Collection, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppmarl.arrays import Array
from ppmarl.errors import RobustnessError


def check_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise RobustnessError(f"{name} must be a whole number of at least {least}, got {value!r}")


def check_positive(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise RobustnessError(f"{name} must be a positive, finite number, got {value!r}")


def options_of(function: Callable[..., Any]) -> list[str]:
    """The parameters after the first, which takes the vectors."""
    return list(inspect.signature(function).parameters)[1:]


def check_options(owner: str, given: Mapping[str, Any], known: Collection[str]) -> None:
    if unknown := [name for name in given if name not in known]:
        choices = ", ".join(known) or "none"
        raise RobustnessError(f"{owner} has no option {unknown[0]!r}; it takes {choices}")


def as_numbers(what: str, values: ArrayLike) -> Array:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise RobustnessError(f"the {what} have mismatched shapes: {error}") from error
    if array.dtype.kind not in "biuf":
        raise RobustnessError(f"the {what} must be real numbers, got {array.dtype}")
    return array
