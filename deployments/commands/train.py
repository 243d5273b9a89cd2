"""`deepglo train`: a challenger, through the gate."""

from datetime import date
from typing import Annotated

from deepglo.deployments.terminal import HERE, AcceptOption, ProjectOption, date_option, progress_bars


def train(
    as_of: Annotated[
        date | None, date_option("--as-of", "The last day of sales to train on. By default, the last that has arrived.")
    ] = None,
    accept: AcceptOption = None,
    project: ProjectOption = HERE,
) -> None:
    """Train a challenger, and promote it if it passes the gate."""
    from deepglo.deployments.outcomes import print_training
    from deepglo.deployments.server import prefect_session
    from deepglo.tasks.project import Project

    opened = Project.open(project)
    with progress_bars(), prefect_session(opened):
        from deepglo.flows import train as flows

        training = flows.train(str(opened.root), as_of, accept)
    print_training(opened, training)
