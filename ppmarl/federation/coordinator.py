"""`ppmarl coordinator`: gather the agents, name a checkpoint that they share, and serve rounds."""

import secrets
import time
from pathlib import Path
from typing import Any, cast

from ppmarl.errors import ConfigError, PeerError
from ppmarl.federation.control import Finished, Hello, Start
from ppmarl.federation.defaults import COORDINATOR_ADDRESS, Endpoints, Timing
from ppmarl.federation.faults import FederationError, Setback
from ppmarl.federation.links import Change, Connection, Event, Listener, log
from ppmarl.federation.monitor import Monitor
from ppmarl.federation.record import Saved
from ppmarl.federation.roster import read_identity
from ppmarl.federation.site import Site
from ppmarl.federation.terms import LOCAL_KEYS, own_terms
from ppmarl.federation.transport import Transport, content_of, out_of_turn
from ppmarl.protocol.party import COORDINATOR
from ppmarl.protocol.session import agent_address, agent_index
from ppmarl.runs.loop import Report
from ppmarl.runs.origin import Origin, check_twins
from ppmarl.runs.planning import Plan, make_plan, refuse_ignored
from ppmarl.runs.tasks import EnvSource
from ppmarl.simulation.logged import LOGS
from ppmarl.simulation.simulator import TaskSpec
from ppmarl.simulation.task import RemoteTask, Task
from ppmarl.team.coordinator import Coordinator

OWN = "own"
_CHECKPOINT_EVERY = 25
_GLANCE_SECONDS = 0.2


def run_coordinator(
    identity: str | Path,
    env: EnvSource,
    *,
    out: str | Path,
    listen: str = COORDINATOR_ADDRESS,
    public: bool = False,
    start_from: str | Path | None = None,
    timing: Timing = Timing(),
    endpoints: Endpoints = Endpoints(),
    progress: Report = None,
    **settings: Any,
) -> dict[str, Any]:
    """`env` gives spaces and defaults only. With "logs" or "own", each agent brings its own."""
    board = Listener(read_identity(Path(identity), COORDINATOR), timing.deadline, listen, public)
    given = {"checkpoint_every": _CHECKPOINT_EVERY} | settings
    own_terms(given)
    if given.get("attacks"):
        raise ConfigError("a coordinator cannot make agents lie; give --attack to an agent")
    monitor = Monitor(board.identity.roster, endpoints, public)
    site = Site(board.identity, Path(out), timing, progress, monitor)
    origin = Origin(start_from) if start_from else None
    if origin and not site.folder.holds_run:
        own_terms(origin.settings(given))
    with site.claimed(given):
        host = _Host(site, board, env, given, origin)
        with board.listening():
            return site.run_epochs(host.epoch)


class _Host:
    def __init__(
        self,
        site: Site,
        board: Listener,
        env: EnvSource,
        given: dict[str, Any],
        origin: Origin | None,
    ) -> None:
        self.site, self.board, self._env, self._given = site, board, env, given
        self._everyone = set(range(board.identity.roster.agents))
        self._waiting: dict[Connection, Hello] = {}
        self._plan: Plan | None = None
        self._origin = origin
        if env not in (LOGS, OWN):
            self._adopt(env)
        elif manifest := site.manifest():
            self._adopt(RemoteTask(manifest.task, {}))

    def _adopt(self, env: EnvSource | Task) -> Plan:
        plan = make_plan(env, self._given, resumed=self.site.resumed, origin=self._origin)
        if not self.site.resumed:
            refuse_ignored(plan.ignored(self._given))
        if (agents := len(plan.task.spec.agents)) != len(self._everyone):
            raise ConfigError(f"the task has {agents} agents, and the roster {len(self._everyone)}")
        most, done = plan.session.most_samples, plan.manifest.checkpoint
        if self.site.extending and done and most and done.update >= most:
            raise ConfigError(
                "cannot extend the run: it has spent its whole budget on these logs; start "
                "another with --from, and say with --epsilon what more that may spend"
            )
        self._plan = plan
        return plan

    def _joined_task(self) -> Task:
        hellos = {agent_index(link.peer): hello for link, hello in self._waiting.items()}
        specs = [cast(TaskSpec, hellos[agent].own_task) for agent in sorted(hellos)]
        if len(steps := {spec.logged_steps for spec in specs}) > 1:
            raise FederationError(f"the logs are misaligned: they have {sorted(steps)} steps")
        joined = TaskSpec(str(self._env), tuple(spec.agents[0] for spec in specs), steps.pop())
        if len(set(joined.names)) < len(specs):
            raise FederationError(f"two agents go by one name, among {joined.names}")
        return RemoteTask(joined, {}, logged_episodes=hellos[0].logged_episodes)

    def _quarantined(self) -> set[int]:
        names = self._plan.task.spec.names if self._plan else []
        return set(map(names.index, self.site.record.quarantined))

    def _objection(self, agent: int, hello: Hello) -> str | None:
        record, task = self.site.record, hello.own_task
        if agent in self._quarantined():
            return "it is quarantined"
        if hello.run and hello.run != record.run:
            return "its folder holds another run; choose another --out"
        if record.under_way and not hello.run:
            return "the run is under way, and its folder has lost the checkpoints and the ledger"
        brings = None if task is None else LOGS if task.logged_steps else OWN
        if brings != (self._env if self._env in (LOGS, OWN) else None):
            return f"it brings {brings or 'no'} data, and the coordinator's task is {self._env}"
        if task and len(task.agents) != 1:
            return "its own task must hold it alone"
        late = record.saved and all(agent in saved.absent for saved in record.saved)
        if late and self._plan and not self._plan.algorithm.allows_latecomers(self._plan.session):
            return "the run went on without it, and under fedavg or dp sgd it cannot catch up"
        return None

    def _greet(self, event: Event) -> None:
        link = event.link
        try:
            if event.content is Change.OPENED:
                return
            if not isinstance(hello := content_of(event), Hello):
                raise out_of_turn(link.peer, hello)
            if objection := self._objection(agent_index(link.peer), hello):
                raise PeerError(link.peer, objection)
            self._waiting[link] = hello
            log.info("%s is here, of %d agents", link.peer, len(self._everyone))
        except (Setback, PeerError) as fault:
            if self._waiting.pop(link, None) and isinstance(fault, Setback):
                log.warning("%s", fault)
            if isinstance(fault, PeerError):
                self.board.refuse(link, str(fault))

    def _greet_latecomer(self, event: Event) -> None:
        self._greet(event)
        if event.link in self._waiting:
            raise Setback(f"{event.link.peer} is back")

    def _gather(self) -> list[int]:
        """Wait for everyone or, past the deadline, for enough. Gives those who are absent."""
        site, began = self.site, time.monotonic()
        while True:
            absent = self._everyone - {agent_index(link.peer) for link in self._waiting}
            missing = ", ".join(map(agent_address, sorted(absent - self._quarantined())))
            overdue = site.record.under_way and time.monotonic() - began > site.timing.deadline
            if site.extending and site.record.finished:  # It takes the consent of all who finished.
                overdue &= absent <= {*site.record.saved[-1].absent, *self._quarantined()}
            if not missing or (overdue and self._enough_without(absent)):
                return sorted(absent)
            if site.time_left <= 0:
                raise Setback(f"cannot go on without {missing}")
            if event := self.board.next(_GLANCE_SECONDS):
                self._greet(event)

    def _enough_without(self, absent: set[int]) -> bool:
        session = cast(Plan, self._plan).session
        return not session.too_few(absent, self._quarantined()) and all(
            len({*session.team_of(agent_index(link.peer))} - absent) >= hello.min_members
            for link, hello in self._waiting.items()
        )

    def _shared_checkpoint(self) -> Saved | None:
        record = self.site.record
        for saved in reversed(record.saved):
            holders = [
                x for link, x in self._waiting.items() if agent_index(link.peer) not in saved.absent
            ]
            if all(saved.mark in hello.marks for hello in holders):
                return saved
        if record.under_way:
            raise FederationError("the parties' folders have no checkpoint in common")
        return None

    def _start(self, plan: Plan, saved: Saved | None, absent: list[int]) -> Start:
        session, record = plan.session, self.site.record
        last_update = session.config.run.updates
        if most := session.most_samples:
            left = most - max(hello.samples_spent for hello in self._waiting.values())
            last_update = min(last_update, left + (saved.checkpoint.update if saved else 0))
        settings = {key: x for key, x in session.config.flat().items() if key not in LOCAL_KEYS}
        settings["env_args"] = plan.task.public_arguments
        settings["teams"] = [[session.task.names[agent] for agent in x] for x in session.teams]
        if saved:
            inherited = self.site.folder.read_manifest().inherited
        else:
            heirs = sorted(agent_index(x.peer) for x, y in self._waiting.items() if y.inherits)
            inherited = tuple(session.task.names[agent] for agent in heirs)
            check_twins(plan.algorithm, session, inherited)
        return Start(
            record.run or secrets.token_hex(16), record.epoch + 1, saved.mark if saved else None,
            absent, last_update, session.task, settings, inherited,
        )  # fmt: skip

    def _heed_ledgers(self, plan: Plan) -> None:
        """The members may have put a liar out just as the last epoch broke off."""
        session, record = plan.session, self.site.record
        for link in list(self._waiting):
            team = session.team_of(agent := agent_index(link.peer))
            hellos = [x for other, x in self._waiting.items() if agent_index(other.peer) in team]
            rounds = [x.quarantined[agent] for x in hellos if agent in x.quarantined]
            if len(rounds) >= session.quorum(team) and not session.too_few({agent}, {agent}):
                record.quarantined[session.task.names[agent]] = max(rounds) + 1
                self.site.save_record()
                del self._waiting[link]
                self.board.refuse(link, "it is quarantined")
                raise Setback(f"{link.peer} was put out")

    def epoch(self) -> None:
        absent = self._gather()
        plan, saved = self._plan or self._adopt(self._joined_task()), self._shared_checkpoint()
        self._heed_ledgers(plan)
        start, links = self._start(plan, saved, absent), list(self._waiting)
        self._waiting.clear()
        transport = Transport(self.board, links, self.site.timing.silence, self._greet_latecomer)
        with transport.ending_on_a_setback():
            self._serve(plan, start, saved, transport)

    def _serve(self, plan: Plan, start: Start, saved: Saved | None, transport: Transport) -> None:
        site, record = self.site, self.site.record
        with site.training(plan, start, saved, transport) as training:
            coordinator = cast(Coordinator, training.parties.coordinator)
            coordinator.quarantined |= record.quarantined

            def remember() -> None:
                if not record.under_way or record.quarantined != coordinator.quarantined:
                    record.under_way |= coordinator.round_id > 0
                    record.quarantined = dict(coordinator.quarantined)
                    site.save_record()

            try:
                site.run(training, remember)
            finally:
                if record.quarantined != coordinator.quarantined:
                    remember()
            while busy := transport.links.keys() - transport.done:
                if envelope := transport.poll(busy):
                    raise out_of_turn(envelope.sender, envelope.data)
            training.parties.meter.traffic["setup"]["Sealed"] += transport.relayed_bytes
            absent = [plan.task.spec.names[agent] for agent in start.absent]
            training.finish(epochs=start.epoch, absent=absent)
        site.finish()
        for link in transport.links.values():
            link.send(Finished())
