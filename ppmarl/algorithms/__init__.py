"""Algorithms, and all that a package needs to add one of its own."""

from ppmarl.algorithms.algorithm import Algorithm, Disclosures
from ppmarl.algorithms.critic import LocalCritic
from ppmarl.algorithms.learner import Learner, Losses, Member
from ppmarl.buffers.replay import ReplayMemory, ReplaySettings
from ppmarl.buffers.rollout import Batch, Rollout, Transitions
from ppmarl.nn.architecture import NetworkSettings
from ppmarl.nn.optimisers import OptimiserSettings
from ppmarl.protocol.party import Script
from ppmarl.team.link import Link

__all__ = [
    "Algorithm",
    "Batch",
    "Disclosures",
    "Learner",
    "Link",
    "LocalCritic",
    "Losses",
    "Member",
    "NetworkSettings",
    "OptimiserSettings",
    "ReplayMemory",
    "ReplaySettings",
    "Rollout",
    "Script",
    "Transitions",
]
