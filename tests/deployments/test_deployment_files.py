import os
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest
from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.workers.process import ProcessWorker

from deepglo.tasks.settings.schedule import ScheduleSettings
from tests.processes import DEEPGLO

FILES = files("deepglo.deployments")


def test_a_process_worker_runs_a_night_from_prefect_yaml(shop):
    shop.deliver(1)
    shutil.copy(FILES / "prefect.yaml", shop.root)
    settings = {"DEEPGLO_PROJECT": str(shop), "DEEPGLO_NAME": "pooled", "DEEPGLO_TIMEZONE": "Europe/Berlin"}

    def prefect(*arguments):
        command = [Path(sys.executable).with_name("prefect"), *arguments]
        done = subprocess.run(command, cwd=shop.root, env=os.environ | settings, capture_output=True, timeout=400)
        assert done.returncode == 0, done.stdout + done.stderr

    with get_client(sync_client=True) as client:
        template = ProcessWorker.get_default_base_job_template()
        client.create_work_pool(WorkPoolCreate(name="deepglo", type="process", base_job_template=template))
        prefect("--no-prompt", "deploy", "--all")
        nightly, *_ = [
            client.read_deployment_by_name(f"{flow}/pooled") for flow in ("nightly", "train", "backtest", "backfill")
        ]
        [schedule] = [one.schedule for one in nightly.schedules]
        assert (schedule.cron, schedule.timezone) == (ScheduleSettings().cron, "Europe/Berlin")

        client.delete_deployment_schedule(nightly.id, nightly.schedules[0].id)
        run = client.create_flow_run_from_deployment(nightly.id)
        prefect("worker", "start", "--pool", "deepglo", "--run-once")
        assert client.read_flow_run(run.id).state.is_completed()
    assert shop.origins() == {0: ["night"], 1: ["night"]}


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    unit = tmp_path / "deepglo.service"
    unit.write_text((FILES / unit.name).read_text().replace("/opt/deepglo/bin/deepglo", DEEPGLO))
    verdict = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert verdict.returncode == 0, verdict.stderr
    assert unit.name not in verdict.stderr
