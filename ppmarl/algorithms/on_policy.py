"""The three algorithms that have PPO's learner: private, alone, and on pooled data."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import nn

from ppmarl.algorithms.algorithm import COMMON_SETTINGS, IN_THE_CLEAR, Algorithm, Alone, Disclosures
from ppmarl.algorithms.learner import Learner, Member
from ppmarl.algorithms.ppo import LOG_STD, PpoLearner
from ppmarl.algorithms.ppo_settings import PpoSettings, on_policy_defaults
from ppmarl.algorithms.presets import is_continuous
from ppmarl.algorithms.sharing import check_same_spaces
from ppmarl.config import Config
from ppmarl.errors import ConfigError
from ppmarl.nn.architecture import Architecture
from ppmarl.nn.heads import make_head
from ppmarl.protocol.party import Party
from ppmarl.protocol.session import Session
from ppmarl.simulation.simulator import TaskSpec
from ppmarl.simulation.task import Settings, Task
from ppmarl.team.critics import CriticSettings
from ppmarl.team.link import Link, OpenLink

_WARM_UP_STEPS = 8


class PPO(Algorithm):
    settings = (*Algorithm.settings, CriticSettings, PpoSettings)
    fixed: ClassVar[Mapping[str, Any]] = {}
    consented = ("share_weights",)
    controls: ClassVar[Mapping[str, str]] = {"alone": "ippo", "pooled": "mappo"}

    def defaults(self, task: Task, given: Mapping[str, Any]) -> Settings:
        return on_policy_defaults(task, given)

    def check(self, config: Config, task: TaskSpec) -> None:
        if task.logged_steps:
            raise ConfigError(
                f"algo {config.run.algo} learns only from what its current policy plays, so it "
                "cannot train on logs; use --algo ppmarl"
            )
        if config.privacy.dp == "sgd":
            raise ConfigError(
                "dp sgd cannot train PPO: it takes many steps on every episode, with no sampling "
                "to hide behind, and standardises each advantage by all the others; use "
                "--algo ppmarl, or --dp reward"
            )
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
        return PpoLearner(member, network, twins)

    def sampled_scoring(self, config: Config, task: TaskSpec) -> tuple[bool, ...]:
        ways = {"greedy": (False,), "sampled": (True,), "better": (False, True)}
        return ways["greedy" if is_continuous(task) else config[PpoSettings].scoring]

    def disclosures(self, session: Session) -> Disclosures:
        return self._with_sharing(session, super().disclosures(session))

    def _with_sharing(self, session: Session, disclosures: Disclosures) -> Disclosures:
        if session.config[PpoSettings].share_weights:
            disclosures.revealed.append(
                "Agents that share weights read each other's networks and input scaling."
            )
        return disclosures


class IPPO(Alone, PPO):
    settings = (*COMMON_SETTINGS, PpoSettings)
    fixed: ClassVar = {**PPO.fixed, **IN_THE_CLEAR}

    def disclosures(self, session: Session) -> Disclosures:
        if session.config[PpoSettings].share_weights:
            return self._with_sharing(session, Disclosures(None, []))
        return super().disclosures(session)


class MAPPO(IPPO):
    def link(self, party: Party, session: Session, index: int) -> Link:
        return OpenLink(party, session, index)

    def disclosures(self, session: Session) -> Disclosures:
        pooled = "Teammates read each other's observations, rewards and values."
        return self._with_sharing(session, Disclosures(None, [pooled]))
