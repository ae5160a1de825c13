import numpy as np
import pandas
import polars
import pyarrow
import pytest

from trellisd.data import infer_columns
from trellisd.errors import InvalidRequest
from trellisd.hmm import Categorical, Gaussian, Poisson

NAN = np.nan
LEVEL = Gaussian([0], [1], features=["level"])
AIR = Gaussian([[0, 0]], [[1, 1]], features=["co2", "light"])
COUNTS = Poisson([[1, 2]])
SYMBOLS = Categorical([[0.25] * 4], ["07", 7, "8", "x"], features=["key"])


@pytest.mark.parametrize(
    ("emission", "observations", "expected"),
    [
        (LEVEL, [1, 2.5, None, NAN], [1, 2.5, NAN, NAN]),
        (LEVEL, [[1], 2, {"level": 3}, [None], np.float32(4), np.array([5])], [1, 2, 3, NAN, 4, 5]),
        (LEVEL, [{"level": 1, "time": "noon"}], [1]),
        (LEVEL, np.arange(6)[::2], [0, 2, 4]),
        (LEVEL, np.ma.masked_equal([1, -99], -99), [1, NAN]),
        (LEVEL, np.array([1, None]), [1, NAN]),
        (LEVEL, [], []),
        (AIR, [[1, 2], (3, None)], [1, 2, 3, NAN]),
        (AIR, [[1, 2], None, NAN], [1, 2, NAN, NAN, NAN, NAN]),
        (AIR, [{"light": 2, "co2": 1, "time": "noon"}], [1, 2]),
        (AIR, [{"light": 2}, {"co2": None}, {}], [NAN, 2, NAN, NAN, NAN, NAN]),
        (AIR, np.array([[1, 3], [2, 4]], np.float32).T, [1, 2, 3, 4]),
        (COUNTS, [[0, 3.0], [None, 2]], [0, 3, NAN, 2]),
        (SYMBOLS, ["x", "07", "7", 7, 8.0, None, NAN], [3, 0, 1, 1, 2, NAN, NAN]),
        (SYMBOLS, [["x"], {"key": 7, "time": 0}, np.int8(8), np.str_("07")], [3, 1, 2, 0]),
        (SYMBOLS, np.array([[8], [7]], np.uint8), [2, 1]),
        (SYMBOLS, np.array([8, NAN, 7, NAN]), [2, NAN, 1, NAN]),
        (SYMBOLS, np.array([NAN, NAN]), [NAN, NAN]),
        (SYMBOLS, np.array(["x", "8"]), [3, 2]),
        (SYMBOLS, np.array([], int), []),
    ],
)
def test_reads_what_sensors_send(emission, observations, expected):
    readings = emission.read(observations).values
    np.testing.assert_array_equal(readings, np.reshape(expected, (-1, emission.width)))
    assert readings.dtype == np.float64
    assert readings.flags.c_contiguous


@pytest.mark.parametrize(
    ("emission", "observations", "message"),
    [
        (LEVEL, [1, True], "True, which is not a number"),
        (LEVEL, [1, "2"], "'2', which is not a number"),
        (LEVEL, [1, [[2]]], "not a number"),
        (LEVEL, [1, -np.inf], "infinite"),
        (LEVEL, [1, 10**400], "too large"),
        (LEVEL, [1, [1, 2]], "2 values, but the model takes 1"),
        (AIR, [[1, 2], 3], "1 value, but the model takes 2"),
        (AIR, [[1, 2], []], "0 values"),
        (AIR, [[1, 2], {"carbon": 1, "lux": 2}], "none of the features"),
        (AIR, [[1, 2], {"CO2": 1, "light": 2}], "spelt 'co2'"),
        (AIR, np.array([[1, 2], [3, np.inf]]), "infinite"),
        (COUNTS, [[1, 2], {"a": 1}], "no features are named"),
        (COUNTS, [[1, 2], [1, -1]], "holds -1"),
        (COUNTS, [[1, 2], [0.5, 1]], "holds 0.5"),
        (COUNTS, [[1, 2], [np.inf, 1]], "holds inf"),
        (SYMBOLS, ["x", "y"], "'y', which is not among the symbols"),
        (SYMBOLS, [7, 7.5], "not among"),
        (SYMBOLS, [7, np.inf], "not among"),
        (SYMBOLS, [7, True], "a symbol is a string or a whole number"),
        (SYMBOLS, ["x", ["x", "x"]], "2 values"),
        (SYMBOLS, np.array([7, 2**62]), "not among"),
        (SYMBOLS, np.array([8, 9.0, 7]), "not among"),
        (SYMBOLS, np.array([7, 7.5, 8]), "not among"),
        (SYMBOLS, np.array([7, np.inf]), "not among"),
    ],
)
def test_a_bad_reading_names_its_step(emission, observations, message):
    with pytest.raises(InvalidRequest, match=f"step 41 .*{message}") as refusal:
        emission.read(observations, first_step=40)
    assert refusal.value.step == 41


@pytest.mark.parametrize("emission", [LEVEL, AIR, SYMBOLS])
@pytest.mark.parametrize(
    "observations",
    [None, 3, "xx", {"level": [1]}, np.float64(1), np.zeros((2, 3)), np.ones((2, 2), bool)],
)
def test_what_is_not_a_list_of_readings_is_refused(emission, observations):
    with pytest.raises(InvalidRequest):
        emission.read(observations)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        *(("light", key) for key in ("ligth", "ilght", "lightt", "ligt", "Light ", "lignt")),
        ("co2", "oc2"),
        ("temp1", "tmep1"),
        ("light_level", "lightLevel"),
    ],
)
def test_a_slip_of_an_absent_feature_is_refused(name, key):
    emission = Gaussian([[0, 0]], [[1, 1]], features=["other", name])
    with pytest.raises(InvalidRequest, match=f"key '{key}', but the feature is spelt '{name}'"):
        emission.read([{"other": 1, key: 2}])
    assert emission.read([{"other": 1, key: 2, name: 3}]).values.tolist() == [[1, 3]]


@pytest.mark.parametrize(
    ("name", "key"),
    [
        *(("temp1", key) for key in ("temp2", "temp", "temp12", "time")),
        ("s12", "s21"),
        ("co2", "co"),
        ("acc_x", "acc_y"),
        ("light", "night"),
        ("rh", "hr"),
        ("x", "y"),
    ],
)
def test_another_sensor_is_no_slip(name, key):
    emission = Gaussian([[0, 0]], [[1, 1]], features=["other", name])
    np.testing.assert_array_equal(emission.read([{"other": 1, key: 2}]).values, [[1, NAN]])


FRAMES = [
    pandas.DataFrame,
    lambda d: pandas.DataFrame(d).convert_dtypes(),
    polars.DataFrame,
    pyarrow.table,
]


@pytest.mark.parametrize("make", FRAMES)
def test_a_frame_is_read_by_column_name(make):
    frame = make({"t": ["a", "b"], "light": [2, None], "co2": [1.5, 3], "key": [None, "x"]})
    np.testing.assert_array_equal(AIR.read(frame).values, [[1.5, 2], [3, NAN]])
    np.testing.assert_array_equal(SYMBOLS.read(frame).values, [[NAN], [3]])
    np.testing.assert_array_equal(LEVEL.read(frame["light"]).values, [[2], [NAN]])
    with pytest.raises(InvalidRequest, match=r"no column named 'level'. They have \['t', 'light'"):
        LEVEL.read(frame)
    with pytest.raises(InvalidRequest, match=r"step 1 \(column 'level'\) holds 'x'"):
        LEVEL.read(make({"level": [None, "x"]}))
    with pytest.raises(InvalidRequest, match="True, which is not a number"):
        LEVEL.read(make({"level": [True]}))


@pytest.mark.parametrize("make", FRAMES)
def test_without_features_a_frame_is_read_in_order(make):
    assert COUNTS.read(make({"b": [2], "a": [1]})).values.tolist() == [[2, 1]]


def test_a_row_of_a_frame_is_read_by_name():
    assert AIR.read([pandas.Series({"light": 2, "co2": 1})]).values.tolist() == [[1, 2]]


def test_a_frame_that_cannot_be_read_is_refused():
    with pytest.raises(InvalidRequest, match="two columns of one name"):
        AIR.read(pandas.DataFrame([[1, 2, 3]], columns=["co2", "light", "co2"]))
    with pytest.raises(InvalidRequest, match="in memory"):
        AIR.read(polars.LazyFrame({"co2": [1], "light": [2]}))


def test_the_first_reading_that_is_present_sets_an_unknown_width():
    assert infer_columns([[], [None], [NAN, [1, 2, 3]]]).width == 3
    assert infer_columns([[None, 1]]).width == 1
