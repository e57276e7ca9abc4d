"""Keeping several agents' networks alike."""

from collections.abc import Sequence

import numpy as np

from ppmarl.arrays import Array
from ppmarl.errors import ConfigError
from ppmarl.nn.actor import Actor
from ppmarl.simulation.simulator import TaskSpec

_SQUEEZE = 16
"""Brings the logarithm of any likely input scaling within the range of a weight's change."""


def check_same_spaces(task: TaskSpec, agents: Sequence[int], what: str, remedy: str) -> None:
    first, *others = (task.agents[agent] for agent in agents)
    for other in others:
        if (first.observation, first.action) != (other.observation, other.action):
            raise ConfigError(
                f"{what} needs agents with the same spaces, and {other.name}'s differ from "
                f"{first.name}'s; {remedy}"
            )


def pack_scaling(actor: Actor) -> Array:
    """What the actor's own observations call for, in a form that can be averaged."""
    shift, scale = actor.moments.shift_and_scale()
    return np.concatenate([np.arcsinh(shift) / _SQUEEZE, np.log(scale) / _SQUEEZE])


def unpack_scaling(actor: Actor, packed: Array) -> None:
    shift, scale = np.split(packed * _SQUEEZE, 2)
    actor.rescale(np.sinh(shift), np.exp(scale))
