"""The training curve. It comes from raw experience, so it is kept in the world's folder."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ppmarl.errors import ConfigError
from ppmarl.storage import write_atomically


class Progress(NamedTuple):
    update: int
    updates: int
    steps: int
    episodes: int
    score: float | None
    """Of the exploring episodes that ended since the last update, if any did."""
    cpu_seconds: float
    bytes: int


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def write_csv(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    write_atomically(path, csv_text(rows).encode())


def read_curve(folder: Path) -> tuple[list[int], list[float]]:
    with (folder / "metrics.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["score"]]
    return [int(row["update"]) for row in rows], [float(row["score"]) for row in rows]


def summary_writer() -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise ConfigError("tensorboard needs its extra: pip install '.[tensorboard]'") from error
    return SummaryWriter


class Metrics:
    """Rows after `done` updates are dropped, as a resumed run will write them again."""

    def __init__(self, folder: Path, done: int, tensorboard: bool) -> None:
        path = folder / "metrics.csv"
        earlier = path.read_text().splitlines()[1 : done + 1] if path.exists() else []
        write_csv(path, [Progress._fields, *csv.reader(earlier)])
        self._file = path.open("a", newline="", buffering=1)
        self._board = tensorboard and summary_writer()(folder / "tensorboard", purge_step=done + 1)

    def add(self, progress: Progress) -> None:
        csv.writer(self._file).writerow(progress)
        if self._board:
            for name in ("steps", "score", "cpu_seconds", "bytes"):
                if (value := getattr(progress, name)) is not None:
                    self._board.add_scalar(name, value, progress.update)

    def close(self) -> None:
        self._file.close()
        if self._board:
            self._board.close()
