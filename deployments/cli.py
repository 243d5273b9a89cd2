"""The `deepglo` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import atexit
import gc
import os
import sys

import typer

from deepglo.deployments.commands.onboarding import check, init
from deepglo.deployments.commands.questions import explain, what_if
from deepglo.deployments.commands.runs import backfill, backtest, demo, run, serve, train
from deepglo.deployments.commands.state import models, sales, status
from deepglo.deployments.terminal import errors
from deepglo.tasks.errors import TimedOut
from deepglo_core.errors import DeepGLOError

app = typer.Typer(
    help="Nightly demand forecasts for every item and store.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


for command in (demo, init, check, run, train, backtest, backfill, serve, status, explain, what_if):
    app.command()(command)
app.add_typer(models, name="models")
app.add_typer(sales, name="sales")


def main() -> None:
    # On its way out Python would spend over a second collecting what torch and Prefect have imported.
    atexit.register(gc.freeze)
    # Imports make many objects and no garbage, so the default of a collection for every 700 only slows them.
    gc.set_threshold(100_000)
    try:
        app()
    except (DeepGLOError, OSError) as error:
        errors.print(str(error), style="red")
        if isinstance(error, TimedOut):
            os._exit(1)  # Python would wait for the thread that is stuck.
        sys.exit(1)
