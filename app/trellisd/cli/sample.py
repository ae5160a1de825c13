from pathlib import Path

import click
lazy import numpy as np

from trellisd.cli import options
from trellisd.cli.documents import Server
from trellisd.cli.outputs import check_outputs, write_table
from trellisd.cli.terminal import progress_bar
lazy from trellisd import tables
lazy from trellisd.hmm import HMM


@click.command()
@click.option("--model", metavar="NAME_OR_FILE", required=True, help=options.MODEL_HELP)
@click.option("--length", metavar="N", default=100, show_default=True, help="The number of steps.")
@options.seed
@options.output
@options.server
def sample(model: str, length: int, seed: int | None, output: Path | None, server: Server) -> None:
    """Draw states and readings from a model.

    Writes CSV or Parquet with a column for each feature, and the true state as state_id.
    """
    check_outputs([output], [model])
    hmm = HMM.from_dict(server.find_model(model)[0])
    with progress_bar("Sampling"):
        drawn = hmm.sample(length, seed)
    columns = list(np.reshape(drawn.observations, (length, -1)).T) if hmm.emission else []
    columns = [column.tolist() if column.dtype == object else column for column in columns]
    numbered = [f"observation_{i + 1}" for i in range(len(columns))]
    names = hmm.features or (["observation"] if len(columns) == 1 else numbered)
    write_table(output, tables.output_names(names, ["state_id"]), [*columns, drawn.state_ids])
