"""`ppmarl audit` and `ppmarl canaries`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ppmarl.cli.options import EnvArgs, OtherSettings, Scheduler, Workers, parse_pairs
from ppmarl.cli.output import JsonFlag, only_results_on_stdout, print_json, print_table
from ppmarl.cli.runs import INTERRUPTED
from ppmarl.errors import ConfigError


def audit(
    env: Annotated[str | None, Argument(metavar="[ENV]", help="drone, or module:factory.")] = None,
    quick: Annotated[bool, Option("--quick", help="One seed, and shorter training.")] = False,
    scheme: Annotated[str, Option(help="For the encrypted rows.")] = "ckks",
    seeds: Annotated[int | None, Option(help="3 by default.")] = None,
    env_args: EnvArgs = None,
    others: OtherSettings = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="By default, under runs/.")] = None,
    verify: Annotated[Path | None, Option(metavar="DIR", help="Check a finished audit.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure the paper's table of overhead and privacy. Run it again to resume."""
    if verify and not env:
        _verify(verify, as_json)
    if verify or not env:
        raise ConfigError("give either a task to audit or --verify DIR")
    from ppmarl.audit.table_one import run_audit
    from ppmarl.audit.tables import sections
    from ppmarl.runs.sweep import repeatable_folder

    def show(name: str, done: int, jobs: int) -> None:
        typer.echo(f"measured {name} ({done}/{jobs})", err=True)

    arguments = parse_pairs("--env-arg", env_args)
    settings = parse_pairs("--set", others) | ({"env_args": arguments} if arguments else {})
    folder = out or repeatable_folder("audit", env, [quick, scheme, seeds, settings])
    try:
        with only_results_on_stdout():
            document = run_audit(
                env, folder, quick=quick, scheme=scheme, seeds=seeds,
                settings=settings, workers=scheduler or workers, progress=show,
            )  # fmt: skip
    except KeyboardInterrupt:
        typer.echo("interrupted; the same command resumes", err=True)
        raise typer.Exit(INTERRUPTED) from None
    if as_json:
        print_json(document)
    else:
        main = sections(document)[0]
        # The descriptive columns would not fit a terminal.
        print_table([main.header[0], *main.header[4:]], ([x[0], *x[4:]] for x in main.rows))
        typer.echo("\n".join(["", *main.notes]))
    typer.echo(f"The full report is {folder / 'audit.html'}", err=True)


def _verify(folder: Path, as_json: bool) -> None:
    from ppmarl.audit.table_one import verify_audit

    faults = verify_audit(folder)
    if as_json:
        print_json({"verified": not faults, "faults": faults})
    else:
        typer.echo("\n".join(faults) or "Every cell follows from the records.", err=bool(faults))
    raise typer.Exit(1 if faults else 0)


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
    if as_json:
        print_json(asdict(result) | {"consistent": result.consistent})
    else:
        bound = f"{result.epsilon_lower_bound:.3f}, at {confidence:.0%} confidence"
        print_table(
            None,
            [
                ("Claimed", f"epsilon {result.claimed_epsilon:.3f}, delta {result.delta:g}"),
                ("Lower bound on epsilon", f"{bound}, from {result.trials:,} trials"),
                ("Verdict", "no fault found" if result.consistent else "the claim is violated"),
            ],
        )
    raise typer.Exit(0 if result.consistent else 1)
