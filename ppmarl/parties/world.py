"""The simulator. Standing for reality, it sees everything and never talks to the coordinator."""

import math

import numpy as np

from ppmarl.arrays import State
from ppmarl.envs.batch import Batch, Tally
from ppmarl.parties.messages import Act, Observe, Outcome
from ppmarl.parties.party import WORLD, Party, Script, check_shapes
from ppmarl.parties.session import Session


class World(Party):
    def __init__(self, session: Session, batch: Batch) -> None:
        super().__init__(WORLD, session.addresses)
        self._session, self.batch = session, batch
        self._tally = Tally(len(session.addresses), session.config.copies)
        self.steps = 0
        self.episodes = 0
        self.latest_score: float | None = None
        """The mean over the episodes that ended in the last call to `collect`, if any did."""

    def collect(self, steps: int) -> Script[None]:
        addresses, agents = self._session.addresses, self._session.task.agents
        scores = []
        for _ in range(steps):
            observations, present = self.batch.observe()
            for address, seen, acting in zip(addresses, observations, present, strict=True):
                self.send(address, Observe(seen, acting))
            acts = yield from self.expect_all(Act, addresses)
            copies = present.shape[1]
            for address, agent, act in zip(addresses, agents, acts, strict=True):
                check_shapes(address, [act.actions], [(copies, math.prod(agent.action.shape))])
            step = self.batch.step([act.actions for act in acts])
            for address, reward, seen, continuing in zip(addresses, *step[:3], strict=True):
                self.send(address, Outcome(reward, seen, continuing, step.ended))
            scores.extend(self._tally.add(step).mean(axis=0))
            self.steps += copies
        self.episodes += len(scores)
        self.latest_score = float(np.mean(scores)) if scores else None

    def state_dict(self) -> State:
        counts = {"steps": self.steps, "episodes": self.episodes}
        return {**counts, "batch": self.batch.state_dict(), "points": self._tally.points}

    def load_state_dict(self, state: State) -> None:
        self.steps, self.episodes = state["steps"], state["episodes"]
        # Replayed episodes would meet a mechanism more often than the ledgers record.
        if not self._session.config.end_to_end:
            self.batch.load_state_dict(state["batch"])
            self._tally.points = state["points"]
