"""The `trellisd` command. Its heavy imports are lazy, so it starts quickly."""

import atexit
import gc
import io
import sys

import click

from trellisd.cli import bridge, decode, evaluate, fit, fleets, models, sample, stream, tune
from trellisd.cli.terminal import say
from trellisd.errors import TrellisError
lazy from trellisd.service.server import serve as server

EXIT_CODES = {
    "invalid_request": 2,  # as for a mistake in the options
    "no_path": 3,
    "not_found": 4,
    "unauthorized": 5,
    "unreachable": 6,
    "busy": 6,
    "too_large": 7,
}


@click.command()
@click.option("--host", metavar="ADDRESS", help="Default: 127.0.0.1.")
@click.option("--port", type=int, metavar="N", help="Default: 8000.")
@click.option("--workers", type=int, metavar="N", help="The number of server processes.")
def serve(host: str | None, port: int | None, workers: int | None) -> None:
    """Run the service and its console.

    Every setting also comes from a TRELLISD_* variable, such as TRELLISD_PORT.
    """
    server.serve(host=host, port=port, workers=workers)


app = click.Group(
    commands=[
        serve,
        fit.fit,
        decode.decode,
        evaluate.evaluate,
        tune.tune,
        sample.sample,
        stream.stream,
        models.models,
        fleets.fleets,
        bridge.bridge,
    ],
    help="The best path of states through a noisy sequence.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
click.version_option(package_name="trellisd")(app)


def main() -> None:
    # Loading makes many objects and little garbage. Looking for it would double a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    bytes(30 << 20)  # once glibc has freed so large a block, it reuses those of a file's chunks
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # data does not depend on the locale
    try:
        sys.exit(app(prog_name="trellisd", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(130)  # as shells report an interrupt
    except TrellisError as error:
        say(f"Error: {error.detail}")
        sys.exit(EXIT_CODES.get(error.code, 1))
    except MemoryError:
        say("Error: This needs more memory than the machine has.")
        sys.exit(EXIT_CODES["too_large"])
    except OSError as error:
        say(f"Error: {error}")
        sys.exit(1)
