"""What is done to a release before the coordinator may read it."""

import math

import numpy as np

from ppmarl.arrays import Array
from ppmarl.privacy.accounting import Mechanism
from ppmarl.privacy.noise import Sensitivity, add_noise

# A raw CKKS decryption can give its key away, so even without DP a release is blurred and rounded.
_LEAST_NOISE = Mechanism("gaussian", 4e-6)
_GRID = 2.0**-18


def blur_release(
    values: Array, mechanism: Mechanism | None, rows: int, episode_steps: int | None = None
) -> Array:
    """`values` is means over `rows` rows: gradient statistics within ±1, then a loss within [0, 1].

    The unit is a row, whose replacement can flip each statistic's sign; or, given `episode_steps`,
    an episode, whose removal only zeroes its rows.
    """
    statistics = len(values) - 1
    swing, unit = (1, episode_steps) if episode_steps else (2, 1)
    if mechanism:
        l1, l2 = swing * statistics + 1, math.sqrt(swing**2 * statistics + 1)
        values = add_noise(
            values, mechanism, Sensitivity(l1 * unit / rows, l2 * unit / rows, len(values))
        )
    return np.rint(add_noise(values, _LEAST_NOISE, Sensitivity(1, 1, len(values))) / _GRID) * _GRID
