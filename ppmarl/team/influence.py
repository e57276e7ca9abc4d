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
_OPPOSED, _CANCELLED = -0.3, 0.01


def _size(values: Array) -> float:
    """Not the root mean square, which would count a rare large penalty for more than it costs."""
    return float(np.abs(values - values.mean()).mean())


def _contradicts(total: Array, own: Array, least: float) -> bool:
    """Terms that hold the same reward neither cancel nor outweigh each other with opposite sign."""
    if _size(own) < least:
        return False
    return _size(total) < _CANCELLED * _size(own) or np.corrcoef(total, own)[0, 1] < _OPPOSED


def bound_influence(
    total: Array, own: Array, members: int, *, shared_reward: bool
) -> tuple[Array, float]:
    """The total to learn from, and the weight of the other members in it: 1 if nothing is amiss.

    At weight 0 it is `members` times the member's own term, as if all had sent that.
    """
    rest, least = total - own, _LEAST_SIZE / members
    cap = max(_LEAST_CAP, members - 1) * max(_size(own), least)
    weight = min(cap / max(_size(rest), 1e-30), 1) ** _FALLOFF
    if shared_reward and _contradicts(total, own, least):
        weight = 0.0
    # Means are apart from sizes: a critic absorbs a false mean, and must not widen its cap by it.
    mean, alike = float(rest.mean()), (members - 1) * float(own.mean())
    slack = cap + _MEAN_SWING
    allowed = float(np.clip(mean, min(alike, 0) - slack, max(alike, 0) + slack))
    if weight == 1 and allowed == mean:
        return total, 1.0
    heeded: Array = own + weight * (rest - mean + allowed)
    return heeded * (members / (1 + (members - 1) * weight)), weight
