"""Algorithms, and all that a package needs to add one of its own."""

from ppmarl.algorithms.algorithm import IN_THE_CLEAR, Algorithm, Alone, Disclosures
from ppmarl.algorithms.critic import LocalCritic
from ppmarl.algorithms.learner import Learner, Losses, Member
from ppmarl.algorithms.on_policy import PPO
from ppmarl.algorithms.ppo import PpoLearner, PpoSettings
from ppmarl.algorithms.replaying import OffPolicySettings, ReplayAlgorithm, ReplayLearner
from ppmarl.buffers.replay import ReplayMemory, ReplaySettings
from ppmarl.buffers.rollout import Batch, Rollout, Transitions
from ppmarl.config import Config
from ppmarl.errors import ConfigError
from ppmarl.nn.architecture import NetworkSettings
from ppmarl.nn.optimisers import OptimiserSettings
from ppmarl.nn.trainable import Trainable
from ppmarl.protocol.party import Script
from ppmarl.protocol.session import Session
from ppmarl.simulation.simulator import TaskSpec
from ppmarl.team.link import Link
from ppmarl.team.signal import TeamSignal

__all__ = [
    "IN_THE_CLEAR",
    "PPO",
    "Algorithm",
    "Alone",
    "Batch",
    "Config",
    "ConfigError",
    "Disclosures",
    "Learner",
    "Link",
    "LocalCritic",
    "Losses",
    "Member",
    "NetworkSettings",
    "OffPolicySettings",
    "OptimiserSettings",
    "PpoLearner",
    "PpoSettings",
    "ReplayAlgorithm",
    "ReplayLearner",
    "ReplayMemory",
    "ReplaySettings",
    "Rollout",
    "Script",
    "Session",
    "TaskSpec",
    "TeamSignal",
    "Trainable",
    "Transitions",
]
