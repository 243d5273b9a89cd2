"""`deepglo run`: one night."""

from datetime import date
from typing import Annotated

from deepglo.deployments.terminal import HERE, AcceptOption, ProjectOption, date_option, progress_bars


def run(
    as_of: Annotated[
        date | None, date_option("--as-of", "The last day of sales to use. By default, the last that has arrived.")
    ] = None,
    accept: AcceptOption = None,
    project: ProjectOption = HERE,
) -> None:
    """Take in new sales and publish a forecast. Trains only if there is no model."""
    from deepglo.deployments.outcomes import print_night
    from deepglo.deployments.server import prefect_session
    from deepglo.tasks.project import Project

    opened = Project.open(project)
    with progress_bars(), prefect_session(opened):
        from deepglo.flows.nightly import nightly

        night = nightly(str(opened.root), as_of, accept)
    assert night
    print_night(opened, night)
