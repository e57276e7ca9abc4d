"""What an agent does under every algorithm: act, remember, and keep its own accounts."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from msgspec.structs import astuple
from torch import Tensor, nn

from ppmarl.algorithms.local import Batch, Behaviour, LocalCritic, to_array
from ppmarl.arrays import Array, State
from ppmarl.buffers.replay import (
    EpisodeMemory,
    LookaheadMemory,
    Memory,
    RowMemory,
    Rows,
    blank_rows,
)
from ppmarl.errors import PeerError
from ppmarl.nn.actor import Actor
from ppmarl.nn.networks import Architecture
from ppmarl.nn.trainable import Trainable
from ppmarl.privacy.ledger import Ledger
from ppmarl.privacy.noise import Sensitivity, add_noise
from ppmarl.protocol.messages import Act, Observe, Outcome, Scored
from ppmarl.protocol.party import COORDINATOR, WORLD, Party, Script, check_shapes
from ppmarl.protocol.session import Session, agent_address, q_bound
from ppmarl.team.reward_scale import RewardScale

_NETWORKS, _EXPLORATION, _ROWS, _LOTS = range(4)


@dataclass(frozen=True)
class Belongings:
    """What an agent's owner gives it."""

    architecture: Architecture
    ledger: Ledger


class Agent(Party, ABC):
    def __init__(self, session: Session, index: int, belongings: Belongings) -> None:
        self.session, self.config, self.index = session, session.config, index
        self.spec = session.task.agents[index]
        self.team = session.team_of(index)
        super().__init__(agent_address(index), [WORLD, COORDINATOR, *map(agent_address, self.team)])
        self.architecture, self.ledger = belongings.architecture, belongings.ledger
        self.sampling_secret = session.seed(_ROWS).to_bytes(8)
        self.memory = self._make_memory()
        self._steps_remembered = 0
        self.reward_scale = RewardScale(self.config.discount, session.reward_bound)
        if self.config.reward_range:
            self.reward_scale.declare(*self.config.reward_range)
        torch.default_generator.manual_seed(session.seed(_NETWORKS, self.network_identity()))
        network = self.make_actor_network()
        self.behaviour = Behaviour(
            Actor(self.spec, network),
            self._trainable(network, [self.spec.feature_width]),
            self.config,
            session.seed(_EXPLORATION, index),
        )
        self.critic_network: Trainable | None = None

    @property
    def members(self) -> list[int]:
        return [agent for agent in self.team if agent not in self.absent]

    @property
    def teammates(self) -> list[str]:
        return [agent_address(agent) for agent in self.members if agent != self.index]

    def network_identity(self) -> int:
        """Agents with the same identity start with the same weights."""
        return self.index

    def make_actor_network(self) -> nn.Module:
        return self.architecture.actor(self.spec)

    def make_critic(self, sharing_agents: int) -> LocalCritic:
        widths = [self.spec.feature_width, self.spec.action.width]
        self.critic_network = self._trainable(self.architecture.critic(self.spec), widths)
        return LocalCritic(
            self.critic_network, self.behaviour, self.config, q_bound(sharing_agents)
        )

    def _make_memory(self) -> Memory:
        config = self.config
        if sampling := self.session.sampling:
            return EpisodeMemory(self.spec, sampling, lambda: self.ledger.uses["sgd"])
        if config.lookahead > 1:
            return LookaheadMemory(self.spec, config, resumes_episodes=self.session.repeatable)
        return RowMemory(self.spec, config.memory_rows, config.rows)

    def _trainable(self, module: nn.Module, input_widths: list[int]) -> Trainable:
        config = self.config
        if (sampling := self.session.sampling) is None:
            return Trainable(module, config.device, config.optimising)
        from ppmarl.nn.dp_sgd import Clipping, PrivateTrainable

        clipping = Clipping(
            sampling.steps, config.clip_norm, self.multiplier_of_one_part(), config.sample_episodes
        )
        return PrivateTrainable(module, config.device, clipping, input_widths, config.optimising)

    def multiplier_of_one_part(self) -> float:
        """Under DP-SGD, every network of a team and its release see one sample: one mechanism."""
        parts = 2 * len(self.team) + self.config.releases_anything
        return float(self.ledger.allowances["sgd"].mechanism.multiplier * np.sqrt(parts))

    def collect(self, steps: int) -> Script[None]:
        for _ in range(steps):
            yield from self._play()

    def _play(self) -> Script[None]:
        seen = yield from self.expect(Observe, WORLD)
        copies = (self.config.copies,)
        wide = (*copies, self.spec.observation_width)
        check_shapes(WORLD, [seen.observations, seen.present], [wide, copies])
        outputs, mask = self.behaviour.look(seen.observations)
        outputs = yield from self.consult(outputs)
        action, env_action = self.behaviour.choose(outputs, mask, self.round_id)
        self.send(WORLD, Act(env_action))
        outcome = yield from self.expect(Outcome, WORLD)
        check_shapes(WORLD, astuple(outcome), [copies, wide, copies, copies])
        rows = Rows(
            seen.observations, action, outcome.rewards,
            outcome.observations, seen.present, outcome.continuing,
        )  # fmt: skip
        self.remember(rows, outcome.ended)

    def demonstrate(self) -> Script[None]:
        """Act without exploring or remembering, until the world has its final score."""
        while isinstance((yield from self.coming(WORLD)), Observe):
            seen = (yield from self.expect(Observe, WORLD)).observations
            check_shapes(WORLD, [seen], [(*seen.shape[:1], self.spec.observation_width)])
            head = self.behaviour.actor.head
            self.send(WORLD, Act(to_array(head.to_env(head.greedy(*self.behaviour.look(seen))))))
        yield from self.expect(Scored, WORLD)

    def catch_up(self, update: int) -> None:
        """Come back to a team that went on to `update`, as if absent from all its rows."""
        config, memory = self.config, cast(RowMemory, self.memory)
        if self.round_id == 0 < update:
            self._calibrate(memory.stored())
        self.round_id = update
        if not self.session.task.logged_steps:
            self._steps_remembered = self.session.warm_up_steps + update * config.steps_per_update
            added = self._steps_remembered * config.copies
            blank = blank_rows(self.spec, min(added, config.memory_rows))
            memory.load_state_dict({"added": added, **blank._asdict()})

    def consult(self, outputs: Tensor) -> Script[Tensor]:
        """Acting needs no communication, except under FedQ."""
        yield from ()
        return outputs

    def remember(self, rows: Rows, ended: Array) -> None:
        """Under `dp reward`, the raw reward goes no further than this."""
        if self.config.dp == "reward":
            rows = rows._replace(reward=self._noised(rows.reward))
        self.memory.add(rows, ended)
        self._steps_remembered += 1

    def _noised(self, rewards: Array) -> Array:
        """In each row one member, drawn in public, stores its reward and counts for the team.

        That estimates the team's mean without bias, and spends ε once instead of once a member.
        """
        if not self.ledger.uses["reward"]:
            self.ledger.charge("reward")
        low, high = cast(tuple[float, float], self.config.reward_range)
        lots = np.random.default_rng(self.session.seed(_LOTS, self._steps_remembered))
        mine = lots.choice(self.team, len(rewards)) == self.index
        mechanism, width = self.ledger.allowances["reward"].mechanism, high - low
        noised = add_noise(
            rewards[mine].clip(low, high) - low, mechanism, Sensitivity(width, width, 1)
        )
        stored = np.full(len(rewards), centre := self.reward_scale.centre)
        stored[mine] += len(self.team) * (low + noised - centre)
        return stored

    def lead_round(self, round_id: int) -> Script[None]:
        if round_id <= self.round_id:
            raise PeerError(COORDINATOR, f"round {round_id} is repeated, after {self.round_id}")
        first, self.round_id = self.round_id == 0, round_id
        yield from self.run_round(first, self.session.rescale_due(round_id))

    def run_round(self, first: bool, rescaling: bool) -> Script[None]:
        # DP-SGD's memory feeds no statistic: it scales by the declared bounds alone.
        if isinstance(self.memory, RowMemory):
            if first:
                self._calibrate(self.memory.stored())
            if rescaling:
                ballot = self.reward_scale.vote(self.memory.stored())
                self.reward_scale.adopt((yield from self.add_up(ballot, bound=1.0)))
        else:
            self.ledger.charge("sgd")
        with self.learning:
            rows = self.memory.sample(self.sampling_secret, self.round_id)
            batch = self.behaviour.batch(rows, self.reward_scale.apply(rows))
        yield from self.train(batch)

    def _calibrate(self, rows: Rows) -> None:
        self.behaviour.actor.standardise(rows.observation[rows.present])
        if self.config.reward_range is None:
            self.reward_scale.centre_on(rows)

    @abstractmethod
    def add_up(self, values: Array, bound: float) -> Script[Array]:
        """The sum of the team's vectors, each within ±`bound`."""

    @abstractmethod
    def train(self, batch: Batch) -> Script[None]: ...

    def state_dict(self) -> State:
        return super().state_dict() | {
            "actor": self.behaviour.state_dict(),
            "critic": self.critic_network.state_dict() if self.critic_network else {},
            "memory": self.memory.state_dict(),
            "steps": self._steps_remembered,
            "rewards": {"centre": self.reward_scale.centre, "spread": self.reward_scale.spread},
        }

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.behaviour.load_state_dict(state["actor"])
        if self.critic_network:
            self.critic_network.load_state_dict(state["critic"])
        self.memory.load_state_dict(state["memory"])
        self._steps_remembered = state["steps"]
        self.reward_scale = replace(self.reward_scale, **state["rewards"])
