import subprocess
import sys
from datetime import timedelta

from prefect import flow, get_client

from deepglo.deployments.server import prefect_session
from deepglo.deployments.server.heartbeat import HEARTBEATS_STOPPED, watch_heartbeats
from deepglo.flows.alerts import notification_block
from deepglo.tasks.project import Project
from tests.processes import eventually

HANGING_RUN = """
import sys
from deepglo.deployments.server import prefect_session
from deepglo.deployments.server.session import flush_records
from deepglo.tasks.project import Project

with prefect_session(Project.open(sys.argv[1])):
    from prefect import flow, runtime

    @flow(flow_run_name="night 2025-03-01")
    def hang():
        print(runtime.flow_run.id, flush=True)
        sys.stdin.readline()
        flush_records()
        print("flushed", flush=True)
        sys.stdin.readline()

    hang()
"""


@flow
def healthy():
    pass


def test_a_run_killed_with_nobody_watching_is_marked_crashed_and_alerts_once(prefect_server, webhook, tmp_path):
    folder = tmp_path / "{{ shop }}"
    folder.mkdir()
    (folder / "deepglo.toml").write_text('[sales]\nsource = "s.csv"\nkeys = ["sku"]\ndate = "day"\ndemand = "units"')
    project = Project.open(folder)
    for _restart in range(2):
        automation = watch_heartbeats(project, timedelta(seconds=10), notification_block(None))
    with prefect_session(project):
        finished = healthy(return_state=True).state_details.flow_run_id

    command = [sys.executable, "-c", HANGING_RUN, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        killed = run.stdout.readline().strip()
        print(file=run.stdin, flush=True)
        assert run.stdout.readline() == "flushed\n"
        run.kill()

    received = webhook.next_alert()
    assert received["subject"] == "[deepglo {{ shop }}] crash: night 2025-03-01 crashed"
    assert received["body"] == HEARTBEATS_STOPPED
    with get_client(sync_client=True) as client:
        eventually(lambda: client.read_flow_run(killed).state.is_crashed(), "the run to be marked")
        assert client.read_flow_run(finished).state.is_completed()
        client.delete_automation(automation)
    assert webhook.alerts() == []
