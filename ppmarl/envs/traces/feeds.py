"""JSON records and GTFS-realtime feeds, as columns of text by role."""

import codecs
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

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
_DEEPEST = 8
_FEED_COLUMNS = {
    "vehicle": "vehicle.vehicle.id",
    "time": "vehicle.timestamp",
    "latitude": "vehicle.position.latitude",
    "longitude": "vehicle.position.longitude",
}
_EMPTY_LIST, _LIST_OF_OBJECTS = re.compile(rb"\[\s*\]"), re.compile(rb"\[\s*\{")
_OPENS_OBJECT = re.compile(rb"\{")
_OBJECT = msgspec.json.Decoder(dict[str, Raw])
_ANY_OBJECT = msgspec.json.Decoder(dict[str, Any], float_hook=str)
Keys = tuple[str | int, ...]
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
    first = _OBJECT.decode(records[0])
    if _is_feed(first):
        names, chunks = _FEED_COLUMNS, _feed_chunks(records)
    else:
        sample = map(_ANY_OBJECT.decode, records[:_SAMPLE_RECORDS])
        paths = {name: path for record in sample for name, path in _cells(record, ())}
        if _FEED_COLUMNS["latitude"] in paths:  # Bare entities.
            feed = Raw(b'{"entity":[%b]}' % b",".join(records))
            names, chunks = _FEED_COLUMNS, _feed_chunks([feed])
        else:
            names = _named(list(paths), columns, first)
            chunks = _record_chunks(records, {role: paths[name] for role, name in names.items()})
    return Table(pl.concat(chunks).lazy().with_columns(overlong=False), names)


def _named(header: list[str], columns: str | None, first: dict[str, Raw]) -> dict[str, str]:
    try:
        return {role: header[place] for role, place in find_columns(header, columns).items()}
    except TaskError as error:
        if any(map(_LIST_OF_OBJECTS.match, first.values())) or "geometry.coordinates.1.1" in header:
            raise TaskError(
                f"{error}. A fix must be a record or a Point of its own: none is read from a line "
                "or from a list inside a record"
            ) from error
        raise


def _cells(value: Any, path: Keys) -> Iterator[tuple[str, Keys]]:
    """Each value's dotted name and path. Of a list, only the two that a position would have."""
    if isinstance(value, dict) and len(path) < _DEEPEST:
        if value.get("type") == "Point":  # GeoJSON's.
            for place, axis in enumerate("xy"):
                yield _dotted((*path, "coordinates", axis)), (*path, "coordinates", place)
            value = {key: inner for key, inner in value.items() if key != "coordinates"}
        for key, inner in value.items():
            yield from _cells(inner, (*path, key))
    elif isinstance(value, list):
        for place, inner in enumerate(value[:2]):
            if not isinstance(inner, dict):
                yield from _cells(inner, (*path, place))
    else:
        yield _dotted(path), path


def _dotted(path: Keys) -> str:
    return ".".join(str(key + 1) if isinstance(key, int) else key for key in path)


def _with_nulls(data: bytes) -> bytes:
    for word in _NOT_NUMBERS:
        data = word.sub(b"null", data)
    return data


def _is_feed(record: dict[str, Raw]) -> bool:
    return "entity" in record or record.keys() == {"header"}


def _records(data: bytes) -> list[Raw]:
    """From an array, objects around one array, a feed, or one record or feed a line."""
    try:
        document = msgspec.json.decode(data, type=list[Raw] | dict[str, Raw])
    except msgspec.DecodeError as error:
        if "trailing characters" not in str(error):
            raise
        return msgspec.json.Decoder(Raw).decode_lines(data)
    if isinstance(document, list):
        return document
    arrays = {} if _is_feed(document) else dict(_arrays(document, ()))
    filled = [name for name, array in arrays.items() if not _EMPTY_LIST.match(array)]
    if len(filled) > 1:
        raise TaskError(f"it holds several arrays, {filled!s:.200}; keep the one of fixes")
    if filled:
        return msgspec.json.decode(arrays[filled[0]], type=list[Raw])
    return [] if arrays else [Raw(data)]


def _arrays(document: dict[str, Raw], path: Keys) -> Iterator[tuple[str, Raw]]:
    """Those of objects, and empty ones, however many objects are around them."""
    for key, value in document.items():
        if _EMPTY_LIST.match(value) or _LIST_OF_OBJECTS.match(value):
            yield _dotted((*path, key)), value
        elif _OPENS_OBJECT.match(value) and len(path) < _DEEPEST:
            yield from _arrays(_OBJECT.decode(value), (*path, key))


def _text_at(paths: list[Keys]) -> Any:
    """The Polars type of a value that has text at the end of each of these paths."""
    if not all(paths):
        return pl.String
    if isinstance(paths[0][0], int):
        return pl.List(_text_at([path[1:] for path in paths]))
    keys = dict.fromkeys(str(path[0]) for path in paths)
    return pl.Struct({key: _text_at([x[1:] for x in paths if x[0] == key]) for key in keys})


def _record_chunks(records: list[Raw], paths: dict[str, Keys]) -> Iterator[pl.DataFrame]:
    """`records` is emptied, so that its memory is freed as the table grows."""

    def cell(key: Any, *inner: str | int) -> pl.Expr:
        value = pl.nth(list(schema).index(key))
        for step in inner:
            in_list = isinstance(step, int)
            value = value.list.get(step, null_on_oob=True) if in_list else value.struct[step]
        return value

    def read(chunk: list[Raw]) -> pl.DataFrame:
        lines = b"\0".join(chunk).translate(_ONE_A_LINE)  # Polars is much slower on an array.
        table = pl.read_ndjson(lines, schema=schema)
        return table.select(**{role: cell(*path) for role, path in paths.items()})

    schema = _text_at(list(paths.values())).to_schema()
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
