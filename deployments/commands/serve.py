"""`deepglo serve`"""

from typing import Annotated

import typer

from deepglo.deployments.terminal import HERE, ProjectOption, console


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="The UI's port on 127.0.0.1. 0 picks a free one.")] = 4200,
    project: ProjectOption = HERE,
) -> None:
    """Run the nightly schedule and the Prefect UI, or join the server at PREFECT_API_URL."""
    from deepglo.deployments.server.supervisor import serve_project
    from deepglo.tasks.project import Project

    serve_project(Project.open(project), port, console.print)
