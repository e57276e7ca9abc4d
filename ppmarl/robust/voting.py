"""The quorum rule, which committees and quarantine share."""

import numpy as np
from numpy.typing import ArrayLike

from ppmarl.arrays import Array
from ppmarl.errors import RobustnessError
from ppmarl.robust.checks import as_numbers, check_count, check_positive


def quorum_size(voters: int, tolerate: int) -> int:
    """The fewest votes that liars cannot reach alone, provided that the honest can."""
    check_count("tolerate", tolerate, 0)
    if voters < 2 * tolerate + 1:
        raise RobustnessError(
            f"too many liars for a quorum: the honest must outnumber them, so tolerating "
            f"{tolerate} needs at least {2 * tolerate + 1} voters, and there are {voters}"
        )
    return tolerate + 1


def quorum(votes: ArrayLike, needed: float) -> Array:
    """Which options have at least `needed` votes: [..., voters, options] -> bool [..., options].

    A vote is a boolean or a weight. `np.flatnonzero` turns the answer into indices.
    """
    check_positive("the votes needed", needed)
    cast = as_numbers("votes", votes)
    if cast.ndim < 2:
        raise RobustnessError(f"votes must have shape [voters, options], got {cast.shape}")
    if not (np.isfinite(cast) & (cast >= 0)).all():
        raise RobustnessError("a vote's weight must be finite and not negative")
    # Ten votes of 0.1 make a quorum of 1, whatever the rounding.
    reached: Array = cast.sum(axis=-2) >= needed * (1 - 1e-12)
    return reached
