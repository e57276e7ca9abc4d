"""JSON records and GTFS-realtime feeds, as columns of text by role."""

import codecs
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import msgspec
import polars as pl
from msgspec import Raw, Struct

from ppmarl.envs.traces.columns import NEEDED, find_columns
from ppmarl.envs.traces.files import File
from ppmarl.envs.traces.tables import Table
from ppmarl.errors import TaskError

_SAMPLE_RECORDS = 1000
_CHUNK_RECORDS = 25_000
_ONE_A_LINE = bytes.maketrans(b"\r\n\0", b"  \n")  # No JSON text can hold any of the three.
# Python and pandas write these, though JSON has none. Searches for a fixed start are far quicker.
_NOT_NUMBERS = [re.compile(x + rb"(?=\s*[,\]}])") for x in (b"NaN", b"-Infinity", b"Infinity")]
_FEED_KEYS = {"header", "entity"}
_FEED_COLUMNS = {
    "vehicle": "vehicle.vehicle.id",
    "time": "vehicle.timestamp",
    "latitude": "vehicle.position.latitude",
    "longitude": "vehicle.position.longitude",
}
Cell = str | int | float | None


class _Part(Struct, frozen=True, gc=False):
    """A feed's header, a position or a vehicle's descriptor: the fields that are used of each."""

    id: Cell = None
    label: Cell = None
    timestamp: Cell = None
    latitude: Cell = None
    longitude: Cell = None


_ABSENT = _Part()


class _Vehicle(Struct, gc=False):
    vehicle: _Part | None = None
    position: _Part | None = None
    timestamp: Cell = None


class _Entity(Struct, gc=False):
    id: Cell = None
    vehicle: _Vehicle | None = None


class _Feed(Struct, gc=False):
    header: _Part = _ABSENT
    entity: list[_Entity] = []


def read_json(file: File, columns: str | None) -> Table | None:
    """None if the file holds no record."""
    records = _records(_with_nulls(file.read().removeprefix(codecs.BOM_UTF8)))
    if not records:
        return None
    decoder = msgspec.json.Decoder(dict[str, Raw])
    keys = list({key: None for x in records[:_SAMPLE_RECORDS] for key in decoder.decode(x)})
    if _opens_with(b"{", decoder.decode(records[0]).get("vehicle", Raw())):  # Bare entities.
        records, keys = [Raw(b'{"entity":[%b]}' % b",".join(records))], ["entity"]
    if _FEED_KEYS & set(keys):
        names, chunks = _FEED_COLUMNS, _feed_chunks(records)
    else:
        names = {role: keys[place] for role, place in find_columns(keys, columns).items()}
        chunks = _record_chunks(records, names)
    return Table(pl.concat(chunks).lazy().with_columns(overlong=False), names)


def _with_nulls(data: bytes) -> bytes:
    for word in _NOT_NUMBERS:
        data = word.sub(b"null", data)
    return data


def _opens_with(bracket: bytes, value: Raw) -> bool:
    return bytes(memoryview(value)[:1]) == bracket


def _records(data: bytes) -> list[Raw]:
    """From an array, an object around one array, a feed, or one record or feed a line."""
    try:
        document = msgspec.json.decode(data, type=list[Raw] | dict[str, Raw])
    except msgspec.DecodeError as error:
        if "trailing characters" not in str(error):
            raise
        return msgspec.json.Decoder(Raw).decode_lines(data)
    if isinstance(document, list):
        return document
    arrays = {key: x for key, x in document.items() if _opens_with(b"[", x)}
    if _FEED_KEYS & document.keys() or not arrays:
        return [Raw(data)]
    if len(arrays) > 1:
        raise TaskError(f"it holds several arrays, {list(arrays)!s:.200}; keep the one of fixes")
    return msgspec.json.decode(arrays.popitem()[1], type=list[Raw])


def _record_chunks(records: list[Raw], names: dict[str, str]) -> Iterator[pl.DataFrame]:
    """`records` is emptied, so that its memory is freed as the table grows."""

    def read(chunk: list[Raw]) -> pl.DataFrame:
        lines = b"\0".join(chunk).translate(_ONE_A_LINE)  # Polars is much slower on an array.
        table = pl.read_ndjson(lines, schema=dict.fromkeys(names.values(), pl.String))
        return pl.DataFrame({role: table[name] for role, name in names.items()})

    with ThreadPoolExecutor(2) as pool:  # One thread makes lines while the other parses.
        starts = range(0, len(records), _CHUNK_RECORDS)
        tables = pool.map(read, (records[n : n + _CHUNK_RECORDS] for n in starts))
        records.clear()
        yield from tables


def _feed_chunks(feeds: list[Raw]) -> Iterator[pl.DataFrame]:
    """What the specification leaves optional falls back on the entity and the feed's header."""
    rows: list[tuple[Cell, ...]] = []
    for feed in map(msgspec.json.Decoder(_Feed).decode, feeds):
        for entity in feed.entity:
            seen = entity.vehicle or _Vehicle()
            who, where = seen.vehicle or _ABSENT, seen.position or _ABSENT
            name = next((x for x in (who.id, who.label) if x not in (None, "")), entity.id)
            time = seen.timestamp or feed.header.timestamp
            rows.append((name, time, where.latitude, where.longitude))
        if len(rows) >= _CHUNK_RECORDS:
            yield _texts(rows)
            rows = []
    yield _texts(rows)


def _texts(rows: list[tuple[Cell, ...]]) -> pl.DataFrame:
    return pl.DataFrame(
        pl.Series(role, [row[place] for row in rows], pl.String, strict=False)
        for place, role in enumerate(NEEDED)
    )
