"""How a command runs a flow."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from deepglo.deployments.terminal import progress_bars

if TYPE_CHECKING:
    from deepglo.tasks.project import Project


@contextmanager
def running_flows(folder: Path) -> Iterator[Project]:
    """The opened project, with a server and progress bars. Import the flow inside, while the server starts."""
    from deepglo.deployments.server import prefect_session
    from deepglo.tasks.project import Project

    project = Project.open(folder)
    with progress_bars(), prefect_session(project):
        yield project
