import datetime as dt
import json
import zoneinfo

import numpy as np
import polars as pl
import pytest
from conftest import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st

from ppmarl.envs.traces.fixes import read_trace
from ppmarl.envs.traces.grids import read_grids, regrid
from ppmarl.envs.traces.square import count_vehicles, densest_square, inside
from ppmarl.errors import TaskError

DATA = ROOT.parent / "shared" / "data"
HEADER = "vehicle_id,timestamp,latitude,longitude\n"
FIXES = [
    ("007", dt.datetime(2015, 3, 18, 0, 5, 30), -22.91, -43.17),
    ("7", dt.datetime(2015, 3, 18, 12, 0, 0), -22.95, -43.2),
    ("B 2", dt.datetime(2015, 3, 19, 21, 13, 16), -22.8, -43.25),
]


def epoch(time):
    return int(time.replace(tzinfo=dt.UTC).timestamp())


def lines(row, header=HEADER, end="\n"):
    rows = (
        row.format(n=n, v=v, t=t, y=y, x=x, s=epoch(t)) + end
        for n, (v, t, y, x) in enumerate(FIXES)
    )
    return header + "".join(rows)


def feed(v, t, y, x):
    seen = {"position": {"latitude": y, "longitude": x}, "vehicle": {"id": v}}
    return {"header": {"timestamp": str(epoch(t))}, "entity": [{"id": "1", "vehicle": seen}]}


def entity(v, t, y, x):
    return {
        "id": v,
        "vehicle": {"position": {"latitude": y, "longitude": x}, "timestamp": epoch(t)},
    }


def portuguese(v, t, y, x):
    latitude, longitude = (str(degrees).replace(".", ",") for degrees in (y, x))
    return {"ordem": v, "latitude": latitude, "longitude": longitude, "datahora": f"{epoch(t)}000"}


RECORDS = [
    {"id": v, "time": t.isoformat(), "lat": y, "lng": x, "more": [1]} for v, t, y, x in FIXES
]
POINTS = [
    {
        "type": "Feature",
        "id": n,
        "geometry": {"type": "Point", "coordinates": [x, y, 12]},
        "properties": {"bus": v, "time": t.isoformat(), "stop": 'The "Y"\t\\'},
    }
    for n, (v, t, y, x) in enumerate(FIXES)
]
NESTED = [
    {"vehicle": {"id": v}, "stop": {"latitude": 1}, "position": {"lat": y, "lon": x, "t": epoch(t)}}
    for v, t, y, x in FIXES
]
PLAIN = lines("{v},{t},{y},{x}")
LAYOUTS = {
    "plain": PLAIN,
    "semicolons": PLAIN.replace(",", ";").replace(".", ","),
    "carriage returns": PLAIN.replace("\n", "\r"),
    "ids as floats": PLAIN.replace("\n7,", "\n7.0,"),
    "tabs and spaces": PLAIN.replace(",", " \t "),
    "title and empty rows": "\ufeffFleet export,,,\r\n\r\n"
    + lines("{v},{t},{y},{x}", HEADER.upper(), "\r\n,,,\r\n\r\n"),
    "index and longitude first": lines('{n},"{x}","{y}",{s},{v}', ",Lon,Lat (°),Time,Veículo\n"),
    "id beside vehicle_id": lines("{n},{v},{t:%Y%m%d%H%M%S},{y},{x}", "id," + HEADER),
    "date and time apart": lines("{v},{t:%d.%m.%Y},{t:%H:%M:%S},{y},{x}", "bus,date,time,y,x\n"),
    "a time in the header": PLAIN.replace("timestamp", "Time (UTC-03:00)"),
    "twelve-hour clock": lines("{v},{t.month}/{t.day}/{t:%y %I:%M:%S %p},{y},{x}"),
    "month names": lines('{v},"{t:%a, %d %B %Y %H:%M:%S} GMT",{y},{x}'),
    "json": json.dumps(RECORDS, indent=2),
    "json of strings": json.dumps({"veiculos": [portuguese(*fix) for fix in FIXES]}),
    "json lines": "\n".join(map(json.dumps, RECORDS)),
    "json deep in objects": json.dumps({"header": {}, "errors": [], "a": {"b": {"c": RECORDS}}}),
    "nested records": json.dumps(NESTED),
    "geojson": json.dumps({"type": "FeatureCollection", "bbox": [0, 0, 1, 1], "features": POINTS}),
    "a feature a line": "\n".join(map(json.dumps, POINTS)),
    "one feed": json.dumps({"header": {}, "entity": [entity(*fix) for fix in FIXES]}),
    "bare entities": json.dumps([entity(*fix) for fix in FIXES]),
    "a feed a line": "\n".join(json.dumps(feed(*fix)) for fix in FIXES),
}


@pytest.fixture
def read(tmp_path):
    def run(text, **options):
        (tmp_path / "trace").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_trace([tmp_path / "trace"], **options)

    return run


def rows_of(trace):
    clock = pl.col("clock").cast(pl.Datetime("us"))
    return trace.fixes.select("vehicle", clock, "latitude", "longitude").rows()


def at_times(*times):
    return HEADER + "".join(f"{n},{time},30.1,-97.1\n" for n, time in enumerate(times))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_fixes(read, layout):
    trace = read(LAYOUTS[layout])
    assert rows_of(trace) == FIXES and trace.dropped == {}


def test_parquet_keeps_its_zone(tmp_path):
    table = pl.DataFrame(FIXES, HEADER.strip().split(","), orient="row")
    zoned = table.with_columns(pl.col("timestamp").dt.replace_time_zone("America/Sao_Paulo"))
    zoned.write_parquet(path := tmp_path / "fixes [1].parquet")
    trace = read_trace([path])
    assert rows_of(trace) == FIXES and trace.span()[0] == "2015-03-18T00:05:30-03:00"


@pytest.mark.parametrize("columns", ["time=1,vehicle=2,lat=4,lon=5", "time,vehicle,line,lat,lon"])
def test_columns_stand_in_for_a_header(read, columns):
    text = lines("{t},{v},,{y},{x}", header="")
    with pytest.raises(TaskError, match=r"no header.*--columns"):
        read(text)
    assert rows_of(read(text, columns=columns)) == FIXES


def test_columns_name_what_is_not_recognised(read):
    text = PLAIN.replace("vehicle_id", "Wagen Nr")
    with pytest.raises(TaskError, match="--columns vehicle=COLUMN"):
        read(text)
    assert rows_of(read(text, columns="vehicle=wagen nr")) == FIXES


def test_a_date_that_reads_two_ways_needs_the_option(read):
    text = at_times("01-05-2015 10:00")
    with pytest.raises(TaskError, match=r"01 May 2015.*05 January 2015.*--date-order"):
        read(text)
    assert read(text, date_order="dmy").span()[0] == "2015-05-01T10:00:00"
    assert read(text, date_order="mdy").span()[0] == "2015-01-05T10:00:00"
    assert read(at_times("01-05-2015 10:00", "13-05-2015 10:00")).span()[0][:10] == "2015-05-01"
    assert read(at_times("05-05-2015 10:00")).span()[0][:10] == "2015-05-05"


@settings(max_examples=12)
@given(
    st.datetimes(dt.datetime(1995, 1, 1), dt.datetime(2035, 1, 1)),
    st.sampled_from(["America/Chicago", "Asia/Kolkata", "UTC"]),
)
def test_times_agree_with_the_standard_library(tmp_path_factory, utc, zone):
    utc = utc.replace(tzinfo=dt.UTC, microsecond=0)
    local = utc.astimezone(zoneinfo.ZoneInfo(zone)).isoformat()
    path = tmp_path_factory.mktemp("times") / "trace.csv"
    path.write_text(at_times(local, epoch(utc), epoch(utc) * 1000, f"{utc:%Y/%m/%d %H:%M:%S}Z"))
    assert read_trace([path], time_zone=zone).span() == (local, local)


def test_the_repeated_hour_of_autumn_is_no_duplicate(read):
    text = at_times("2015-11-01T01:30-05:00", "2015-11-01T01:30-06:00").replace("\n1,", "\n0,")
    assert read(text).span() == ("2015-11-01T01:30:00-05:00", "2015-11-01T01:30:00-06:00")


def test_each_dropped_row_is_counted_with_its_reason(read):
    good = at_times(*["2015-03-18 10:00"] * 8)
    bad = {
        "duplicate": "0,2015-03-18 10:00:00,30.2,-97.1",
        "stale": "a,2012-01-01 10:00,30.1,-97.1",
        "zero coordinate": "b,2015-03-18 10:00,30.1,0",
        "no position": "c,2015-03-18 10:00,NaN,",
        "unreadable position": "d,2015-03-18 10:00,north,-97.1",
        "position off the globe": "e,2015-03-18 10:00,91,-97.1",
        "unreadable time": "f,2015-02-30 10:00,30.1,-97.1",
        "no vehicle": ",2015-03-18 10:00,30.1,-97.1",
        "too many cells": "g,2015-03-18 10:00,30,1,-97.1",
    }
    text = good + "\n".join(bad.values())
    trace = read(text)
    assert len(trace.fixes) == 8 and trace.dropped == dict.fromkeys(bad, 1)
    assert "stale" not in read(text, stale_days=2000).dropped


def test_greenwich_and_a_second_season_are_kept(read):
    text = HEADER + "a,2015-03-18 10:00,51.48,0\nb,2015-09-18 10:00,51.5,-0.1"
    assert read(text).dropped == {}


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("", {}, "no fixes"),
        ("some words", {}, "no table"),
        (HEADER, {}, "no usable fix"),
        ("[]", {}, "no fixes"),
        ('[{"id": 1', {}, "truncated"),
        ("[" * 100_000, {}, "cannot read"),
        (json.dumps({"a": {"fixes": RECORDS}, "stops": RECORDS}), {}, "['a.fixes', 'stops']"),
        (json.dumps([{"bus": "a", "track": RECORDS}]), {}, "a list inside a record"),
        ('[{"geometry": {"coordinates": [[1, 2], [3, 4]]}}]', {}, "from a line"),
        (LAYOUTS["json"].replace("B 2", "Ä").encode("cp1252"), {}, "Invalid UTF-8"),
        ("PAR1 and no more", {}, "cut short"),
        (PLAIN.encode("utf-16"), {}, "UTF-8"),
        (HEADER + "a,2015-03-18 10:00,0,0", {}, "zero coordinate"),
        (HEADER + "a,2015-03-18 10:00,-97.1,30.1", {}, "off the globe"),
        (at_times("2015-03-18"), {}, "unreadable time"),
        (at_times("1.42673E+12"), {}, "unreadable time"),
        (at_times("2015-03-18 10:00 CST"), {}, "unreadable time"),
        (at_times("18/03/15 10:00"), {}, "--date-order dmy|ymd"),
        (at_times("18/03/2015 10:00", "03/19/2015 10:00"), {}, "other dates"),
        (at_times("18/03/2015 10:00"), {"date_order": "mdy"}, "was given"),
        (at_times("2015-03-18 10:00", "2015-03-18 10:00Z"), {}, "--time-zone"),
        (at_times(*range(10**9, 10**9 + 60_000, 999)).replace("vehicle_", ""), {}, "never repeats"),
        (lines("{v},{t},{y},{x},1", HEADER.strip() + ",Latitude\n"), {}, "two columns"),
        (PLAIN, {"time_zone": "Mars"}, "unknown time zone"),
        (PLAIN, {"date_order": "first"}, "date order"),
        (PLAIN, {"columns": "time=9"}, "from 1 to 4"),
        (PLAIN, {"columns": "lat=3,lon=3"}, "two roles"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_what_cannot_be_read_is_explained(read, text, options, words):
    with pytest.raises(TaskError) as error:
        read(text, **options)
    assert words in str(error.value)


def test_a_vehicle_counts_once_a_slot_however_often_it_reports(read):
    # 0.02° is over 2 km: one fix is south-west of the centre, and the others north-east.
    rows = ["a,8:01,9.98,19.98", "a,8:02,10.02,20.02", "b,8:14,10.02,20.02", "c,8:15,10.02,19.98"]
    text = HEADER + "\n".join([*rows, "d,8:00,11,20"]).replace(",8:", ",2015-03-18 8:")
    [day] = count_vehicles(read(text).fixes, (10, 20), side=10, zones=2)
    assert day[32:34].tolist() == [[0.5, 0, 0, 1.5], [0, 0, 1, 0]] and day.sum() == 3


@settings(max_examples=6)
@given(st.integers(0, 1000))
def test_no_square_tried_at_random_is_much_denser(seed):
    rng = np.random.default_rng(seed)
    towns = rng.uniform((50, 8), (50.5, 8.5), (5, 2))
    places = towns[rng.integers(5, size=3000)] + rng.normal(0, 0.03, (3000, 2))
    fixes = pl.DataFrame(np.vstack([places, [-30, 100]]), ["latitude", "longitude"], orient="row")

    def held(centre):
        return len(inside(fixes, centre, 10).collect())

    rivals = [*towns, *places[:10]]
    assert held(densest_square(fixes, 10)) >= 0.98 * max(map(held, rivals))


def test_regridding_divides_cells_by_area():
    counts = np.array([[[[9, 18, 0], [0, 36, 0], [0, 0, 0]]]])
    assert regrid(counts, 2).ravel().tolist() == [27, 18, 9, 9]


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"counts": np.full((2, 2, 2), np.nan)}, "count of nan"),
        ({"counts": -np.ones((2, 2, 2))}, "count of -1"),
        ({"counts": np.ones((2, 2))}, "shape"),
        ({"counts": np.array([{}])}, "cannot read"),
        ({"a": np.ones(1), "b": np.ones(1)}, "name one"),
    ],
)
def test_bad_grids_are_explained(tmp_path, arrays, words):
    np.savez(tmp_path / "grid.npz", **arrays)
    with pytest.raises(TaskError, match=words):
        read_grids([tmp_path / "grid.npz"])


def test_the_command_joins_files(cli, tmp_path):
    (tmp_path / "a.csv").write_text(PLAIN)
    (tmp_path / "b.json").write_text(LAYOUTS["json"])
    report = json.loads(cli("traces", "a.csv", "b.json", "--json")[1])
    assert (report["fixes"], report["vehicles"], report["dropped"]) == (3, 3, {"duplicate": 3})
    assert (report["start"], report["end"]) == ("2015-03-18T00:05:30", "2015-03-19T21:13:16")
    assert report["empty_hours"] == 45 and "duplicate" in cli("traces", "a.csv", "b.json")[1]
    np.save(tmp_path / "c.npy", np.ones((24, 3, 5)))
    assert "3 rows by 5 columns" in cli("traces", "c.npy")[1]
    code, _, err = cli("traces", "absent.csv")
    assert code == 2 and "absent.csv" in err


@pytest.mark.skipif(not DATA.exists(), reason="needs the real traces in ../shared/data")
@pytest.mark.parametrize(
    ("name", "fixes", "vehicles"),
    [("austin_2015-03-18.csv", 19_690 - 53, 281), ("liverpool_route14.csv", 1533, 8)],
)
def test_real_exports(name, fixes, vehicles):
    trace = read_trace([DATA / name])
    assert (len(trace.fixes), trace.fixes["vehicle"].n_unique()) == (fixes, vehicles)
