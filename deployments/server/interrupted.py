"""Picking up the runs that were under way when `serve` last stopped."""

from datetime import UTC, datetime

from prefect import get_client
from prefect.client.schemas.filters import (
    FlowRunFilter,
    FlowRunFilterState,
    FlowRunFilterStateType,
    FlowRunFilterTags,
)
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.client.schemas.sorting import FlowRunSort
from prefect.states import AwaitingRetry, Crashed

from deepglo.deployments.server.heartbeat import HEARTBEATS_STOPPED
from deepglo.deployments.server.label import project_label
from deepglo.flows.alerts import alert_on_run
from deepglo.tasks.project import Project

# What Prefect's runner writes on the runs that it cancels in order to stop.
SHUT_DOWN = "Runner is shutting down."
LEFT_RUNNING = "It was still under way when its process was killed, or its machine went down."
# A run that takes `serve` down with it must not do so for ever.
MOST_ATTEMPTS = 3
UNDER_WAY = [StateType.PENDING, StateType.RUNNING]


def resume_interrupted(project: Project) -> None:
    """Call before any runner starts, when no run of the project's deployments can be alive.

    A run keeps its scheduled time, and so its business date. Runs cancelled by a person stay cancelled.
    """
    states = FlowRunFilterStateType(any_=[*UNDER_WAY, StateType.CANCELLED, StateType.CRASHED])
    ours = FlowRunFilter(tags=FlowRunFilterTags(all_=[project_label(project)]), state=FlowRunFilterState(type=states))
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=ours, sort=FlowRunSort.EXPECTED_START_TIME_DESC):
            if not _was_interrupted(run):
                continue
            if run.state_type in UNDER_WAY:
                # A command's run is closed too. If it is in fact alive, it overwrites this state when it ends.
                client.set_flow_run_state(run.id, Crashed(message=LEFT_RUNNING), force=True)
                if run.deployment_id:
                    alert_on_run(run, "crash", "crashed", LEFT_RUNNING)
            if run.deployment_id and run.run_count < MOST_ATTEMPTS:
                client.set_flow_run_state(run.id, AwaitingRetry(scheduled_time=datetime.now(UTC)), force=True)


def _was_interrupted(run: FlowRun) -> bool:
    return run.state is not None and (
        run.state.type in UNDER_WAY or run.state.message in (SHUT_DOWN, HEARTBEATS_STOPPED)
    )
