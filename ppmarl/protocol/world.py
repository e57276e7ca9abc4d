"""The simulator. Standing for reality, it sees everything and never talks to the coordinator."""

from collections.abc import Sequence

import numpy as np

from ppmarl.arrays import Array, State
from ppmarl.protocol.messages import Act, Observe, Outcome, Scored
from ppmarl.protocol.party import WORLD, Party, Script, check_shapes
from ppmarl.protocol.session import Session, agent_address
from ppmarl.simulation.simulator import Simulator, Tally, idle_actions


class World(Party):
    def __init__(self, session: Session, simulator: Simulator, agents: Sequence[int]) -> None:
        """`agents` are those who play in `simulator`: everyone, or the one who owns it."""
        super().__init__(WORLD, list(map(agent_address, agents)))
        self._session, self.simulator, self._agents = session, simulator, agents
        self._specs = [session.task.agents[agent] for agent in agents]
        self._widths = [idle_actions(x, x.blank_observations(1)).shape[1] for x in self._specs]
        copies = session.config.run.copies
        self._tally, self._starting = Tally(len(agents), copies), np.ones(copies, bool)
        whole = session.config.rewards.shared_reward and len(agents) == len(session.addresses)
        self._sharing = [list(team) for team in session.teams] if whole else []
        self.steps = 0
        self.episodes = 0
        self.latest_score: float | None = None
        """The mean over the episodes that ended in the last call to `collect`, if any did."""

    def _players(self) -> list[tuple[int, str]]:
        """Each one's place in the simulator, and its address."""
        return [(n, agent_address(x)) for n, x in enumerate(self._agents) if x not in self.absent]

    def ask(
        self, observations: Sequence[Array], present: Array, starting: Array, sampled: bool = False
    ) -> Script[list[Array]]:
        players, actions = self._players(), {}
        for place, address in players:
            self.send(address, Observe(observations[place], present[place], starting, sampled))
        for place, address in players:
            actions[place] = (yield from self.expect(Act, address)).actions
            check_shapes(address, [actions[place]], [(len(starting), self._widths[place])])
        return [
            actions[place] if place in actions else idle_actions(spec, observations[place])
            for place, spec in enumerate(self._specs)
        ]

    def collect(self, steps: int) -> Script[None]:
        scores: list[float] = []
        for _ in range(steps):
            actions = yield from self.ask(*self.simulator.observe(), self._starting)
            self.observer.acting(actions)
            step = self.observer.stepped(self.simulator.step(actions))
            rewards = np.array(step.rewards, float)
            for team in self._sharing:
                rewards[team] = rewards[team].mean(axis=0)
            for n, address in self._players():
                outcome = rewards[n], step.observations[n], step.continuing[n], step.ended
                self.send(address, Outcome(*outcome))
            if (finished := self._tally.add(step)).size:
                scores += [x for x in finished.mean(axis=0).tolist() if not np.isnan(x)]
            self.steps += len(step.ended)
            self._starting = step.ended.copy()
        self.episodes += len(scores)
        self.latest_score = float(np.mean(scores)) if scores else None

    def dismiss(self, verdict: Scored) -> Script[None]:
        yield from ()
        for _, address in self._players():
            self.send(address, verdict)

    def state_dict(self) -> State:
        """Secret episodes are not stored: replayed, they would meet a mechanism twice."""
        state: State = {"steps": self.steps, "episodes": self.episodes}
        if self._session.repeatable and (simulator := self.simulator.state_dict()):
            playing = {"points": self._tally.points, "starting": self._starting}
            return state | playing | {"simulator": simulator}
        return state

    def load_state_dict(self, state: State) -> None:
        self.steps, self.episodes = state["steps"], state["episodes"]
        if self._session.repeatable and "simulator" in state:
            self.simulator.load_state_dict(state["simulator"])
            self._tally.points, self._starting = state["points"], state["starting"]
        elif self._session.repeatable and not self.simulator.state_dict():
            self.simulator.load_state_dict({})  # Or it would play the first episodes again.
