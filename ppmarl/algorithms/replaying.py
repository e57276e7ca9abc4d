"""What every off-policy learner shares: exploration, replay, and their settings and defaults."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any

import psutil
from msgspec import Meta, Struct
from torch import Tensor, nn

from ppmarl.algorithms.algorithm import Algorithm
from ppmarl.algorithms.budget import SgdSettings, episode_sampling
from ppmarl.algorithms.defaults import off_policy_defaults
from ppmarl.algorithms.learner import Learner, Losses, Member
from ppmarl.arrays import State
from ppmarl.buffers.episodes import EpisodeMemory
from ppmarl.buffers.replay import Memory, ReplayMemory, ReplaySettings
from ppmarl.buffers.rollout import Rollout, Transitions, row_bytes
from ppmarl.config import Amount, Config, Count, Positive, RunSettings, Share, Small, keys_of
from ppmarl.errors import ConfigError
from ppmarl.privacy.modes import mode_of
from ppmarl.protocol.party import Script
from ppmarl.protocol.session import Session
from ppmarl.simulation.simulator import TaskSpec
from ppmarl.simulation.task import Settings, Task
from ppmarl.team.critics import CriticSettings

_VOTE_EVERY = 25


class OffPolicySettings(Struct, frozen=True, kw_only=True):
    """How an off-policy learner explores, and what it does with each sample."""

    local_steps: Small = 8
    local_epochs: Small = 1
    actor_delay: Annotated[int, Meta(ge=0, le=10**9)] = 0
    actor_every: Small = 4
    error_gain: Positive = 1.0
    target_rate: Share = 0.2
    exploration: Amount = 0.3
    exploration_updates: Count = 100
    action_penalty: Amount = 1e-3
    imitation: Amount = 0.0

    def exploration_level(self, update: int) -> float:
        """The warm-up draws uniformly."""
        early = 1.2 * max(1 - update / self.exploration_updates, 0)
        return self.exploration + early if update else math.inf

    def actor_steps(self, local_step: int) -> bool:
        return (local_step + 1) % self.actor_every == 0


class ReplayLearner(Learner):
    """An off-policy learner, with its `memory` and `settings`. A subclass writes `learn`."""

    def __init__(self, member: Member, network: nn.Module) -> None:
        super().__init__(member, network)
        self.settings, privacy = self.config[OffPolicySettings], member.privacy
        self.memory: Memory = (
            EpisodeMemory(member.spec, privacy.sampling, privacy.ledger)
            if privacy.sampling
            else ReplayMemory(
                member.spec, self.config[ReplaySettings], self.config.rewards.discount
            )
        )

    def explore(self, outputs: Tensor, mask: Tensor, update: int) -> tuple[Tensor, Tensor]:
        floor, settings = self.member.signal.floor, self.settings
        if floor.until:  # A floor and a score must be measured under the same exploration.
            update *= max(math.ceil(2 * settings.exploration_updates / floor.until), 1)
        level = settings.exploration_level(update)
        action = self.actor.head.explore(outputs, mask, level, self.member.rng)
        return action, action

    def observe(self, rollout: Rollout) -> None:
        self.memory.add(rollout)
        self.standardise(rollout.rows)

    def forget(self) -> None:
        super().forget()
        self.memory.forget()

    def update(self, update: int) -> Script[Losses]:
        if not self.scale.voted or update % _VOTE_EVERY == 1:
            yield from self.agree_on_scale(self.memory.stored())
        with self.member.learning:
            rows = self.memory.sample(self.link.sampling_secret, update)
        return (yield from self.learn(rows, update))

    def agree_on_scale(self, rows: Transitions) -> Script[None]:
        yield from self.scale.agree(self.link, rows)

    @abstractmethod
    def learn(self, rows: Transitions, update: int) -> Script[Losses]:
        """From a sample that holds the same rows as each teammate's."""

    def state_dict(self) -> State:
        return super().state_dict() | {"memory": self.memory.state_dict()}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.memory.load_state_dict(state["memory"])


class ReplayAlgorithm(Algorithm):
    """Its subclasses get the same defaults on a task, so that each is a control for the others."""

    schedules = ("decay_updates", "exploration_updates")

    def defaults(self, task: Task, given: Mapping[str, Any]) -> Settings:
        usual = Config([RunSettings, ReplaySettings, OffPolicySettings], {}).flat()
        return off_policy_defaults(task, {**given, **self.fixed}, usual)

    def ignored(self, config: Config, task: TaskSpec) -> dict[str, str]:
        sampled = keys_of([ReplaySettings]) if mode_of(config).samples_episodes else []
        return super().ignored(config, task) | dict.fromkeys(sampled, "another dp than sgd")

    def rows(self, session: Session) -> int:
        if sampling := episode_sampling(session.config, session.allowances):
            return sampling.capacity * sampling.steps
        return session.config[ReplaySettings].rows

    def rows_held(self, config: Config) -> int:
        return config[ReplaySettings].memory_rows

    def warm_up_steps(self, config: Config) -> int:
        """Of random play: enough for a first sample, and at least an episode."""
        copies, episode = config.run.copies, config.rewards.episode_steps or 1
        if mode_of(config).samples_episodes:
            return math.ceil(config[SgdSettings].memory_episodes / copies) * episode
        return max(math.ceil(config[ReplaySettings].rows / copies), episode)

    def check(self, config: Config, task: TaskSpec) -> None:
        own, replay, mode = config[OffPolicySettings], config[ReplaySettings], mode_of(config)
        if not own.actor_every <= own.local_steps <= replay.rows:
            raise ConfigError(
                "need actor_every <= local_steps <= rows, got "
                f"{own.actor_every}, {own.local_steps} and {replay.rows}"
            )
        if replay.lookahead > 1 and task.logged_steps:
            raise ConfigError("lookahead needs a simulator, not logs; leave lookahead out")
        if replay.lookahead > 1 and (config[CriticSettings].releases or mode.end_to_end):
            # A step would be in several sampled rows, where the noise is sized for one.
            raise ConfigError(
                "lookahead needs the sum critic, with no release_loss, and neither dp reward nor "
                "dp sgd; leave lookahead out"
            )
        key, rows = "memory_rows", replay.memory_rows
        if mode.samples_episodes:
            _check_dp_sgd(config)
            key = "memory_episodes"
            rows = config[SgdSettings].memory_episodes * (config.rewards.episode_steps or 1)
        needed, there = rows * sum(map(row_bytes, task.agents)), psutil.virtual_memory().total
        if needed > there:
            raise ConfigError(
                f"{key} asks for {needed / 1e9:,.1f} GB of replay memory, and this machine has "
                f"{there / 1e9:,.1f} GB; lower it"
            )

    def allows_latecomers(self, session: Session) -> bool:
        """DP-SGD's episodes age by a count that an agent who was away has not kept up."""
        return not session.mode.samples_episodes


def _check_dp_sgd(config: Config) -> None:
    if config.privacy.mechanism != "gaussian":
        raise ConfigError("dp sgd is accounted for Gaussian noise only; leave mechanism out")
    for key in ("local_steps", "local_epochs"):
        if getattr(config[OffPolicySettings], key) != 1:
            raise ConfigError(f"dp sgd accounts for one step a sample, so {key} must be 1")
