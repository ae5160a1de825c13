import csv
import io
import json
import math
import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trellisd.errors import InvalidRequest, TooLarge, TrellisError
from trellisd.tables import Hints, read_file, read_pieces, read_table
from trellisd.tables.table import join

CLEAN = "room,heat,light\nhall,20.5,1200.25\nhall,,-3\nlab,21.125,0.5\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
READINGS = [[20.5, 1200.25], [math.nan, -3], [21.125, 0.5]]
R_ROWS = '"1","hall",20.5,1200.25\n"2","hall",NA,-3\n"3","lab",21.125,0.5\n'
JSON_LINES = (
    '{"room": "hall", "heat": 20.5, "light": 1200.25}\n\n{"light": -3, "room": "hall"}\n'
    '{"Room": "lab", "heat": 21.125, "light": 0.5, "tags": [1]}\n'
)
FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "semicolons and decimal commas": SEMICOLONS,
    "tabs and decimal commas": SEMICOLONS.replace(";", "\t"),
    "quoted decimal commas": 'room,heat,light\nhall,"20,5","1200,25"\nhall,,-3\nlab,"21,125","0,5"',
    "thousands commas": CLEAN.replace("1200.25", '"1,200.25"'),
    "thousands points": SEMICOLONS.replace("1200", "1.200"),
    "thousands spaces": SEMICOLONS.replace("1200", "1\u00a0200"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n"),
    "blank rows of a spreadsheet": CLEAN.replace("\n", "\n,,\n  \n"),
    "title": "Office log\n" + CLEAN,
    "title with a comma": "Office log, March\n\n" + CLEAN,
    "title of a spreadsheet": "Office log,,\n,,\n" + CLEAN,
    "title in brackets": "[Log]\n" + CLEAN,
    "export details": "Logger,A7\nInterval,60\n\n" + CLEAN,
    "group names": "Place,Sensors,\n" + CLEAN,
    "Excel's separator line": "sep=;\n" + SEMICOLONS,
    "R's write.csv": '"","room","heat","light"\n' + R_ROWS,
    "R's write.table": '"room","heat","light"\n' + R_ROWS,
    "R's write.table below a title": 'Log\n"room","heat","light"\n' + R_ROWS,
    "other order": "light,room,heat\n1200.25,hall,20.5\n-3,hall,\n0.5,lab,21.125\n",
    "other case": CLEAN.replace("room,heat,light", "ROOM,Heat ,Light"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "separator ends every line": CLEAN.replace("\n", ",\n"),
    "separator ends the rows": CLEAN.replace("\n", ",\n").replace("light,", "light"),
    "a spreadsheet's missing value": CLEAN.replace(",,", ",#N/A,"),
    "JSON Lines": JSON_LINES,
    "JSON Lines from Python": JSON_LINES.replace("-3,", '-3, "heat": NaN,'),
    "all at once": "\ufeffLog, März;;\r\n;;\r\n" + SEMICOLONS.replace("\n", "\r\n\r\n"),
}


def read(text, **hints):
    return read_file(io.BytesIO(text.encode()), Hints(**hints))


def numbers(text, name, **hints):
    table = read(text, **hints)
    return table.numbers(table.find([name]))[:, 0].tolist()


@pytest.mark.parametrize("names", [(), ("heat", "light")])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(form, names):
    table = read(FORMS[form], names=names)
    room, *sensors = table.find(["room", "heat", "light"])
    np.testing.assert_array_equal(table.numbers(sensors), READINGS)
    assert table.ids(room) == ["hall", "hall", "lab"]


@pytest.mark.parametrize(
    ("text", "hints", "expected"),
    [
        ("a;b\n1,5;2,5\n3,5;4,5\n", {}, [1.5, 3.5]),
        ("a;b\n1,500;2\n3,500;4\n", {}, [1.5, 3.5]),
        ("a;b\n1.500;2\n3.500;4\n", {}, [1.5, 3.5]),
        ('a\n1\n""\n\n3\n', {}, [1, math.nan, math.nan, 3]),
        ("Log\n\na\n1\n3\n", {}, [1, 3]),
        ("Log\na\n1\n3\n", {"names": ["a"]}, [1, 3]),
        ('"a"\n"1",5\n"2",7\n', {}, [5, 7]),
        ("a\n1,5\n2,5\n", {"separator": ";"}, [1.5, 2.5]),
        ("a b\n1  2\n3  4\n", {"separator": " "}, [1, 3]),
        ('a,b\n"1,500",2\n', {"decimal": "."}, [1500]),
        ("a;b\n1.500;2,5\n", {"decimal": ","}, [1500]),
        ("x,y\n" * 200 + "a,b\n1,2\n", {"header_line": 201}, [1]),
        ("Log, 1 May\n\na;in, out\n7,5;1\n", {"names": ["a", "in, out"]}, [7.5]),
        ("a,A\n1,2\n", {}, [1]),
        ("Office, March\n\na,m\n1,on\n2,off\n", {}, [1, 2]),
        ("Office,North\na,s\n1,2\n", {}, [1]),
        ("a,id\nNA,x\n,y\n16,z\n", {}, [math.nan, math.nan, 16]),
        ("Log, May\na;b\n2,5;1,5\nNA;3,5\n1,5;2,5\n", {}, [2.5, math.nan, 1.5]),
        ("a\n\uff14\uff10\uff0e\uff16\n", {}, [40.6]),
        ("PAR1,a\n1,2\n", {}, [2]),
        ("b,a\nx^2,1\n", {}, [1]),
        ('b,a\n5" disk,1\n3" disk,2\n', {}, [1, 2]),
        ("a,tags\n1,x;y\n2,x;z\n", {}, [1, 2]),
        ("a§b\n1§2\n", {"separator": "§"}, [1]),
        ('{"a": 1, "A": 2}\n', {}, [1]),
        ("a,b\n" + "1,x\n" * 600 + '2,"y,\nz"\n', {}, [1] * 600 + [2]),
        ('{"b": 1}\n' * 600 + '{"a": 2}\n', {}, [math.nan] * 600 + [2]),
    ],
)
def test_column(text, hints, expected):
    np.testing.assert_array_equal(numbers(text, "a", **hints), expected)


def test_a_missing_first_reading_is_no_header():
    np.testing.assert_array_equal(numbers("NA\n1.5\n", "column1"), [math.nan, 1.5])


def test_a_first_reading_is_no_header_though_the_rest_are_missing():
    assert numbers("1.5\n" + "NA\n" * 50, "column1")[0] == 1.5


@pytest.mark.parametrize("text", ["1.5,2\n3,4\n", "[1.5, 2]\n[3, 4]\n"])
def test_a_file_with_no_header_keeps_its_first_row(text):
    table = read(text)
    assert (table.names, table.headed) == (["column1", "column2"], False)
    assert table.numbers([0, 1]).tolist() == [[1.5, 2], [3, 4]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        (",,\n,,\n", "only empty cells"),
        ("a,b\n", "no rows"),
        ("a,b\n\u00a0\n", "no rows"),
        ("x,y\n1,2\n", "No column is named 'a'. The file has 'x', 'y'"),
        ("a,a\n1,2\n", "2 columns are named 'a'"),
        ("a,b\n1,2\n\nabout 3,4\n", "Line 4, column 'a': 'about 3' is not a number"),
        ("a,b\n1_000,2\n", "'1_000' is not a number"),
        ('a,b\n"1,234",2\n', r"could be 1234 or 1\.234.*--decimal"),
        ("a;b\n1.234;2,5\n", r"could be 1\.234 or 1234.*--decimal"),
        ("a\n1,5\n2,5\n", "Line 2 has 2 cells.*decimal commas"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "Line 3 has 2 cells"),
        ("a,b,c\n1,2,3\n4,5,6,7\n6,7,8\n", "Line 3 has 4 cells"),
        ('a,b\n1,x\n2,"y\n3,z\n', "Line 3 .* stray quote"),
        (",0\n0,1.5\n1,2.5\n", "Line 1 could hold column names or readings"),
        ("0,1,2\n0.1,0.2,0.7\n", "Line 1 could hold column names or readings"),
        ("a,b\nx,1\ny,2\n3,3\n", "Line 2, column 'a': 'x' is not a number"),
        ("PAR1\x15 and no more", "Parquet file is damaged"),
        ('[{"a": 1}, {"a": 2}]', "Line 1 is not one JSON object"),
        ('{"a": 1}\n{"a": \n', "Line 2 is not one JSON object"),
        ('# log\n{"a": 1}\n', "Line 1 is not one JSON object"),
        ('{"a": true}\n', "'true' is not a number"),
        ('{"a": "\\ud800"}\n', "Line 1 is not one JSON object"),
        ("a,b\n" + "1,2\n" * 200 + "1,\0\n", "Line 202 holds a NUL"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(text, cause):
    with pytest.raises(InvalidRequest, match=cause):
        numbers(text, "a")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_until_it_is_named(encoding):
    data = "a,°C\n1,2\n".encode(encoding)
    with pytest.raises(InvalidRequest, match=r"Line 1 .*--encoding"):
        read_table(data)
    assert read_file(io.BytesIO(data), Hints(encoding=encoding)).names == ["a", "°C"]


def test_ids_ignore_padding_and_how_accents_are_stored():
    assert read("s,t\n é ,x\ne\u0301,x\nNA,x\n,x\n").ids(0) == ["é", "é", None, None]


class Pipe(io.RawIOBase):
    """Gives one line for each read, and fails where a real pipe would wait."""

    def __init__(self, text):
        self.lines = text.encode().splitlines(keepends=True)

    def readable(self):
        return True

    def readinto(self, buffer):
        line = self.lines.pop(0)
        buffer[: len(line)] = line
        return len(line)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("7.5\n", []),
        ("a\r\r\n7.5\r\r\n", []),
        ("a\n7.5\n", []),
        ('{"a": 7.5}\n', []),
        ("Log\n\na;b\n7,5;x\n", ["a"]),
    ],
)
def test_a_live_row_is_given_before_the_next_arrives(text, names):
    pieces = read_pieces(Pipe(text), Hints(names=names), live=True)
    assert next(pieces).numbers([0]).tolist() == [[7.5]]


class Trickle(io.BytesIO):
    def read(self, size):
        return super().read(7)


CELLS = st.text('ab1 ,";\né', max_size=4).map(str.lstrip)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=6), st.sampled_from(["\n", "\r\n"]))
def test_cells_are_those_that_were_written_however_the_bytes_arrive(pairs, end):
    rows = [(f"08:{at:02}", *pair) for at, pair in enumerate(pairs)]
    csv.writer(text := io.StringIO(), lineterminator=end).writerows([("t", "a", "b"), *rows])
    hints = Hints(separator=",", header_line=1)
    for file in (io.BytesIO, Trickle):
        table = join(list(read_pieces(file(text.getvalue().encode()), hints, live=True)))
        assert table.cells.fill_null("").rows() == rows
        assert table.line(-1) == text.getvalue().count("\n")


@pytest.mark.parametrize("cell", ["#DIV/0!", "#ЗНАЧ!", "#NV", "Err:502", "unavailable", "---"])
def test_a_failure_among_numbers_is_missing_and_noted(cell):
    reply = read(f"a,b\n1,2\n{cell},3\n4,5\n{cell},6\n").to_dict()
    assert reply["columns"][0]["values"] == [1, None, 4, None]
    assert reply["notes"] == [
        f"Line 3, column 'a': '{cell}' is not a number, and counts as a missing reading. "
        "Likewise on line 5."
    ]


def test_times_are_parsed_unless_they_are_ambiguous():
    table = read("a,b\n2026-03-02T08:00:00Z,01/02/2026\n2026-03-02T08:00:00+02:00,02/02/2026\n")
    assert table.times(0).to_list() == [datetime(2026, 3, 2, hour, tzinfo=UTC) for hour in (8, 6)]
    with pytest.raises(InvalidRequest, match="Line 2, column 'b': '01/02/2026'"):
        table.times(1)


@pytest.mark.parametrize(
    ("cell", "rows"), [("", 5_000_001), ("x" * 2**20, 300)], ids=["long", "fat"]
)
def test_a_parquet_upload_that_unpacks_past_the_limits_is_refused(cell, rows):
    column = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int8), [cell])
    pq.write_table(pa.table({"a": column}), data := io.BytesIO(), store_schema=False)
    with pytest.raises(TooLarge):
        read_table(data.getvalue())


def test_a_time_past_any_calendar_is_missing():
    times = pa.array([0, 2**63 - 1], pa.timestamp("us"))
    pq.write_table(pa.table({"at": times}), data := io.BytesIO())
    assert read_table(data.getvalue()).ids(0) == ["1970-01-01 00:00:00.000000", None]


def test_the_process_that_jobs_are_forked_from_has_not_started_polars():
    code = "import sys, trellisd.service.jobs.template; print('polars' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_an_upload_is_described_column_by_column():
    room, heat, _ = read_table(CLEAN.encode()).to_dict()["columns"]
    assert (heat["name"], heat["numeric"], heat["values"]) == ("heat", True, [20.5, None, 21.125])
    assert heat["ids"] == ["20.5", None, "21.125"]
    assert (room["numeric"], room["values"]) == (False, ["hall", "hall", "lab"])
    assert "Line 2" in room["problem"]


@pytest.mark.parametrize(
    "data",
    [
        b"1\n" * 5_000_001,
        b"a," * 10_001 + b"\n" + b"1," * 10_001,
        b"".join(b'{"k%d": 1}\n' % i for i in range(3000)),
    ],
    ids=["long", "wide", "sparse"],
)
def test_an_upload_past_the_limits_is_refused(data):
    with pytest.raises(TooLarge):
        read_table(data)


FRAGMENTS = [*b'a 1 0 1,5 1.5 inf 1e999 " \' \\ , ; | { } [ ] {"a": null \xff \xc3\xa9'.split()]
FRAGMENTS += [b"\n", b"\n", b"\r", b"\t", b" ", b"\0", b"Total", b'{"a": 1}\n', b"[1]\n", b"{}\n"]


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.binary() | st.lists(st.sampled_from(FRAGMENTS), max_size=30).map(b"".join))
def test_any_bytes_give_a_table_or_a_refusal(data):
    try:
        table = read_table(data)
    except TrellisError:
        return
    reply = json.dumps(table.to_dict(), allow_nan=False, ensure_ascii=False).encode()
    assert {len(column["values"]) for column in json.loads(reply)["columns"]} == {len(table)}


@pytest.mark.parametrize("row", ["Zwischensumme,60", "小計,60", "time,heat"])
@pytest.mark.parametrize("at", [0, 3])
def test_a_word_among_times_marks_a_row_that_is_no_step(row, at):
    rows = [f"08:0{minute},{20 + minute}" for minute in range(8)]
    rows[5], rows[6] = "unknown,25", ",26"  # readings whose clock failed
    rows.insert(at, row)
    table = read_table("\n".join(["time,heat", *rows]).encode())
    assert table.numbers([1])[:, 0].tolist() == list(range(20, 28))
    assert table.notes[0].startswith(f"Line {at + 2} ")


def test_a_footer_may_have_its_word_right_of_its_numbers():
    table = read_table(b"heat,time\n20,08:00\n24,08:01\n25,08:02\n23,Moyenne\n")
    assert table.numbers([0])[:, 0].tolist() == [20, 24, 25]


def test_a_short_line_is_noticed_though_a_long_one_makes_up_for_it():
    with pytest.raises(InvalidRequest, match="Line 202 has 1 cells"):
        read_table(b"a,b\n" + b"1,2\n" * 200 + b"3\n4,5,\n")


def test_a_cell_may_be_empty_between_spaces_that_separate():
    text = b"a b c\n" + b"1 2 3\n" * 200 + b"4  6\n"
    table = read_file(io.BytesIO(text), Hints(separator=" "))
    np.testing.assert_equal(table.numbers([0, 1, 2])[-1], [4, math.nan, 6])
