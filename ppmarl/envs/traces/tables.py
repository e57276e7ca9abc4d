"""CSV and Parquet files, as columns of text by role."""

import csv
import re
from functools import partial
from typing import NamedTuple

import polars as pl

from ppmarl.envs.traces.columns import find_columns, option, usual_names_in
from ppmarl.envs.traces.files import File
from ppmarl.envs.traces.quotes import TIME_PATTERN, without_stray_quotes
from ppmarl.errors import TaskError

_SAMPLE_CHARACTERS, _SAMPLE_LINES = 1 << 16, 60
_SEPARATORS = "\t;|,"  # The comma is last, as it may be a decimal one.
_LEAST_CELLS = 4
_NUMBER = re.compile(r"""[\s"']*[-+−]?\d+([.,]\d+)?[\s"']*""")
_SPILLED = "spilled"


class Table(NamedTuple):
    rows: pl.LazyFrame
    """A column of text for each role, and `overlong` where a row has more cells than it should."""
    columns: dict[str, str]
    """Role -> what the file calls it."""


def read_parquet(file: File, columns: str | None) -> Table:
    rows = pl.scan_parquet(file.source, glob=False)
    header = rows.collect_schema().names()
    found = find_columns(header, columns)
    texts = {role: pl.nth(place).cast(pl.String) for role, place in found.items()}
    names = {role: header[place] for role, place in found.items()}
    return Table(rows.select(**texts).with_columns(overlong=False), names)


def read_csv(file: File, columns: str | None) -> Table | None:
    """None if the file holds nothing."""
    # A byte that is no UTF-8 is spelled out, so that ids in another encoding stay distinct.
    text = file.read().decode("utf-8-sig", "backslashreplace")
    if not text or text.isspace():
        return None
    sample, data = text[:_SAMPLE_CHARACTERS], text.encode()
    del text
    if "\0" in sample:
        raise TaskError("it is not UTF-8 text; save it as CSV in UTF-8, Parquet or JSON")
    line_end = "\n" if "\n" in sample else "\r"
    lines = [re.sub("[\r\n]", "", line) for line in sample.split(line_end)[:_SAMPLE_LINES]]
    separator, header, skipped = _layout(lines, columns)
    found = find_columns(header, columns)
    scan = partial(
        pl.scan_csv,
        has_header=False,
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
        raise_if_empty=False,
    )
    stored = partial(scan, data, eol_char=line_end, skip_lines=skipped)
    whole_lines = stored(separator="\0", quote_char=None, schema={"line": pl.String})
    mended = without_stray_quotes(whole_lines, separator, len(header))
    schema = dict.fromkeys([*map(str, range(len(header))), _SPILLED], pl.String)
    rows = (stored if mended is None else partial(scan, mended))(separator=separator, schema=schema)
    rows = rows.filter(pl.any_horizontal(pl.all().str.strip_chars() != ""))
    # A stray separator moves every later cell into the wrong column.
    overlong = pl.col(_SPILLED).str.strip_chars().fill_null("") != ""
    texts = {role: pl.nth(place) for role, place in found.items()}
    names = {role: header[place] for role, place in found.items()}
    return Table(rows.select(**texts, overlong=overlong), names)


def _layout(lines: list[str], columns: str | None) -> tuple[str, list[str], int]:
    """The separator, the header, and the number of lines before the first row."""
    splits = {
        mark: [next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for line in lines]
        for mark in _SEPARATORS
    }
    separator = max(splits, key=lambda mark: sum(len(x) >= _LEAST_CELLS for x in splits[mark]))
    wide = {n: cells for n, cells in enumerate(splits[separator]) if len(cells) >= _LEAST_CELLS}
    if not wide:
        raise TaskError(
            "found no table of vehicle, time, latitude and longitude, with commas, semicolons, "
            f"tabs or bars between them; it begins {lines[0][:80]!r}"
        )
    # A row of data has two coordinates. Above the first may be titles, the header and units.
    data = [n for n, cells in wide.items() if sum(bool(_NUMBER.fullmatch(x)) for x in cells) >= 2]
    first = min(data, default=len(lines))
    above = [n for n in reversed(wide) if n < first and _is_heading(wide[n])]
    if above:
        line = max(above, key=lambda n: usual_names_in(wide[n]))
        return separator, [name.strip() for name in wide[line]], line + 1
    if not columns or not data:
        raise TaskError(
            f"it has no header, and its first row is {lines[min(data or wide)]!r:.200}; say which "
            "column is which, counting from 1, with "
            + option("columns", "vehicle=N,time=N,latitude=N,longitude=N")
            + ". If a date could be day first or month first, add --date-order dmy or mdy"
        )
    widths = [len(wide[n]) for n in data]
    header = [f"column {n + 1}" for n in range(max(widths, key=widths.count))]
    return separator, header, min(n for n in wide if n == first or not _is_title(wide[n]))


def _is_title(cells: list[str]) -> bool:
    return sum(bool(cell.strip()) for cell in cells) < 2


def _is_heading(cells: list[str]) -> bool:
    """Not a title, and not a fix that lacks its position, which would still have a time."""
    timed = any(re.search(TIME_PATTERN, cell) for cell in cells)
    return usual_names_in(cells) > 1 or not (_is_title(cells) or timed)
