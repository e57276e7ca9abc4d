"""Training curves. They come from raw experience, so each is kept in its owner's folder."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ppmarl.errors import ConfigError
from ppmarl.runs.folder import RunFolder
from ppmarl.storage import write_atomically

_LOSS_COLUMNS = ("update", "name", "value")


class Progress(NamedTuple):
    update: int
    updates: int
    steps: int
    episodes: int
    score: float | None
    """Of the exploring episodes that ended since the last update, if any did."""
    cpu_seconds: float
    bytes: int
    eval_score: float | None = None
    """On fresh episodes, every `eval_every` updates."""


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def write_csv(path: Path, rows: Iterable[Sequence[Any]], *, private: bool = False) -> None:
    write_atomically(path, csv_text(rows).encode(), private=private)


def _whole_lines(path: Path) -> list[str]:
    """The last may be half written."""
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [line for line in lines if line.endswith("\n")]


def latest_losses(folder: Path) -> dict[str, float]:
    rows = csv.DictReader(_whole_lines(folder / "losses.csv"))
    return {row["name"]: float(row["value"]) for row in rows}


def read_curve(
    folder: Path, column: str = "score", along: str = "update"
) -> tuple[list[int], list[float]]:
    rows = [row for row in csv.DictReader(_whole_lines(folder / "metrics.csv")) if row.get(column)]
    return [int(row[along]) for row in rows], [float(row[column]) for row in rows]


def summary_writer() -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise ConfigError("tensorboard needs its extra: pip install '.[tensorboard]'") from error
    return SummaryWriter


class _Table:
    """A CSV file that grows by update. Rows after `done` are dropped, as they will come again."""

    def __init__(self, path: Path, header: Sequence[str], done: int, buffering: int) -> None:
        earlier = csv.reader(_whole_lines(path)[1:])
        write_csv(path, [header, *(x for x in earlier if int(x[0]) <= done)], private=True)
        self.file = path.open("a", newline="", buffering=buffering)
        self.add = csv.writer(self.file).writerow


class Curves:
    """`metrics.csv` for the party that is `home` to the task, and `losses.csv` for each agent."""

    def __init__(
        self, folder: RunFolder, home: str, agents: Sequence[str], done: int, tensorboard: bool
    ) -> None:
        self._home = home
        self._metrics = _Table(folder.of_party(home) / "metrics.csv", Progress._fields, done, 1)
        self._losses = {
            x: _Table(folder.of_party(x) / "losses.csv", _LOSS_COLUMNS, done, -1) for x in agents
        }
        self._boards = {
            party: summary_writer()(folder.path / party / "tensorboard", purge_step=done + 1)
            for party in ({home, *agents} if tensorboard else ())
        }

    def add(self, progress: Progress, losses: Mapping[str, Mapping[str, float]]) -> None:
        self._metrics.add(progress)
        for name in ("steps", "score", "eval_score", "cpu_seconds", "bytes"):
            self._plot(self._home, name, getattr(progress, name), progress.update)
        for agent, own in losses.items():
            for name, value in own.items():
                self._losses[agent].add((progress.update, name, f"{value:.6g}"))
                self._plot(agent, f"loss/{name}", value, progress.update)

    def _plot(self, party: str, name: str, value: float | None, update: int) -> None:
        if self._boards and value is not None:
            self._boards[party].add_scalar(name, value, update)

    def flush(self) -> None:
        for table in self._losses.values():
            table.file.flush()

    def close(self) -> None:
        for table in (self._metrics, *self._losses.values()):
            table.file.close()
        for board in self._boards.values():
            board.close()
