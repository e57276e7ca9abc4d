"""What commands print. Results go to stdout, and everything else to stderr."""

import ctypes
import json
import logging
import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from ppmarl.runs.metrics import Progress
    from ppmarl.runs.planning import Plan

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
_LINES_WITHOUT_A_TERMINAL = 10
_SECONDS_BETWEEN_LINES = 15


def print_json(document: Any) -> None:
    typer.echo(json.dumps(document, indent=2))


def print_table(header: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table(*header or (), show_header=bool(header), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    width = None if sys.stdout.isatty() else 200
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


def print_result(
    as_json: bool, document: Any, header: Sequence[str] | None, rows: Iterable[Sequence[object]]
) -> None:
    if as_json:
        print_json(document)
    else:
        print_table(header, rows)


@contextmanager
def only_results_on_stdout() -> Iterator[None]:
    """Environments and plug-ins print what they like, from C too, or after resetting sys.stdout."""
    _flush_stdout()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _flush_stdout()
        os.dup2(kept, 1)
        os.close(kept)


def _flush_stdout() -> None:
    if sys.__stdout__:
        sys.__stdout__.flush()
    if os.name == "posix":
        ctypes.CDLL(None).fflush(None)


def describe_teams(teams: Iterable[Iterable[str]]) -> str:
    return " against ".join(map(", ".join, teams))


def announce(plan: "Plan") -> None:
    session, names = plan.session, plan.task.spec.names
    teams = describe_teams([names[agent] for agent in team] for team in session.teams)
    typer.echo(f"{'Teams' if len(session.teams) > 1 else 'One team'}: {teams}", err=True)
    run = session.config.run
    typer.echo(f"Training with {run.algo} for {run.updates} updates", err=True)


class ProgressLines:
    """A line at each tenth of the run, and more if those are slow. A score is shown only once."""

    def __init__(self) -> None:
        self._scores: list[float] = []
        self._shown = -math.inf

    def note(self, now: "Progress") -> str:
        scores, self._scores = self._scores, []
        notes = [f"score while exploring {sum(scores) / len(scores):.4g}"] if scores else []
        return ", ".join(
            notes + ([] if now.eval_score is None else [f"on fresh episodes {now.eval_score:.4g}"])
        )

    def due(self, now: "Progress", seconds: float) -> bool:
        self._scores += [] if now.score is None else [now.score]
        tenth = now.update % max(now.updates // _LINES_WITHOUT_A_TERMINAL, 1) == 0
        if due := tenth or now.eval_score is not None or time.monotonic() - self._shown > seconds:
            self._shown = time.monotonic()
        return due

    def __call__(self, now: "Progress") -> None:
        if self.due(now, _SECONDS_BETWEEN_LINES):
            self.show(f"update {now.update}/{now.updates}  {self.note(now)}".rstrip())

    def show(self, line: str) -> None:
        typer.echo(line, err=True)


class LoggedProgress(ProgressLines):
    def show(self, line: str) -> None:
        logging.getLogger("ppmarl").info("%s", line)


@contextmanager
def progress_display() -> Iterator[Callable[["Progress"], None]]:
    from rich import progress as bars
    from rich.console import Console

    console, lines = Console(stderr=True), ProgressLines()
    if not console.is_terminal:
        yield lines
        return
    columns = (bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn())
    with bars.Progress("Training", *columns, "{task.description}", console=console) as bar:
        task = bar.add_task("", total=None)

        def show(now: "Progress") -> None:
            bar.update(task, completed=now.update, total=now.updates)
            if lines.due(now, 1) and (note := lines.note(now)):
                bar.update(task, description=f"update {now.update}: {note}")

        yield show
