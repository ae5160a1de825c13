"""Gibbs sampling in several chains, for as long as it takes them to agree.

A sweep draws the whole path of states given the parameters (forward filtering, backward sampling),
and then the parameters given that path. See Chib (Journal of Econometrics 75, 1996).
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from trellisd.compiled import Cube, Floats
from trellisd.emissions.learner import Parameters
from trellisd.hmm.chain import stationary_distributions
from trellisd.learning.diagnostics import diagnose
from trellisd.learning.kernels.jumps import put_all_in_order
from trellisd.learning.kernels.structs import Run
from trellisd.learning.options import Options
from trellisd.learning.progress import BATCH_WORK, finish_jobs, map_jobs
from trellisd.learning.result import Fit, assess, in_order
from trellisd.learning.task import Size, Task
from trellisd.wire.replies import Parameter

KEPT = 1000  # draws of each chain, unless the caller says otherwise
_MAX_R_HAT, _MIN_ESS = 1.01, 400
_MAX_THINNING = 1024
_MOST_JUMPING = 40  # free parameters, beyond which hardly a jump would be accepted
_BUDGET = 6e10  # nanoseconds, after which no further round starts
_SUMMARY_WORK = 300  # nanoseconds to align and diagnose one value


def least_work(size: Size, known: bool, options: Options) -> float:
    """Rough nanoseconds of the first round."""
    draws = options.draws or KEPT
    sweeps = (_warm_up(draws) + draws) * _sweep_work(size, known)
    return options.chains * (sweeps + draws * size.values * _SUMMARY_WORK)


def _sweep_work(size: Size, known: bool) -> float:
    proposals = 1 + math.log(size.sequences, 4)
    return size.cycle_work(not known) + proposals * size.states**2 * (60 + size.states / 8)


def _warm_up(draws: int) -> int:
    return 2 * min(max(draws // 8, 125), 5000)


@dataclass
class _Chain:
    run: Run
    random: np.random.Generator


def sample_posterior(task: Task, starts: list[Run]) -> Fit:
    """The chains begin at `starts`, EM's best runs.

    Each round doubles the length of the chains and keeps every other draw, so memory stays level.
    """
    options = task.options
    size, work = options.draws or KEPT, _sweep_work(task.size, task.known)
    chains = [
        _Chain(_begin(task, starts[at % len(starts)]), options.random(3, at))
        for at in range(options.chains)
    ]
    sweeps, thinning, values = _warm_up(size), 1, len(starts[0].values)
    pilot = np.empty((len(chains), sweeps // 2, values))
    for _ in range(2):
        _fill(task, chains, "warming up", pilot, 1, work)
        _aim_jumps(task, chains, pilot)
    kept = np.empty((len(chains), size, values))
    _fill(task, chains, "sampling", kept, 1, work)
    while True:
        fields, table = _summarise(task, kept)
        stopped = _verdict(task, table, thinning, (sweeps + size * thinning) * work)
        if stopped:
            break
        _aim_jumps(task, chains, kept)
        thinning *= 2
        kept[:, : size // 2] = kept[:, 1::2].copy()
        _fill(task, chains, "sampling", kept[:, size // 2 :], thinning, work)

    means = {name: values.mean(axis=(0, 1)) for name, values in fields.items()}
    fit = assess(task, means, stopped, sweeps + size * thinning, [])
    if stopped != "converged":
        r_hat, ess = max(row["r_hat"] for row in table), min(row["ess"] for row in table)
        fit.warnings.append(
            f"The chains have not settled: R-hat is up to {r_hat:.3f} and the effective sample "
            f"size down to {ess:.0f}. Use more draws, firmer priors or fewer states."
        )
    return replace(fit, posterior=table, draws=fields if options.keep_draws else None)


def _verdict(task: Task, table: list[Any], thinning: int, spent: float) -> str | None:
    if all(row["r_hat"] < _MAX_R_HAT and row["ess"] > _MIN_ESS for row in table):
        return "converged"
    if task.options.draws:
        return "draws"
    summaries = thinning.bit_length() * KEPT * len(table) * _SUMMARY_WORK
    affordable = min(_BUDGET, task.options.max_work / 2) / task.options.chains
    return "budget" if thinning >= _MAX_THINNING or 2 * (spent + summaries) > affordable else None


def _begin(task: Task, start: Run) -> Run:
    values = task.mended(start)
    if task.stationary:
        chain = task.split(values)[0]
        chain["initial"][:] = stationary_distributions(chain["transitions"])[0]
    return task.new_run(values)


def _aim_jumps(task: Task, chains: list[_Chain], draws: Cube) -> None:
    """Fit the law that jumps are proposed from to `draws`, where jumps are likely to pay."""
    jumps, free, first = task.jumps, task.free_parameters, task.states * task.stationary
    if task.known or not task.has_prior.all() or not 0 < free <= _MOST_JUMPING:
        return
    tried, accepted = sum(c.run.iterations for c in chains), sum(c.run.jumps for c in chains)
    futile = len(jumps.axes) and accepted < 0.02 * tried
    jumps.axes = np.empty(0)
    values = draws.reshape(-1, draws.shape[2]).copy()
    arrays = [array for each in task.split(in_order(task, values)) for array in each.values()]
    jumps.arrays = np.cumsum([0, *(array[0].size for array in arrays)])
    rows = [array.reshape(len(values), task.states, -1) for array in arrays[2:]]
    jumps.key, jumps.groups = _parting_key(np.dstack(rows)) if rows else np.empty(0), task.groups
    put_all_in_order(jumps, values.reshape(-1), values.shape[1])
    centre, scales = values[:, first:].mean(axis=0), values[:, first:].std(axis=0)
    inverses = np.divide(1, scales, out=np.zeros_like(scales), where=scales > 1e-12 * centre)
    standard = (values[:, first:] - centre) * inverses
    variances, axes = np.linalg.eigh(standard.T @ standard / len(standard))
    # The axes must span every free direction, or a jump could not be undone.
    if futile or variances[-free] < 1e-6:
        return
    deviations, axes = np.sqrt(variances[-free:, None]), axes.T[-free:]
    jumps.centre = centre
    jumps.axes = (axes * deviations * scales).reshape(-1)
    jumps.inverse = (axes / deviations * inverses).reshape(-1)


def _parting_key(rows: Cube) -> Floats:
    """The weights of a row's columns that best tell the states apart in these aligned draws."""
    spreads = rows.std(axis=0).mean(axis=0)
    inverses = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 0)
    centres = rows.mean(axis=0) * inverses
    key: Floats = np.linalg.svd(centres - centres.mean(axis=0))[2][:1].ravel() * inverses
    return key


def _fill(
    task: Task, chains: list[_Chain], stage: str, kept: Cube, thinning: int, work: float
) -> None:
    """Fill `kept` (chains x draws x values), with `thinning` sweeps for each draw."""
    total = kept.shape[1] * thinning
    task.monitor.begin(stage, len(chains) * total, task.states)
    batch = max(int(BATCH_WORK / work), 1)

    def step(chain: _Chain) -> bool:
        sweeps = min(batch, total - chain.run.iterations)
        task.cycle(chain.run, sweeps, chain.random)
        task.monitor.advance(sweeps)
        return bool(chain.run.iterations == total)

    for chain, rows in zip(chains, kept, strict=True):
        chain.run.iterations = chain.run.jumps = 0
        chain.run.kept, chain.run.thinning = rows.reshape(-1), thinning
    finish_jobs(step, chains, len(chains) * total * work)


def _summarise(task: Task, kept: Cube) -> tuple[Parameters, list[Any]]:
    """The draws by the model's fields, and a row for each of their entries."""
    chains, size, _ = kept.shape
    fields = task.fields(in_order(task, kept.reshape(chains * size, -1)))
    # `initial` comes last, and not at all where it follows from the transitions.
    initial = fields.pop("initial")
    fields |= {} if task.stationary else {"initial": initial}
    fields = {name: part.reshape(chains, size, *part.shape[1:]) for name, part in fields.items()}
    names = [
        f"{name}[{','.join(map(str, index))}]"
        for name, part in fields.items()
        for index in np.ndindex(part.shape[2:])
    ]
    columns = np.concatenate([part.reshape(chains * size, -1).T for part in fields.values()])
    rows = max(200_000 // (chains * size), 1)
    task.monitor.begin("checking", len(names), task.states)

    def describe(first: int) -> list[list[float]]:
        block = _describe(columns[first : first + rows].reshape(-1, chains, size))
        task.monitor.advance(len(block))
        return block

    blocks = map_jobs(describe, range(0, len(names), rows), columns.size * _SUMMARY_WORK)
    figures = (row for block in blocks for row in block)
    return fields, [asdict(Parameter(name, *row)) for name, row in zip(names, figures, strict=True)]


def _describe(draws: Cube) -> list[list[float]]:
    flat = draws.reshape(len(draws), -1)
    least, low, high, most = np.quantile(flat, [0, 0.025, 0.975, 1], axis=1)
    size = np.maximum(np.maximum(most, -least), 1e-300)  # squares of variances could overflow
    r_hat, ess = np.ones(len(flat)), np.full(len(flat), float(flat.shape[1]))
    # A fixed value, such as a zero of `start`, has nothing to converge to.
    if (varies := most - least > 1e-14 * size).any():
        r_hat[varies], ess[varies] = diagnose(draws[varies])
    deviation = (flat / size[:, None]).std(axis=1, ddof=1) * size
    table: list[list[float]] = np.array(
        [flat.mean(axis=1), deviation, low, high, r_hat, ess]
    ).T.tolist()
    return table
