"""What has no peer: the cost of each setting."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np
from hmmlearn import _hmmc
from scipy.special import softmax

from benchmarks.decoders import sticky_problem
from benchmarks.measure import Row, best_times, duration
from trellisd import (
    HMM,
    DistanceCost,
    FixedLagDecoder,
    MatrixCost,
    SwitchCost,
    decode_path,
)
from trellisd.trellis import Settings, decode

LAGGED = [{"pin_commits": True}, {"early_commit": True}, {"confidence": True}, {"min_duration": 5}]
FULL = [{"confidence": True}, {"min_duration": 5}, {"n_best": 5}]


def beside(work: str, call, plain, name: str, per: int, most: float | None = None) -> Row:
    ours, base = best_times(call, plain, seconds=0.5)
    other = f"{name}, {duration(base / per)}"
    return Row(work, duration(ours / per), other, ours / base, most, at_most=True)


def stream(scores: np.ndarray, lag: int, **settings) -> None:
    decoder = FixedLagDecoder(lag, **settings)
    for row in scores:
        decoder.push(row)


def settings(states: int, steps: int) -> Iterator[Row]:
    scores, moves = sticky_problem(states, steps)
    transition = MatrixCost(-np.log(moves))

    def decoding(**settings):
        return lambda: decode_path(scores, transition=transition, **settings)

    assert decoding(lag=steps, early_commit=True)().state_ids == decoding()().state_ids
    for lag in (None, 8, 1_024):
        where = f"{states} states, {'full path' if lag is None else f'lag {lag:,}'}, per step"
        for setting in FULL if lag is None else LAGGED:
            ((name, value),) = setting.items()
            work = f"`{name}`{'' if value is True else f' {value}'}, {where}"
            yield beside(work, decoding(lag=lag, **setting), decoding(lag=lag), "off", steps)
        if lag:
            some = scores[:4_000]
            yield beside(
                f"`preview`, {where} pushed alone",
                lambda lag=lag, some=some: stream(some, lag, transition=transition, preview=True),
                lambda lag=lag, some=some: stream(some, lag, transition=transition),
                "off",
                len(some),
            )


def confidence(states: int, steps: int = 50_000) -> Iterator[Row]:
    scores, moves = sticky_problem(states, steps)
    plain = partial(decode_path, scores, transition=MatrixCost(-np.log(moves)))
    path = plain(confidence=True)
    forward, backward = (
        pass_(np.ones(states), moves, scores) for pass_ in (_hmmc.forward_log, _hmmc.backward_log)
    )
    shares = softmax(forward[1] + backward, 1)
    np.testing.assert_allclose(path.confidences, shares[np.arange(steps), path.indices], 1e-6)
    for lag, where, most in (None, "full path", 8), (8, "lag 8", 4):
        work, off = f"`confidence`, {states} states, {where}, per step", partial(plain, lag=lag)
        yield beside(work, partial(off, confidence=True), off, "off", steps, most)


def confidence_on_a_line(steps: int = 100) -> Row:
    """Ten times the states would take a hundred times as long, were every pair summed."""
    line = partial(decode_path, transition=DistanceCost("absolute"), confidence=True)
    long, short = (partial(line, sticky_problem(states, steps)[0]) for states in (3_000, 300))
    work = "`confidence`, `absolute`, 3,000 states, full path, per step"
    return beside(work, long, short, "300 states", steps, 15)


def structured(states: int = 1_024, steps: int = 200) -> Iterator[Row]:
    scores = sticky_problem(states, steps)[0]
    for name, transition in ("`switch`", SwitchCost(4)), ("`squared`", DistanceCost("squared")):
        plain = Settings(transition=transition, lag=8)
        for flag, lag in ("early_commit", 8), ("confidence", None):
            off = replace(plain, lag=lag)
            on, where = replace(off, **{flag: True}), "lag 8" if lag else "full path"
            work = f"`{flag}`, {name}, {states:,} states, {where}, per step"
            yield beside(
                work, partial(decode, on, scores), partial(decode, off, scores), "off", steps
            )


def surprise(states: int, banded: bool = False) -> Iterator[Row]:
    moves, means = sticky_problem(states, 1)[1], 2.0 * np.arange(states)
    if banded:
        moves = np.triu(np.tril(moves, 1), -1)
        moves /= moves.sum(axis=1, keepdims=True)
    emission = {"type": "gaussian", "means": means, "variances": np.ones(states)}
    model = HMM.from_dict({"transitions": moves, "emission": emission})
    readings = model.sample(400_000 // states, seed=0).observations
    for where, call, steps in [
        ("full path", partial(decode_path, readings), len(readings)),
        ("lag 8", partial(decode_path, readings, lag=8), len(readings)),
        ("lag 8, pushed alone", partial(stream, readings[:2_000], 8), 2_000),
    ]:
        on, off = partial(call, model=model, surprise=True), partial(call, model=model)
        work = f"`surprise`, {states} states{' in a band' * banded}, {where}, per step"
        row = beside(work, on, off, "off", steps)
        yield replace(row, target=2, at_most=True)


def rows() -> Iterator[Row]:
    for states in 2, 3, 4, 6, 14:
        yield from confidence(states)
    yield confidence_on_a_line()
    yield from settings(8, 50_000)
    yield from settings(256, 4_000)
    yield from structured()
    for states in (4, 64, 256):
        yield from surprise(states)
    yield from surprise(256, banded=True)
    for steps in (20_000, 200_000):
        scores = sticky_problem(8, steps)[0]

        def reply(explain: bool, scores=scores) -> bytes:
            path = decode_path(scores, transition=SwitchCost(3), explain=explain)
            return msgspec.json.encode(path.to_dict())

        work = f"A JSON reply with records, {steps:,} steps, per step"
        yield beside(work, lambda: reply(True), lambda: reply(False), "without", steps)
