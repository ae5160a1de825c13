"""What stands above and below the readings, and what only looks as if it did."""

import io
import math

import numpy as np
import pytest

from trellisd.tables import Hints, read_file, read_pieces
from trellisd.tables.table import join

HEAT = [20.5, 21.25, 19.75, 22.0, 23.5, 20.0, 18.25, 24.5, 21.0, 22.75, 19.5]
FIRST_CELLS = {
    "times": [f"02.03.2026 08:{i:02}" for i in range(11)],
    "numbers": [str(i) for i in range(11)],
    "places": ["hall", "lab"] * 5 + ["hall"],
}


def body(first):
    return "".join(f"{a},{b}\n" for a, b in zip(FIRST_CELLS[first], HEAT, strict=True))


def heat(text, **hints):
    """The column, which must be the same whether the file is read whole or in pieces."""
    table = read_file(io.BytesIO(text.encode()), Hints(**hints))
    pieces = join(list(read_pieces(io.BytesIO(text.encode()), Hints(**hints), live=True)))
    assert (pieces.cells.rows(), pieces.notes) == (table.cells.rows(), table.notes)
    return table.numbers(table.find(["heat"]))[:, 0].tolist(), table.notes


@pytest.mark.parametrize("names", [(), ["heat"]])
@pytest.mark.parametrize("first", FIRST_CELLS)
@pytest.mark.parametrize(
    "top",
    [
        "Exported,02.03.2026\nat,heat\n",
        "Serial,12345\nat,heat\n",
        "Office,North\nat,heat\n",
        "Logger,A7\nInterval,60\n\nat,heat\n",
        "TOA5,Station,CR1000,1234,Table1\nat,heat\nTS,Deg C\n",
        "Sensors,Sensors\nat,heat\n",
        "at,heat\n,°C\n",
        "at,heat\n[-],[K]\n",
        "Log\n\nat,heat\ns,W\n",
    ],
)
def test_titles_and_units_are_no_readings(top, first, names):
    assert heat(top + body(first), names=names)[0] == HEAT


@pytest.mark.parametrize(
    "text",
    [
        "at,heat\n02.03.2026 07:59,ERR\n" + body("times"),
        "at,heat\nhall,ERR\n" + body("places"),
        "heat\nunavailable\n" + "\n".join(map(str, HEAT)),
        "heat\n#WERT!\n" + "\n".join(map(str, HEAT)),
        'heat\n""\n' + "\n".join(map(str, HEAT)),
    ],
)
def test_a_first_reading_that_failed_is_a_step(text):
    np.testing.assert_array_equal(heat(text)[0], [math.nan, *HEAT])


@pytest.mark.parametrize("first", FIRST_CELLS)
@pytest.mark.parametrize(
    "footer",
    [
        "Total,233\n",
        "合計,233.00\n",
        "Suma 2026,233.01\n",
        ",233\n",
        "Moyenne,21.182\n",
        "\nSumme,233\nMittel,21.182\nMax,24.5\n,\n",
    ],
)
def test_totals_are_known_in_any_language(first, footer):
    values, notes = heat("at,heat\n" + body(first) + footer)
    assert values == HEAT
    assert len(notes) == sum(len(line) > 1 for line in footer.splitlines())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("day,heat\nMon,1\nTue,2\nTotal,3\n", [1, 2]),
        ("heat\n" + "\n".join(map(str, [*HEAT, 233])), HEAT),
        ("day,heat\nMon,1\nTue,2\nWed,3\n", [1, 2, 3]),
        ("id,n,heat\np0,0,0\np1,1,1\np2,2,2\np3,3,3\n", [0, 1, 2, 3]),
        ("room,heat\nhall,1\nhall,2\nlab,3\n", [1, 2, 3]),
        ("name,heat\nSum,7\nMean,9\nTotal,8\n", [7, 9, 8]),
        ("heat\n1\n2\n3\n6\n", [1, 2, 3, 6]),
        ("s,heat\n" + "off,0\n" * 20 + "on,60\nidle,60\n", [0] * 20 + [60, 60]),
        ("at,heat\n" + body("times") + "02.03.2026 08:11,233\n", [*HEAT, 233]),
        ("at,heat\n" + body("times") + ",21\n", [*HEAT, 21]),
        ("at,heat\n" + body("numbers") + "unavailable,21\n", [*HEAT, 21]),
        ("heat\n\n1\n\n  \n3\n\n \n", [1, math.nan, math.nan, 3]),
        ('heat\n1\n""\n', [1, math.nan]),
        ("heat\r\r\n1\r\r\n3\r\r\n", [1, 3]),
    ],
)
def test_where_the_readings_end(text, expected):
    np.testing.assert_array_equal(heat(text)[0], expected)
