import os
import subprocess
import sys
from datetime import timedelta
from zoneinfo import ZoneInfo

import httpx

from deepglo.deployments.server import prefect_session
from tests.processes import DEEPGLO, ended, without_a_server
from tests.serving import Serve


def test_a_scheduled_night_publishes_the_day_before_it_in_the_business_zone(served):
    shop, night = served.shop, served.night
    assert night.state.is_completed(), night.state.message
    assert night.expected_start_time.astimezone(ZoneInfo(served.zone)).date() - timedelta(1) == shop.day(0)
    assert night.name == f"nightly {shop.day(0)}"
    assert shop.origins()[0] == ["night"]
    assert set(shop.daily().as_of) == {shop.day(0)}


def test_a_backfill_started_through_the_api_publishes_and_yields_to_the_night(served):
    backfill = served.serve.finished(served.backfill)
    assert backfill.state.is_completed(), backfill.state.message
    assert backfill.created < served.night.end_time < backfill.end_time
    assert served.backfill_niceness > 0 or sys.platform != "linux"
    assert served.shop.origins() == {-2: ["backfill"], -1: ["backfill"], 0: ["night"]}
    assert set(served.shop.daily().as_of) == {served.shop.day(0)}


def test_a_run_whose_process_is_killed_is_marked_crashed_and_alerts_once(served):
    run = served.serve.start_run("backtest")
    served.serve.process_of(run).kill()
    assert served.serve.finished(run).state.is_crashed()
    assert served.webhook.next_alert()["subject"] == f"[deepglo shop] crash: {run.name} crashed"
    assert served.webhook.alerts() == []


def test_the_server_is_on_loopback_and_shuts_out_strangers_and_other_sites(served):
    sockets = [socket for process in served.serve.family() for socket in process.net_connections()]
    assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}
    with httpx.Client(base_url=f"{served.address.url}/api", trust_env=False) as web:
        login = ("deepglo", served.address.password)
        assert web.get("/admin/version").status_code == 401
        assert web.get("/admin/version", auth=login).status_code == 200
        assert web.post("/flows/filter", auth=login).json() == {"detail": "Missing CSRF token."}
        foreign = web.get("/admin/version", auth=login, headers={"Origin": "http://other.example"})
        assert "access-control-allow-origin" not in foreign.headers


def test_no_secret_reaches_the_output_or_the_runs_logs(served):
    logs = served.serve.client.read_logs()
    said = served.serve.log.read_text() + "".join(log.message for log in logs)
    assert logs
    assert served.address.url in said
    assert served.address.password not in said
    assert "secret-token" not in said


def test_a_command_joins_the_projects_serve(served, monkeypatch):
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    with prefect_session(served.shop.project):
        from prefect import get_client

        with get_client(sync_client=True) as client:
            assert client.read_flow_run(served.night.id).name == served.night.name


def test_a_second_serve_for_one_project_is_refused(served):
    command = [DEEPGLO, "serve", "--port", "0", "--project", str(served.shop)]
    second = subprocess.run(command, env=without_a_server(), capture_output=True, text=True, timeout=120)
    assert second.returncode == 1
    assert "already running" in second.stderr


def test_a_joined_serve_resumes_its_night_after_a_kill_and_stops_whole_if_a_part_dies(shop, prefect_server, webhook):
    shop.deliver(1)
    shop.configure(schedule={"cron": "0 2 29 2 *", "train_cron": "0 4 29 2 *"}, alerts={"block": "custom-webhook/gone"})
    api, login = f"{prefect_server.url}/api", prefect_server.login

    with Serve(shop, dict(os.environ)) as serve, serve.connected(api, login), shop.project.lock():
        assert [one.schedule.cron for one in serve.deployment("train").schedules] == ["0 4 29 2 *"]
        night = serve.reaches(serve.start_run("nightly"), lambda state: state.is_running())
        family = serve.family()
        serve.process.kill()
        assert ended(family)
        assert not serve.deployment("nightly").paused
    assert shop.origins() == {0: ["night"]}

    assert "Nobody will be alerted. [alerts] block" in serve.log.read_text()

    del shop.settings["schedule"]["train_cron"], shop.settings["alerts"]
    shop.configure()
    with Serve(shop, dict(os.environ)) as serve, serve.connected(api, login):
        serve.reaches(night, lambda state: state.is_completed())
        assert serve.deployment("train").schedules == []
        assert webhook.alerts() == []

        family = serve.family()
        family[0].kill()
        assert serve.process.wait(120) == 1
        assert ended(family)
        assert [alert["subject"] for alert in webhook.alerts()] == ["[deepglo shop] crash: deepglo serve stopped"]
    assert shop.origins() == {0: ["night"], 1: ["night"]}
    assert "Traceback" not in serve.log.read_text()
