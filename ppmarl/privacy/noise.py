"""Laplace and Gaussian noise from OpenDP's exact samplers, which floating point cannot undo."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from ppmarl.arrays import Array
from ppmarl.privacy.accounting import Mechanism, NoiseKind

_GRID = 2**24
"""Steps of the integer grid in one sensitivity. So fine a grid costs what the continuum does."""


class Sensitivity(NamedTuple):
    """How far one unit of data can move a vector, and in how many of its entries."""

    l1: float
    l2: float
    entries: int

    def against(self, noise: NoiseKind) -> float:
        return self.l1 if noise == "laplace" else self.l2


@functools.cache
def _sampler(noise: NoiseKind, scale: float) -> Any:
    import opendp.prelude as dp

    dp.enable_features("contrib")
    integers = dp.vector_domain(dp.atom_domain(T="i64"))
    if noise == "laplace":
        return dp.m.make_laplace(integers, dp.l1_distance(T="i64"), scale)
    return dp.m.make_gaussian(integers, dp.l2_distance(T="f64"), scale)


def add_noise(values: Array, mechanism: Mechanism, sensitivity: Sensitivity) -> Array:
    step = sensitivity.against(mechanism.noise) / _GRID
    # Rounding to the grid can part two neighbouring inputs by one more step in each entry.
    rounding = (
        sensitivity.entries if mechanism.noise == "laplace" else math.sqrt(sensitivity.entries)
    )
    sample = _sampler(mechanism.noise, mechanism.multiplier * (_GRID + rounding))
    noised: Array = np.array(sample(np.rint(values / step).astype(np.int64).tolist())) * step
    return noised
