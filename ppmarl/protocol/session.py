"""What all parties agree on before a run: public facts only, and nothing about anyone's data."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppmarl.buffers.replay import EpisodeSampling
from ppmarl.config import Config
from ppmarl.privacy.ledger import Allowance
from ppmarl.robust import Aggregator, quorum_size
from ppmarl.schemes.base import Scheme, Term, Workload
from ppmarl.simulation.simulator import TaskSpec
from ppmarl.simulation.teams import Teams
from ppmarl.team.critics import GlobalCritic, Shape, make_critic
from ppmarl.team.reward_scale import VALUE_RANGE

LARGEST_MODEL_CHANGE = 4.0
"""Federated averaging cuts each weight's change between two averages to this."""
FEWEST_MEMBERS = 3
"""Among fewer, a member could subtract its own term from a sum and read the other's."""
_TEAM_VALUE_BOUND = 8.0
_LEAST_Q_BOUND = 2.0
_REWARD_BOUND = 8.0
_NOISE_TAIL = 8
_RESCALE_EVERY = 25


def agent_index(address: str) -> int:
    return int(address.removeprefix("agent_"))


def agent_address(index: int) -> str:
    """Agents' own names can be anything, so parties and folders go by position."""
    return f"agent_{index}"


@dataclass(frozen=True)
class Session:
    config: Config
    task: TaskSpec
    teams: Teams
    scheme: Scheme
    allowances: dict[str, Allowance]
    sampling: EpisodeSampling | None = None
    aggregators: tuple[Aggregator, ...] = ()
    """One for each team, where `fedavg` uses anything but the mean."""

    @cached_property
    def addresses(self) -> list[str]:
        return [agent_address(index) for index in range(len(self.task.agents))]

    @property
    def rows(self) -> int:
        return self.sampling.capacity * self.sampling.steps if self.sampling else self.config.rows

    @property
    def warm_up_steps(self) -> int:
        """Of random play in each copy: enough for a first sample, and at least an episode."""
        config, episode = self.config, self.config.episode_steps or 1
        if self.sampling:
            return math.ceil(config.memory_episodes / config.copies) * episode
        return max(math.ceil(config.rows / config.copies), episode)

    @property
    def repeatable(self) -> bool:
        """With nothing to protect, the seed may choose the rows too."""
        return not self.scheme.security_bits and self.config.dp == "none"

    @cached_property
    def reward_bound(self) -> float:
        """Noised rewards get room for their tails, since cutting those would bias them."""
        if (allowance := self.allowances.get("reward")) is None:
            return _REWARD_BOUND
        half_widths = 1 + 2 * _NOISE_TAIL * allowance.mechanism.multiplier
        largest = VALUE_RANGE * (1 - self.config.discount) * half_widths
        return _REWARD_BOUND + math.ceil(largest * max(map(len, self.teams)))

    def team_of(self, agent: int) -> tuple[int, ...]:
        return next(team for team in self.teams if agent in team)

    @property
    def allows_latecomers(self) -> bool:
        """DP-SGD's episodes and `fedavg`'s average cannot be rebuilt by an agent that was away."""
        return self.config.algo == "ppmarl" and self.sampling is None

    def too_few(self, absent: Collection[int]) -> bool:
        """A team that was smaller from the start agreed to that, but may lose nobody."""
        return any(
            len(set(team) - set(absent)) < min(len(team), FEWEST_MEMBERS) for team in self.teams
        )

    def quorum(self, team: tuple[int, ...]) -> int:
        """How many accusers quarantine a member."""
        tolerate = self.config.tolerate
        return quorum_size(len(team), (len(team) - 1) // 2 if tolerate is None else tolerate)

    def critic(self, agents: int) -> GlobalCritic:
        config = self.config
        shape = Shape(agents, config.q_size, q_bound(agents), self.reward_bound, config.discount)
        return make_critic(config.critic, shape, rank=config.rank, hidden=config.critic_hidden)

    def workload(self, agents: int) -> Workload:
        if self.config.algo == "ppmarl":
            return self.critic(agents).workload(self.rows)
        return Workload(LARGEST_MODEL_CHANGE, (Term(agents * LARGEST_MODEL_CHANGE),), self.rows)

    def rescale_due(self, round_id: int) -> bool:
        return self.config.reward_range is None and round_id % _RESCALE_EVERY == 1

    def release_due(self, round_id: int) -> bool:
        return self.config.releases_anything and round_id % self.config.release_every == 0

    def seed(self, *purpose: int) -> int:
        """For networks and exploration; never for keys, masks or noise."""
        sequence = np.random.SeedSequence(self.config.seed, spawn_key=purpose)
        return int(sequence.generate_state(1, np.uint64)[0] >> np.uint64(1))


def q_bound(agents: int) -> float:
    return max(_TEAM_VALUE_BOUND / agents, _LEAST_Q_BOUND)
