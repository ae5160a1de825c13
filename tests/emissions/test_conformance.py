"""What every registered family must do."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from tests.emissions.families import INFLATED, example, log_density
from tests.learning.models import column, with_holes
from trellisd import HMM, FixedLagDecoder, decode_path, decode_path_fixed_lag, fit, hmm, posterior
from trellisd.emissions import FAMILIES

pytestmark = pytest.mark.parametrize("family", [*FAMILIES, *INFLATED])


def asked(emission):
    """What a fit's `emission` must say to learn one like this."""
    parts = [{"type": part.type, "features": part.features} for part in emission.factors]
    return (
        {"type": emission.type}
        | ({} if emission.zeros is None else {"zeros": True})
        | ({"parts": parts} if len(parts) > 1 else {})
    )


def flat(emission):
    arrays = (each for part in emission.factors for each in part.fields().values())
    return np.concatenate([each.ravel() for each in arrays if isinstance(each, np.ndarray)])


def test_the_density_is_scipy_s(family):
    model = example(family)
    readings = model.emission.read(model.sample(200, seed=1).observations).values
    expected = np.column_stack([log_density(model.emission, k, readings) for k in range(2)])
    assert_allclose(model.emission.score(readings), expected, rtol=1e-11, atol=1e-13)


def test_a_missing_reading_is_no_evidence_and_a_wild_one_is_not_impossible(family):
    emission = example(family).emission
    assert_allclose(emission.score(emission.read([None] * 3).values), 0, atol=1e-15)
    extremes = [np.nan, 0, 1, 5e-324, 1e19, 1e160, 1.7e308, -1.7e308]
    readings = np.random.default_rng(0).choice(extremes, (500, emission.width))
    assert np.isfinite(emission.score(readings)).all()


def test_the_json_form_round_trips(family):
    model = example(family)
    copy = HMM.from_dict(json.loads(json.dumps(model.to_dict())))
    assert (copy.to_dict(), copy.version) == (model.to_dict(), model.version)
    assert type(copy.emission) is getattr(hmm, FAMILIES[model.emission.type].__name__)


def test_a_stream_with_gaps_resumes_to_the_same_commits(family):
    model = example(family)
    readings = with_holes(model.sample(60, seed=1).observations, 0.1)
    decoder, records = FixedLagDecoder(3, model=model), []
    for reading in readings:
        records += decoder.push(reading).steps
        first, token = decoder.checkpoint()
        taken = decoder.next_index
        decoder = FixedLagDecoder(3, model=model, checkpoint=token)
        decoder.extend(readings[first:taken])
    records += decoder.finish().steps
    assert records == decode_path_fixed_lag(readings, 3, model=model).steps


def test_a_long_forecast_is_the_mean_of_a_long_sample(family):
    model = example(family)
    readings = model.emission.read(model.sample(200_000, seed=1).observations).values
    columns = zip(readings.T, model.emission.columns.symbols, strict=True)
    means = [np.bincount(x.astype(int)) / len(x) if symbols else x.mean() for x, symbols in columns]
    if model.emission.support.circular:
        means = stats.circmean(readings, np.pi, -np.pi, axis=0)
    ahead = posterior(model.sample(9, 1).observations, model=model, forecast=200).forecast
    assert_allclose(ahead.observations[-1], np.hstack(means), rtol=0.02, atol=0.03)


@pytest.mark.parametrize("labelled", [False, True])
def test_a_fit_recovers_the_parameters(family, labelled):
    truth = example(family)
    sample = truth.sample(12_000, seed=1)
    readings = with_holes(sample.observations, 0.02)
    labels = [sample.indices] if labelled else None
    result = fit([readings], labels=labels, emission=asked(truth.emission), states=2)
    assert result.converged
    assert not result.warnings
    assert_allclose(result.model.transitions, truth.transitions, atol=0.02)
    assert_allclose(flat(result.model.emission), flat(truth.emission), rtol=0.15, atol=0.06)
    assert result.log_likelihood > fit([readings], labels=labels, start=truth).log_likelihood - 0.01
    assert np.mean(decode_path(readings, model=result.model).indices == sample.indices) > 0.9


def test_a_bayesian_fit_covers_the_parameters(family):
    truth = example(family)
    readings = with_holes(truth.sample(800, seed=2).observations, 0.02)
    result = fit([readings], emission=asked(truth.emission), states=2, method="bayes", draws=400)
    values = np.append(truth.transitions, flat(truth.emission))
    errors = (column(result.posterior, "mean") - values) / column(result.posterior, "sd")
    assert np.abs(errors).max() < 3.5
    assert errors.std() > 0.3
    assert column(result.posterior, "ess").min() > 100
