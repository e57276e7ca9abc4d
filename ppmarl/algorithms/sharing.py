"""Keeping several agents' networks alike."""

from collections.abc import Sequence

import numpy as np

from ppmarl.algorithms.learner import Learner
from ppmarl.arrays import Array
from ppmarl.errors import ConfigError
from ppmarl.nn.actor import Actor, to_array
from ppmarl.protocol.party import Script
from ppmarl.simulation.simulator import TaskSpec
from ppmarl.team.link import gather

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


def average_weights(learner: Learner, twins: Sequence[int]) -> Script[None]:
    """Give those of `twins` who are present the mean of their weights, and of their scaling."""
    link, networks = learner.link, learner.networks()
    if len(present := [agent for agent in twins if agent not in link.party.absent]) < 2:
        return
    own = np.concatenate([*(to_array(x.weights) for x in networks), pack_scaling(learner.actor)])
    mean = np.mean((yield from gather(link, own, dict.fromkeys(present, own.shape))), axis=0)
    *parts, scaling = np.split(mean, np.cumsum([len(x.weights) for x in networks]))
    for network, part in zip(networks, parts, strict=True):
        network.weights.copy_(learner.actor.tensor(part))
    unpack_scaling(learner.actor, scaling)
