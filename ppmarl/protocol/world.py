"""The simulator. Standing for reality, it sees everything and never talks to the coordinator."""

import math
from collections.abc import Sequence

import numpy as np

from ppmarl.arrays import Array, State
from ppmarl.protocol.messages import Act, Observe, Outcome, Scored
from ppmarl.protocol.party import WORLD, Party, Script, check_shapes
from ppmarl.protocol.session import Session, agent_address
from ppmarl.simulation.simulator import Simulator, Tally, random_actions
from ppmarl.simulation.spaces import AgentSpec


class World(Party):
    def __init__(self, session: Session, batch: Simulator, agents: Sequence[int]) -> None:
        """`agents` are those who play in `batch`: everyone, or the one who owns it."""
        super().__init__(WORLD, list(map(agent_address, agents)))
        self._session, self.batch, self._agents = session, batch, agents
        self._tally = Tally(len(agents), session.config.copies)
        self.secret_seed = False
        """Its episodes cannot be made again, so a resume starts new ones."""
        self.steps = 0
        self.episodes = 0
        self.latest_score: float | None = None
        """The mean over the episodes that ended in the last call to `collect`, if any did."""

    def _players(self) -> list[tuple[int, str]]:
        """Each one's place in the batch, and its address."""
        return [(n, agent_address(x)) for n, x in enumerate(self._agents) if x not in self.absent]

    def ask(self, observations: Sequence[Array], present: Array) -> Script[list[Array]]:
        specs = [self._session.task.agents[agent] for agent in self._agents]
        for place, address in self._players():
            self.send(address, Observe(observations[place], present[place]))
        actions = {}
        for place, address in self._players():
            actions[place] = (yield from self.expect(Act, address)).actions
            due = (present.shape[1], math.prod(specs[place].action.shape))
            check_shapes(address, [actions[place]], [due])
        return [
            actions[place] if place in actions else _idle_actions(spec, observations[place])
            for place, spec in enumerate(specs)
        ]

    def collect(self, steps: int) -> Script[None]:
        scores = []
        for _ in range(steps):
            step = self.batch.step((yield from self.ask(*self.batch.observe())))
            for n, address in self._players():
                outcome = step.rewards[n], step.observations[n], step.continuing[n], step.ended
                self.send(address, Outcome(*outcome))
            scores.extend(self._tally.add(step).mean(axis=0))
            self.steps += len(step.ended)
        self.episodes += len(scores)
        self.latest_score = float(np.mean(scores)) if scores else None

    def dismiss(self) -> Script[None]:
        yield from ()
        for _, address in self._players():
            self.send(address, Scored())

    def state_dict(self) -> State:
        counts = {"steps": self.steps, "episodes": self.episodes}
        return {**counts, "batch": self.batch.state_dict(), "points": self._tally.points}

    def load_state_dict(self, state: State) -> None:
        self.steps, self.episodes = state["steps"], state["episodes"]
        if not self.secret_seed:
            self.batch.load_state_dict(state["batch"])
            self._tally.points = state["points"]


def _idle_actions(agent: AgentSpec, observations: Array) -> Array:
    """As near to zero as the bounds allow. A choice has no such neutral, so it is any legal one."""
    if agent.action.kind == "choice":
        return random_actions(agent, observations, np.random.default_rng(0))
    return np.zeros((len(observations), agent.action.width)).clip(*agent.action.bounds())
