from pathlib import Path

import click

from trellisd.cli import options
from trellisd.cli.documents import Server, read_model
from trellisd.cli.outputs import check_outputs, write_json, write_table
from trellisd.cli.terminal import say


@click.group()
def models() -> None:
    """List, push, get and delete the models on a server."""


@models.command("list")
@options.server
def list_models(server: Server) -> None:
    """Print each model's name and version as CSV."""
    with server.connect() as client:
        stored = client.list_models()
    write_table(None, ["name", "version"], [[m.name for m in stored], [m.version for m in stored]])


@models.command()
@click.argument("name")
@click.argument("file", type=click.Path(path_type=Path))
@options.server
def push(name: str, file: Path, server: Server) -> None:
    """Store the model in FILE, and print its NAME@VERSION."""
    model = read_model(file)
    with server.connect() as client:
        stored = client.put_model(name, model)
    click.echo(f"{stored.name}@{stored.version}")


@models.command()
@click.argument("name")
@options.output
@options.server
def get(name: str, output: Path | None, server: Server) -> None:
    """Print the model NAME, or NAME@VERSION, as JSON."""
    check_outputs([output], [])
    with server.connect() as client:
        write_json(client.get_model(name).model, output)


@models.command()
@click.argument("name")
@options.server
def delete(name: str, server: Server) -> None:
    """Delete a model with all its versions."""
    with server.connect() as client:
        client.delete_model(name)
    say(f"Deleted {name}.")
