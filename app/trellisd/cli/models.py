from pathlib import Path
from typing import Annotated

from typer import Argument, Typer

from trellisd.cli.options import Output, Server, read_model, with_groups
from trellisd.cli.terminal import check_outputs, opened_output, say, write_json

app = Typer(help="List, push, get and delete the models on a server.", no_args_is_help=True)


@app.command("list")
@with_groups
def list_models(server: Server) -> None:
    """Print each model's name and version as CSV."""
    from trellisd import tables

    with server.connect() as client:
        models = client.list_models()
    with opened_output(None) as text:
        tables.write_header(text, [], ["name", "version"])
        tables.write_rows(text, None, [[m.name for m in models], [m.version for m in models]])


@app.command()
@with_groups
def push(
    name: Annotated[str, Argument(help="The name to store it under.")],
    file: Annotated[Path, Argument(help="The model's JSON file.")],
    server: Server,
) -> None:
    """Store a model, and print its NAME@VERSION."""
    model = read_model(file)
    with server.connect() as client:
        stored = client.put_model(name, model)
    print(f"{stored.name}@{stored.version}")


@app.command()
@with_groups
def get(
    name: Annotated[str, Argument(help="NAME, or NAME@VERSION for an earlier version.")],
    *,
    output: Output = None,
    server: Server,
) -> None:
    """Print a stored model as JSON."""
    check_outputs([output], [])
    with server.connect() as client:
        write_json(client.get_model(name).model, output)


@app.command()
@with_groups
def delete(name: Annotated[str, Argument(help="The model's name.")], server: Server) -> None:
    """Delete a model with all its versions."""
    with server.connect() as client:
        client.delete_model(name)
    say(f"Deleted {name}.")
