"""`deepglo backtest`"""

from pathlib import Path
from typing import Annotated

import typer

from deepglo.deployments.terminal import HERE, ProjectOption, console, progress_bars
from deepglo.tasks.backtest.options import DEFAULT_OUT, DEFAULT_WINDOWS, MODELS, model_names
from deepglo_core.settings import DEFAULT_MODELS


def backtest(
    windows: Annotated[
        int, typer.Option(metavar="N", min=1, help="How many windows of one horizon, ending on the last day of sales.")
    ] = DEFAULT_WINDOWS,
    models: Annotated[
        str, typer.Option(metavar="A,B", help=f"The report is about the first. Any of {', '.join(MODELS)}.")
    ] = ",".join(DEFAULT_MODELS),
    retrain_every: Annotated[
        int | None, typer.Option(metavar="K", min=1, help="Train again every K windows, instead of once.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help=f"Where the results go. By default, the project's {DEFAULT_OUT}/."),
    ] = None,
    project: ProjectOption = HERE,
) -> None:
    """Show how each model would have done on your past sales."""
    import pandas as pd

    from deepglo.deployments.server import prefect_session
    from deepglo.tasks.backtest.output import check_output
    from deepglo.tasks.backtest.results import REPORT_FILE
    from deepglo.tasks.backtest.verdict import score_rows, verdict
    from deepglo.tasks.project import Project

    opened, names = Project.open(project), model_names(models.split(","))
    target = out.resolve() if out else opened.root / DEFAULT_OUT
    check_output(opened, target, names)
    with progress_bars(), prefect_session(opened):
        from deepglo.flows.backtest import backtest as flow

        results = flow(str(opened.root), str(target), windows, list(names), retrain_every)

    outcome = verdict(results)
    header, *rows = score_rows(results)
    table = pd.DataFrame(rows, columns=header).set_index(header[0]).to_string(index_names=False)
    console.print(f"{outcome.headline}.", style="bold")
    console.print(f"{outcome.scope}.", *outcome.findings, "", sep="\n")
    console.print(table)
    console.print("", *outcome.cautions, f"Report: {target / REPORT_FILE}", sep="\n")
