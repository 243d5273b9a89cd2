"""`deepglo demo`"""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from deepglo.deployments.terminal import console, progress_bars

DEFAULT_FOLDER = Path("deepglo-demo")


def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="A new or empty folder.")] = DEFAULT_FOLDER,
) -> None:
    """Try deepglo on a simulated retailer: a few nights with orders, and a backtest."""
    from deepglo.deployments.server import prefect_session
    from deepglo.tasks.backtest.options import DEFAULT_OUT
    from deepglo.tasks.backtest.results import REPORT_FILE as BACKTEST_REPORT
    from deepglo.tasks.backtest.verdict import verdict
    from deepglo.tasks.demo.folder import SCRIPT, DemoFolder
    from deepglo.tasks.forecasts.published import LEAD_TIME_FILE, ORDERS_FILE, REPORT_FILE, TOTALS_FILE, Published
    from deepglo.tasks.project import Project

    shop, retailer = DemoFolder.open(folder, SCRIPT, datetime.now(UTC).date()), SCRIPT.retailer
    shop.prepare()
    project = Project.open(folder)
    console.print(
        f"A simulated retailer in {folder}: {retailer.series:,} series in {retailer.stores} stores, "
        f"with {retailer.days:,} days of sales. None of it is real.",
        style="bold",
    )
    with prefect_session(project):
        with progress_bars():
            from deepglo.flows.backtest import backtest
            from deepglo.flows.nightly import nightly

        for day in shop.nights:
            if Published(project).night(day):
                console.print(f"{day}: already published.")
                continue
            shop.deliver(day)
            with progress_bars(f"The night of {day}"):
                night = nightly(str(project.root), day)
            assert night
            work = "trained a model" if night.training else "rolled the same model forward"
            console.print(
                f"{day}: took in the new sales, {work}, and published {SCRIPT.horizon} days of forecasts, with orders."
            )
        with progress_bars("Backtest"):
            outcome = verdict(backtest(str(project.root), DEFAULT_OUT, SCRIPT.windows, orders=True))

    latest = folder / project.latest.relative_to(project.root)
    console.print(f"Backtest on the simulated sales: {outcome.headline}.", outcome.orders[-1], "", sep="\n")
    console.print(f"Forecast:         {latest / project.settings.step.table}, with {LEAD_TIME_FILE} and {TOTALS_FILE}")
    console.print(f"Orders:           {latest / ORDERS_FILE}")
    console.print(f"Morning report:   {latest / REPORT_FILE}")
    console.print(f"Backtest report:  {folder / DEFAULT_OUT / BACKTEST_REPORT}")
    console.print("\nNext, in that folder: `deepglo status`, or `deepglo explain S001 SIM000001`.")
    console.print("For your own sales, in a new one: `deepglo init YOUR_FILE`.")
