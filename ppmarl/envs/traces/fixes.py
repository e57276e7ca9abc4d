"""A fleet's GPS export, cleaned, with a count of all that was left out."""

import datetime as dt
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
import polars as pl

from ppmarl.envs.traces.columns import AFTER, HEMISPHERE, NEEDED, OTHER_TIME, option, usual_name
from ppmarl.envs.traces.feeds import read_json
from ppmarl.envs.traces.files import DAMAGE, File, files_in
from ppmarl.envs.traces.grids import is_grid
from ppmarl.envs.traces.positions import O_ADVICE, degrees
from ppmarl.envs.traces.rules import TraceRules
from ppmarl.envs.traces.tables import Table, read_csv, read_parquet
from ppmarl.envs.traces.times import check_time_options, cut_times, join_times
from ppmarl.errors import TaskError

_SECOND = 10**6
DAY = 86_400 * _SECOND
STALE_DAYS = 30
_STALE_SHARE = 1 / 3
_LONGEST_SNAPSHOT = DAY // 24
_LEAST_ROWS_TO_JUDGE_IDS = 50
_NOTHING = ["", "NA", "N/A", "#N/A", "NaN", "nan", "null", "NULL", "None"]
_LATITUDE, _LONGITUDE, _CLOCK = pl.col("latitude"), pl.col("longitude"), pl.col("clock")
_INSTANT = _CLOCK - pl.col("offset").fill_null(0)
# Most rows failing for one of these reasons means that the file was not understood.
_FAULTS = {
    "too many cells": pl.col("overlong"),
    "unreadable position": ~(_LATITUDE + _LONGITUDE).is_finite().fill_null(False),
    "position off the globe": (_LATITUDE.abs() > 90) | (_LONGITUDE.abs() > 180),
    "unreadable time": _CLOCK.is_null(),
    "no vehicle": pl.col("vehicle").is_null(),
}
_GAPS = {
    "no position": ~pl.col("placed"),
    # One zero is a real place only for a fleet near the equator or the prime meridian.
    "zero coordinate": ((_LATITUDE == 0) & (_LONGITUDE == 0))
    | pl.any_horizontal((x == 0) & (x.median().abs() > 1) for x in (_LATITUDE, _LONGITUDE)),
}


@dataclass(frozen=True)
class Trace:
    fixes: pl.DataFrame
    """`vehicle`, `latitude`, `longitude`, local `clock` and its `offset` from UTC, both in µs."""
    dropped: dict[str, int]
    columns: dict[str, dict[str, str]]
    """By file, what it calls each role's column."""

    def span(self) -> tuple[str, str]:
        """The first and last fix's times, in ISO 8601."""
        ends = self.fixes.select(_INSTANT.arg_min().alias("first"), _INSTANT.arg_max()).row(0)
        first, last = (_iso(*self.fixes.select("clock", "offset").row(end)) for end in ends)
        return first, last


def _iso(clock: int, offset: int | None) -> str:
    zone = None if offset is None else dt.timezone(dt.timedelta(microseconds=offset))
    return (dt.datetime(1970, 1, 1, tzinfo=zone) + dt.timedelta(microseconds=clock)).isoformat()


def read_trace(
    paths: Sequence[Path],
    *,
    columns: str | None = None,
    date_order: str | None = None,
    time_zone: str | None = None,
    stale_days: int | None = None,
) -> Trace:
    """The files as one trace. docs/traces.md explains the options."""
    check_time_options(date_order, time_zone)
    if stale_days is not None and not 1 <= stale_days <= 10**6:
        raise TaskError(f"stale days must be from 1 to 1,000,000, got {stale_days}")
    parts, names = [], {}
    for path in paths:
        if is_grid(path):
            raise TaskError(f"cannot read {path}: gridded counts cannot be mixed with fixes")
        for file in _unpacked(path):
            with _naming(file.name):
                if (table := _open_table(file, columns)) is None:
                    continue
                parts.append(_read_fixes(table, date_order, time_zone))
                _check_times_agree(parts[-1], table, date_order, time_zone)
                if columns is None and usual_name(table.columns["vehicle"]) == "id":
                    _check_ids_are_vehicles(parts[-1])
            names[file.name] = {role: x for role, x in table.columns.items() if role[0] != "_"}
    if not parts:
        raise TaskError(f"no fixes in {', '.join(map(str, paths))}: there is not one row")
    rows = pl.concat(parts)
    dropped = dict(rows["fault"].drop_nulls().value_counts(sort=True).iter_rows())
    fixes = rows.filter(pl.col("fault").is_null()).drop("fault")
    del rows, parts, table, file  # They are as large as what remains.
    if fixes.is_empty():
        raise TaskError(f"no usable fix in {', '.join(names)}; dropped: {dropped or 'nothing'}")
    if 0 < fixes["offset"].null_count() < len(fixes):
        raise TaskError(
            f"some times in {', '.join(names)} have a zone and some have none; name the zone of "
            f"those without with {option('time_zone', 'ZONE')}"
        )
    for reason, keep in {
        "stale": (_CLOCK // DAY).is_in(_current_days(fixes, stale_days or STALE_DAYS)),
        "duplicate": pl.struct(pl.col("vehicle").to_physical(), _INSTANT).is_first_distinct(),
    }.items():
        before, fixes = len(fixes), fixes.filter(keep)
        if len(fixes) < before:
            dropped[reason] = before - len(fixes)
    return Trace(fixes, dropped, names)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except (TaskError, OSError, UnicodeError, msgspec.DecodeError, *DAMAGE) as error:
        raise TaskError(f"cannot read {name}: {error}") from error
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0][:200]
        raise TaskError(f"cannot read {name}, which may be cut short: {cause}") from error


def _unpacked(path: Path) -> Iterator[File]:
    with _naming(str(path)):
        yield from files_in(path)


def _open_table(file: File, columns: str | None) -> Table | None:
    start = file.read(1024)
    if start.startswith(b"PAR1"):
        return read_parquet(file, columns)
    bracketed = start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"[", b"{"))
    return (read_json if bracketed and file.suffix != ".csv" else read_csv)(file, columns)


def _read_fixes(table: Table, date_order: str | None, time_zone: str | None) -> pl.DataFrame:
    """Every row, with its `fault` if it has one."""
    texts = _tidied(table)
    typed = texts.select(
        "time",
        "overlong",
        *(degrees(axis, table.columns) for axis in ("latitude", "longitude")),
        pl.col("vehicle").str.strip_suffix(".0").cast(pl.Categorical),  # As pandas may write ids.
        placed=_LATITUDE.is_not_null() & _LONGITUDE.is_not_null(),
    )
    rows = join_times(cut_times(typed).collect(engine="streaming"), date_order, time_zone)
    reasons = {"too many cells": _FAULTS["too many cells"]} | _GAPS | _FAULTS
    kinds = pl.Enum(list(reasons))
    fault = pl.coalesce(pl.when(test).then(pl.lit(name, kinds)) for name, test in reasons.items())
    rows = rows.select("vehicle", "latitude", "longitude", "clock", "offset", fault=fault)
    _check_understood(rows, texts, table.columns)
    return rows


def _tidied(table: Table) -> pl.LazyFrame:
    cells, time = pl.col(*table.columns), pl.col("time")
    texts = table.rows.with_columns(cells.str.strip_chars(" \t\r\xa0\ufeff\"'"))
    texts = texts.with_columns(pl.when(~cells.is_in(_NOTHING)).then(cells))
    texts = texts.with_columns(pl.col("vehicle").str.replace_all("\xa0", " ", literal=True))
    if "date" not in table.columns:
        return texts
    whole = pl.when(time.str.contains(r"^\d\d?:")).then(pl.col("date") + " " + time)
    return texts.with_columns(time=whole.otherwise(time)).drop("date")


def _check_understood(rows: pl.DataFrame, texts: pl.LazyFrame, columns: dict[str, str]) -> None:
    counts = dict(rows["fault"].value_counts().iter_rows())
    faults = {reason: counts.get(reason, 0) for reason in _FAULTS}
    if sum(faults.values()) > counts.get(None, 0):
        reason = max(faults, key=faults.__getitem__)
        place = (rows["fault"] == reason).arg_true()[0]
        example = texts.slice(place, 1).collect(engine="streaming").row(0, named=True)
        shown = [role for role in (*NEEDED, *HEMISPHERE.values()) if role in columns]
        cells = [f"{role} ({columns[role]}) {example[role]!r:.60}" for role in shown]
        letter = example.get(HEMISPHERE["longitude"]) or example.get(AFTER["longitude"])
        if reason == "unreadable position" and letter in ("O", "o"):
            raise TaskError(f"the hemisphere O could be Oeste or Ost. {O_ADVICE}: rename it")
        raise TaskError(
            f"{faults[reason]:,} of {len(rows):,} rows fail with '{reason}'. The first gives "
            f"{', '.join(cells)}. Coordinates must be in degrees, and times must have a date and a "
            f"time of day. If a column is wrong, use {option('columns', 'ROLE=COLUMN')}"
        )


def _check_times_agree(
    rows: pl.DataFrame, table: Table, date_order: str | None, time_zone: str | None
) -> None:
    """A feed may give both the time of the fix and the time when it was polled."""
    for role, name in table.columns.items():
        if not role.startswith(OTHER_TIME):
            continue
        texts = _tidied(Table(table.rows.with_columns(time=role), table.columns)).select("time")
        other = join_times(cut_times(texts).collect(engine="streaming"), date_order, time_zone)
        gap = rows.select((_INSTANT - other.select(_INSTANT).to_series()).abs().max()).item()
        if gap and gap >= _SECOND:
            raise TaskError(
                f"its columns {table.columns['time']!r} and {name!r} give different times; name "
                f"the one that says when the fix was taken with {option('columns', 'time=COLUMN')}"
            )


def _check_ids_are_vehicles(rows: pl.DataFrame) -> None:
    # In one snapshot, each vehicle rightly appears once.
    long = _CLOCK.quantile(0.75) - _CLOCK.quantile(0.25) > _LONGEST_SNAPSHOT
    unique = pl.col("vehicle").n_unique() == pl.len()
    if len(rows) >= _LEAST_ROWS_TO_JUDGE_IDS and rows.select(long & unique).item():
        raise TaskError(
            "its id column never repeats, so it may number the rows and not the vehicles; "
            f"name the vehicles' column with {option('columns', 'vehicle=COLUMN')}"
        )


def _current_days(fixes: pl.DataFrame, gap: int) -> list[int]:
    """All but the small clusters of days that lie over `gap` days from any other."""
    day, size = pl.col("day"), pl.col("size")
    return (
        fixes.lazy()
        .group_by(day=_CLOCK // DAY)
        .len()
        .sort(day)
        .with_columns(cluster=(day.diff().fill_null(0) > gap).cum_sum())
        .with_columns(size=pl.col("len").sum().over("cluster"))
        .filter(size > _STALE_SHARE * size.max())
        .collect()["day"]
        .to_list()
    )


def read_for_task(paths: Sequence[Path], rules: TraceRules, name: str) -> Trace:
    """With the reader's options from a task's `rules`, and a warning of any rows dropped."""
    trace = read_trace(
        paths,
        columns=rules.columns,
        date_order=rules.date_order,
        time_zone=rules.time_zone,
        stale_days=rules.stale_days,
    )
    if trace.dropped:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in trace.dropped.items())
        logging.getLogger(__name__).warning("%s: dropped %s", name, reasons)
    return trace
