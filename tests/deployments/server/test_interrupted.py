import uuid
from datetime import UTC, datetime

import pytest
from prefect import get_client
from prefect.states import Cancelled, Completed, Crashed, Failed, Running, Scheduled

from deepglo.deployments.server.heartbeat import HEARTBEATS_STOPPED
from deepglo.deployments.server.interrupted import MOST_ATTEMPTS, resume_interrupted
from deepglo.deployments.server.label import project_label
from deepglo.tasks.project import Project

SCHEDULED = datetime(2025, 3, 2, 2, tzinfo=UTC)


@pytest.fixture
def client(prefect_server):
    with get_client(sync_client=True) as client:
        yield client


def new_project(folder):
    folder.mkdir(exist_ok=True)
    (folder / "deepglo.toml").write_text('[sales]\nsource = "s.csv"\nkeys = ["sku"]\ndate = "day"\ndemand = "units"')
    return Project.open(folder)


def run_through(client, project, states):
    deployment = client.create_deployment(
        client.create_flow_from_name("nightly"), name=uuid.uuid4().hex, tags=[project_label(project)]
    )
    run = client.create_flow_run_from_deployment(
        deployment, parameters={"project": str(project.root)}, state=Scheduled(scheduled_time=SCHEDULED)
    )
    for state in states:
        client.set_flow_run_state(run.id, state, force=True)
    return run.id


@pytest.mark.parametrize(
    ("states", "after", "alerts"),
    [
        ([Running()], "AwaitingRetry", 1),
        ([Running(), Crashed(message=HEARTBEATS_STOPPED)], "AwaitingRetry", 0),
        ([Running(), Crashed(message="out of memory")], "Crashed", 0),
        ([Running(), Cancelled()], "Cancelled", 0),
        ([Running(), Failed()], "Failed", 0),
        ([Running(), Completed()], "Completed", 0),
        ([state() for _ in range(MOST_ATTEMPTS) for state in (Scheduled, Running)], "Crashed", 1),
    ],
)
def test_only_interrupted_runs_resume_and_they_keep_their_time(client, webhook, tmp_path, states, after, alerts):
    project = new_project(tmp_path)
    run_id = run_through(client, project, states)
    for _restart in range(2):
        resume_interrupted(project)
    run = client.read_flow_run(run_id)
    assert (run.state_name.replace("Late", "AwaitingRetry"), run.expected_start_time) == (after, SCHEDULED)
    assert len(webhook.alerts()) == alerts


def test_another_projects_run_is_left_alone(client, tmp_path):
    run_id = run_through(client, new_project(tmp_path / "theirs"), [Running()])
    resume_interrupted(new_project(tmp_path / "ours"))
    assert client.read_flow_run(run_id).state.is_running()


def test_a_run_that_was_closed_while_alive_can_still_complete(client, tmp_path):
    run_id = run_through(client, new_project(tmp_path), [Running(), Crashed()])
    client.set_flow_run_state(run_id, Completed())
    assert client.read_flow_run(run_id).state.is_completed()
