"""Times as fleets write them, to a local clock and its offset from UTC.

A time is cut into its date, its time of day and what follows. A file has few distinct dates and
suffixes, so those are read once each.
"""

import datetime as dt
import re
import zoneinfo
from collections.abc import Sequence

import polars as pl

from ppmarl.envs.traces.columns import option
from ppmarl.errors import TaskError

DATE_ORDERS = ("dmy", "mdy", "ymd")
UNIX = "unix"
_MOST_SPELLINGS = 50_000
_SECOND, _HOUR = 10**6, 3600 * 10**6
_EPOCH_SECONDS = (6.3e8, 4.2e9)  # 1990 to 2100, so that no two units can be confused.
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+)?"
    r"(\d{1,4}|[a-z]{3,9})\W+(\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?\W+(\d{1,4})\.?"
)
_SUFFIX = re.compile(r"(?:([ap])\.?m\.?)?\s*(z|utc|gmt)?\s*(?:([+-])([01]?\d):?([0-5]\d)?)?")
_COMPACT = r"^(\d{4})([01]\d)([0-3]\d)[T ]?([0-2]\d)([0-5]\d)([0-5]\d)(Z|[+-]\d{4})?$"
_COMPACT_FRACTION = r"^(20\d\d)([01]\d)([0-3]\d)([0-2]\d)([0-5]\d)([0-5]\d)(\d{2,3})$"
# Ten digits may be a Unix time, or any of these. Two zeros are added, as a format needs minutes.
_TEN_DIGITS = {
    "yymmddHHMM": ("ymd", "%y%m%d%H%M%S"),
    "yyyymmddHH": ("ymd", "%Y%m%d%H%M"),
    "ddmmyyHHMM": ("dmy", "%d%m%y%H%M%S"),
    "mmddyyHHMM": ("mdy", "%m%d%y%H%M%S"),
}
_FITTING_SHARE, _SAMPLE_ROWS = 0.9, 10_000  # Of Unix times, about one in 200 fits a format.
_CLOCK_MARKS = "0123456789:.,"


def check_time_options(date_order: str | None, time_zone: str | None) -> None:
    if date_order not in (None, *DATE_ORDERS, UNIX):
        raise TaskError(f"the date order must be dmy, mdy, ymd or unix; got {date_order!r}")
    if time_zone is not None and time_zone not in zoneinfo.available_timezones():
        raise TaskError(f"unknown time zone {time_zone!r}; use a name such as America/Chicago")


def cut_times(rows: pl.LazyFrame) -> pl.LazyFrame:
    """`time` -> `epoch`, or else `day`, `of_day` and `suffix`. Times are in microseconds.

    `digits` keeps a time of ten digits, which `epoch` has taken for a Unix time.
    """
    time, rest = pl.col("time"), pl.col("rest")
    number = time.cast(pl.Float64, strict=False)
    low, high = _EPOCH_SECONDS
    units = (
        pl.when(number.is_between(low * unit, high * unit)).then(number * (_SECOND / unit))
        for unit in (1, 1e3, 1e6, 1e9)
    )
    # A spreadsheet's 1.42673E+12 has lost the time of day.
    epoch = pl.when(~time.str.contains("E+", literal=True)).then(pl.coalesce(units))
    digits = pl.when(number.is_between(1e8, 1e10, "left") & (number % 1 == 0)).then(number)
    start = (time.str.find(":", literal=True).cast(pl.Int64) - 2).clip(0)
    hour, minute, second = (pl.col(f"field_{index}") for index in range(3))
    hour, minute = (part.cast(pl.Int64, strict=False) for part in (hour, minute))
    second = (
        second.fill_null("0").str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    )
    real = hour.is_between(0, 23) & minute.is_between(0, 59) & second.is_between(0, 61, "left")
    of_day = ((hour * 60 + minute) * 60 + second) * _SECOND
    return (
        rows.with_columns(time.str.replace(_COMPACT, "$1-$2-$3 $4:$5:$6$7"))
        .with_columns(time.str.replace(_COMPACT_FRACTION, "$1-$2-$3 $4:$5:$6.$7"))
        .with_columns(epoch=epoch.round().cast(pl.Int64), start=start, digits=digits)
        .with_columns(
            day=time.str.head(pl.col("start")).str.strip_chars_end("T ,_").cast(pl.Categorical),
            rest=time.str.slice(pl.col("start")).str.strip_chars_start("T "),
        )
        .with_columns(suffix=rest.str.strip_chars_start(_CLOCK_MARKS))
        .with_columns(rest.str.strip_suffix(pl.col("suffix")).str.splitn(":", 3))
        .unnest("rest")
        .with_columns(
            pl.col("suffix").cast(pl.Categorical),
            of_day=pl.when(real).then(of_day).round().cast(pl.Int64),
        )
        .drop("time", "start", "field_0", "field_1", "field_2")
    )


def join_times(rows: pl.DataFrame, date_order: str | None, time_zone: str | None) -> pl.DataFrame:
    """The parts -> `clock`, the local time, and `offset`, which is null where no zone is known."""
    written = _read_digits(rows, date_order)
    timed = rows.lazy().filter(pl.col("of_day").is_not_null())
    days, suffixes = (
        timed.select(pl.col(part).unique()).collect().to_series().to_list()
        for part in ("day", "suffix")
    )
    if len(days) + len(suffixes) > _MOST_SPELLINGS:
        raise TaskError(f"its time column has over {_MOST_SPELLINGS:,} different dates or zones")
    meanings = {text: meaning for text in suffixes if (meaning := _read_suffix(text))}

    def looked_up(part: str, values: dict[str, object], kind: type[pl.DataType]) -> pl.Expr:
        texts = pl.Series(list(values), dtype=pl.String)
        known = pl.Series(list(values.values()), dtype=kind)
        return pl.col(part).replace_strict(texts, known, default=None, return_dtype=kind)

    date = looked_up(
        "day", dict(_read_dates(days, None if date_order == UNIX else date_order)), pl.Date
    )
    half = looked_up("suffix", {text: x[0] for text, x in meanings.items()}, pl.Int8)
    offset = looked_up("suffix", {text: x[1] for text, x in meanings.items()}, pl.Int64)
    of_day, noon = pl.col("of_day"), 12 * _HOUR
    of_day = pl.when(half < 0).then(of_day).otherwise(of_day % noon + half.cast(pl.Int64) * noon)
    plan = rows.lazy().with_columns(
        clock=pl.coalesce("epoch", date.cast(pl.Datetime("us")).cast(pl.Int64) + of_day),
        offset=pl.when(pl.col("epoch").is_not_null()).then(0).otherwise(offset),
    )
    if written is not None:
        plan = plan.with_columns(clock=written.dt.epoch("us"), offset=pl.lit(None, pl.Int64))
    if time_zone:
        plan = _in_zone(plan, time_zone)
    return plan.drop("epoch", "digits", "day", "of_day", "suffix").collect(engine="streaming")


def _read_digits(rows: pl.DataFrame, order: str | None) -> pl.Expr | None:
    """The times, if they are dates written as ten digits. Only the user can tell."""
    sample = rows.gather_every(len(rows) // _SAMPLE_ROWS + 1).filter(
        pl.any_horizontal(pl.col("epoch", "digits", "of_day").is_not_null())
    )
    if order == UNIX or sample["digits"].null_count() == len(sample):
        return None
    text = pl.col("digits").cast(pl.Int64).cast(pl.String).str.zfill(10) + "00"
    fitting: dict[str, tuple[str, pl.Expr]] = {}
    for name, (its_order, form) in _TEN_DIGITS.items():
        times = text.str.to_datetime(form, time_unit="us", strict=False)
        recent = (times.dt.epoch("s").is_between(*_EPOCH_SECONDS)).fill_null(False)
        if sample.select(recent.mean()).item() >= _FITTING_SHARE:
            fitting.setdefault(its_order, (name, times))
    if fitting and order not in fitting:
        raise TaskError(
            f"times such as {sample.select(text.drop_nulls().first()).item()[:10]} could be Unix "
            f"times or {' or '.join(name for name, _ in fitting.values())}; say which with "
            + option("date_order", "|".join([UNIX, *fitting]))
        )
    return fitting[order][1] if order in fitting else None


def _in_zone(rows: pl.LazyFrame, zone: str) -> pl.LazyFrame:
    """Times with an offset move to the zone. Those without are taken to be in it."""
    clock, stamp = pl.col("clock"), pl.Datetime("us")
    placed = clock.cast(stamp).dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    utc = pl.coalesce(clock - pl.col("offset"), placed.dt.epoch("us"))
    local = pl.col("utc").cast(stamp).dt.convert_time_zone(zone).dt.replace_time_zone(None)
    return (
        rows.with_columns(utc=utc)
        .with_columns(clock=local.cast(pl.Int64))
        .with_columns(offset=clock - pl.col("utc"))
        .drop("utc")
    )


def _read_suffix(text: str) -> tuple[int, int | None] | None:
    """The half of the day (0, 1, or −1 on a 24-hour clock), and the offset if there is one."""
    if not (match := _SUFFIX.fullmatch(text.strip().lower())):
        return None
    half, utc, sign, hours, minutes = match.groups()
    offset = 0 if utc else None
    if sign:
        offset = int(f"{sign}{int(hours) * 60 + int(minutes or 0)}") * 60 * _SECOND
    return {"a": 0, "p": 1, None: -1}[half], offset


def _read_dates(texts: Sequence[str], order: str | None) -> dict[str, dt.date]:
    """A file keeps to one order, so 18/03 settles 01/02. Where nothing does, the user must."""
    readings = {text: found for text in sorted(texts) if (found := _readings(text))}
    orders = {order} if order else set(DATE_ORDERS)
    for text, found in readings.items():
        if not orders & found.keys():
            raise TaskError(
                f"the date {text!r} is not in the order {' or '.join(sorted(orders))}, which "
                + ("was given" if order else "the file's other dates have")
            )
        orders &= found.keys()
    for text, found in readings.items():
        if len({found[each] for each in orders}) > 1:
            raise TaskError(
                f"the date {text!r} could be "
                + " or ".join(f"{found[each]:%d %B %Y} ({each})" for each in sorted(orders))
                + "; say whether the day or the month comes first with "
                + option("date_order", "|".join(sorted(orders)))
            )
    return {text: found[min(orders)] for text, found in readings.items()}


def _readings(text: str) -> dict[str, dt.date]:
    """The date under each order that fits. One that spells out its order fits them all."""
    if not (match := _DATE.fullmatch(text.lower())):
        return {}
    parts, found = match.groups(), {}
    named_month = not all(map(str.isdecimal, parts))
    for order in DATE_ORDERS[:2] if named_month and len(parts[0]) != 4 else DATE_ORDERS:
        year, month, day = (parts[order.index(letter)] for letter in "ymd")
        month = f"{_MONTHS.index(month[:3]) + 1}" if month[:3] in _MONTHS else month
        try:
            form = "%Y %m %d" if len(year) == 4 else "%y %m %d"
            found[order] = dt.datetime.strptime(f"{year} {month} {day}", form).date()
        except ValueError:
            continue
    if found and (named_month or len(parts[0]) == 4):
        return dict.fromkeys(DATE_ORDERS, found.popitem()[1])
    return found
