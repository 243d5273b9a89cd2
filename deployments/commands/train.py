"""`deepglo train`: a challenger, through the gate."""

from datetime import date
from typing import Annotated

from deepglo.deployments.running import running_flows
from deepglo.deployments.terminal import HERE, AcceptOption, ProjectOption, date_option


def train(
    as_of: Annotated[
        date | None, date_option("--as-of", "The last day of sales to train on. By default, the last that has arrived.")
    ] = None,
    accept: AcceptOption = None,
    project: ProjectOption = HERE,
) -> None:
    """Train a challenger, and promote it if it passes the gate."""
    from deepglo.deployments.outcomes import print_training

    with running_flows(project) as opened:
        from deepglo.flows import train as flows

        training = flows.train(str(opened.root), as_of, accept)
    print_training(opened, training)
