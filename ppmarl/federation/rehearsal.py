"""A whole federation on this machine's loopback, one process a party."""

import logging
import signal
import socket
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from ppmarl.config import given_settings
from ppmarl.errors import ConfigError, PpmarlError, RunFolderError
from ppmarl.federation.agent import run_agent
from ppmarl.federation.coordinator import run_coordinator
from ppmarl.federation.defaults import Timing
from ppmarl.federation.faults import FederationError
from ppmarl.federation.logs import log_to_stderr
from ppmarl.federation.processes import (
    CONTEXT,
    end_process,
    exiting_on,
    start_process,
    temporary_folder,
)
from ppmarl.federation.provision import provision
from ppmarl.federation.terms import own_terms
from ppmarl.federation.world import run_world
from ppmarl.protocol.party import COORDINATOR, WORLD
from ppmarl.runs.folder import SITES, RunFolder
from ppmarl.runs.loop import Report
from ppmarl.runs.origin import Origin
from ppmarl.runs.planning import make_plan
from ppmarl.simulation.logged import LOGS

_FROM_COORDINATOR = (
    "bytes", "bytes_per_update", "wall_seconds", "epochs", "absent", "quarantined",
    "discarded_exchanges",
)  # fmt: skip
_FROM_AGENT = ("privacy", "assumes", "not_covered")
_ADDED_UP = ("cpu_seconds", "exchange_ms", "update_ms")


def free_addresses(count: int) -> list[str]:
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]


def _run_party(name: str, job: Callable[[], object], fault_file: Path) -> None:
    sys.stdout = sys.stderr
    log_to_stderr(logging.WARNING, name)
    try:
        job()
    except PpmarlError as error:
        fault_file.write_text(str(error))
        sys.exit(2)


class Rehearsal:
    def __init__(
        self,
        env: str,
        out: Path,
        keys: Path,
        given: Mapping[str, Any],
        timing: Timing,
        resume: bool,
        start_from: Path | None,
    ) -> None:
        """`keys` is an empty folder for the identities, which a run folder must not hold."""
        if env == LOGS:
            raise ConfigError("a rehearsal needs a simulator; with logs, start each party yourself")
        own_terms(given)
        if any(out.glob("*")) and not (resume and (out / SITES).is_dir()):
            raise RunFolderError(f"{out} is not empty; choose another --out, or add --resume")
        world, origin = RunFolder(out / SITES / WORLD), Origin(start_from) if start_from else None
        plan = make_plan(env, given, None, world if world.holds_run else None, origin)
        heirs = origin.heirs(plan.task.spec) if origin else ()
        session, self._private_scores = plan.session, plan.task.private_scores
        self.out, self.keys, self.agents = out, keys, session.addresses
        self._liars = {
            session.addresses[session.task.names.index(x)] for x in session.config.team.attacks
        }
        provision(keys, len(self.agents))
        self.addresses = dict(zip((COORDINATOR, WORLD), free_addresses(2), strict=True))
        honest = {key: value for key, value in given.items() if key != "attacks"}
        self.jobs: dict[str, partial[Any]] = {
            name: partial(role, keys / name, env, listen=self.addresses[name], **honest)
            for name, role in ((COORDINATOR, run_coordinator), (WORLD, run_world))
        }
        self.jobs[COORDINATOR].keywords["start_from"] = start_from
        for name, own in zip(self.agents, session.task.names, strict=True):
            earlier = start_from if own in heirs else None
            self.jobs[name] = partial(run_agent, keys / name, start_from=earlier, **given)
            self.jobs[name].keywords.update(self.addresses)
        for name, job in self.jobs.items():
            job.keywords.update(out=out / SITES / name, timing=timing)
        self.processes: dict[str, BaseProcess] = {}

    def start(self, name: str) -> None:
        job = partial(_run_party, name, self.jobs[name], self.keys / f"{name}.fault")
        self.processes[name] = start_process(job)

    def fault(self, name: str) -> str:
        """Why a party's process failed."""
        path = self.keys / f"{name}.fault"
        return path.read_text() if path.exists() else f"exit code {self.processes[name].exitcode}"

    def finish(self) -> dict[str, Any]:
        """Wait for every party, and join their policies and summaries in one run folder."""
        running = {x.sentinel: name for name, x in self.processes.items()}
        while running:
            name = running.pop(wait(list(running))[0])  # type: ignore[arg-type]
            self.processes[name].join()
            if self.processes[name].exitcode and name not in self._liars:
                raise FederationError(f"{name} stopped: {self.fault(name)}")
        sites = {name: RunFolder(self.out / SITES / name) for name in self.jobs}
        parts = {
            n: x.read_summary() for n, x in sites.items() if (x.path / "summary.json").exists()
        }
        agent = next(parts[name] for name in self.agents if name in parts)
        summary: dict[str, Any] = (
            parts[WORLD]
            | {key: parts[COORDINATOR][key] for key in _FROM_COORDINATOR}
            | {key: agent[key] for key in _FROM_AGENT}
            | {key: sum(part[key] for part in parts.values()) for key in _ADDED_UP}
            | {"out": str(self.out)}
        )
        joined = RunFolder(self.out)
        joined.open_run(sites[WORLD].read_manifest(), WORLD, sites[WORLD].read_arguments())
        for name in self.agents:
            joined.of_party(name)
            joined.write_policy(name, sites[name].read_policy(name))
            if "best" in summary and name in parts:
                joined.write_policy(name, sites[name].read_policy(name, best=True), best=True)
        joined.write_summary(summary, WORLD, self._private_scores)
        return summary


@contextmanager
def rehearsal(
    env: str,
    out: Path,
    given: Mapping[str, Any],
    timing: Timing = Timing(),
    *,
    resume: bool = False,
    start_from: Path | None = None,
) -> Iterator[Rehearsal]:
    """Nothing is started yet, and nothing outlives the block."""
    # Forks of one interpreter that has imported torch start in no time.
    CONTEXT.set_forkserver_preload([__name__])
    with exiting_on(signal.SIGTERM), temporary_folder() as keys:
        parties = Rehearsal(env, out, keys, given, timing, resume, start_from)
        try:
            yield parties
        finally:
            for process in parties.processes.values():
                end_process(process)


def rehearse(
    env: str,
    *,
    out: str | Path,
    config: str | Path | None = None,
    resume: bool = False,
    start_from: Path | None = None,
    progress: Report = None,
    **settings: Any,
) -> dict[str, Any]:
    """Provision, and run a coordinator, a world and the agents. `progress` must be picklable."""
    given = given_settings(settings, config)
    with rehearsal(env, Path(out), given, resume=resume, start_from=start_from) as parties:
        parties.jobs[WORLD].keywords["progress"] = progress
        for name in parties.jobs:
            parties.start(name)
        return parties.finish()
