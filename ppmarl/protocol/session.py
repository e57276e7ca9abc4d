"""What all parties agree on before a run: public facts only, and nothing about anyone's data."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ppmarl import randomness
from ppmarl.config import Config
from ppmarl.privacy.ledger import Allowance
from ppmarl.privacy.modes import Mode, mode_of
from ppmarl.protocol.messages import MESSAGES
from ppmarl.protocol.wire import Kinds
from ppmarl.robust import quorum_size
from ppmarl.schemes.base import Scheme
from ppmarl.simulation.simulator import TaskSpec
from ppmarl.simulation.teams import Teams

FEWEST_MEMBERS = 3
"""Among fewer, a member could subtract its own term from a sum and read the other's."""


def most_liars(seats: int) -> int:
    """The most that leave an honest majority."""
    return (seats - 1) // 2


def safe_size(seats: int) -> int:
    """The smallest part of a team that holds two honest members, whoever is left out."""
    return min(max(most_liars(seats) + 2, FEWEST_MEMBERS), seats)


def agent_index(address: str) -> int:
    return int(address.removeprefix("agent_"))


def agent_address(index: int) -> str:
    """Agents' own names can be anything, so parties and folders go by position."""
    return f"agent_{index}"


@dataclass(frozen=True)
class Session:
    """What every party knows: the run's settings, the task's spaces, the teams and the scheme."""

    config: Config
    task: TaskSpec
    teams: Teams
    scheme: Scheme
    allowances: dict[str, Allowance]
    messages: Kinds = MESSAGES
    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """Settings that were given in Python as functions. Only their names are stored or sent."""
    family: Any = None
    """The task's own `NetworkFamily`, if the run uses one."""

    @cached_property
    def addresses(self) -> list[str]:
        return [agent_address(index) for index in range(len(self.task.agents))]

    @property
    def mode(self) -> Mode:
        return mode_of(self.config)

    @property
    def repeatable(self) -> bool:
        """With nothing to protect, the seed may choose the episodes, exploration and rows."""
        return not self.scheme.security_bits and not self.mode.has_noise

    @property
    def most_samples(self) -> int | None:
        """What DP-SGD can spend in all, where no new episodes arrive."""
        allowance = self.allowances.get("sgd")
        return allowance.limit if allowance and not allowance.rolling else None

    def team_of(self, agent: int) -> tuple[int, ...]:
        """The indices of the agents in this one's team, its own included."""
        return next(team for team in self.teams if agent in team)

    def least_members(self, team: tuple[int, ...], liars: Collection[int] = ()) -> int:
        """Of a team, the fewest among whom this party goes on, now that `liars` are out.

        A team that was small from the start agreed to that, but may lose nobody. Nor may one that
        trains on logs: it has no other rows than those summed with the leaver.
        """
        if self.task.logged_steps:
            return len(team)
        least = self.config.team.min_members or safe_size(len(team)) - len({*team} & {*liars})
        return min(max(least, FEWEST_MEMBERS), len(team))

    def too_few(self, absent: Collection[int], liars: Collection[int] = ()) -> bool:
        return any(
            len(set(team) - set(absent)) < self.least_members(team, liars) for team in self.teams
        )

    def quorum(self, team: tuple[int, ...]) -> int:
        """How many accusers quarantine a member."""
        tolerate = self.config.team.tolerate
        return quorum_size(len(team), most_liars(len(team)) if tolerate is None else tolerate)

    def seed(self, *purpose: int) -> int:
        """Public, so only for what anyone may know, such as the first weights."""
        sequence = np.random.SeedSequence(self.config.run.seed, spawn_key=purpose)
        return int(sequence.generate_state(1, np.uint64)[0] >> np.uint64(1))

    def private_seed(self, *purpose: int) -> int:
        """From the operating system, unless the run protects nothing."""
        return self.seed(*purpose) if self.repeatable else int.from_bytes(randomness.secret())
