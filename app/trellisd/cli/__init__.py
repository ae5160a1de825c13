"""The `trellisd` command. Commands import what they need when they run, so `--help` is quick."""

import io
import sys
from typing import Annotated

import typer

from trellisd.cli import decode, fit, models, sample, stream, tune
from trellisd.cli.options import with_groups
from trellisd.cli.terminal import say
from trellisd.errors import TrellisError

EXIT_CODES = {
    "invalid_request": 2,  # as for a mistake in the options
    "no_path": 3,
    "not_found": 4,
    "unauthorized": 5,
    "forbidden": 5,
    "unreachable": 6,
    "busy": 6,
    "too_large": 7,
}


def serve(
    host: Annotated[str | None, typer.Option(help="Address to listen on: 127.0.0.1.")] = None,
    port: Annotated[int | None, typer.Option(help="Port to listen on: 8000.")] = None,
    workers: Annotated[int | None, typer.Option(help="Number of server processes.")] = None,
) -> None:
    """Run the service and its console.

    Every setting also comes from a TRELLISD_* variable, such as TRELLISD_PORT.
    """
    from trellisd.service import run

    run.serve(host=host, port=port, workers=workers)


app = typer.Typer(
    help="The best path of states through a noisy sequence.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich would treble the time that --help takes
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (serve, fit.fit, decode.decode, tune.tune, sample.sample, stream.stream):
    app.command()(with_groups(command))
app.add_typer(models.app, name="models")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # data does not depend on the locale
    try:
        app(prog_name="trellisd")
    except TrellisError as error:
        say(f"Error: {error.detail}")
        sys.exit(EXIT_CODES.get(error.code, 1))
    except MemoryError:
        say("Error: This needs more memory than the machine has.")
        sys.exit(EXIT_CODES["too_large"])
    except OSError as error:
        say(f"Error: {error}")
        sys.exit(1)
