"""`ppmarl world`: the simulator that agents dial. It hears of the coordinator only from them."""

from pathlib import Path
from typing import Any

from ppmarl.errors import PeerError, TaskError
from ppmarl.federation.control import Finished, Start, Welcome
from ppmarl.federation.defaults import WORLD_ADDRESS, Endpoints, Timing
from ppmarl.federation.faults import FederationError, Setback
from ppmarl.federation.links import Change, Connection, Event, Listener, log
from ppmarl.federation.monitor import Monitor
from ppmarl.federation.roster import read_identity
from ppmarl.federation.site import Site
from ppmarl.federation.terms import check_sharing, local_settings, own_terms
from ppmarl.federation.transport import Transport, content_of, out_of_turn
from ppmarl.protocol.party import WORLD
from ppmarl.protocol.session import FEWEST_MEMBERS, agent_address
from ppmarl.runs.folder import RunFolder
from ppmarl.runs.loop import Report
from ppmarl.runs.planning import make_plan
from ppmarl.runs.tasks import EnvSource, open_task
from ppmarl.simulation.task import Task


def run_world(
    identity: str | Path,
    env: EnvSource,
    *,
    out: str | Path,
    listen: str = WORLD_ADDRESS,
    public: bool = False,
    timing: Timing = Timing(),
    endpoints: Endpoints = Endpoints(),
    progress: Report = None,
    **given: Any,
) -> dict[str, Any]:
    board = Listener(read_identity(Path(identity), WORLD), timing.deadline, listen, public)
    own_terms(given)
    # A continued run keeps its arguments, even those whose defaults have changed since.
    earlier = folder.read_arguments() if (folder := RunFolder(out)).holds_run else {}
    task = open_task(env, earlier | given.get("env_args", {}))
    if not task.simulated:
        raise TaskError("logs need no world: give each agent its own with --env logs")
    if (agents := len(task.spec.agents)) != board.identity.roster.agents:
        raise TaskError(
            f"the task has {agents} agents, and the roster {board.identity.roster.agents}"
        )
    monitor = Monitor(board.identity.roster, endpoints, public)
    site = Site(board.identity, Path(out), timing, progress, monitor)
    with site.claimed(given), board.listening():
        return site.run_epochs(_Host(site, board, task, given).epoch)


class _Host:
    def __init__(self, site: Site, board: Listener, task: Task, given: dict[str, Any]) -> None:
        self.site, self.board, self._task, self._given = site, board, task, given
        self._starts: dict[Connection, Start] = {}

    def _greet(self, event: Event) -> None:
        link = event.link
        try:
            if event.content is Change.OPENED:
                link.send(Welcome(self.site.record.marks))
            elif isinstance(start := content_of(event), Start):
                self._starts[link] = start
                log.info("%s is here, for epoch %d", link.peer, start.epoch)
            else:
                raise out_of_turn(link.peer, start)
        except (Setback, PeerError) as fault:
            self._starts.pop(link, None)
            if isinstance(fault, PeerError):
                self.board.refuse(link, str(fault))

    def _gather(self) -> tuple[Start, list[Connection]]:
        """A start counts once every agent in it has brought it, and they are no tiny few."""
        agents = range(len(self._task.spec.agents))
        while True:
            for start in self._starts.values():
                links = [link for link, theirs in self._starts.items() if theirs == start]
                due = {agent_address(agent) for agent in agents if agent not in start.absent}
                enough = len(due) >= min(len(agents), FEWEST_MEMBERS)
                if enough and {link.peer for link in links} == due:
                    return start, links
            if (event := self.board.next(self.site.time_left)) is None or self.site.time_left <= 0:
                raise Setback("the agents have brought no session")
            self._greet(event)

    def epoch(self) -> None:
        start, links = self._gather()
        for link in links:
            del self._starts[link]
        transport = Transport(self.board, links, self.site.timing.silence, self._greet)
        with transport.ending_on_a_setback():
            self._play(start, transport)

    def _play(self, start: Start, transport: Transport) -> None:
        site, task = self.site, self._task
        site.check_start(start)
        task.follow(start.task.agents)
        if start.task.agents != task.spec.agents:
            raise FederationError("the coordinator's task has other agents or spaces than this one")
        plan = make_plan(task, local_settings(start, self._given), resumed=site.resumed)
        check_sharing(plan.session, self._given, known=task.shared_reward)
        with site.training(plan, start, site.saved_at(start), transport) as training:
            site.run(training)
            training.finish()
        open_links = set(transport.links)
        while (event := transport.next_event(open_links)).content is Change.CLOSED:
            if not (open_links := open_links - {event.link.peer}):
                break
        if not isinstance(message := content_of(event), Finished):
            raise out_of_turn(event.link.peer, message)
        site.finish()
