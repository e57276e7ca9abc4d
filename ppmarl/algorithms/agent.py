"""An agent under any algorithm: a learner, a link to its team, and its privacy mechanisms."""

from collections.abc import Callable

import numpy as np
import torch
from msgspec.structs import astuple
from torch import Tensor

from ppmarl.algorithms.algorithm import Algorithm
from ppmarl.algorithms.learner import Losses, Member
from ppmarl.algorithms.mechanisms import Mechanisms
from ppmarl.arrays import Array, State
from ppmarl.buffers.rollout import Rollout, blank_transitions
from ppmarl.errors import DivergenceError, PeerError
from ppmarl.nn.actor import Acting, to_array
from ppmarl.nn.architecture import Architecture
from ppmarl.privacy.ledger import Ledger
from ppmarl.protocol.messages import Act, Observe, Outcome, Scored
from ppmarl.protocol.party import COORDINATOR, WORLD, Party, Script, check_shapes
from ppmarl.protocol.session import Session, agent_address
from ppmarl.team.link import Link
from ppmarl.team.signal import TeamSignal

LinkMaker = Callable[[Party, Session, int], Link]
_NETWORKS, _EXPLORATION, _SCORING = 0, 1, 4


class Agent(Party):
    def __init__(
        self,
        algorithm: Algorithm,
        session: Session,
        index: int,
        architecture: Architecture,
        ledger: Ledger,
        make_link: LinkMaker | None = None,
    ) -> None:
        peers = [WORLD, COORDINATOR, *map(agent_address, session.team_of(index))]
        super().__init__(agent_address(index), peers, session.messages)
        self.session, self.index, self.spec = session, index, session.task.agents[index]
        self.link = (make_link or algorithm.link)(self, session, index)
        self.privacy = Mechanisms(session, index, ledger)
        self.ledger = self.link.ledger = ledger
        sgd_mechanism = self.privacy.sampling and self.privacy.sgd_mechanism
        self.signal = TeamSignal(self.link, algorithm.sums_rewards, sgd_mechanism)
        self._rng = np.random.default_rng(session.private_seed(_EXPLORATION, index))
        twin = algorithm.first_twin(session, index)
        torch.default_generator.manual_seed(session.seed(_NETWORKS, twin))
        member = Member(
            session, index, self.link, self.signal, self.privacy, architecture, self._rng
        )
        self.learner = algorithm.learner(member)
        self._acting = Acting(self.learner.actor)
        self.losses: Losses = {}
        """Of the latest update. They come from raw experience."""
        self.verdict = Scored(sampled=False, best=False)
        """Of the latest scoring."""

    def set_up(self) -> Script[None]:
        yield from self.link.set_up()
        self._follow_membership()

    def _follow_membership(self) -> None:
        if self.link.stale:
            self.learner.forget()
            self.link.stale = False

    def catch_up(self, update: int) -> None:
        """Come back to a team that went on to `update` without this agent."""
        self.round_id, self.link.summed_with, self.link.heard = update, [], b""

    def _look(self, acting: Acting, copies: int | None) -> Script[tuple[Observe, Tensor, Tensor]]:
        seen = yield from self.expect(Observe, WORLD)
        rows = seen.present.shape[:1] if copies is None else (copies,)
        arrays = seen.observations, seen.present, seen.starting
        check_shapes(WORLD, arrays, [(*rows, self.spec.observation_width), rows, rows])
        outputs, mask = acting.look(*arrays)
        if not np.isfinite(to_array(outputs)).all():
            raise DivergenceError(self.spec.name, self.round_id)
        return seen, (yield from self.learner.consult(outputs)), mask

    def collect(self, steps: int) -> Script[None]:
        copies, head = self.session.config.run.copies, self.learner.actor.head
        own = blank_transitions(self.spec, steps, copies)
        starting, ended = np.zeros((2, steps, copies), bool)
        for step in range(steps):
            seen, outputs, mask = yield from self._look(self._acting, copies)
            stored, action = self.learner.explore(outputs, mask, self.round_id)
            own.observation[step], own.present[step] = seen.observations, seen.present
            own.action[step], starting[step] = to_array(stored), seen.starting
            self.send(WORLD, Act(to_array(head.to_env(action))))
            outcome = astuple((yield from self.expect(Outcome, WORLD)))
            columns = own.reward, own.next_observation, own.continuing, ended
            check_shapes(WORLD, outcome, [column.shape[1:] for column in columns])
            for column, values in zip(columns, outcome, strict=True):
                column[step] = values
        self.remember(Rollout(own, starting, ended))

    def remember(self, rollout: Rollout, names: Array | None = None) -> None:
        steps = rollout.steps._replace(reward=self.learner.reward(rollout))
        self.learner.observe(self.signal.stored(rollout._replace(steps=steps), names))

    def play(self) -> Script[None]:
        """Act without exploring or remembering, until the world has its score."""
        acting = Acting(self.learner.actor)
        rng = np.random.default_rng(self.session.private_seed(_SCORING, self.index, self.round_id))
        while isinstance((yield from self.coming(WORLD)), Observe):
            seen, outputs, mask = yield from self._look(acting, None)
            self.send(WORLD, Act(acting.choose(outputs, mask, rng if seen.sampled else None)))
        self.verdict = yield from self.expect(Scored, WORLD)

    def run_round(self, round_id: int) -> Script[None]:
        if round_id <= self.round_id:
            raise PeerError(COORDINATOR, f"round {round_id} is repeated, after {self.round_id}")
        self.round_id, self.losses = round_id, {}
        if (yield from self.link.begin_round()):
            self._follow_membership()
            with self.privacy.accounting_for(self.learner.networks):
                self.losses = yield from self.learner.update(round_id)
            if not all(network.weights.sum().isfinite() for network in self.learner.networks()):
                raise DivergenceError(self.spec.name, round_id)
            if round_id == self.session.config.run.updates:
                yield from self.signal.settle()
            yield from self.link.end_round()

    def state_dict(self) -> State:
        return super().state_dict() | {
            "absent": sorted(self.absent),
            "link": self.link.state_dict(),
            "spent": self.ledger.uses,
            "rng": self._rng.bit_generator.state if self.session.repeatable else None,
            "rewards": self.signal.state_dict(),
            "hidden": to_array(self._acting.state),
            "verdict": list(astuple(self.verdict)),
            "learner": self.learner.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.ledger.check_covers(state["spent"], self.name)
        self.absent = set(state["absent"])
        self.link.load_state_dict(state["link"])
        if state["rng"]:
            self._rng.bit_generator.state = state["rng"]
        self.signal.load_state_dict(state["rewards"])
        self._acting.state = self.learner.actor.tensor(state["hidden"])
        self.verdict = Scored(*state["verdict"])
        self.learner.load_state_dict(state["learner"])
