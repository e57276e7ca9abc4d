"""What MADDPG and FACMAC share: one trip to a central network for each local step."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ppmarl.algorithms.local import Batch, actor_steps_now, to_array
from ppmarl.arrays import State
from ppmarl.nn.trainable import Trainable
from ppmarl.protocol.messages import Experience, Gradients
from ppmarl.protocol.party import COORDINATOR, Script, check_shapes
from ppmarl.protocol.session import Session
from ppmarl.simulation.spaces import AgentSpec
from ppmarl.team.coordinator import Coordinator
from ppmarl.team.roll import Team
from ppmarl.team.secure import KeyedAgent


class CentralAgent(KeyedAgent):
    def consult_centre(
        self, part: Batch, extra: Sequence[Tensor], wanted: Sequence[Tensor]
    ) -> Script[list[Tensor]]:
        """Send the rows and `extra`; get back one array shaped like each of `wanted`."""
        flags = torch.cat([part.present, part.continuing], dim=1).bool()
        columns = [part.features, part.next_features, part.reward, flags, *extra]
        self.send(COORDINATOR, Experience([to_array(column) for column in columns]))
        reply = yield from self.expect(Gradients, COORDINATOR)
        check_shapes(COORDINATOR, reply.arrays, [tuple(tensor.shape) for tensor in wanted])
        return [self.behaviour.tensor(array) for array in reply.arrays]


class CentralCoordinator(Coordinator):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        torch.default_generator.manual_seed(session.seed())
        self.specs = [[session.task.agents[agent] for agent in team] for team in session.teams]
        self.networks = [
            Trainable(self.make_network(x), self.config.device, self.config.optimising)
            for x in self.specs
        ]

    @abstractmethod
    def make_network(self, team: Sequence[AgentSpec]) -> nn.Module: ...

    @abstractmethod
    def extra_width(self, agent: AgentSpec) -> int:
        """Of what an agent sends for the replayed row, the next one and its actor's proposal."""

    @abstractmethod
    def value(self, module: nn.Module, state: Tensor, extra: Tensor) -> Tensor: ...

    @abstractmethod
    def answer(
        self, team: Team, state: Tensor, replayed: Tensor, goal: Tensor, proposed: Tensor | None
    ) -> list[Tensor]:
        """Train the central network towards `goal`. Each result has a column per `replayed`'s."""

    def serve(self, team: Team) -> Script[None]:
        config, network, specs = self.config, self.networks[team.index], self.specs[team.index]
        widths = [self.extra_width(agent) for agent in specs]
        for step in range(config.local_steps):
            messages = yield from self.expect_all(Experience, team.members)
            rows = config.rows // config.local_steps + (step < config.rows % config.local_steps)
            extras = 2 + actor_steps_now(config, step)
            for member, agent, width, message in zip(
                team.members, specs, widths, messages, strict=True
            ):
                due = [agent.feature_width, agent.feature_width, 1, 2, *[width] * extras]
                check_shapes(member, message.arrays, [(rows, columns) for columns in due])
            state, next_state, rewards, flags, replayed, following, *proposed = (
                torch.cat([torch.from_numpy(array) for array in column], dim=1).to(config.device)
                for column in zip(*(message.arrays for message in messages), strict=True)
            )
            with self.learning, torch.no_grad():
                continuing = flags[:, 1::2].any(dim=1, keepdim=True)
                ahead = self.value(network.target, next_state, following) * continuing
                goal = rewards.mean(dim=1, keepdim=True) + config.discount * ahead
            with self.learning:
                answers = self.answer(
                    team, state, replayed, goal, proposed[0] if proposed else None
                )
            shares = [answer.split_with_sizes(widths, dim=1) for answer in answers]
            for position, member in enumerate(team.members):
                self.send(member, Gradients([to_array(share[position]) for share in shares]))
        network.move_target(config.target_rate)

    def descend(self, team: Team, value: Tensor, goal: Tensor) -> None:
        rate = self.config.critic_lr * self.config.learning_rate_share(self.round_id)
        self.networks[team.index].step((value - goal).square() / 2, rate)

    def state_dict(self) -> State:
        networks = {str(team): network.state_dict() for team, network in enumerate(self.networks)}
        return super().state_dict() | {"networks": networks}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        for team, network in enumerate(self.networks):
            network.load_state_dict(state["networks"][str(team)])
