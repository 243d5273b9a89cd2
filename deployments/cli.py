"""The `deepglo` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import sys
from importlib import import_module
from importlib.util import find_spec

import typer

from deepglo.deployments.terminal import errors
from deepglo_core.errors import DeepGLOError

app = typer.Typer(
    help="Nightly demand forecasts for every item and store.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.callback()
def _root() -> None:
    pass


for name in ("demo", "init", "check", "run", "train", "backtest", "backfill", "serve", "status", "models"):
    if find_spec(f"deepglo.deployments.commands.{name}"):
        command = getattr(import_module(f"deepglo.deployments.commands.{name}"), name)
        app.add_typer(command, name=name) if isinstance(command, typer.Typer) else app.command(name)(command)


def main() -> None:
    try:
        app()
    except (DeepGLOError, OSError) as error:
        errors.print(str(error), style="red")
        sys.exit(1)
