"""Classic models, and their data in the folder that `TRELLISD_TEST_DATA` names."""

import csv

import polars as pl

# The dishonest casino: Durbin, Eddy, Krogh and Mitchison, 1998.
CASINO = {
    "states": ["F", "L"],
    "initial": [0.5, 0.5],
    "transitions": [[0.95, 0.05], [0.1, 0.9]],
    "emission": {
        "type": "categorical",
        "symbols": [1, 2, 3, 4, 5, 6],
        "probabilities": [[1 / 6] * 6, [0.1] * 5 + [0.5]],
    },
}
# For the lambda phage genome: NCBI NC_001416.1.
PHAGE = {
    "states": ["gc", "at"],
    "initial": [0.5, 0.5],
    "transitions": [[0.9998, 0.0002], [0.0002, 0.9998]],
    "emission": {
        "type": "categorical",
        "symbols": ["A", "C", "G", "T"],
        "probabilities": [[0.2462, 0.2476, 0.2985, 0.2077], [0.27, 0.2084, 0.198, 0.3236]],
    },
}


def read_casino(folder):
    """The rolls, the true dice, and the published best path."""
    _, *rows = csv.reader((folder / "casino.csv").read_text().split())
    rolls, dice, path = map(list, zip(*rows, strict=True))
    return list(map(int, rolls)), dice, path


def read_phage(folder):
    return list("".join((folder / "lambda_virus.fa").read_text().splitlines()[1:]))


def differences(these, those):
    return sum(this != that for this, that in zip(these, those, strict=True))


def _chain(rates, emission=None):
    ids = ["1", "2", "3", "4"]
    return {"states": ids, "initial": [1, 0, 0, 0], "transition_rates": rates, "emission": emission}


# Starts for heart transplant patients (Sharples and others, 2003), as in the manual of R's msm.
CAV = _chain([[0, 0.25, 0, 0.25], [0.166, 0, 0.166, 0.166], [0, 0.25, 0, 0.25], [0, 0, 0, 0]])
CAV_MISREAD = _chain(
    [[0, 0.148, 0, 0.0171], [0, 0, 0.202, 0.081], [0, 0, 0, 0.126], [0, 0, 0, 0]],
    {
        "type": "categorical",
        "symbols": [1, 2, 3, 4],
        "probabilities": [[0.9, 0.1, 0, 0], [0.1, 0.8, 0.1, 0], [0, 0.1, 0.9, 0], [0, 0, 0, 1]],
    },
)
# A start for response times and accuracy (Dutilh and others, 2011).
SPEED = {
    "initial": [0.5, 0.5],
    "transitions": [[0.9, 0.1], [0.1, 0.9]],
    "emission": {
        "type": "independent",
        "parts": [
            {"type": "gaussian", "features": ["rt"], "means": [5.5, 6.5], "variances": [0.25] * 2},
            {
                "type": "categorical",
                "features": ["corr"],
                "symbols": ["cor", "inc"],
                "probabilities": [[0.5, 0.5], [0.8, 0.2]],
            },
        ],
    },
}


def read_cav(folder):
    """The states and the years of each patient."""
    patients = pl.read_csv(folder / "cav.csv").partition_by("patient")
    return [[each[name].to_list() for each in patients] for name in ("state", "years")]
