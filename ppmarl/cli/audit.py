"""`ppmarl audit` and `ppmarl canaries`."""

import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from ppmarl.cli.options import (
    EnvArgs,
    OtherSettings,
    ResumableFolder,
    Scheduler,
    Workers,
    parse_pairs,
)
from ppmarl.cli.output import JsonFlag, print_json, print_result, print_table
from ppmarl.cli.sweep import many_runs
from ppmarl.errors import ConfigError

_WIDTH = 100


def audit(
    env: Annotated[str | None, Argument(metavar="[ENV]", help="drone, or module:factory.")] = None,
    quick: Annotated[bool, Option("--quick", help="One seed, and shorter training.")] = False,
    scheme: Annotated[str | None, Option(help="For the encrypted rows; ckks by default.")] = None,
    seeds: Annotated[int | None, Option(help="3 by default.")] = None,
    env_args: EnvArgs = None,
    others: OtherSettings = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    out: ResumableFolder = None,
    run: Annotated[Path | None, Option(metavar="DIR", help="Audit this finished run.")] = None,
    run_env: Annotated[
        str | None, Option("--env", metavar="ENV", help="The run's task, if not a built-in one.")
    ] = None,
    verify: Annotated[Path | None, Option(metavar="DIR", help="Check a finished audit.")] = None,
    roster: Annotated[
        Path | None, Option(metavar="FILE", help="With --verify: a party on it must have signed.")
    ] = None,
    sign: Annotated[Path | None, Option(metavar="DIR", help="Sign a finished audit.")] = None,
    identity: Annotated[
        Path | None, Option(metavar="DIR", help="With --sign: the signer's key and roster.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure who learns what, and at what cost. Run it again to resume."""
    if sum(map(bool, (env, run, verify, sign))) != 1:
        raise ConfigError("give one of: a task to audit, --run DIR, --verify DIR or --sign DIR")
    for stray, flags in (
        (run_env and not run, "--env goes with --run"),
        (roster and not verify, "--roster goes with --verify"),
        (bool(identity) != bool(sign), "--sign and --identity go together"),
        (not env and (quick or seeds or scheme), "--quick, --seeds and --scheme go with a task"),
    ):
        if stray:
            raise ConfigError(flags)
    if verify:
        _verify(verify, roster, as_json)
    if sign and identity:
        _sign(sign, identity, as_json)
    from ppmarl.audit.records import FORMAT, run_digest
    from ppmarl.audit.table_one import audit_run, run_audit
    from ppmarl.runs.folder import RunFolder
    from ppmarl.runs.sweep import repeatable_folder

    def show(name: str, done: int, jobs: int) -> None:
        typer.echo(f"measured {name} ({done}/{jobs})", err=True)

    arguments, scheme = parse_pairs("--env-arg", env_args), scheme or "ckks"
    settings = parse_pairs("--set", others) | ({"env_args": arguments} if arguments else {})
    with many_runs():
        if run:
            task = RunFolder(run).read_manifest().task.name
            folder = out or repeatable_folder("audit", task, [run_digest(run), FORMAT])
            document = audit_run(run, folder, env=run_env, settings=settings)
        elif env:
            folder = out or repeatable_folder("audit", env, [quick, scheme, seeds, settings])
            document = run_audit(
                env, folder, quick=quick, scheme=scheme, seeds=seeds,
                settings=settings, workers=scheduler or workers, progress=show,
            )  # fmt: skip
    if as_json:
        print_json(document)
    else:
        _print_answer(document)
    if document["format"] < FORMAT:
        typer.echo(
            "An older ppmarl began this audit. It may pass an attack that it could not mount, and "
            "lacks the newer ones. To measure again, choose another --out",
            err=True,
        )
    typer.echo(f"The full report is {folder / 'audit.html'}", err=True)


def _print_answer(document: dict[str, Any]) -> None:
    from ppmarl.audit.formats import sections

    first = sections(document)[0]
    for paragraph in first.lead:
        typer.echo(f"{textwrap.fill(paragraph, _WIDTH)}\n")
    print_table(first.header, first.rows)
    for note in first.notes:
        typer.echo(f"\n{textwrap.fill(note, _WIDTH)}")


def _verify(folder: Path, roster: Path | None, as_json: bool) -> None:
    from ppmarl.audit.records import has_records
    from ppmarl.audit.signatures import statements
    from ppmarl.audit.table_one import verify_audit

    faults, recomputed = verify_audit(folder, roster), has_records(folder)
    signed = [
        {"signer": x.signer, "date": x.date.isoformat(), "roster": x.roster}
        for x in ([] if faults else statements(folder))
    ]
    if as_json:
        checked = {"signatures": signed, "roster_checked": bool(roster), "recomputed": recomputed}
        print_json({"verified": not faults, "faults": faults, **checked})
    elif faults:
        typer.echo("\n".join(faults), err=True)
    else:
        typer.echo(
            "Every cell follows from the records."
            if recomputed
            else "The reports are as they were signed. Without the records, no cell was recomputed."
        )
        for x in signed:
            typer.echo(f"Signed by {x['signer']} at {x['date']}, under the roster {x['roster']}.")
        if not signed:
            typer.echo("Nobody has signed it.")
        elif not roster:
            typer.echo("Anyone can make a roster. To check against your own, add --roster FILE.")
    raise typer.Exit(1 if faults else 0)


def _sign(folder: Path, identity: Path, as_json: bool) -> None:
    from ppmarl.audit.table_one import sign_audit

    signature = sign_audit(folder, identity)
    if as_json:
        print_json({"signature": str(signature)})
    else:
        typer.echo(f"Signed: {signature}")
    raise typer.Exit


def canaries(
    dp: Annotated[str, Option(metavar="sgd|reward", help="The mode to audit.")] = "sgd",
    mechanism: Annotated[str | None, Option(metavar="gaussian|laplace")] = None,
    epsilon: Annotated[float | None, Option(help="The budget to test; 4 by default.")] = None,
    delta: float | None = None,
    trials: Annotated[int | None, Option(help="More trials can show a higher bound.")] = None,
    confidence: float = 0.95,
    as_json: JsonFlag = False,
) -> None:
    """Plant canaries and bound epsilon from below. Exits 1 if the bound passes the claim."""
    from ppmarl.audit.canaries import audit_privacy

    settings = {"mechanism": mechanism, "epsilon": epsilon, "delta": delta}
    result = audit_privacy(dp, trials=trials, confidence=confidence, **settings)
    bound = f"{result.epsilon_lower_bound:.3f}, at {confidence:.0%} confidence"
    rows = [
        ("Claimed", f"epsilon {result.claimed_epsilon:.3f}, delta {result.delta:g}"),
        ("Lower bound on epsilon", f"{bound}, from {result.trials:,} trials"),
        ("Verdict", "no fault found" if result.consistent else "the claim is violated"),
    ]
    print_result(as_json, asdict(result) | {"consistent": result.consistent}, None, rows)
    raise typer.Exit(0 if result.consistent else 1)
