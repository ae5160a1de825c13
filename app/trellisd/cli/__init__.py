"""The `trellisd` command. Commands import what they need when they run, so `--help` is quick."""

import sys
from typing import Annotated

import typer

from trellisd.errors import TrellisError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def trellisd() -> None:
    """The best path of states through a noisy sequence."""


@app.command()
def serve(
    host: Annotated[str | None, typer.Option(help="Address to listen on.")] = None,
    port: Annotated[int | None, typer.Option(help="Port to listen on.")] = None,
    workers: Annotated[int | None, typer.Option(help="Server processes.")] = None,
) -> None:
    """Run the service."""
    from trellisd.service import run

    run.serve(host=host, port=port, workers=workers)


def main() -> None:
    try:
        app(prog_name="trellisd")
    except TrellisError as error:
        print(f"error: {error.detail}", file=sys.stderr)
        sys.exit(2)
