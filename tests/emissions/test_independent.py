import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose

from trellisd import HMM, decode_path, fit
from trellisd.errors import InvalidRequest

LEVEL = {"type": "gaussian", "features": ["x"], "means": [0, 1], "variances": [1, 1]}
KIND = {
    "type": "categorical",
    "features": ["kind"],
    "probabilities": [[0.9, 0.1], [0.1, 0.9]],
    "symbols": ["a", "b"],
}
COUNT = {"type": "poisson", "features": ["n"], "rates": [1, 2]}
ASKED = [{"type": part["type"], "features": part["features"]} for part in (LEVEL, KIND, COUNT)]


def model_of(*parts, **fields):
    emission = {"type": "independent", "parts": list(parts)}
    return HMM.from_dict(
        {"transitions": [[0.95, 0.05], [0.05, 0.95]], "emission": emission} | fields
    )


def test_readings_are_objects_vectors_or_a_frame():
    model = model_of(LEVEL, KIND, COUNT)
    rows = model.sample(50, seed=1).to_dict()["observations"]
    assert [type(cell) for cell in rows[0]] == [float, str, int]
    frame = pandas.DataFrame(rows, columns=model.features)[["n", "kind", "x"]]
    totals = {
        decode_path(d, model=model).total_score for d in (rows, frame, frame.to_dict("records"))
    }
    assert len(totals) == 1


@pytest.mark.parametrize(
    ("reading", "message"),
    [
        ([0, "c", 1], r"step 1 \(column 'kind'\) is 'c'"),
        ([0, "a", -1], r"step 1 \(column 'n'\) holds -1"),
        (["a", "a", 1], r"step 1 \(column 'x'\) holds 'a'"),
        ({"x": 1, "knid": "a"}, "spelt 'kind'"),
    ],
)
def test_a_bad_reading_names_its_step_and_column(reading, message):
    with pytest.raises(InvalidRequest, match=message):
        decode_path([[0, "a", 1], reading], model=model_of(LEVEL, KIND, COUNT))


@pytest.mark.parametrize(
    ("parts", "fields", "message"),
    [
        ([], {}, "list of emissions"),
        ([LEVEL, 3], {}, r"parts\[1\] must be an emission"),
        ([{"type": "independent", "parts": [LEVEL]}], {}, "of another type"),
        ([LEVEL, COUNT | {"features": None}], {}, r'parts\[1\] needs "features"'),
        ([LEVEL, COUNT | {"features": ["x"]}], {}, "'x' twice"),
        ([LEVEL, COUNT | {"rates": [1, 2, 3]}], {}, "2 and 3 states"),
        ([LEVEL, COUNT | {"rates": [1, -2]}], {}, r"In emission.parts\[1\].*rates\[1\]"),
        ([LEVEL, COUNT], {"features": ["n", "y"]}, "Leave the other list out"),
    ],
)
def test_bad_parts_are_refused(parts, fields, message):
    with pytest.raises(InvalidRequest, match=message):
        model_of(*parts, **fields)


def test_a_symbol_can_carry_the_states_beside_a_column_of_noise():
    truth = model_of(LEVEL | {"means": [0, 0]}, KIND)
    sample = truth.sample(2000, seed=1)
    emission = {"type": "independent", "parts": ASKED[:2]}
    model = fit([sample.observations], emission=emission, states=2).model
    assert_allclose(np.sort(model.emission.parts[1].probabilities[:, 0]), [0.1, 0.9], atol=0.03)


def test_a_mixed_fit_reaches_the_optimum_of_depmixs4(data_dir):
    """Dutilh and others, 2011."""
    parts = [
        {"type": "gaussian", "features": ["rt"]},
        {"type": "categorical", "features": ["corr"]},
    ]
    frame = pandas.read_csv(data_dir / "speed.csv")
    result = fit([frame], emission={"type": "independent", "parts": parts}, states=2, smoothing=0)
    assert result.log_likelihood == pytest.approx(-300.5701, abs=0.01)
