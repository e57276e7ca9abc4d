"""What commands print. Results go to stdout, and everything else to stderr."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from ppmarl.runs.metrics import Progress

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
_LINES_WITHOUT_A_TERMINAL = 10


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


@contextmanager
def only_results_on_stdout() -> Iterator[None]:
    """Environments and plug-ins print what they like."""
    with redirect_stdout(sys.stderr):
        yield


def print_progress(now: "Progress", note: str = "") -> None:
    if now.update % max(now.updates // _LINES_WITHOUT_A_TERMINAL, 1) == 0:
        typer.echo(f"update {now.update}/{now.updates}  {note}".rstrip(), err=True)


@contextmanager
def progress_display() -> Iterator[Callable[["Progress"], None]]:
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    columns = (bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn())
    bar = bars.Progress(
        "Training", *columns, "{task.description}", console=console, disable=not console.is_terminal
    )
    task, score = bar.add_task("", total=None), ""

    def show(now: "Progress") -> None:
        nonlocal score
        score = score if now.score is None else f"score while exploring {now.score:.4g}"
        bar.update(task, completed=now.update, total=now.updates, description=score)
        if bar.disable:
            print_progress(now, score)

    with bar:
        yield show
