"""`deepglo backfill`: the forecasts of past nights."""

from datetime import date
from typing import Annotated

import typer

from deepglo.deployments.running import running_flows
from deepglo.deployments.terminal import HERE, ProjectOption, date_option


def backfill(
    start: Annotated[date, date_option("--from", "The first as_of.")],
    end: Annotated[date, date_option("--to", "The last as_of.")],
    restated: Annotated[
        bool, typer.Option("--restated", help="Use the sales as they stand today, with their corrections.")
    ] = False,
    project: ProjectOption = HERE,
) -> None:
    """Publish the forecasts that past nights would have made, from the data and model as they were then."""
    from deepglo.deployments.outcomes import print_backfill

    with running_flows(project) as opened:
        from deepglo.flows import backfill as flows

        done = flows.backfill(str(opened.root), start, end, restated)
    print_backfill(opened, done)
