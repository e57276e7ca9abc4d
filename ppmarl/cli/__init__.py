"""The `ppmarl` command. Each command imports what it needs when it runs, so help is quick."""

import atexit
import gc
import os
import sys
from typing import Annotated

import typer

import ppmarl
from ppmarl.cli import (
    audit,
    bench,
    compare,
    federation,
    runs,
    schemes,
    status,
    studies,
    sweep,
    traces,
)
from ppmarl.errors import PpmarlError

app = typer.Typer(
    help="Privacy-preserving federated multi-agent reinforcement learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(runs.train)
app.command()(runs.evaluate)
app.command()(runs.export)
app.command()(compare.compare)
app.command()(status.status)
app.command()(sweep.sweep)
app.command()(audit.audit)
app.command()(audit.canaries)
app.command()(bench.bench)
app.add_typer(federation.app)
app.add_typer(traces.app)
app.add_typer(studies.app)
app.add_typer(schemes.app, name="schemes")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"ppmarl {ppmarl.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # NumPy's matrices here are tiny, and idle BLAS threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Torch's imports make many objects, and collecting among them takes a second or more.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    sys.path.append("")  # Finds a `module:factory` in the working folder, and shadows nothing.
    try:
        app()
    except (PpmarlError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(2)
