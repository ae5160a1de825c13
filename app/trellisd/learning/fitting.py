"""`fit`: check what was asked, size it, and run it."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from trellisd.data import Clock
from trellisd.errors import InvalidRequest
from trellisd.hmm import HMM
from trellisd.learning import bayes
from trellisd.learning.auto import Automatic, fit_automatically, settle_family, survey
from trellisd.learning.covariates import take_covariates
from trellisd.learning.fixed import read_fixed
from trellisd.learning.labels import NO_LABELS, read_labels, read_lengths, read_states
from trellisd.learning.options import Options, read_options
from trellisd.learning.progress import Monitor, Progress
from trellisd.learning.readings import Training, read_training
from trellisd.learning.result import Fit
from trellisd.learning.selection import Problem
from trellisd.learning.spacing import read_spacing

# Optima within this much log-likelihood of the best hold enough of the posterior to get a chain.
_RIVAL = 5.0


def fit(
    sequences: Any = None,
    *,
    labels: Any = None,
    times: Any = None,
    timed: bool | None = None,
    timezone: str | None = None,
    time_unit: str | None = None,
    max_gap: float | None = None,
    covariates: Any = None,
    emission: Any = None,
    states: Any = None,
    method: str | None = None,
    start: Any = None,
    fixed: Any = None,
    smoothing: float | None = None,
    priors: Any = None,
    initial: str | None = None,
    seed: int | None = None,
    restarts: int | None = None,
    max_iterations: int | None = None,
    tolerance: float | None = None,
    chains: int | None = None,
    draws: int | None = None,
    keep_draws: bool | None = None,
    progress: Callable[[Progress], object] | None = None,
    max_work: float | None = None,
    max_memory: float | None = None,
) -> Fit:
    """Learn a model from a list of sequences of readings, from their known states, or from both.

    `emission` is "auto", a family's name or `{"type": ..., options}`. `states` is a count, a list
    of ids, or `{"min", "max"}` to choose by BIC. `method` is "em" or "bayes". With "bayes",
    `initial` is "learn" or "stationary". `fixed` lists fields of `start` to hold. None is always
    the default.

    `times` has a list for each sequence. Unless they are evenly spaced or `timed` is false, the
    model gets `transition_rates`. `covariates` names values in the readings that change the moves.

    `progress` is called about ten times a second, maybe from other threads. If it raises, the fit
    stops and raises the same. A fit that needs more than `max_work` (rough nanoseconds of CPU) or
    `max_memory` (bytes) is refused before it starts.
    """
    options = read_options(
        method=method,
        smoothing=smoothing,
        priors=priors,
        initial=initial,
        seed=seed,
        restarts=restarts,
        max_iterations=max_iterations,
        tolerance=tolerance,
        chains=chains,
        draws=draws,
        keep_draws=keep_draws,
        max_work=max_work,
        max_memory=max_memory,
    )
    monitor = Monitor(progress)
    start = _read_start(start)
    held = read_fixed(fixed, start)
    if sequences is None and labels is None:
        raise InvalidRequest("There is nothing to learn from. Give sequences, labels or both.")
    lengths = None if sequences is None else read_lengths(sequences, "sequences")
    known = NO_LABELS if labels is None else read_labels(labels, lengths)
    lengths = lengths or list(map(len, labels))
    clock = Clock(timezone, time_unit)
    spacing = read_spacing(sequences, lengths, start, times, timed, max_gap, clock)
    sequences, drivers = take_covariates(sequences, covariates, emission, start)
    if options.bayes and (drivers or spacing.gaps is not None):
        mend = "leave covariates out" if drivers else "set timed to false"
        raise InvalidRequest(
            "A Bayesian fit cannot learn moves that depend on times or covariates. "
            f"Use method 'em', or {mend}."
        )
    if sequences is None and not known.names:
        besides = " The readings hold nothing but covariates." * bool(drivers)
        raise InvalidRequest(f"Every label is null, so there is nothing to learn from.{besides}")

    def read(emission: Any, options: Options = options) -> Training:
        training = read_training(emission, sequences, lengths, start, known, options, held)
        return training.under(spacing, drivers)

    emission = settle_family(emission, sequences, start, priors)
    automatic = isinstance(emission, Automatic)
    data = (
        survey(sequences, emission.features, known, spacing.gaps) if automatic else read(emission)
    )
    counts, names = read_states(states, known, start.states if start else None)

    if max(lengths) == 1 < counts[-1]:
        what = "labels" if sequences is None else "sequences"
        raise InvalidRequest(
            f"Every item of {what} is a sequence of one step, which shows no move. If they are the "
            f"steps of one sequence, brackets are missing around them: {what}=[steps]."
        )
    problem, choices = Problem(known, counts, names, start, options, monitor), None
    if isinstance(data, Training):
        best, search, runs, rows = problem.solve(data)
    else:
        (best, search, runs, rows), choices = fit_automatically(fit, data, problem, read)
    if options.bayes:
        rivals = [run for run in runs if search.merit(run) >= search.merit(runs[0]) - _RIVAL]
        best = bayes.sample_posterior(search.task, rivals)
    return replace(best, selection=rows if len(counts) > 1 else None, choices=choices)


def _read_start(start: Any) -> HMM | None:
    if start is None:
        return None
    try:
        return start if isinstance(start, HMM) else HMM.from_dict(start)
    except InvalidRequest as error:
        raise InvalidRequest(f"In start: {error.detail}") from None
