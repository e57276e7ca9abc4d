"""The three algorithms that have PPO's learner: private, alone, and on pooled data."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import nn

from ppmarl.algorithms.algorithm import (
    COMMON_SETTINGS,
    IN_THE_CLEAR,
    Algorithm,
    Alone,
    Gainful,
    Pooled,
)
from ppmarl.algorithms.defaults import is_continuous, on_policy_defaults
from ppmarl.algorithms.learner import Learner, Member
from ppmarl.algorithms.ppo import LOG_STD, PpoLearner, PpoSettings
from ppmarl.algorithms.sharing import check_same_spaces
from ppmarl.config import Config
from ppmarl.errors import ConfigError
from ppmarl.nn.architecture import Architecture
from ppmarl.nn.heads import make_head
from ppmarl.privacy.modes import mode_of
from ppmarl.protocol.session import Session
from ppmarl.simulation.simulator import TaskSpec
from ppmarl.simulation.task import Settings, Task
from ppmarl.team.critics import CriticSettings
from ppmarl.team.floor import GainSettings

_WARM_UP_STEPS = 8


class PPO(Gainful):
    """Private PPO. A variant names its own subclass of `PpoLearner` as `learner_class`."""

    learner_class: ClassVar[type[PpoLearner]] = PpoLearner
    settings = (*Algorithm.settings, CriticSettings, GainSettings, PpoSettings)
    fixed: ClassVar[Mapping[str, Any]] = {}
    consented = ("share_weights",)
    controls: ClassVar[Mapping[str, str]] = {"alone": "ippo", "pooled": "mappo"}

    def defaults(self, task: Task, given: Mapping[str, Any]) -> Settings:
        return on_policy_defaults(task, given) | self.own_values(task, given)

    def check(self, config: Config, task: TaskSpec) -> None:
        if task.logged_steps:
            raise ConfigError(
                f"algo {config.run.algo} learns only from what its current policy plays, so it "
                "cannot train on logs; use --algo ppmarl"
            )
        if mode_of(config).samples_episodes:
            raise ConfigError(
                "dp sgd cannot train PPO: it takes many steps on every episode, with no sampling "
                "to hide behind, and standardises each advantage by all the others; use "
                "--algo ppmarl, or --dp reward"
            )
        self.check_gains(config, task)
        listed = [name for group in config[PpoSettings].share_weights for name in group]
        if not set(listed) <= set(task.names) or len(set(listed)) < len(listed):
            raise ConfigError(
                f"share_weights may list each of {task.names} once, and it lists {listed}"
            )

    def rows(self, session: Session) -> int:
        return self.rows_held(session.config)

    def warm_up_steps(self, config: Config) -> int:
        return min(config.run.steps_per_update, _WARM_UP_STEPS)

    def _twins(self, session: Session, index: int) -> tuple[int, ...]:
        names, groups = session.task.names, session.config[PpoSettings].share_weights
        group = next((group for group in groups if names[index] in group), [names[index]])
        return tuple(sorted(map(names.index, group)))

    def first_twin(self, session: Session, index: int) -> int:
        return self._twins(session, index)[0]

    def actor_network(
        self, architecture: Architecture, task: TaskSpec, team: tuple[int, ...], index: int
    ) -> nn.Module:
        spec = task.agents[index]
        network, width = architecture.actor(spec), make_head(spec.action).spread_width
        network.register_parameter(LOG_STD, nn.Parameter(torch.zeros(width)))
        return network

    def learner(self, member: Member) -> Learner:
        session, index = member.session, member.index
        twins, team = self._twins(session, index), session.team_of(index)
        check_same_spaces(session.task, twins, "share_weights", "list them apart")
        if not set(twins) <= set(team):
            raise ConfigError("agents that share weights must be in one team")
        network = self.actor_network(member.architecture, session.task, team, index)
        network.get_parameter(LOG_STD).detach().fill_(
            math.log(member.config[PpoSettings].initial_std)
        )
        return self.learner_class(member, network, twins)

    def sampled_scoring(self, config: Config, task: TaskSpec) -> tuple[bool, ...]:
        ways = {"greedy": (False,), "sampled": (True,), "better": (False, True)}
        return ways["greedy" if is_continuous(task) else config[PpoSettings].scoring]

    def shares(self, session: Session) -> list[str]:
        sharing = "Agents that share weights read each other's networks and input scaling."
        return [sharing] * bool(session.config[PpoSettings].share_weights)

    def ignored(self, config: Config, task: TaskSpec) -> dict[str, str]:
        keys = super().ignored(config, task)
        if is_continuous(task):
            keys["scoring"] = "a discrete action"
        if not any(make_head(agent.action).spread_width for agent in task.agents):
            keys["initial_std"] = "a continuous action"
        return keys


class IPPO(Alone, PPO):
    settings = (*COMMON_SETTINGS, PpoSettings)
    fixed: ClassVar = {**PPO.fixed, **IN_THE_CLEAR}


class MAPPO(Pooled, IPPO):
    pass
