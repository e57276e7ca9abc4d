"""Where the users are through an episode.

Paths are [episode_steps + 2, targets, copies], from the step before the episode starts. A user who
is not in the square is NaN.
"""

from typing import Protocol

import numpy as np

from ppmarl.arrays import Array
from ppmarl.envs.drone.rules import DroneRules


class Demand(Protocol):
    """Users who come from a trace."""

    @property
    def checksum(self) -> int: ...

    def paths(self, copies: int, rng: np.random.Generator) -> Array: ...


def walks(rules: DroneRules, starts: Array, rng: np.random.Generator) -> Array:
    """Each user keeps a heading of its own at `user_speed`, and bounces off the edges."""
    if not rules.user_speed:
        return np.broadcast_to(starts, (rules.episode_steps + 2, *starts.shape))
    velocity = rules.user_speed * np.exp(2j * np.pi * rng.random(starts.shape))
    straight = starts + np.arange(-1, rules.episode_steps + 1)[:, None, None] * velocity
    folded: Array = rules.side - np.abs(straight.view(float) % (2 * rules.side) - rules.side)
    return folded.view(complex)
