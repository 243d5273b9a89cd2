"""The Prefect server that a project runs on, and its schedules."""

from deepglo.deployments.server.session import prefect_session

__all__ = ["prefect_session"]
