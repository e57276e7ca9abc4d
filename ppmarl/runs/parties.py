"""The parties of one process, and the phases that they go through together."""

from collections.abc import Collection, Mapping

from ppmarl.algorithms.agent import Agent
from ppmarl.arrays import Array
from ppmarl.attacks.liars import Attacks
from ppmarl.privacy.incidents import quarantined
from ppmarl.privacy.ledger import Ledger
from ppmarl.protocol.driver import Driver, Remote
from ppmarl.protocol.party import Script
from ppmarl.protocol.session import agent_address
from ppmarl.protocol.world import World
from ppmarl.runs.planning import Plan
from ppmarl.simulation.scoring import Act
from ppmarl.simulation.simulator import Simulator


class Parties(Driver):
    def __init__(
        self,
        plan: Plan,
        ledgers: Mapping[int, Ledger],
        simulator: Simulator | None,
        remote: Remote | None = None,
    ) -> None:
        """It runs the agents whose ledgers it is given and, given a simulator, their world."""
        session, algorithm = plan.session, plan.algorithm
        self.plan = plan
        self._attacks = attacks = Attacks(session, algorithm, together=remote is None)
        self.agents = [
            Agent(algorithm, session, index, plan.architecture, ledger, attacks.link_maker(index))
            for index, ledger in ledgers.items()
        ]
        attacks.still_the_idle(self.agents)
        for agent in self.agents:
            agent.signal.floor.trained = len(plan.manifest.inherited) == len(session.addresses)
        coordinates = remote is None or remote.coordinates
        self.coordinator = algorithm.coordinator(session) if coordinates else None
        players = list(ledgers or range(len(session.addresses)))
        self.world = World(session, simulator, players) if simulator else None
        super().__init__(filter(None, (*self.agents, self.coordinator, self.world)), remote)
        self._has_world = not session.task.logged_steps

    @classmethod
    def on_trial(cls, plan: Plan, seed: int = 0) -> "Parties":
        """For a measurement. Their ledgers reach no disk, so nothing may be published."""
        task, run = plan.task, plan.session.config.run
        ledgers = {n: Ledger(plan.session.allowances) for n in range(len(task.spec.agents))}
        return cls(
            plan, ledgers, task.simulator(run.copies, seed, run.workers) if task.simulated else None
        )

    def set_up(self, absent: Collection[int] | None = None) -> None:
        """Make the keys, without those `absent`: by default, whom the checkpoint went without."""
        out = self._attacks.idle | (self._put_out_since() if absent is None else set())
        for party in self.parties.values():
            party.absent = out.union(party.absent if absent is None else absent)
        self.run("setup", ((party, party.set_up()) for party in self.parties.values()))

    def _put_out_since(self) -> set[int]:
        """A ledger knows of a quarantine that came after the checkpoint."""
        out = quarantined([x for agent in self.agents for x in agent.ledger.incidents])
        if not self.coordinator or self.plan.session.too_few(self._attacks.idle.union(out), out):
            return set()
        names = self.coordinator.session.task.names
        self.coordinator.quarantined |= {names[agent]: x.round + 1 for agent, x in out.items()}
        return set(out)

    def _players(self) -> list[Agent]:
        """The agents here that their world asks for actions."""
        lost = set(map(agent_address, self.world.absent if self.world else ()))
        return [agent for agent in self.agents if agent.name not in lost]

    def collect(self, steps: int) -> None:
        if self._has_world:
            parties = filter(None, (*self._players(), self.world))
            self.run("execution", ((party, party.collect(steps)) for party in parties))

    def exchange(self, round_id: int) -> None:
        with self.meter.rounds:
            self.run("training", ((x, x.run_round(round_id)) for x in self.parties.values()))

    def advance(self) -> None:
        """For a measurement: the next update's steps, and its exchange."""
        self.collect(self.plan.session.config.run.steps_per_update)
        self.exchange(self.agents[0].round_id + 1)

    def begin_scoring(self) -> None:
        """The agents act when asked, until the world dismisses them. Without one here, it waits."""
        self.run("scoring", ((x, x.play()) for x in self._players()), until=self.world)

    def asking(self, world: World, sampled: bool) -> Act:
        """The agents keep their networks, so the world scores them by asking for actions."""

        def act(observations: list[Array], present: Array, starting: Array) -> list[Array]:
            actions: list[Array] = []

            def ask() -> Script[None]:
                actions.extend((yield from world.ask(observations, present, starting, sampled)))

            self.run("scoring", [(world, ask())], until=world)
            return actions

        return act
