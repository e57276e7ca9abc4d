"""A bound on what the rest of a sum can do to one member, since nobody can see a lie within range.

Terms are shares of a total, not estimates of one thing, so medians do not apply. Each member
measures the rest by its own term instead. docs/byzantine.md gives the rule and its price.
"""

import numpy as np

from ppmarl.arrays import Array

_LEAST_CAP = 4
_FALLOFF = 4  # A rest twice its cap counts for an eighth of the cap, so a large lie is ignored.
_LEAST_SIZE = 0.1
"""Of a team's terms together, in the critic's units. A member paid little still heeds the rest."""
_MEAN_SWING = 0.25  # Honest critics' offsets swing about this far while they settle.
_BEYOND_CHANCE = 6  # Standard errors.
_OPPOSED, _CANCELLED = -0.3, 0.01


def _size(values: Array) -> float:
    """Not the root mean square, which would count a rare large penalty for more than it costs."""
    return float(np.abs(values - values.mean()).mean())


def _contradicts(total: Array, own: Array, least: float) -> bool:
    """Terms that hold the same reward neither cancel nor outweigh each other with opposite sign."""
    if _size(own) < least:
        return False
    return _size(total) < _CANCELLED * _size(own) or np.corrcoef(total, own)[0, 1] < _OPPOSED


def mirrors(rest: Array, cover: Array) -> bool:
    """The rest opposes this member's cover, which no honest teammate knows: it negates the sum."""
    products = (rest - rest.mean()) * (cover - cover.mean())
    return bool(products.sum() < -_BEYOND_CHANCE * np.linalg.norm(products))


def bound_influence(
    rest: Array, own: Array, members: int, *, shared_reward: bool, least: float = 0
) -> tuple[Array, float]:
    """The rest to learn from, and the weight that it was given: 1 if nothing is amiss.

    The member's `own` term counts as at least of size `least`.
    """
    least = max(least, _LEAST_SIZE / members)
    cap = max(_LEAST_CAP, members - 1) * max(_size(own), least)
    weight = min(cap / max(_size(rest), 1e-30), 1) ** _FALLOFF
    if shared_reward and _contradicts(own + rest, own, least):
        weight = 0.0
    # Means are apart from sizes: a critic absorbs a false mean, and must not widen its cap by it.
    mean, alike = float(rest.mean()), (members - 1) * float(own.mean())
    slack = cap + _MEAN_SWING
    allowed = float(np.clip(mean, min(alike, 0) - slack, max(alike, 0) + slack))
    return (rest if weight == 1 and allowed == mean else weight * (rest - mean + allowed)), weight
