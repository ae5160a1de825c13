import csv
import io

import pandas as pd
import polars as pl
import pytest

from trellisd.tables import as_csv, csv_rows, output_names, read_table


def written(rows, states):
    source = io.StringIO()
    csv.writer(source, quoting=csv.QUOTE_ALL).writerows(rows)
    table = read_table(source.getvalue().encode())
    header = as_csv([[name] for name in output_names(table.names, ["state_id"])])
    return list(csv.reader(io.StringIO((header + as_csv([*table.cells, states])).decode())))


@pytest.mark.parametrize(
    "text", ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", " =1", "-1+1", '="a,b"']
)
def test_text_that_a_spreadsheet_would_run_stays_text(text):
    header, row = written([["n", text], ["1", text]], [text])
    assert row == ["1", "'" + text, "'" + text]
    assert header[1] == "'" + text.strip()


@pytest.mark.parametrize(
    "cell", ["-1.50", "+3", "-1e-5", "-1,5", "-inf", "007", 'a "b", c', "a\nb"]
)
def test_other_cells_are_kept_as_typed(cell):
    assert written([["n", "v"], ["1", cell]], ["-1"])[1] == ["1", cell, "-1"]


def test_an_earlier_result_is_kept_under_another_name():
    header, row = written([["state_id", "input_state_id"], ["a", "b"]], ["c"])
    assert dict(zip(header, row, strict=True)) == {
        "input_input_state_id": "a",
        "input_state_id": "b",
        "state_id": "c",
    }


def test_bytes_and_extension_types_are_written_as_text():
    months = pl.from_pandas(pd.Series(pd.period_range("1970-02", periods=1, freq="M")))
    assert csv_rows([[b"\x00\xff"], [b"pump"], months]) == ["00ff,pump,1"]


@pytest.mark.parametrize("cell", ["=1", "-A1", "a,b", "a\nb", 'a"', "a;b", " +x", "-1e-5", ""])
def test_a_cell_far_down_is_escaped_as_one_at_the_top(cell):
    assert as_csv([["1"] * 501, ["a"] * 500 + [cell]]) == b"1,a\n" * 500 + as_csv([["1"], [cell]])
