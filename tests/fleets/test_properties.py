"""However rows are cut, repeated, shuffled and stored, a fleet decodes as a stream does."""

from datetime import UTC, datetime
from itertools import pairwise

import numpy as np
import pytest

from tests.emissions.families import EXAMPLES, example
from tests.fleets.plain_fleet import LEVELS, PlainFleet, changes, changes_along
from tests.hmm.timed_models import random_model
from trellisd import Fleet, decode_path_fixed_lag
from trellisd.fleets import decoding, engine


def random_settings(random):
    return {
        "lag": int(random.choice([0, 1, 2, 5, 8, 40])),
        "transition_weight": float(random.choice([1, 1, 0.3, 3])),
        "pin_commits": bool(random.random() < 0.3),
        "early_commit": bool(random.random() < 0.3),
        "confidence": bool(random.random() < 0.3),
        "min_duration": int(random.choice([1, 1, 3])),
        "max_gap": [None, None, 1.5][random.integers(3)],
    }


def named_model(random):
    if random.random() < 0.2:
        return LEVELS
    states, kind = int(random.choice([2, 4, 9, 20])), random.choice(["dense", "sparse"])
    return random_model(random, states, kind, random.choice([0, 0, 2]), random.random() < 0.5)


def named_rows(random, model, device, steps, ties=0.0):
    gaps = random.exponential(0.7, steps).round(1) + 0.1
    times = (gaps * (random.random(steps) >= ties)).cumsum().round(1).tolist()
    levels = random.integers(len(model.states), size=steps // 4 + 1).repeat(4)[:steps]
    rows = []
    for t, x in enumerate(random.normal(2 * levels, 1.3).tolist()):
        values = {"x": x} | {name: random.normal() for name in model.covariates}
        kept = {name: each for name, each in values.items() if not t or random.random() > 0.1}
        rows.append({"device": device, "time": times[t], **kept})
    return rows


def interleaved(random, sequences):
    turns = random.permutation([at for at, rows in enumerate(sequences) for _ in rows])
    sources = list(map(iter, sequences))
    return [next(sources[turn]) for turn in turns]


def cut(random, rows):
    cuts = [0, *sorted(random.integers(len(rows), size=random.choice([0, 5, 60]))), len(rows)]
    return [rows[first:end] for first, end in pairwise(cuts)]


def send_roughly(random, fleet, rows):
    """In calls of any size, some sent twice, to a fleet that is now and then stored."""
    events, taken = [], 0
    for call in cut(random, rows):
        for _ in range(1 + (random.random() < 0.3)):
            answer = fleet.take(call)
            assert not answer["refused"]
            events, taken = events + answer["events"], taken + answer["taken"]
        if random.random() < 0.1:
            fleet = Fleet.restore(fleet.snapshot())
    assert taken == len(rows)
    events += fleet.flush()
    assert [event["id"] for event in events] == [str(n + 1) for n in range(len(events))]
    return events


@pytest.fixture(autouse=True)
def small_pieces(request, monkeypatch):
    """Half the cases go through the splitting that large calls and fleets get."""
    if request.node.callspec.params.get("seed", 0) % 2:
        monkeypatch.setattr(decoding, "_CELLS", 200)
        monkeypatch.setattr(engine, "_PIECE_BYTES", 1000)


@pytest.mark.parametrize("seed", range(80))
def test_commits_are_those_of_a_whole_decode(seed):
    random = np.random.default_rng(seed)
    model, settings = named_model(random), random_settings(random)
    sequences = [named_rows(random, model, f"d{d}", random.integers(1, 70)) for d in range(4)]
    if seed % 3 == 0:
        for row in (row for rows in sequences for row in rows):
            row["time"] = datetime.fromtimestamp(1.7e9 + row["time"], UTC).isoformat()
    events = send_roughly(random, Fleet(model, **settings), interleaved(random, sequences))
    for rows in sequences:
        times, device = [row["time"] for row in rows], rows[0]["device"]
        readings = [{name: row.get(name) for name in model.columns.names} for row in rows]
        path = decode_path_fixed_lag(readings, model=model, times=times, **settings)
        assert changes(events)[device] == changes_along(times, path.state_ids)
        if settings["confidence"]:
            own = [e for e in events if e["device"] == device and e["type"] == "change"]
            expected = [path.confidences[times.index(e["time"])] for e in own]
            assert [e["confidence"] for e in own] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("family", EXAMPLES)
def test_every_family_decodes_as_in_a_whole_decode(family, seed):
    random = np.random.default_rng(seed)
    model, settings = example(family), random_settings(random)
    sequences, expected = [], {}
    for device in "abc":
        drawn = model.sample(90, int(random.integers(1000))).to_dict()["observations"]
        readings = [None if random.random() < 0.1 else each for each in drawn]
        times = random.choice([1, 1, 1, 1, 1, 1, 2], 90).cumsum().tolist()
        path = decode_path_fixed_lag(readings, model=model, times=times, **settings)
        expected[device] = changes_along(times, path.state_ids)
        fields = [
            dict(zip(model.features, each or [], strict=False))
            if model.features
            else {"value": each}
            for each in readings
        ]
        sequences.append(
            [{"device": device, "time": t} | f for t, f in zip(times, fields, strict=True)]
        )
    events = send_roughly(random, Fleet(model, **settings), interleaved(random, sequences))
    assert changes(events) == expected


@pytest.mark.parametrize("seed", range(80))
def test_late_rows_repeats_and_flushes_follow_the_plain_rules(seed):
    random = np.random.default_rng(seed)
    model, settings = named_model(random), random_settings(random)
    rows = interleaved(random, [named_rows(random, model, d, 50, ties=0.3) for d in "abc"])
    rows = [row | {name: row.get(name, 0.0) for name in model.covariates} for row in rows]
    rows = [row for row in rows for _ in range(1 + (random.random() < 0.2))]
    rows = [rows[at] for at in np.argsort(np.arange(len(rows)) + random.exponential(6, len(rows)))]
    fleet, plain = Fleet(model, max_wait=4, **settings), PlainFleet(model, **settings)
    events = []
    for now, call in enumerate(cut(random, rows), 1000):
        answer = fleet.take(call, now)
        events += answer.pop("events")
        assert answer == plain.take(call, now)
        if (chance := random.random()) < 0.3:
            events += fleet.tick(now)
            plain.flush(now - 4)
        elif chance < 0.35:
            events += fleet.flush()
            plain.flush()
        elif chance < 0.45:
            fleet = Fleet.restore(fleet.snapshot())
        assert changes(events) == plain.changes()
    for name, device in plain.devices.items():
        found, held = fleet.device(name), device.committed + device.waiting
        assert (found["readings"], found["late"]) == (len(held), device.late)
        assert found["last_time"] == held[-1][0]
        assert (found["since"], found["state_id"]) == plain.changes().get(name, [(None, None)])[-1][
            :2
        ]
