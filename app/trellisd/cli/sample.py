import math
from pathlib import Path
from typing import Any

import click
lazy import numpy as np

from trellisd.cli import options
from trellisd.cli.documents import Server, split_list
from trellisd.cli.outputs import check_outputs, write_table
from trellisd.cli.terminal import progress_bar
from trellisd.errors import InvalidRequest
lazy from trellisd import tables
lazy from trellisd.checks import read_count
lazy from trellisd.hmm import HMM

_FIRST_DATE = "2000-01-01"


@click.command()
@click.option("--model", metavar="NAME_OR_FILE", required=True, help=options.MODEL_HELP)
@click.option("--length", metavar="N", default=100, show_default=True, help="The number of steps.")
@click.option("--gap", type=float, metavar="GAP", help="The time between steps, for a timed model.")
@click.option("--covariates", metavar="A=1,B=0", help="The values to hold a model's covariates at.")
@options.seed
@options.output
@options.server
def sample(
    model: str,
    length: int,
    gap: float | None,
    covariates: str | None,
    seed: int | None,
    output: Path | None,
    server: Server,
) -> None:
    """Draw states and readings from a model.

    Writes CSV or Parquet with a column for each feature, and the true state as state_id.
    """
    check_outputs([output], [model])
    hmm, length = HMM.from_dict(server.find_model(model)[0]), read_count(length, "--length", 1)
    times = _times(hmm, gap, length)
    held = {name: np.full(length, value) for name, value in _read_held(hmm, covariates).items()}
    with progress_bar("Sampling"):
        drawn = hmm.sample(length, seed, times=times, covariates=held or None)
    columns = list(np.reshape(drawn.observations, (length, -1)).T) if hmm.emission else []
    columns = [column.tolist() if column.dtype == object else column for column in columns]
    numbered = [f"observation_{i + 1}" for i in range(len(columns))]
    features = hmm.features or (["observation"] if len(columns) == 1 else numbered)
    added = ({} if times is None else {"time": times}) | {"state_id": drawn.state_ids}
    names = tables.output_names([*features, *held], list(added))
    write_table(output, names, [*columns, *held.values(), *added.values()])


def _times(model: HMM, gap: float | None, length: int) -> Any:
    """Dates where the rates are per second, so that the output says its own unit."""
    if gap is None:
        if model.timed:
            raise InvalidRequest("The model's moves depend on the time between steps. Give --gap.")
        return None
    if not 0 < gap * length < (1e11 if model.per_second else math.inf):
        raise InvalidRequest(f"--gap is {gap:g}. Use a time above 0, and not ages.")
    times = gap * np.arange(length)
    if not model.per_second:
        return times
    return np.datetime64(_FIRST_DATE) + np.rint(times * 1e6).astype("timedelta64[us]")


def _read_held(model: HMM, text: str | None) -> dict[str, float]:
    pairs = [item.rpartition("=") for item in split_list(text)]
    try:
        held = {name.strip(): float(value) for name, _, value in pairs}
    except ValueError:
        held = {"": math.nan}
    if held.keys() != set(model.covariates):
        example = ",".join(f"{name}=0" for name in model.covariates)
        raise InvalidRequest(
            f"Give each of the model's covariates a value, as in --covariates {example}."
            if example
            else "The model has no covariates. Leave --covariates out."
        )
    return held
