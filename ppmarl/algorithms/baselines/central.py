"""What MADDPG and FACMAC share: agents send their rows to a network on the coordinator."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ppmarl.algorithms.algorithm import IN_THE_CLEAR, Algorithm
from ppmarl.algorithms.learner import Learner
from ppmarl.algorithms.off_policy import REPLAY_SETTINGS
from ppmarl.algorithms.replaying import OffPolicySettings, ReplayAlgorithm
from ppmarl.arrays import Array, State
from ppmarl.buffers.replay import ReplaySettings
from ppmarl.buffers.rollout import Batch, Transitions
from ppmarl.nn.actor import to_array
from ppmarl.nn.networks import describer
from ppmarl.nn.optimisers import OptimiserSettings
from ppmarl.nn.trainable import Trainable
from ppmarl.protocol.messages import Message
from ppmarl.protocol.party import COORDINATOR, Script, check_shapes
from ppmarl.protocol.session import Session
from ppmarl.schemes.base import Workload
from ppmarl.simulation.spaces import AgentSpec
from ppmarl.team.coordinator import Coordinator
from ppmarl.team.members import Team
from ppmarl.team.reward_scale import settling_shift

_SETTLING = 0.9


class Experience(Message):
    """An agent's sampled rows, in the clear."""

    arrays: list[Array]


class Inputs(Message):
    """An agent's inputs to the central network in one local step, for which it wants gradients."""

    arrays: list[Array]


class Gradients(Message):
    arrays: list[Array]


def send_rows(
    learner: Learner, rows: Transitions, batch: Batch, now: Tensor, ahead: Tensor
) -> None:
    """`now` and `ahead` are the central network's other inputs, for each row and the next."""
    actor, seen = learner.actor, [batch.features, batch.next_features]
    if describer(actor.network):  # A description leaves things out, and the centre reads all.
        raw = rows.observation, rows.next_observation
        seen = [actor.tensor(x[:, : actor.spec.feature_width]) for x in raw]
    columns = [*seen, batch.present.bool(), batch.continuing, now, ahead]
    arrays = [learner.scale.apply(rows)[:, None].astype("<f4"), *map(to_array, columns)]
    learner.link.party.send(COORDINATOR, Experience(arrays))


def ask_gradients(learner: Learner, inputs: Sequence[Tensor]) -> Script[list[Tensor]]:
    party = learner.link.party
    party.send(COORDINATOR, Inputs([to_array(tensor) for tensor in inputs]))
    reply = yield from party.expect(Gradients, COORDINATOR)
    check_shapes(COORDINATOR, reply.arrays, [tuple(tensor.shape) for tensor in inputs])
    return [learner.actor.tensor(array) for array in reply.arrays]


class Minibatch(NamedTuple):
    """The team's rows, with the members' columns side by side."""

    state: Tensor
    replayed: Tensor
    goal: Tensor


class CentralCoordinator(Coordinator, ABC):
    def __init__(self, session: Session, workloads: list[Workload]) -> None:
        super().__init__(session, workloads)
        self.services[Experience] = self._train
        self.config, self.settings = session.config, session.config[OffPolicySettings]
        torch.default_generator.manual_seed(session.seed())
        self.specs = [[session.task.agents[agent] for agent in team] for team in session.teams]
        self.networks = [
            Trainable(self.make_network(x), self.config.run.device, self.config[OptimiserSettings])
            for x in self.specs
        ]

    @abstractmethod
    def make_network(self, team: Sequence[AgentSpec]) -> nn.Module:
        """module(state, the members' other inputs) -> the team's value."""

    @abstractmethod
    def input_width(self, agent: AgentSpec) -> int: ...

    @abstractmethod
    def local_step(self, team: Team, part: Minibatch, actors_step: bool) -> Script[None]: ...

    def features(self, team: Team, state: Tensor) -> Tensor:
        """What the network reads of the members' observations."""
        return state

    def _train(self, team: Team) -> Script[None]:
        settings, network = self.settings, self.networks[team.index]
        rows, discount = self.config[ReplaySettings].rows, self.config.rewards.discount
        due = [
            [(rows, n) for n in (1, *[x.feature_width] * 2, 1, 1, *[self.input_width(x)] * 2)]
            for x in self.specs[team.index]
        ]
        rewards, state, next_state, present, continuing, now, ahead = yield from self._join(
            Experience, team, due
        )
        with self.learning, torch.no_grad():
            state, next_state = self.features(team, state), self.features(team, next_state)
            present, continuing = (
                x.amax(dim=1, keepdim=True).float() for x in (present, continuing)
            )
            value, decay = network.module(state, now), to_array(present - discount * continuing)
            shift = settling_shift(float(value.mean()), decay, to_array(present), _SETTLING)
            target = discount * continuing * network.target(next_state, ahead)
            target += rewards.mean(dim=1, keepdim=True) - value.new_tensor(shift)
            goal = value.lerp(target, settings.error_gain)
        columns = (x.tensor_split(settings.local_steps) for x in (state, now, goal))
        parts = list(map(Minibatch, *columns))
        for step, part in enumerate(parts * settings.local_epochs):
            yield from self.local_step(team, part, settings.actor_steps(step))
        network.move_target(settings.target_rate)

    def _join(
        self, kind: type[Experience | Inputs], team: Team, due: list[list[tuple[int, int]]]
    ) -> Script[list[Tensor]]:
        arrays = []
        for member, shapes in zip(team.members, due, strict=True):
            arrays.append((yield from self.expect(kind, member)).arrays)
            check_shapes(member, arrays[-1], shapes)
        return [
            torch.cat([torch.from_numpy(x) for x in column], dim=1).to(self.config.run.device)
            for column in zip(*arrays, strict=True)
        ]

    def inputs(self, team: Team, part: Minibatch, count: int) -> Script[list[Tensor]]:
        """What the members ask gradients for."""
        due = [[(len(part.state), self.input_width(x))] * count for x in self.specs[team.index]]
        return [x.requires_grad_() for x in (yield from self._join(Inputs, team, due))]

    def answer(self, team: Team, gradients: Sequence[Tensor]) -> None:
        widths = [self.input_width(agent) for agent in self.specs[team.index]]
        shares = [gradient.split_with_sizes(widths, dim=1) for gradient in gradients]
        for position, member in enumerate(team.members):
            self.send(member, Gradients([to_array(share[position]) for share in shares]))

    def fit(self, team: Team, value: Tensor, goal: Tensor) -> None:
        rates = self.config[OptimiserSettings]
        rate = rates.critic_lr * rates.decay(self.round_id)
        self.networks[team.index].step((value - goal).square() / 2, rate)

    def state_dict(self) -> State:
        networks = {str(team): network.state_dict() for team, network in enumerate(self.networks)}
        return super().state_dict() | {"networks": networks}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        for team, network in enumerate(self.networks):
            network.load_state_dict(state["networks"][str(team)])


class CentralAlgorithm(ReplayAlgorithm):
    settings = REPLAY_SETTINGS
    fixed = {**Algorithm.fixed, **IN_THE_CLEAR}  # noqa: RUF012
    messages = (Experience, Inputs, Gradients)
    federates = False
