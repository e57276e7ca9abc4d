"""`ppmarl provision`, `roster`, `coordinator`, `world`, `agent` and `federation`."""

import functools
import logging
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from ppmarl.cli.options import (
    Env,
    NewFolder,
    Resume,
    Settings,
    StartFrom,
    with_flags,
    with_settings,
)
from ppmarl.cli.output import (
    JsonFlag,
    LoggedProgress,
    ProgressLines,
    only_results_on_stdout,
    print_json,
    print_result,
    print_table,
)
from ppmarl.errors import ConfigError, PpmarlError
from ppmarl.federation.defaults import COORDINATOR_ADDRESS, WORLD_ADDRESS, Endpoints, Timing

app = typer.Typer()
Listen = Annotated[str, Option(metavar="HOST:PORT", help="Where agents reach it.")]
TakePart = Callable[..., None]


@app.command()
def provision(
    folder: Annotated[Path, Argument(metavar="DIR")],
    agents: Annotated[
        int | None, Option(help="Make every identity here; 3 agents by default.")
    ] = None,
    request: Annotated[
        str | None, Option(metavar="NAME", help="Make one party's key, and its signing request.")
    ] = None,
    sign: Annotated[
        list[Path] | None, Option(metavar="FILE.csr", help="Add a request to the roster in DIR.")
    ] = None,
    days: Annotated[int, Option(help="How long certificates last.")] = 365,
    passphrase: Annotated[
        bool,
        Option("--passphrase", help="Put the key under one: typed, or in $PPMARL_PASSPHRASE_FILE."),
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Make a federation's keys, certificates and roster."""
    from ppmarl.federation import provision as making

    if sum(x is not None for x in (agents, request, sign)) > 1:
        raise ConfigError("give only one of --agents, --request and --sign")
    if request is not None:
        result = {"request": str(making.request(folder, request, locked=passphrase))}
    else:
        if sign:
            roster = making.sign(folder, sign, days, locked=passphrase)
        else:
            count = 3 if agents is None else agents
            roster = making.provision(folder, count, days, locked=passphrase)
        result = {
            "roster": str(folder / "roster.json"),
            "parties": ", ".join(roster.parties),
            "fingerprint": roster.fingerprint,
        }
    print_result(as_json, result, None, result.items())


@app.command()
def roster(
    path: Annotated[Path, Argument(metavar="DIR", help="An identity's folder, or a roster.json.")],
    as_json: JsonFlag = False,
) -> None:
    """Print a roster's fingerprint, for its parties to compare, and when each certificate ends."""
    from ppmarl.federation.roster import read_roster

    found = read_roster(path)
    ends = {name: f"{found.expiry(name):%Y-%m-%d}" for name in found.parties}
    for warning in found.expiry_warnings():
        typer.echo(f"warning: {warning}", err=True)
    rows = [("fingerprint", found.fingerprint), *((x, f"until {end}") for x, end in ends.items())]
    print_result(as_json, {"fingerprint": found.fingerprint, "expires": ends}, None, rows)


def _take_part(as_json: bool, role: Callable[..., dict[str, Any]], **given: Any) -> None:
    from ppmarl.federation.logs import log_to_stderr
    from ppmarl.federation.processes import Signalled, exiting_on

    log_to_stderr(logging.INFO)
    log = logging.getLogger("ppmarl")
    try:
        with exiting_on(signal.SIGINT, signal.SIGTERM), only_results_on_stdout():
            summary = role(progress=LoggedProgress(), **given)
    except Signalled as stop:
        log.warning("stopped by %s; the same command continues from its checkpoint", stop.name)
        raise
    except PpmarlError:
        log.error("stopped by a fault")
        raise
    if as_json:
        print_json(summary)
    else:
        shown = ("score", "oracle", "updates", "epochs", "absent", "quarantined", "out")
        print_table(
            None, [(key, summary[key]) for key in shown if summary.get(key) not in (None, [], {})]
        )


def _party_flags(
    identity: Annotated[
        Path, Option(metavar="DIR", help="Holds this party's key.pem, and roster.json.")
    ],
    out: Annotated[
        Path, Option(metavar="DIR", help="This party's run folder; a restart continues it.")
    ],
    public: Annotated[bool, Option("--public", help="Allow listening beyond loopback.")] = False,
    health: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Answer gRPC health checks.")
    ] = None,
    metrics: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Serve Prometheus metrics.")
    ] = None,
    deadline: Annotated[
        float, Option(help="Seconds before a peer counts as lost.")
    ] = Timing.deadline,
    patience: Annotated[
        float, Option(help="Seconds without progress before giving up.")
    ] = Timing.patience,
    as_json: JsonFlag = False,
) -> TakePart:
    return functools.partial(
        _take_part, as_json, identity=identity, out=out, public=public,
        timing=Timing(deadline, patience), endpoints=Endpoints(health, metrics),
    )  # fmt: skip


def _party_command(command: Callable[..., None]) -> Callable[..., None]:
    return app.command()(with_flags("take_part", _party_flags, with_settings(command)))


@_party_command
def coordinator(
    env: Annotated[
        str,
        Argument(metavar="ENV", help="The world's task; or logs or own, if agents bring theirs."),
    ],
    take_part: TakePart,
    settings: Settings,
    start_from: StartFrom = None,
    listen: Listen = COORDINATOR_ADDRESS,
) -> None:
    """Propose a session to the agents, and serve its rounds without a secret key."""
    from ppmarl.federation.coordinator import run_coordinator

    take_part(run_coordinator, env=env, listen=listen, start_from=start_from, **settings)


@_party_command
def world(
    env: Env, take_part: TakePart, settings: Settings, listen: Listen = WORLD_ADDRESS
) -> None:
    """Simulate a task for a federation's agents, and score them at the end."""
    from ppmarl.federation.world import run_world

    take_part(run_world, env=env, listen=listen, **settings)


@_party_command
def agent(
    take_part: TakePart,
    settings: Settings,
    coordinator: Annotated[str, Option(metavar="HOST:PORT")] = COORDINATOR_ADDRESS,
    world: Annotated[str | None, Option(metavar="HOST:PORT")] = None,
    env: Annotated[
        str | None, Option(help="In place of a world: logs, or its own module:factory.")
    ] = None,
    start_from: StartFrom = None,
) -> None:
    """Train one agent. It refuses a session that is weaker than the settings given here."""
    from ppmarl.federation.agent import run_agent

    peers = {"coordinator": coordinator, "world": world}
    take_part(run_agent, env=env, start_from=start_from, **peers, **settings)


@app.command()
@with_settings
def federation(
    env: Env,
    settings: Settings,
    out: NewFolder = None,
    resume: Resume = False,
    start_from: StartFrom = None,
    as_json: JsonFlag = True,
) -> None:
    """Rehearse a federation on loopback, one process a party, and print its summary as JSON."""
    from ppmarl.federation.rehearsal import rehearse
    from ppmarl.runs.training import new_folder_name

    with only_results_on_stdout():
        settings |= {"resume": resume, "start_from": start_from}
        folder = out or new_folder_name(env)
        summary = rehearse(env, out=folder, progress=ProgressLines(), **settings)
    print_json(summary)
