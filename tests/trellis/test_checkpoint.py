import json
import math
import random
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pytest

from tests.trellis.oracle import KINDS, problems
from trellisd import HMM, Candidate, FixedLagDecoder, InvalidRequest, SwitchCost, TrellisError
from trellisd.trellis import Settings, checkpoint_model_version
from trellisd.trellis.checkpoint import listing_bytes, pack, read_token, token_length, write_token

TRANSITIONS = [[0.8, 0.2, 0], [0, 0.7, 0.3], [0.4, 0, 0.6]]
COVARIANCES = [[[1, 0.3], [0.3, 1]]] * 3
EMISSIONS = {
    "categorical": {"probabilities": [[0.7, 0.3, 0], [0.2, 0.5, 0.3], [0, 0.1, 0.9]]},
    "gaussian": {"means": [[0, 0], [1, 1], [2, 0]], "covariances": COVARIANCES},
    "gaussian_mixture": {
        "weights": [[0.5, 0.5]] * 3,
        "means": [[[k, 0], [k, 2]] for k in range(3)],
        "variances": [[[1, 1], [2, 1]]] * 3,
    },
    "poisson": {"rates": [[1, 2], [2, 3], [4, 1]]},
    "autoregressive": {
        "coefficients": [[[[0.1 * k, 0.1], [0, 0.3]], [[0.2, 0], [0.1, -0.2]]] for k in range(3)],
        "intercepts": [[0, 0], [1, 0], [0, 1]],
        "covariances": COVARIANCES,
    },
}

# Written by version 0.1.0: a token from the middle of a stream, the steps from there on, and what
# the unbroken stream committed for them. Never write these again with a later version.
STORED = Path(__file__).with_name("format-1-checkpoints.jsonl")
RELEASED = [json.loads(line) for line in STORED.read_text().splitlines()]


def options(n):
    return {
        "lag": [0, 1, 2, 4, 7][n % 5],
        "pin_commits": n % 3 == 1,
        "early_commit": n % 4 == 2,
        "min_duration": 1 + (n % 7 > 4),
        "confidence": n % 2 == 0,
    }


def check_every_cut(steps, settings, rng):
    """Resume at every message boundary. Gives the unbroken stream's records."""
    unbroken, records, cuts = FixedLagDecoder(**settings), [], []
    while unbroken.next_index < len(steps):
        cuts.append(unbroken.checkpoint())
        at = unbroken.next_index
        records += unbroken.extend(steps[at : at + rng.choice([1, 1, 3])]).steps
    cuts.append(unbroken.checkpoint())
    records += unbroken.finish().steps
    for next_index, token in cuts:
        resumed = FixedLagDecoder(checkpoint=token, **settings)
        assert (resumed.next_index, resumed.checkpoint().token) == (next_index, token)
        middle = rng.randint(next_index, len(steps))
        again = (
            resumed.extend(steps[next_index:middle]).steps + resumed.extend(steps[middle:]).steps
        )
        again += resumed.finish().steps
        assert msgspec.json.encode(again) == msgspec.json.encode(records[next_index:])
        assert resumed.total_score == unbroken.total_score
    return records


@pytest.mark.parametrize("kind", KINDS)
def test_a_resumed_stream_is_the_same_bit_for_bit(kind):
    breaks = 0
    for n, problem in enumerate(problems(kind, 21, [2, 3, 5, 34], [16])):
        settings = problem.settings | options(n // 2)
        settings["transition_weight"] *= 0.7  # so that sums round
        breaks += sum(r.is_break for r in check_every_cut(problem.data, settings, random.Random(n)))
    assert breaks


@pytest.mark.parametrize("family", EMISSIONS)
def test_so_is_one_of_readings_with_gaps(family):
    emission = {"type": family, **EMISSIONS[family]}
    model = HMM.from_dict({"states": list("abc"), "transitions": TRANSITIONS, "emission": emission})
    for n in range(20):
        rng = random.Random(n)
        readings = model.sample(40, seed=n).to_dict()["observations"]
        for t in rng.sample(range(40), 8):
            whole = family == "categorical" or t % 2
            readings[t] = None if whole else [None, readings[t][1]]
        assert len(check_every_cut(readings, {"model": model, **options(n)}, rng)) == 40
    assert (
        checkpoint_model_version(FixedLagDecoder(1, model=model).checkpoint()[1]) == model.version
    )


def token_after(steps, **settings):
    decoder = FixedLagDecoder(1, **settings)
    decoder.extend(steps)
    return decoder.checkpoint().token


def test_a_token_is_small_whatever_the_lag():
    decoder = FixedLagDecoder(1000)
    decoder.extend(np.zeros((5000, 8)))
    assert len(decoder.checkpoint().token) < 200


@pytest.mark.parametrize("case", RELEASED, ids=lambda case: case["name"])
def test_a_released_token_goes_on_to_the_released_commits(case):
    settings = case["settings"]
    if "model" in settings:
        settings = settings | {"model": HMM.from_dict(case["written_model"])}
        assert settings["model"] == HMM.from_dict(case["settings"]["model"])
        assert settings["model"].version == case["version"]
        assert checkpoint_model_version(case["token"]) == case["version"]
    resumed = FixedLagDecoder(checkpoint=case["token"], **settings)
    assert resumed.checkpoint() == (case["next_index"], case["token"])
    commits = [resumed.extend(case["steps"], case["form"]), resumed.finish()]
    assert [state for each in commits for state in each.state_ids] == case["state_ids"]
    records = msgspec.to_builtins([record for each in commits for record in each.steps or []])
    for record, released in zip(records, case["records"], strict=True):
        # Another processor may round the last bit differently.
        near = {k: pytest.approx(v, rel=1e-12) for k, v in released.items() if type(v) is float}
        assert record == released | near
    assert resumed.total_score == pytest.approx(case["total_score"], rel=1e-12)


def test_a_new_setting_binds_a_token_only_when_it_is_used():
    @dataclass(frozen=True, eq=False, kw_only=True)
    class Later(Settings):
        patience: float | None = None

    def resume(token, **more):
        return FixedLagDecoder.from_settings(Later(lag=1, **more), token)

    token = token_after([[1, 2]] * 3)
    assert resume(token).checkpoint().token == token
    patient = resume(None, patience=5).checkpoint().token
    assert resume(patient, patience=5).next_index == 0
    for other, more in (token, {"patience": 5}), (patient, {}), (patient, {"patience": 6}):
        with pytest.raises(InvalidRequest, match="other settings"):
            resume(other, **more)


@pytest.mark.parametrize("case", RELEASED, ids=lambda case: case["name"])
def test_a_tokens_length_is_known_beforehand(case):
    model = {"model": HMM.from_dict(case["written_model"])} if "version" in case else {}
    settings, snapshot = Settings(**case["settings"] | model), read_token(case["token"])
    states = len(snapshot.row) // 8 // settings.min_duration
    listing = listing_bytes(settings, states, states, 2 * states) if snapshot.candidates else 0
    assert 0 <= token_length(settings, states, listing) - len(case["token"]) < 300


@pytest.mark.parametrize(
    "other",
    [{"lag": 2}, {"transition": SwitchCost(3)}, {"states": ["b", "a"]}, {"pin_commits": True}],
)
def test_a_token_is_bound_to_its_settings_but_not_to_their_spelling(other):
    token = token_after([[1, 2]] * 3, states=["a", "b"], transition=SwitchCost(2))
    same = {
        "lag": 1,
        "states": [{"id": "a"}, "b"],
        "transition": {"type": "switch", "cost": 2.0},
        "on_break": "restart",
    }
    assert FixedLagDecoder(checkpoint=token, **same).next_index == 2
    with pytest.raises(InvalidRequest, match="other settings"):
        FixedLagDecoder(checkpoint=token, **same | other)


def test_any_damage_is_noticed():
    token = token_after([[1, 2]] * 3)
    changed = [token[:n] + "AB"[token[n] == "A"] + token[n + 1 :] for n in range(len(token))]
    for bad in [*changed, *(token[:n] for n in range(len(token))), token + "\n", "é", 7, b""]:
        with pytest.raises(InvalidRequest, match="checkpoint"):
            FixedLagDecoder(1, checkpoint=bad)


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(
    "forgery",
    [
        {"node": 4},
        {"node": -1},
        {"next_index": 2**63},
        {"total": math.inf},
        {"carry": math.nan},
        {"row": b""},
        {"row": b"1234567"},
        {"row": pack([0, 0, 0])},
        {"row": pack([0] * 6), "sums": pack([0] * 6)},
        {"row": pack([0, 0, 0, math.nan])},
        {"row": pack([0, 0, 0, 1])},
        {"row": pack([-math.inf] * 4)},
        {"sums": b""},
        {"candidates": [("a", 0, None), ("a", 0, None)]},
        {"candidates": [("a", 0, None), ("z", 0, None)]},
        {"candidates": [("a", 0, [math.nan]), ("b", 0, None)]},
    ],
)
def test_a_forged_token_is_refused_before_any_kernel_runs(listed, forgery):
    settings = {"states": ["a", "b"], "min_duration": 2, "confidence": True}
    step = [Candidate("a", 1), Candidate("b", 2)] if listed else [1, 2]
    snapshot = msgspec.structs.replace(read_token(token_after([step] * 3, **settings)), **forgery)
    with pytest.raises(TrellisError, match="damaged"):
        FixedLagDecoder(1, checkpoint=write_token(snapshot), **settings)
