"""`deepglo run`: one night."""

from datetime import date
from typing import Annotated

from deepglo.deployments.running import running_flows
from deepglo.deployments.terminal import HERE, AcceptOption, ProjectOption, date_option


def run(
    as_of: Annotated[
        date | None, date_option("--as-of", "The last day of sales to use. By default, the last that has arrived.")
    ] = None,
    accept: AcceptOption = None,
    project: ProjectOption = HERE,
) -> None:
    """Take in new sales and publish a forecast. Trains only if there is no model."""
    from deepglo.deployments.outcomes import print_night

    with running_flows(project) as opened:
        from deepglo.flows.nightly import nightly

        night = nightly(str(opened.root), as_of, accept)
    assert night
    print_night(opened, night)
