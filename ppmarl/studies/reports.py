"""What both studies write: a folder with results.json, report.md and plots."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from ppmarl.errors import RunFolderError
from ppmarl.storage import fresh_folder
from ppmarl.tables import Table, markdown_table

REPORT = "report.md"


def empty_folder(study: str, out: str | Path | None) -> Path:
    """Make `out`, or a new folder under runs/. One that holds anything is refused."""
    folder = Path(out or fresh_folder(study))
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RunFolderError(f"cannot use {folder} as a folder: {error}") from error
    if any(folder.iterdir()):
        raise RunFolderError(f"{folder} is not empty; choose another --out")
    return folder


def write_report(
    folder: Path, summary: dict[str, Any], tables: Iterable[Table], figures: dict[str, Figure]
) -> None:
    """`figures` maps a file's name to its plot."""
    with (folder / "results.json").open("x", encoding="utf-8") as file:
        file.write(json.dumps({"format": 1} | summary, indent=2) + "\n")
    settings = [[key, str(value)] for key, value in summary["settings"].items()]
    parts = [*map(markdown_table, tables), *(f"![]({name})\n" for name in figures)]
    parts.append(markdown_table(Table("Settings", ["Setting", "Value"], settings)))
    (folder / REPORT).write_text("\n".join(parts), "utf-8")
    for name, figure in figures.items():
        for axes in figure.axes:
            axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(folder / name, dpi=90)
