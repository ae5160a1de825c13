"""EM beside hmmlearn and dynamax, and Gibbs sampling beside NumPyro's NUTS."""

import logging
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from dynamax.hidden_markov_model import DiagonalGaussianHMM
from hmmlearn.hmm import GaussianHMM
from numpyro import distributions
from numpyro.infer import MCMC, NUTS, init_to_value

from benchmarks.measure import Row, best_times, duration, one_core, race
from trellisd.hmm import HMM, Categorical, Gaussian, Poisson
from trellisd.learning import fit
from trellisd.learning.diagnostics import diagnose

jax.config.update("jax_enable_x64", True)
logging.getLogger("hmmlearn").setLevel(logging.ERROR)

ITERATIONS = 20


def rows() -> Iterator[Row]:
    for states, steps, target in (2, 10_000, 3), (5, 10_000, 3), (16, 5_000, 3), (64, 2_000, 8):
        yield _em_row(states, steps, target)
    counts = HMM(None, _sticky(3, 0.85), None, Poisson([13, 20, 30]))
    yield _bayes_row("3 Poisson states, 200 steps", counts, 200)
    symbols = HMM(None, _sticky(2, 0.9), None, Categorical([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]))
    yield _bayes_row("2 categorical states, 1,000 steps", symbols, 1000)
    moods = HMM(None, [[0.6, 0.4], [0.2, 0.8]], None, Categorical([[0.6, 0.4], [0.2, 0.8]]))
    yield _bayes_row("weather from 1,000 moods, barely identified", moods, 1000)
    yield _default_fit_row()


def _sticky(states: int, stay: float) -> Any:
    return np.where(np.eye(states), stay, (1 - stay) / (states - 1))


def _gaussian(states: int) -> HMM:
    means = np.random.default_rng(states).normal(0, 2, (states, 3))
    return HMM(None, _sticky(states, 0.9), None, Gaussian(means, np.ones((states, 3))))


def _em_row(states: int, steps: int, target: float) -> Row:
    """The whole call, reading the data and making the model included, over its iterations."""
    start = _gaussian(states)
    readings = start.sample(steps, seed=1).observations

    def ours() -> HMM:
        settings = {"smoothing": 0, "tolerance": 0, "max_iterations": ITERATIONS}
        return fit([readings], start=start, **settings).model

    def hmmlearn() -> GaussianHMM:
        peer = GaussianHMM(
            states,
            covars_prior=0,
            n_iter=ITERATIONS,
            tol=-np.inf,
            init_params="",
            implementation="scaling",
        )
        peer.startprob_, peer.transmat_ = start.initial.copy(), start.transitions.copy()
        peer.means_, peer.covars_ = start.emission.means.copy(), start.emission.variances.copy()
        return peer.fit(readings)

    # A state with a handful of readings is one that trellisd mends and hmmlearn does not.
    assert np.median(np.abs(ours().emission.means - hmmlearn().means_)) < 1e-6
    peers = {"hmmlearn": hmmlearn, "dynamax": _dynamax_em(start, readings)}
    work = f"EM iteration, {states} Gaussian states, {steps:,} steps of 3 features"
    return race(work, ours, peers, target, per=ITERATIONS)


def _dynamax_em(start: HMM, readings: Any) -> Callable[[], object]:
    """Its own `fit_em` compiles on every call, so this compiles its two steps once."""
    peer = DiagonalGaussianHMM(len(start.states), readings.shape[1])
    parameters, properties = peer.initialize(
        initial_probs=jnp.array(start.initial),
        transition_matrix=jnp.array(start.transitions),
        emission_means=jnp.array(start.emission.means),
        emission_scale_diags=jnp.sqrt(start.emission.variances),
    )
    batch, state = jnp.array(readings)[None], peer.initialize_m_step_state(parameters, properties)

    @jax.jit
    def iterate(parameters: Any, batch: Any) -> Any:
        statistics, _ = jax.vmap(lambda sequence: peer.e_step(parameters, sequence))(batch)
        return peer.m_step(parameters, properties, statistics, state)[0]

    def run() -> object:
        fitted = parameters
        for _ in range(ITERATIONS):
            fitted = iterate(fitted, batch)
        return jax.block_until_ready(fitted)

    return run


def _bayes_row(what: str, truth: HMM, steps: int) -> Row:
    """The least effective sample size of any parameter, over the time of the whole fit.

    NUTS starts at the truth, and neither its compiling nor its warm-up is timed.
    """
    readings = (
        truth.emission.read(truth.sample(steps, seed=2).observations).values[:, 0].astype(int)
    )
    settings = {"emission": truth.emission.type, "states": len(truth.states), "method": "bayes"}
    with one_core():
        table = fit([readings], **settings).posterior
        (ours,) = best_times(lambda: fit([readings], **settings))
        draws, theirs = _nuts(truth, readings)
    means, deviations = np.array([(row["mean"], row["sd"]) for row in table]).T
    assert (np.abs(draws.mean(axis=(1, 2)) - means) < 0.35 * deviations).all()
    rate, peer = min(row["ess"] for row in table) / ours, float(diagnose(draws)[1].min()) / theirs
    work = f"Bayesian fit, effective draws a second, {what}"
    return Row(work, f"{rate:,.0f} /s", f"NumPyro NUTS, {peer:,.0f} /s", rate / peer, 5)


def _nuts(truth: HMM, readings: Any) -> tuple[Any, float]:
    """Draws of the same posterior, as parameters x chains x draws, and the seconds they took."""
    states, poisson = len(truth.states), truth.emission.type == "poisson"
    rows = truth.emission.rates[:, 0] if poisson else truth.emission.probabilities

    def model() -> None:
        moves = numpyro.sample("moves", distributions.Dirichlet(jnp.ones((states, states))))
        if poisson:
            prior = distributions.Gamma(jnp.ones(states), 1 / readings.mean())
            law = distributions.Poisson(numpyro.sample("rows", prior))
            densities = jnp.exp(law.log_prob(readings[:, None]))
        else:
            densities = numpyro.sample("rows", distributions.Dirichlet(jnp.ones(rows.shape)))
            densities = densities.T[readings]

        def step(predicted: Any, density: Any) -> Any:
            joint = predicted * density
            return joint / joint.sum() @ moves, joint.sum()

        stationary = jnp.linalg.solve((jnp.eye(states) - moves + 1).T, jnp.ones(states))
        numpyro.factor("readings", jnp.log(jax.lax.scan(step, stationary, densities)[1]).sum())

    begin = init_to_value(values={"moves": jnp.array(truth.transitions), "rows": jnp.array(rows)})
    sampler = NUTS(model, init_strategy=begin)
    chain = MCMC(sampler, num_warmup=400, num_samples=1, progress_bar=False)
    chain.warmup(jax.random.key(0))

    def draw(state: Any, _: None) -> Any:
        state = sampler.sample(state, (), {})
        return state, sampler.postprocess_fn((), {})(state.z)

    sample = jax.jit(lambda state: jax.lax.scan(draw, state, length=2000)[1])
    compiled = sample.lower(chain.post_warmup_state).compile()
    started = time.perf_counter()
    found = jax.block_until_ready(compiled(chain.post_warmup_state))
    seconds = time.perf_counter() - started
    moves, rows = np.array(found["moves"]), np.array(found["rows"])
    order = np.argsort(rows if poisson else rows @ np.arange(rows.shape[2]), axis=1)
    each = np.arange(len(order))[:, None]
    moves = moves[each[..., None], order[:, :, None], order[:, None, :]]
    flat = [part.reshape(len(order), -1) for part in (moves, rows[each, order])]
    return np.hstack(flat).T[:, None, :].copy(), seconds


def _default_fit_row() -> Row:
    readings = _gaussian(5).sample(100_000, seed=3).observations
    (seconds,) = best_times(lambda: fit([readings], emission="gaussian", states=5))
    return Row("Fit with all starts, 5 Gaussian states, 100,000 steps", duration(seconds))
