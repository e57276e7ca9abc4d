"""`ppmarl sweep`."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from typer import Option

from ppmarl.cli.options import (
    Env,
    ResumableFolder,
    Scheduler,
    Settings,
    Workers,
    parse_value,
    split_pairs,
    with_settings,
)
from ppmarl.cli.output import JsonFlag, only_results_on_stdout, print_json, print_table
from ppmarl.cli.runs import INTERRUPTED

_COLUMNS = {"score": "Score", "oracle": "Oracle", "cpu_seconds": "CPU seconds"}


@contextmanager
def many_runs() -> Iterator[Callable[[int, int], None]]:
    """Gives a function that shows how many have finished."""
    from ppmarl.federation.processes import Signalled, exiting_on

    try:
        with only_results_on_stdout(), exiting_on(signal.SIGTERM):
            yield lambda done, runs: typer.echo(f"finished {done}/{runs}", err=True)
    except (KeyboardInterrupt, Signalled):
        typer.echo("interrupted; the same command resumes", err=True)
        raise typer.Exit(INTERRUPTED) from None


def _values(text: str) -> list[Any]:
    listed = parse_value(f"[{text}]")  # Keeps the commas of a nested list.
    return listed if isinstance(listed, list) else [parse_value(x.strip()) for x in text.split(",")]


@with_settings
def sweep(
    env: Env,
    settings: Settings,
    vary: Annotated[
        list[str] | None,
        Option(metavar="KEY=A,B", help="Values to try, of a setting or of env_args.NAME."),
    ] = None,
    seeds: Annotated[int, Option(help="For each combination, counting up from --seed.")] = 3,
    workers: Workers = None,
    scheduler: Scheduler = None,
    out: ResumableFolder = None,
    as_json: JsonFlag = False,
) -> None:
    """Train over seeds and settings, and give means with 95% intervals. Run it again to resume."""
    from ppmarl.runs.sweep import Estimate, repeatable_folder, sweep_grid

    varied = {key: _values(text) for key, text in split_pairs("--vary", vary).items()}
    folder = out or repeatable_folder("sweep", env, settings)
    with many_runs() as show:
        rows = sweep_grid(env, folder, varied, settings, seeds, scheduler or workers, show)
    if as_json:
        print_json({"rows": rows, "out": str(folder)})
        return
    shown = [name for name in _COLUMNS if name in rows[0]]
    cells = [
        [*row["settings"].values(), *(Estimate(**row[x]).show(2) for x in shown)] for row in rows
    ]
    print_table([*varied, *(_COLUMNS[name] for name in shown)], cells)
    typer.echo(f"The runs are in {folder}", err=True)
