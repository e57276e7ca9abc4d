"""Exports that invite a wrong reading: each gives its right value, or a question."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_traces import FIXES, HEADER, LAYOUTS, PLAIN, RECORDS, at_times, lines, rows_of

from ppmarl.envs.traces import files
from ppmarl.envs.traces.fixes import read_trace
from ppmarl.errors import TaskError

COLUMNS = HEADER.strip().split(",")


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traces")

    def run(*texts, suffix="", **options):
        paths = [folder / f"{n}{suffix}" for n in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_trace(paths, **options)

    return run


def with_notes(notes, place):
    rows = [[f"bus{n}", "2015-03-18 08:00", "30.2", "-97.7"] for n in range(len(notes))]
    return [
        [*row[:place], note, *row[place:]]
        for row, note in zip([COLUMNS, *rows], ["note", *notes], strict=True)
    ]


def assert_all_kept(trace, count):
    assert trace.fixes["vehicle"].to_list() == [f"bus{n}" for n in range(count)]
    assert set(trace.fixes["longitude"]) == {-97.7} and trace.dropped == {}


STRAY = st.sampled_from(["ok", "", '22" rim', '"Main St', '22"', '"a "b" c"', '"a, b"', '"'])


@given(st.lists(STRAY, min_size=1, max_size=8), st.integers(0, 4), st.sampled_from(["\n", "\r\n"]))
def test_no_stray_quote_costs_a_row(read, notes, place, end):
    text = "".join(",".join(row) + end for row in with_notes(notes, place))
    assert_all_kept(read(text), len(notes))


@given(st.lists(st.text('a ,"\n', max_size=9), min_size=1, max_size=6), st.integers(0, 4))
def test_what_the_csv_module_writes_is_read_whole(read, notes, place):
    csv.writer(text := io.StringIO()).writerows(with_notes(notes, place))
    assert_all_kept(read(text.getvalue()), len(notes))


@pytest.mark.parametrize(
    "text",
    [
        lines("{v},{t},{y},{x},", HEADER.strip() + ",note\n") + ",,,,lost\nNA,NA,NA,NA,\n,,,,\n",
        json.dumps([*RECORDS, {}, {"id": None, "other": 1}]),
    ],
)
def test_a_row_with_none_of_the_four_values_is_counted(read, text):
    trace = read(text)
    assert rows_of(trace) == FIXES and trace.dropped == {"no position": 2}


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -float("inf")])
def test_json_that_python_wrote_may_hold_nan(read, value):
    records = [RECORDS[0] | {"lat": value}, *(x | {"speed": value} for x in RECORDS)]
    for text in (json.dumps(records, indent=1), "\n".join(map(json.dumps, records))):
        trace = read(text)
        assert rows_of(trace) == FIXES and trace.dropped == {"no position": 1}
    assert read(json.dumps([RECORDS[0] | {"id": "NaNa"}])).fixes["vehicle"][0] == "NaNa"


def zipped(**members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


PACKERS = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}
PACKERS[".zip"] = lambda data: zipped(fleet=data)


@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed_files_are_read_and_damaged_or_huge_ones_refused(read, suffix, monkeypatch):
    for layout in ("plain", "json"):
        packed = PACKERS[suffix](LAYOUTS[layout].encode())
        assert rows_of(read(packed, suffix=suffix)) == FIXES
    for damaged in (packed[:-20], packed[:60] + bytes(20) + packed[80:]):
        with pytest.raises(TaskError, match="cannot read"):
            read(damaged, suffix=suffix)
    monkeypatch.setattr(files, "_LARGEST_UNPACKED", 100)
    with pytest.raises(TaskError, match="unpack it first"):
        read(packed, suffix=suffix)


def test_a_zip_stands_for_all_its_files(read):
    members = {f"fleet/{n}.csv": HEADER + row for n, row in enumerate(PLAIN.splitlines()[1:])}
    members |= {"fleet/": "", "__MACOSX/fleet/._0.csv": b"\0\5"}
    assert rows_of(read(zipped(**members), suffix=".zip")) == FIXES


@pytest.mark.parametrize("empty", ["", "\ufeff\r\n", HEADER, HEADER.strip(), "[]", '{"fixes": []}'])
def test_an_empty_file_adds_no_fixes(read, empty):
    trace = read(empty, PLAIN, empty)
    assert rows_of(trace) == FIXES and trace.dropped == {}


@pytest.mark.parametrize("name", ["dataHora", "gps_time", "fixTime"])
def test_two_clocks_that_differ_need_a_choice(read, name):
    text = lines("{v},2015-03-20 00:00:00,{y},{x},{t}", f"{HEADER.strip()},{name}\n")
    for each in (text, json.dumps(list(csv.DictReader(io.StringIO(text))))):
        with pytest.raises(TaskError, match=f"'timestamp' and '{name}'.*time=COLUMN"):
            read(each)
        assert rows_of(read(each, columns=f"time={name}")) == FIXES


def test_a_second_column_that_agrees_or_is_no_clock_needs_none(read):
    header = f"{HEADER.strip()},epoch,date,time,t\n"
    trace = read(lines("{v},{t},{y},{x},{s},{t:%F},{t:%T},21.5", header))
    assert rows_of(trace) == FIXES
    assert [list(x) for x in trace.columns.values()] == [
        ["vehicle", "time", "latitude", "longitude", "date"]
    ]


@pytest.mark.parametrize(
    ("header", "cells", "position"),
    [
        ("lat,N/S,lon,E/W", "30.2,N,97.7,W", (30.2, -97.7)),
        ("lat,N/S,lon,E/W", "-30.2,S,-97.7,W", (-30.2, -97.7)),
        ("lat,lon,lat_dir,lon_dir", "30.2,97.7,south,East", (-30.2, 97.7)),
        ("lat,lon,EW", "30.2,97.7,w", (30.2, -97.7)),
        ("lat,a,lon,b", "30.2,S,97.7,W", (-30.2, -97.7)),
        ("lat,lon", "30.2° S,W97.7", (-30.2, -97.7)),
        ("lat,lon", "30.2N,97.7 E", (30.2, 97.7)),
        ("lat,ns,lon,lo", "30.2,S,97.7,O", (-30.2, -97.7)),
        ("lat,ns,lon,O/W", "30.2,N,97.7,O", (30.2, 97.7)),
        ("lat,lon,ns,b", "30.2,97.7,Sul,Oeste", (-30.2, -97.7)),
        ("lon,lat,a,b", "97.7,30.2,W,S", (-30.2, -97.7)),
        ("lat,a,lon,ew", "30.2,S,97.7,L", (-30.2, 97.7)),
        ("lat,ns,lon,heading", "30.2,S,97.7,W", (-30.2, 97.7)),
        ("lat,ns,lon,speed", "30.2,S,97.7,12", (-30.2, 97.7)),
        ("lat,lon,heading", "30.2,97.7,W", (30.2, 97.7)),
        ("lat,height,lon,heading", "30.2,150,97.7,W", (30.2, 97.7)),
    ],
)
def test_hemispheres_give_the_sign(read, header, cells, position):
    trace = read(f"vehicle,time,{header}\na,2015-03-18 08:00,{cells}")
    assert trace.fixes.select("latitude", "longitude").rows() == [position]


@pytest.mark.parametrize(
    ("header", "cells", "words"),
    [
        ("lat,lon,E/W", "30.2,97.7,O", "Oeste or Ost"),
        ("lat,a,lon,b", "30.2,N,97.7,O", "Oeste or Ost"),
        ("lat,lon,E/W", "30.2,97.7,Q", r"unreadable position.*\(E/W\) 'Q'"),
    ],
)
def test_an_unknown_hemisphere_is_not_guessed(read, header, cells, words):
    with pytest.raises(TaskError, match=words):
        read(f"vehicle,time,{header}\na,2015-03-18 08:00,{cells}")


@pytest.mark.parametrize(
    ("encoding", "letters"), [("cp1251", "АВЕК"), ("cp1252", "ÄÖÜÉ"), ("gbk", "京沪粤苏")]
)
def test_ids_in_another_encoding_stay_distinct(read, encoding, letters):
    text = HEADER + "".join(f"{x}12,2015-03-18 08:00,30.2,-97.7\n" for x in letters)
    trace = read(text.encode(encoding))
    assert trace.fixes["vehicle"].n_unique() == 4 and trace.dropped == {}


def test_a_space_that_does_not_break_makes_no_new_vehicle(read):
    text = HEADER + "B 2,2015-03-18 08:00,30.2,-97.7\nB\xa02,2015-03-18 08:01,30.2,-97.7"
    assert read(text).fixes["vehicle"].n_unique() == 1


def test_a_bare_pair_of_coordinates_is_read_in_the_order_given(read):
    text = json.dumps([{"bus": v, "time": str(t), "at": [y, x]} for v, t, y, x in FIXES])
    with pytest.raises(TaskError, match=r"'at\.1', 'at\.2'"):
        read(text)
    assert rows_of(read(text, columns="lat=at.1,lon=at.2")) == FIXES


@pytest.mark.parametrize(
    ("digits", "order", "start"),
    [
        ("1503180830", "ymd", "2015-03-18T08:30:00"),
        ("1803150830", "dmy", "2015-03-18T08:30:00"),
        ("0318150830", "mdy", "2015-03-18T08:30:00"),
        ("2015031808", "ymd", "2015-03-18T08:00:00"),
        ("1503180830", "unix", "2017-08-19T22:13:50+00:00"),
    ],
)
def test_ten_digits_that_read_two_ways_need_the_order(read, digits, order, start):
    with pytest.raises(TaskError, match=f"{digits} could be Unix times or .*--date-order unix"):
        read(at_times(digits))
    assert read(at_times(digits), date_order=order).span()[0] == start


def test_unix_times_of_which_some_read_as_dates_need_none(read):
    assert len(read(at_times(*range(1503180830, 1503190830, 30))).fixes) == 334


def test_a_compact_time_with_hundredths_is_no_unix_time(read):
    assert read(at_times("2015031808300050")).span()[0] == "2015-03-18T08:30:00.500000"
