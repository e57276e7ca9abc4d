"""What an algorithm declares."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from msgspec import Struct
from torch import nn

from ppmarl.algorithms.budget import SgdSettings, plan_allowances
from ppmarl.algorithms.learner import Learner, Member
from ppmarl.config import (
    Config,
    PrivacySettings,
    RewardSettings,
    RunSettings,
    TeamSettings,
    keys_of,
)
from ppmarl.errors import ConfigError
from ppmarl.nn.architecture import Architecture, NetworkSettings
from ppmarl.nn.optimisers import OptimiserSettings
from ppmarl.privacy.ledger import Allowance
from ppmarl.privacy.modes import MODES, mode_of
from ppmarl.protocol.party import Party
from ppmarl.protocol.session import Session
from ppmarl.protocol.wire import Kinds
from ppmarl.schemes.base import Workload
from ppmarl.simulation.simulator import TaskSpec
from ppmarl.simulation.task import Settings, Task
from ppmarl.simulation.teams import Teams
from ppmarl.team.bounds import global_critic
from ppmarl.team.coordinator import Coordinator
from ppmarl.team.critic_coordinator import CriticCoordinator
from ppmarl.team.critics import CriticSettings
from ppmarl.team.floor import GainSettings
from ppmarl.team.link import Link, OpenLink
from ppmarl.team.secure import SecureLink
from ppmarl.team.signal import on_terms

COMMON_SETTINGS = (RunSettings, RewardSettings, NetworkSettings, OptimiserSettings)
IN_THE_CLEAR = {"scheme": "none", "dp": "none"}
"""For the `fixed` of an algorithm that uses neither encryption nor noise."""


class Disclosures(NamedTuple):
    """What an algorithm sends, and who reads it. The privacy statement is written from these."""

    encrypted: str | None
    """What each agent sends only under the scheme, if it uses one: "values and rewards"."""
    revealed: list[str]
    """A sentence for each thing that some party learns by design."""


class Algorithm(ABC):
    """The defaults make a private algorithm, whose members learn from the team's encrypted sum.

    One needs only `learner` and `rows`, and its own records added to `settings`.
    """

    settings: ClassVar[tuple[type[Struct], ...]] = (*COMMON_SETTINGS, TeamSettings, PrivacySettings)
    """The frozen records that it reads. Their fields are the keys that users may set."""
    fixed: ClassVar[Mapping[str, Any]] = {"recurrent": False}
    """Keys for which it works with one value only."""
    unused: ClassVar[tuple[str, ...]] = ()
    """Keys of its records that it ignores. A user who sets one is told so."""
    consented: ClassVar[tuple[str, ...]] = ()
    """Keys that disclose more once set. A federation's agent accepts only its owner's value."""
    messages: ClassVar[Kinds] = ()
    """Any that it sends beyond the common ones."""
    sums_rewards: ClassVar[bool] = True
    """Its members' rewards are in what teammates read, so they get cover."""
    federates: ClassVar[bool] = True
    controls: ClassVar[Mapping[str, str]] = {}
    """For `compare`, the algorithms that train "alone" and on "pooled" data. A subclass that names
    none gets its own learner with those links."""
    schedules: ClassVar[tuple[str, ...]] = ("decay_updates",)
    """Settings that count updates, and so follow a budget in `steps`."""

    @abstractmethod
    def learner(self, member: Member) -> Learner:
        """One agent's learner."""

    @abstractmethod
    def rows(self, session: Session) -> int:
        """In each exchange."""

    def defaults(self, task: Task, given: Mapping[str, Any]) -> Settings:
        """Those that differ from its records' own. What the user has `given` wins over them."""
        return {}

    def check(self, config: Config, task: TaskSpec) -> None:
        """Raise `ConfigError` for what it cannot do, before anything is written."""
        if mode_of(config).samples_episodes:
            raise ConfigError(
                f"algo {config.run.algo} does not sample episodes as DP-SGD's guarantee needs; "
                "use --algo ppmarl, or --dp reward"
            )

    def ignored(self, config: Config, task: TaskSpec) -> dict[str, str]:
        """The keys that have no effect beside the other settings, each with what it would need."""
        critic, networks, mode = config[CriticSettings], config[NetworkSettings], mode_of(config)
        noised = mode.end_to_end or (mode.budgets_releases and critic.releases)
        needs: dict[str, tuple[Any, ...]] = {
            "dp reward, dp sgd or a learned critic": (noised, *keys_of([PrivacySettings])[1:]),
            "dp sgd": (mode.samples_episodes, *keys_of([SgdSettings])),
            "a learned critic": (critic.learned, "global_lr"),
            "a learned critic or release_loss": (critic.releases, "release_every"),
            "critic quadratic": (critic.critic == "quadratic", "rank"),
            "critic relu": (critic.critic == "relu", "critic_hidden"),
            "ppmarl's own actor": (not networks.actor_module, "actor_init_scale"),
            "ppmarl's own critic": (not networks.critic_module, "critic_init_scale"),
        }
        return {key: need for need, (met, *keys) in needs.items() if not met for key in keys}

    def warm_up_steps(self, config: Config) -> int:
        """In each copy, before the first update."""
        return config.run.steps_per_update

    def rows_held(self, config: Config) -> int:
        """The most rows that an agent holds at once. δ must be small beside their number."""
        return config.run.copies * config.run.steps_per_update

    def allowances(self, config: Config, task: TaskSpec, teams: Teams) -> dict[str, Allowance]:
        """The privacy that each agent may spend, by mechanism."""
        return plan_allowances(
            config, teams, self.rows_held(config), finite_data=task.logged_steps > 0
        )

    def workload(self, session: Session, members: int) -> Workload:
        """All that a team of this size will ask of its key."""
        return global_critic(session, members).workload(self.rows(session))

    def link(self, party: Party, session: Session, index: int) -> Link:
        """One agent's link to its team. By default, it sums under the scheme."""
        return SecureLink(
            party, session, index, self.workload(session, len(session.team_of(index)))
        )

    def coordinator(self, session: Session) -> Coordinator | None:
        """The party that serves those links, or None if they need none."""
        return CriticCoordinator(session, self.workloads(session))

    def workloads(self, session: Session) -> list[Workload]:
        return [self.workload(session, len(team)) for team in session.teams]

    def disclosures(self, session: Session) -> Disclosures:
        """Override it if the learner sums anything but its terms of the TD error."""
        return Disclosures("q-values and rewards", [*on_terms(session), *self.shares(session)])

    def shares(self, session: Session) -> list[str]:
        """What agents show each other under any link, a sentence for each."""
        return []

    def reads_uploads(self, session: Session) -> bool:
        """Its coordinator compares the members' vectors, so that no range need be checked."""
        return False

    def first_twin(self, session: Session, index: int) -> int:
        """The first agent whose networks start with the same weights as this one's."""
        return index

    def allows_latecomers(self, session: Session) -> bool:
        """An agent that was away can take part again with the networks that it has."""
        return True

    def sampled_scoring(self, config: Config, task: TaskSpec) -> tuple[bool, ...]:
        """For each way to score a policy, whether its choices are drawn. The better one counts."""
        return (False,)

    def actor_network(
        self, architecture: Architecture, task: TaskSpec, team: tuple[int, ...], index: int
    ) -> nn.Module:
        """An untrained actor, for a stored policy's weights."""
        return architecture.actor(task.agents[index])


class Gainful(Algorithm):
    """Its learner can value a member's own return, and so keep a floor. It lists `GainSettings`."""

    def own_values(self, task: Task, given: Mapping[str, Any], *, wanted: bool = True) -> Settings:
        """Not on logs, where a critic would learn each raw reward by heart, and so uncover it."""
        shared = given.get("shared_reward", task.shared_reward) or task.spec.logged_steps
        sampled = MODES.get(str(given.get("dp")), MODES["none"]).samples_episodes
        learned = given.get("critic", "sum") != "sum"
        return {"own_values": wanted and not (shared or sampled or learned)}

    def check_gains(self, config: Config, task: TaskSpec) -> None:
        gains = config[GainSettings]
        wanted = ["objective no_loss"] * (gains.objective == "no_loss")
        wanted += ["a currency"] * bool(gains.currency)
        learned, sampled = config[CriticSettings].learned, mode_of(config).samples_episodes
        obstacles = {
            "a simulator, not logs": task.logged_steps > 0,
            "rewards that are the members' own, and these are shared": config.rewards.shared_reward,
            "the sum critic, as a learned one gives one joint error": learned,
            "another dp than sgd, which allows no statistic of the rewards": sampled,
        }
        for need in (x for x, found in obstacles.items() if found and (wanted or gains.own_values)):
            raise ConfigError(f"{(wanted or ['own_values'])[0]} needs {need}")
        if wanted and not gains.own_values:
            raise ConfigError(f"{wanted[0]} needs own_values")


class Alone(Algorithm):
    """Put first among an algorithm's bases, it makes the control in which nobody sends anything."""

    sums_rewards = federates = False

    def link(self, party: Party, session: Session, index: int) -> Link:
        return Link(party, session, index)

    def coordinator(self, session: Session) -> None:
        return None

    def disclosures(self, session: Session) -> Disclosures:
        alone = "Agents send nothing to each other or to a coordinator, so no mechanism is applied."
        return Disclosures(None, self.shares(session) or [alone])


class Pooled(Alone):
    """Likewise, the control in which teammates show each other everything."""

    def link(self, party: Party, session: Session, index: int) -> Link:
        return OpenLink(party, session, index)

    def disclosures(self, session: Session) -> Disclosures:
        pooled = "Teammates read each other's observations, rewards and values."
        return Disclosures(None, [pooled, *self.shares(session)])
