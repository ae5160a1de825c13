"""The settings of a fit that do not depend on its data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from trellisd.checks import read_amount, read_count, read_fields
from trellisd.emissions.parameters import read_choice, read_flag
from trellisd.errors import InvalidRequest, shown

DEFAULT_SMOOTHING = 0.01


@dataclass(frozen=True)
class Options:
    """None leaves the choice to the fit."""

    bayes: bool
    smoothing: float
    priors: Mapping[str, Any]
    initial: str | None  # "learn" or "stationary"
    seed: int
    restarts: int | None
    max_iterations: int | None
    tolerance: float | None
    chains: int
    draws: int | None
    keep_draws: bool
    max_work: float
    max_memory: float
    horizon: float = math.inf  # the iterations whose gains count as still to come
    spare_state: bool = False  # whether one is free for readings that would pass for glitches

    def random(self, *purpose: int) -> np.random.Generator:
        """A stream of its own for each job, so that no result depends on which core ran it."""
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=purpose))


def read_options(**given: Any) -> Options:
    given = {name: value for name, value in given.items() if value is not None}

    def count(name: str, least: int) -> int | None:
        if name not in given:
            return None
        if read_count(given[name], name, least) > 10**12:
            raise InvalidRequest(f"{name} is {shown(given[name])}. Use at most 10^12.")
        return int(given[name])

    def amount(name: str, default: float) -> float:
        return read_amount(given[name], name) if name in given else default

    read_flag(given.get("keep_draws"), "keep_draws")
    bayes = read_choice(given.get("method", "em"), "method", ("em", "bayes")) == "bayes"
    for name in ("priors", "initial", "chains", "draws", "keep_draws"):
        if not bayes and given.get(name, False) is not False:
            raise InvalidRequest(f"{name} belongs to method 'bayes'. Set that, or leave it out.")
    smoothing = amount("smoothing", DEFAULT_SMOOTHING)
    if smoothing and not 1e-100 <= smoothing <= 1e15:
        raise InvalidRequest(f"smoothing is {smoothing:g}. Use 0, or 1e-100 to 1e15.")
    if bayes and smoothing not in (0, DEFAULT_SMOOTHING):
        raise InvalidRequest("smoothing belongs to method 'em'. With 'bayes', set priors.")
    read_fields(given.get("priors", {}), "priors", (), ("initial", "transitions", "emission"))
    if "initial" in given:
        read_choice(given["initial"], "initial", ("learn", "stationary"))
    return Options(
        bayes=bayes,
        smoothing=smoothing,
        priors=given.get("priors", {}),
        initial=given.get("initial"),
        seed=read_count(given.get("seed", 0), "seed"),
        restarts=count("restarts", 1),
        max_iterations=count("max_iterations", 1),
        tolerance=amount("tolerance", 0) if "tolerance" in given else None,
        chains=count("chains", 1) or 4,
        draws=count("draws", 4),
        keep_draws=given.get("keep_draws", False),
        max_work=amount("max_work", math.inf),
        max_memory=amount("max_memory", 8 << 30),
    )
