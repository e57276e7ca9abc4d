"""`ppmarl agent`: dial the world and the coordinator, agree to the session or not, and train."""

import dataclasses
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec

from ppmarl.errors import ConfigError, PeerError, PpmarlError, TaskError
from ppmarl.federation.control import Control, Done, Finished, Hello, Leaving, Start, Welcome
from ppmarl.federation.defaults import Endpoints, Timing
from ppmarl.federation.faults import FederationError, Setback, reason_for_peers
from ppmarl.federation.links import Change, Connection, Dialler, is_loopback, log
from ppmarl.federation.monitor import Monitor
from ppmarl.federation.record import Saved
from ppmarl.federation.roster import read_identity
from ppmarl.federation.sealing import Sealer
from ppmarl.federation.site import Site
from ppmarl.federation.terms import check_sharing, check_total, enforce, local_settings, own_terms
from ppmarl.federation.transport import Transport, content_of, out_of_turn
from ppmarl.privacy.incidents import proven_liars, quarantined
from ppmarl.privacy.ledger import Ledger
from ppmarl.protocol.party import COORDINATOR, WORLD
from ppmarl.protocol.session import agent_index
from ppmarl.runs.folder import Manifest
from ppmarl.runs.loop import Report
from ppmarl.runs.origin import Origin
from ppmarl.runs.planning import Plan, make_plan
from ppmarl.runs.tasks import EnvSource, open_task
from ppmarl.simulation.logs import episode_starts
from ppmarl.simulation.simulator import TaskSpec
from ppmarl.simulation.task import RemoteTask, Task

Expected = TypeVar("Expected", bound=Control)


def run_agent(
    identity: str | Path,
    *,
    coordinator: str,
    out: str | Path,
    world: str | None = None,
    env: EnvSource | None = None,
    start_from: str | Path | None = None,
    timing: Timing = Timing(),
    endpoints: Endpoints = Endpoints(),
    public: bool = False,
    progress: Report = None,
    **given: Any,
) -> dict[str, Any]:
    """Train as one agent, in a `world` or on its own `env`. `given` are its owner's terms."""
    if (world is None) == (env is None):
        raise ConfigError("an agent needs either --world HOST:PORT, or its own --env")
    board = Dialler(read_identity(Path(identity), "agent"), timing.deadline)
    own_terms(given)
    addresses = ({WORLD: world} if world else {}) | {COORDINATOR: coordinator}
    for address in addresses.values():
        is_loopback(address)
    task = open_task(env, given.get("env_args", {})) if env else None
    if task and len(task.spec.agents) != 1:
        raise TaskError(f"an agent's own task must hold it alone, not {', '.join(task.spec.names)}")
    monitor = Monitor(board.identity.roster, endpoints, public)
    site = Site(board.identity, Path(out), timing, progress, monitor)
    origin = Origin(start_from) if start_from else None
    if origin and not site.folder.holds_run:
        origin.check_holds(task.spec.names[0] if task else None)
        if task:
            task.follow(origin.manifest.task.agents)
            origin.heirs(task.spec)
    with site.claimed(given):
        log.info("%s waits for the other parties", board.identity.name)
        return site.run_epochs(_Agent(site, board, addresses, task, given, origin).epoch)


@dataclasses.dataclass
class _Agent:
    site: Site
    board: Dialler
    addresses: dict[str, str]
    own_task: Task | None
    given: dict[str, Any]
    origin: Origin | None

    @property
    def index(self) -> int:
        return agent_index(self.board.identity.name)

    def epoch(self) -> None:
        with ExitStack() as stack:
            marks, links = self.site.record.marks, {}
            for peer, address in self.addresses.items():
                links[peer] = stack.enter_context(self.board.dial(peer, address))
                if peer == WORLD:
                    held = self._expect(Welcome, WORLD).marks
                    marks = [mark for mark in marks if mark in held]
            links[COORDINATOR].send(self._hello(marks))
            start = self._expect(Start, COORDINATOR)
            log.info("joined the %s", " and the ".join(links))
            try:
                self._train(start, links)
            except PeerError:
                raise
            except PpmarlError as error:
                links[COORDINATOR].send(Leaving(reason_for_peers(error)))
                raise

    def _expect(self, kind: type[Expected], sender: str) -> Expected:
        if (event := self.board.next(self.site.time_left)) is None:
            raise Setback(f"the {sender} has sent no {kind.__name__}")
        message = content_of(event)
        if event.link.peer != sender or not isinstance(message, kind):
            raise out_of_turn(event.link.peer, message)
        return message

    def _hello(self, marks: list[tuple[int, int]]) -> Hello:
        site, task, manifest = self.site, self.own_task, self.site.manifest()
        ledger = self._ledger()
        out = {agent: x.round for agent, x in quarantined(ledger.incidents).items()}
        episodes = task.logged_episodes if task else 0
        run = site.record.run if site.record.saved else ""
        if task and manifest:
            task.follow(manifest.task.agents)
        spec, spent = task.spec if task else None, ledger.samples
        least = own_terms(self.given).team.min_members or 0
        return Hello(run, marks, spec, episodes, spent, out, self._inherits(manifest), least)

    def _ledger(self) -> Ledger:
        site, manifest = self.site, self.site.manifest()
        return site.folder.open_ledger(site.record.party, manifest) if manifest else Ledger({})

    def _inherits(self, manifest: Manifest | None) -> bool:
        """On logs, an agent keeps its first checkpoint even if the run starts again."""
        if manifest and manifest.task.logged_steps and self.site.record.saved:
            return manifest.task.names[self.index] in manifest.inherited
        return self.origin is not None

    def _plan(self, start: Start) -> Plan:
        own, spec = self.own_task, start.task
        if len(spec.agents) != self.board.identity.roster.agents:
            raise FederationError("refused the session: its agents are not those of the roster")
        if own:
            own.follow(spec.agents)
        if own and own.spec.agents[0] != spec.agents[self.index]:
            raise FederationError("refused the session: it gives this agent other spaces")
        if spec.logged_steps != (own.spec.logged_steps if own else 0):
            raise FederationError("refused the session: it has another number of logged steps")
        task = own.among(spec) if own else RemoteTask(spec, start.settings.get("env_args", {}))
        plan = make_plan(task, local_settings(start, self.given), resumed=self.site.resumed)
        if own:  # Otherwise the world, which pays the rewards, checks this.
            check_sharing(plan.session, self.given, known=False)
        enforce(plan.session, self.index, self.given)
        team, liars = plan.session.team_of(self.index), proven_liars(self._ledger().incidents)
        present, least = {*team} - {*start.absent}, plan.session.least_members(team, liars)
        if self.index not in present or len(present) < least:
            raise FederationError(
                f"refused the session: among so few, a sum gives a member away. It has "
                f"{len(present)} members, and this party's min_members is {least}"
            )
        return plan

    def _inheriting(self, start: Start, plan: Plan) -> Plan:
        """For an agent that has no checkpoint to go on from."""
        name = plan.task.spec.names[self.index]
        if (name in start.inherited) != (self.origin is not None):
            raise FederationError("refused the session: it mistakes where this agent starts from")
        if self.origin is None:
            return plan
        self.origin.check_holds(name)
        self.origin.heirs(TaskSpec(plan.task.spec.name, (plan.task.spec.agents[self.index],)))
        self.origin.check_shapes(plan.session.config)
        plan = dataclasses.replace(plan, origin=self.origin).inherited_by(start.inherited)
        check_total(plan.session, cast(Ledger, plan.carried(self.index)), self.given)
        return plan

    def _starting_point(self, start: Start, plan: Plan) -> Saved | None:
        """The agreed checkpoint or, if this agent was away then, its latest before that."""
        record = self.site.record
        if start.mark is None and not (plan.task.logs and record.saved):
            return None
        update = start.mark[0] if start.mark else 0  # Logs must not be noised a second time.
        earlier = [saved for saved in record.saved if saved.checkpoint.update <= update]
        if not earlier:
            raise FederationError(f"cannot rejoin: no checkpoint is as early as update {update}")
        saved = next((saved for saved in earlier if saved.mark == start.mark), earlier[-1])
        may_be_late = plan.algorithm.allows_latecomers(plan.session) and not plan.task.logs
        if start.mark and saved.mark != start.mark and not may_be_late:
            raise FederationError("cannot rejoin: the run went on without this agent")
        return saved

    def _agreement(self, start: Start, plan: Plan) -> bytes:
        """What teammates must see alike, or their rows would not match."""
        logs, alignment = plan.task.logs, []
        if logs:
            alignment.append(logs[0].step_id.astype("<i8").tobytes())
            if plan.session.mode.samples_episodes:
                alignment.append(episode_starts(logs).astype("<i8").tobytes())
        return msgspec.msgpack.encode([start, alignment])

    def _train(self, start: Start, links: dict[str, Connection]) -> None:
        site = self.site
        site.check_start(start)
        plan = self._plan(start)
        saved = self._starting_point(start, plan)
        plan = plan if saved else self._inheriting(start, plan)
        transport = Transport(self.board, links.values(), site.timing.silence)
        transport.sealer = Sealer(self.board.identity, self._agreement(start, plan))
        if WORLD in links:
            links[WORLD].send(start)
        with site.training(plan, start, saved, transport, [self.index]) as training:
            [agent] = training.parties.agents

            def leave_if_quarantined() -> None:
                if self.index in agent.absent:
                    raise FederationError(
                        "quarantined: a quorum found it at fault, as privacy.txt says"
                    )

            site.run(training, leave_if_quarantined)
            training.finish()
        links[COORDINATOR].send(Done())
        while (event := transport.next_event([COORDINATOR])) == (links.get(WORLD), Change.CLOSED):
            pass  # A teammate has told the world already.
        if not isinstance(message := content_of(event), Finished):
            raise out_of_turn(event.link.peer, message)
        site.finish()
        if WORLD in links:
            links[WORLD].send(message)
