"""The audit's test of one noised vector, under any scheme."""

import numpy as np

from ppmarl import randomness
from ppmarl.arrays import Array

_ROUNDING = 1.01


def mask_noise(count: int, width: float) -> Array:
    noise: Array = (2 * randomness.uniform(count) - 1) * width
    return noise


def beyond_noise(lanes: Array, bound: float) -> bool:
    """Never true of values within ±`bound` under noise of that width; always past thrice it."""
    return not np.abs(lanes).max() <= 2 * bound * _ROUNDING
