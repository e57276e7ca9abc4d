"""What an algorithm's learner is given, and what it must do: act, observe and update."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ppmarl.algorithms.mechanisms import Mechanisms
from ppmarl.arrays import Array, State
from ppmarl.buffers.rollout import Batch, Rollout, Transitions
from ppmarl.config import Config
from ppmarl.nn.actor import Actor
from ppmarl.nn.architecture import Architecture
from ppmarl.nn.optimisers import OptimiserSettings
from ppmarl.nn.trainable import Trainable
from ppmarl.protocol.party import Script
from ppmarl.protocol.session import Session
from ppmarl.simulation.spaces import AgentSpec
from ppmarl.team.link import Link
from ppmarl.team.signal import TeamSignal

Losses = dict[str, float]
"""By name, for the agent's own metrics."""


@dataclass(frozen=True)
class Member:
    """One agent's place in a run."""

    session: Session
    index: int
    link: Link
    signal: TeamSignal
    privacy: Mechanisms
    architecture: Architecture
    rng: np.random.Generator
    """For exploration. Nobody else can repeat it, unless the run protects nothing."""

    @property
    def config(self) -> Config:
        return self.session.config

    @property
    def spec(self) -> AgentSpec:
        return self.session.task.agents[self.index]

    @property
    def learning(self) -> AbstractContextManager[object]:
        """Enter it around work on networks, so that the summary can time the exchange apart."""
        return self.link.party.learning


class Learner(ABC):
    """The base holds the actor. `update` is a generator: it waits for the team by `yield from`."""

    def __init__(self, member: Member, network: nn.Module) -> None:
        self.member, self.link, self.config = member, member.link, member.config
        self.rates = member.config[OptimiserSettings]
        self.actor = Actor(member.spec, network).to(member.config.run.device)
        self.feature_width = member.architecture.feature_width(member.spec)
        self.policy = member.privacy.trainable(network, [self.feature_width])
        """The actor's network, with its optimiser and target."""
        self.scale = member.signal.scale

    @abstractmethod
    def explore(self, outputs: Tensor, mask: Tensor, update: int) -> tuple[Tensor, Tensor]:
        """From the actor's outputs to what is stored as the action, and the action to take.

        `update` is the number of updates so far, so 0 is the warm-up.
        """

    def consult(self, outputs: Tensor) -> Script[Tensor]:
        """For a learner whose agents must talk in order to act."""
        yield from ()
        return outputs

    def reward(self, rollout: Rollout) -> Array:
        """What to learn from in place of the task's rewards, [steps, copies]. Noise comes after."""
        return rollout.steps.reward

    @abstractmethod
    def observe(self, rollout: Rollout) -> None:
        """Take the steps since the last update. Their rewards already carry any noise."""

    @abstractmethod
    def update(self, update: int) -> Script[Losses]:
        """One round with the team. Every member must ask its link for the same things in turn."""

    def forget(self) -> None:
        """The team has changed. Drop every row, as two sums of one would give away a member."""
        self.scale.voted = self.scale.settled = False

    def networks(self) -> list[Trainable]:
        """All that it trains. The run stops if any of them diverges."""
        return [self.policy]

    def batch(self, rows: Transitions) -> Batch:
        """The rows as tensors, with their observations scaled."""
        actor = self.actor
        return Batch(
            *actor.split(actor.tensor(rows.observation)),
            actor.tensor(rows.action),
            *actor.split(actor.tensor(rows.next_observation)),
            actor.tensor(rows.present[:, None]),
            actor.tensor(rows.continuing[:, None]),
        )

    def standardise(self, rows: Transitions) -> None:
        """Scale the inputs by these observations too. DP-SGD keeps to the declared bounds."""
        if not (self.member.privacy.sampling or self.scale.frozen):
            seen: Array = rows.observation
            self.actor.standardise(seen if rows.present.all() else seen[rows.present])

    def state_dict(self) -> State:
        """For a checkpoint: arrays and plain values, in nested dicts."""
        return {
            "policy": self.policy.state_dict(),
            "shift": self.actor.shift.numpy(force=True),
            "scale": self.actor.scale.numpy(force=True),
            "clamps": self.actor.clamps,
            "moments": self.actor.moments.state_dict(),
            "rewards": self.scale.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        self.policy.load_state_dict(state["policy"])
        self.actor.rescale(state["shift"], state["scale"])
        self.actor.clamps = state["clamps"]
        self.actor.moments.load_state_dict(state["moments"])
        self.scale.load_state_dict(state["rewards"])


def mean_of(losses: Tensor) -> float:
    with torch.no_grad():
        return float(losses.mean())
