"""Hidden Markov models beside hmmlearn and dynamax, and each emission family on its own."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from dynamax.hidden_markov_model import DiagonalGaussianHMM, hmm_smoother

from benchmarks.decoders import sticky_readings
from benchmarks.measure import Row, best_times, duration, race
from tests.hmm.random_models import ALL_FAMILIES, hmmlearn_twin, random_model
from trellisd import HMM, FixedLagDecoder, decode_batch, decode_path, posterior

jax.config.update("jax_enable_x64", True)

STEPS = 10_000
WIDTH = 3


def rows() -> Iterator[Row]:
    for states, target in ((2, 3), (5, 3), (16, 3), (50, 8), (64, 8)):
        yield from _beside_peers(states, target, STEPS)
    yield from _beside_peers(300, 8, 1_000)
    yield from _beside_peers(1_000, 8, 300)
    yield from _one_column()
    yield from _batch()
    for family in ALL_FAMILIES:
        yield from _family(family)
    yield from _reading_forms()


def _compiled(function: Callable[[Any], Any], argument: Any) -> Callable[[], Any]:
    jitted, on_device = jax.jit(function), jax.device_put(argument)
    return lambda: jax.block_until_ready(jitted(on_device))


def _dynamax_calls(model: HMM, readings: Any) -> list[Callable[[], Any]]:
    """Decoding, smoothing and sampling, each compiled whole."""
    peer = DiagonalGaussianHMM(len(model.states), WIDTH)
    given = {
        "initial_probs": model.initial,
        "transition_matrix": model.transitions,
        "emission_means": model.emission.means,
        "emission_scale_diags": np.sqrt(model.emission.variances),
    }
    parameters, _ = peer.initialize(**jax.device_put(given))

    def smooth(readings: Any) -> Any:
        inputs = peer._inference_args(parameters, readings, None)
        result = hmm_smoother(*inputs)
        # Returning only these lets XLA drop the transition counts, which we do not work out here.
        return result.marginal_loglik, result.filtered_probs, result.smoothed_probs

    return [
        _compiled(partial(peer.most_likely_states, parameters), readings),
        _compiled(smooth, readings),
        _compiled(partial(peer.sample, parameters, num_timesteps=STEPS), jax.random.key(0)),
    ]


def _beside_peers(states: int, decode_target: int, steps: int) -> Iterator[Row]:
    model = random_model("diagonal", states, WIDTH, stay=0.95)
    readings, twin = model.sample(steps, seed=0).observations, hmmlearn_twin(model, "scaling")
    decode, smooth, sample = _dynamax_calls(model, readings)

    path, result = decode_path(readings, model=model), posterior(readings, model=model)
    for indices in (twin.predict(readings), decode()):
        np.testing.assert_array_equal(path.indices, indices)
    # dynamax takes a predicted probability below 1e-8 for 0, so it agrees less closely.
    for (total, *_, smoothed), error in ((twin.score_samples(readings), 1e-12), (smooth(), 1e-6)):
        np.testing.assert_allclose(result.log_likelihood, total, rtol=1e-9)
        np.testing.assert_allclose(result.smoothed, smoothed, atol=error)

    yield race(
        f"Decode from Gaussian readings, {states:,} states",
        lambda: decode_path(readings, model=model).indices,
        {"hmmlearn": lambda: twin.decode(readings), "dynamax": decode},
        decode_target,
        steps,
    )
    yield race(
        f"Posteriors, {states:,} states",
        lambda: posterior(readings, model=model),
        {"hmmlearn": lambda: twin.score_samples(readings), "dynamax": smooth},
        2,
        steps,
    )
    if states in (2, 64):  # hmmlearn samples in Python, which takes seconds a row
        peers = {"hmmlearn": lambda: twin.sample(STEPS), "dynamax": sample}
        yield race(f"Sampling, {states} states", lambda: model.sample(STEPS), peers, 2, STEPS)


def _one_column(states: int = 14) -> Iterator[Row]:
    for steps in 1_000, 1_000_000:
        readings, moves = sticky_readings(states, steps)
        emission = {"type": "gaussian", "means": list(range(states)), "variances": [1] * states}
        model = HMM.from_dict(
            {"states": list(range(states)), "transitions": moves.tolist(), "emission": emission}
        )
        twin, column = hmmlearn_twin(model, "scaling"), readings[:, None]
        ours = partial(decode_path, readings, model=model)
        np.testing.assert_array_equal(ours().indices, twin.predict(column))
        work = f"Decode {steps:,} one-column Gaussian readings, {states} states"
        yield race(work, ours, {"hmmlearn": partial(twin.decode, column)}, 5, per=steps)


def _batch() -> Iterator[Row]:
    model = random_model("diagonal", 4, WIDTH, stay=0.95)
    lengths = np.random.default_rng(0).integers(10, 50, 1000)
    stacked, twin = model.sample(lengths.sum(), 0).observations, hmmlearn_twin(model, "scaling")
    sequences = np.split(stacked, lengths.cumsum()[:-1])

    def ours() -> list[Any]:
        return [path.indices for path in decode_batch(sequences, model=model)]

    np.testing.assert_array_equal(np.concatenate(ours()), twin.predict(stacked, lengths))
    peers = {"hmmlearn": lambda: twin.decode(stacked, lengths)}
    yield race("1,000 sequences of 10 to 50 readings in one batch, 4 states", ours, peers, 10)


def _family(family: str) -> Iterator[Row]:
    model = random_model(family, 8, WIDTH, stay=0.95)
    whole = model.emission.read(model.sample(STEPS, seed=0).observations).values
    gappy = np.where(np.random.default_rng(0).random(whole.shape) < 0.1, np.nan, whole)
    calls = [partial(decode_path, readings, model=model) for readings in (whole, gappy)]
    complete, missing = (duration(seconds / STEPS) for seconds in best_times(*calls))
    yield Row(f"Decode, {family} emission, 8 states", complete, f"10% missing, {missing}")


def _reading_forms() -> Iterator[Row]:
    document = random_model("diagonal", 8, WIDTH, stay=0.95).to_dict()
    model = HMM.from_dict({**document, "features": ["x", "y", "z"]})
    lists = model.sample(STEPS, seed=0).observations.tolist()
    objects = [{"time": t, "x": x, "y": y, "z": z} for t, (x, y, z) in enumerate(lists)]
    decoder = FixedLagDecoder(16, model=model, explain=False)
    for name, readings in (("lists", lists), ("objects", objects)):
        at_once, one_by_one = best_times(
            partial(decode_path, readings, model=model),
            lambda readings=readings: [decoder.push(reading) for reading in readings],
        )
        beside = f"pushed one at a time, {duration(one_by_one / STEPS)}"
        yield Row(f"Decode from Python {name}, 8 states", duration(at_once / STEPS), beside)
