from pathlib import Path

import click

from trellisd.cli import options
from trellisd.cli.documents import Server
from trellisd.cli.terminal import check_outputs, opened_output, progress_bar


@click.command()
@click.option("--model", metavar="NAME_OR_FILE", required=True, help=options.MODEL_HELP)
@click.option("--length", metavar="N", default=100, show_default=True, help="The number of steps.")
@options.seed
@options.output
@options.server
def sample(model: str, length: int, seed: int | None, output: Path | None, server: Server) -> None:
    """Draw states and readings from a model.

    Writes CSV with a column for each feature, and the true state as state_id.
    """
    import numpy as np

    from trellisd import tables
    from trellisd.hmm import HMM

    check_outputs([output], [model])
    hmm = HMM.from_dict(server.find_model(model)[0])
    with progress_bar("Sampling"):
        drawn = hmm.sample(length, seed)
    columns = np.reshape(drawn.observations, (length, -1)).T.tolist() if hmm.emission else []
    numbered = [f"observation_{i + 1}" for i in range(len(columns))]
    names = hmm.features or (["observation"] if len(columns) == 1 else numbered)
    with opened_output(output) as text:
        tables.write_header(text, names, ["state_id"])
        tables.write_rows(text, None, [*columns, drawn.state_ids])
