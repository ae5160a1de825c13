"""Examples for the documents. Tests send each one to a server."""

from typing import Any

WEATHER = {
    "states": ["rainy", "sunny"],
    "transitions": [[0.6, 0.4], [0.2, 0.8]],
    "emission": {
        "type": "categorical",
        "symbols": ["grumpy", "happy"],
        "probabilities": [[0.6, 0.4], [0.2, 0.8]],
    },
}
_MOODS = ["happy", "happy", "grumpy", "grumpy", "grumpy", "happy"]
_SPIKE = [[5, 0, 0], [3, 0, 6], [8, 0, 0]]
_LINE = {"type": "distance", "metric": "absolute"}
_LEVELS = [0, 0.1, -0.1, 0.2, -0.2, 5, 5.1, 4.9, 5.2, 4.8] * 3

BODIES: dict[str, dict[str, Any]] = {
    "decode": {
        "scores": {"scores": _SPIKE, "transition": _LINE},
        "candidates": {
            "transition": {"type": "switch", "cost": 2},
            "steps": [
                [{"id": "a", "score": 1}, {"id": "b", "score": 2}],
                [{"id": "a", "score": 5}, {"id": "c", "score": 4}],
            ],
        },
        "readings": {"model": WEATHER, "observations": _MOODS},
        "packed": {"scores": {"dtype": "float32", "shape": [1, 2], "base64": "AACAPwAAAEA="}},
    },
    "decode_batch": {
        "two": {"transition": _LINE, "sequences": [{"scores": _SPIKE}, {"scores": [[0, 1, 0]]}]}
    },
    "tune": {
        "grid": {"scores": _SPIKE, "transition": _LINE, "lags": [0, 1], "weights": [0.5, 1]},
    },
    "posterior": {"forecast": {"model": WEATHER, "observations": _MOODS, "forecast": 2}},
    "sample": {"week": {"model": WEATHER, "length": 7, "seed": 1}},
    "stationary": {"weather": {"model": WEATHER}},
    "fit": {
        "unlabelled": {"sequences": [_LEVELS], "emission": "gaussian", "states": 2, "seed": 1},
        "chain": {"labels": [["a", "a", "a", "b", "b", "a"]]},
    },
    "evaluate": {
        "held_out": {
            "sequences": [_LEVELS],
            "labels": [(["low"] * 5 + ["high"] * 5) * 3],
            "emission": "gaussian",
        },
        "model": {"model": WEATHER, "sequences": [_MOODS], "labels": [["sunny", "rainy"] * 3]},
    },
    "table": {"csv": "minute,co2\n1,749.2\n2,760.4\n"},
    "put_model": {"weather": WEATHER},
}

# One conversation, as pairs of a message and its reply.
CONVERSATION: list[tuple[dict[str, Any], dict[str, Any]]] = [
    (
        {"type": "start", "lag": 1, "transition": _LINE, "explain": False},
        {"type": "ready", "next_index": 0, "limits": {"max_message_steps": 100_000}},
    ),
    (
        {"type": "step", "scores": _SPIKE[0], "index": 0},
        {"type": "commit", "first_index": 0, "state_ids": [], "breaks": [], "next_index": 1},
    ),
    (
        {"type": "steps", "scores": _SPIKE[1:], "index": 1},
        {
            "type": "commit",
            "first_index": 0,
            "state_ids": ["0", "0"],
            "breaks": [],
            "next_index": 3,
        },
    ),
    (
        {"type": "step", "scores": _SPIKE[0], "index": 9},
        {
            "type": "error",
            "code": "out_of_order",
            "detail": "index is 9, but the stream has taken in 3 steps. Send from step 3 on.",
            "next_index": 3,
        },
    ),
    (
        {"type": "checkpoint"},
        {"type": "commit", "first_index": 2, "state_ids": [], "breaks": [], "next_index": 3},
    ),
    (
        {"type": "flush", "through": 1},
        {"type": "commit", "first_index": 2, "state_ids": [], "breaks": [], "next_index": 3},
    ),
    ({"type": "ping"}, {"type": "pong"}),
    (
        {"type": "end"},
        {
            "type": "done",
            "first_index": 2,
            "state_ids": ["0"],
            "breaks": [],
            "next_index": 3,
            "total_score": 16,
        },
    ),
]

# The messages that need a stream with a model.
MODEL_EXCHANGE: tuple[dict[str, Any], dict[str, Any]] = (
    {"type": "get_model"},
    {"type": "model", "model": WEATHER | {"initial": [0.5, 0.5]}},
)
