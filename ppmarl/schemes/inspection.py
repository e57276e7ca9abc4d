"""The audit's test of one masked vector, under any scheme."""

import numpy as np

from ppmarl import randomness
from ppmarl.arrays import Array
from ppmarl.errors import SchemeError
from ppmarl.schemes.base import Inspector, Scheme, Workload

_ROUNDING = 1.01


def inspector_for(scheme: Scheme, workload: Workload, public: bytes) -> Inspector:
    if (inspector := scheme.inspector(workload, public)) is None:
        raise SchemeError(
            f"a reply was out of range, and scheme {scheme.name} has no inspector to find whose "
            "ciphertext was at fault; no step was taken on it"
        )
    return inspector


def mask_noise(count: int, width: float) -> Array:
    noise: Array = (2 * randomness.uniform(count) - 1) * width
    return noise


def breaks_bound(inspector: Inspector, masked: bytes, secret: bytes, bound: float) -> bool:
    """Never true of a vector within ±`bound` under a mask of that width; always past thrice it."""
    return not np.abs(inspector.lanes(masked, secret)).max() <= 2 * bound * _ROUNDING
