"""FedQ: Q-learning in which each agent's head reads its teammates' action values."""

from typing import ClassVar, cast

from torch import Tensor, nn

from ppmarl.algorithms.algorithm import IN_THE_CLEAR, Algorithm, Disclosures
from ppmarl.algorithms.critic import VALUE_GAIN
from ppmarl.algorithms.learner import Learner, Losses, Member, mean_of
from ppmarl.algorithms.off_policy import REPLAY_SETTINGS
from ppmarl.algorithms.replaying import ReplayAlgorithm, ReplayLearner
from ppmarl.buffers.rollout import Transitions
from ppmarl.config import Config
from ppmarl.errors import ConfigError
from ppmarl.nn.actor import to_array
from ppmarl.nn.architecture import Architecture
from ppmarl.nn.networks import FederatedQ
from ppmarl.protocol.party import Party, Script
from ppmarl.protocol.session import Session
from ppmarl.simulation.simulator import TaskSpec
from ppmarl.team.link import Link, OpenLink, gather


class FedQLearner(ReplayLearner):
    def _combined(self, network: nn.Module, own: Tensor) -> Script[Tensor]:
        """Trade local action values with the teammates, and apply this agent's head to them all."""
        agents, link = self.member.session.task.agents, self.link
        shapes: dict[int, tuple[int, ...]] = {
            x: (len(own), agents[x].action.width) for x in link.seats if x != link.index
        }
        others = yield from gather(link, to_array(own), shapes)
        return cast(FederatedQ, network).combine(own, [self.actor.tensor(x) for x in others])

    def consult(self, outputs: Tensor) -> Script[Tensor]:
        return (yield from self._combined(self.policy.module, outputs)).detach()

    def learn(self, rows: Transitions, update: int) -> Script[Losses]:
        settings, network, batch = self.settings, self.policy, self.batch(rows)
        rewards = yield from self.link.sum(self.scale.apply(rows).astype("<f4"), bound=1.0)
        ahead = yield from self._combined(network.target, network.target(batch.next_features))
        best = (ahead * self.actor.head.greedy(ahead, batch.next_mask)).sum(dim=-1, keepdim=True)
        goal = self.actor.tensor(rewards[:, None] / len(self.link.seats))
        goal = goal + self.config.rewards.discount * batch.continuing * VALUE_GAIN * best
        parts = zip(
            batch.split(settings.local_steps), goal.tensor_split(settings.local_steps), strict=True
        )
        for part, part_goal in list(parts) * settings.local_epochs:
            values = yield from self._combined(network.module, network.forward(part.features))
            with self.member.learning:
                taken = VALUE_GAIN * (values * part.action).sum(dim=-1, keepdim=True)
                losses = part.present * (taken - part_goal).square() / 2
                network.step(losses, self.rates.critic_lr * self.rates.decay(update))
        network.move_target(settings.target_rate)
        return {"critic": mean_of(losses)}


class FedQ(ReplayAlgorithm):
    settings = REPLAY_SETTINGS
    fixed: ClassVar = {**Algorithm.fixed, **IN_THE_CLEAR}
    unused = (
        "actor_lr", "actor_every", "actor_delay", "error_gain", "action_penalty", "imitation",
        "critic_module", "critic_init_scale",
    )  # fmt: skip
    federates = False

    def check(self, config: Config, task: TaskSpec) -> None:
        super().check(config, task)
        for agent in (
            x for x in task.agents if x.action.kind != "choice" or len(x.action.sizes) != 1
        ):
            raise ConfigError(
                f"fedq needs one Discrete action, and {agent.name} has none; "
                "for the drone task, add --env-arg discrete=true"
            )

    def actor_network(
        self, architecture: Architecture, task: TaskSpec, team: tuple[int, ...], index: int
    ) -> nn.Module:
        shared = sum(task.agents[other].action.width for other in team if other != index)
        spec = task.agents[index]
        return FederatedQ(architecture.actor(spec), spec.action.width, shared)

    def learner(self, member: Member) -> Learner:
        task, team = member.session.task, member.link.seats
        return FedQLearner(
            member, self.actor_network(member.architecture, task, team, member.index)
        )

    def link(self, party: Party, session: Session, index: int) -> Link:
        return OpenLink(party, session, index)

    def coordinator(self, session: Session) -> None:
        return None

    def disclosures(self, session: Session) -> Disclosures:
        return Disclosures(
            None,
            ["Teammates read each other's rewards, and their action values even while acting."],
        )
