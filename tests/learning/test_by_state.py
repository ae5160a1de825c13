import numpy as np
import pytest

from tests.emissions.families import example
from trellisd import fit
from trellisd.emissions.learner import Learner
from trellisd.emissions.mixture import GaussianMixture


@pytest.mark.parametrize("covariance", ["full", "diagonal", "spherical", "tied"])
@pytest.mark.parametrize("missing", [0, 0.1])
def test_fitting_each_state_on_its_own_steps_changes_nothing(covariance, missing, monkeypatch):
    drawn = example("gaussian_mixture").sample(600, seed=0)
    readings = np.array(drawn.observations)
    readings[np.random.default_rng(0).random(readings.shape) < missing] = np.nan
    emission = {"type": "gaussian_mixture", "covariance": covariance}
    options = {"emission": emission, "restarts": 1, "max_iterations": 10, "tolerance": 0}

    apart = fit([readings], labels=[drawn.state_ids], **options)
    monkeypatch.setattr(GaussianMixture.learner, "kernels_along", Learner.kernels_along)
    together = fit([readings], labels=[drawn.state_ids], **options)
    assert apart.log_likelihood == pytest.approx(together.log_likelihood, rel=1e-10)
    np.testing.assert_allclose(apart.model.emission.means, together.model.emission.means, 1e-8)
