"""One real `deepglo serve`, as its API and Chromium see it. They share a file, so that it is started only once."""

import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import httpx
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from deepglo.deployments.server import prefect_session
from deepglo.deployments.server.announcement import running_serve
from tests.processes import DEEPGLO, ended, eventually, without_a_server
from tests.server import Webhook
from tests.serving import Serve
from tests.shop import Shop

expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def served(migrated_database, tmp_path_factory):
    """A new shop under `deepglo serve`, after its schedule has fired once while a backfill was stuck."""
    # A zone in which it is now another date than in UTC, and not about to be midnight.
    zone = "Etc/GMT-14" if datetime.now(UTC).hour >= 11 else "Etc/GMT+12"
    shop = Shop(tmp_path_factory.mktemp("served") / "shop", datetime.now(ZoneInfo(zone)).date() - timedelta(1)).open()
    shop.configure(calendar={"timezone": zone}, schedule={"cron": "* * * * *"})
    home = shop.project.prefect_home
    home.mkdir(parents=True)
    shutil.copy(migrated_database, home / "prefect.db")

    with Webhook() as webhook, Serve(shop, without_a_server() | {"DEEPGLO_ALERT_WEBHOOK": webhook.url}) as serve:
        address = eventually(lambda: serve.alive() and running_serve(home), "the server")
        with serve.connected(f"{address.url}/api", address.login):
            backfill = serve.start_run("backfill", start=str(shop.day(-2)), end=str(shop.day(-1)))
            stuck = serve.process_of(backfill)
            stuck.suspend()
            niceness = stuck.nice() - psutil.Process().nice()
            night = eventually(serve.first_scheduled_night, "the schedule to fire")
            serve.client.pause_deployment(night.deployment_id)
            night = serve.finished(night)
            stuck.resume()
            yield SimpleNamespace(
                shop=shop,
                zone=zone,
                serve=serve,
                address=address,
                webhook=webhook,
                night=night,
                backfill=backfill,
                backfill_niceness=niceness,
            )
        family = serve.family()
    assert serve.process.returncode == 0, "SIGTERM must stop serve cleanly"
    assert ended(family)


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


@pytest.fixture(scope="module")
def page(served):
    """Signed in. At the end, it must have contacted nothing but the server."""
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(base_url=served.address.url, viewport={"width": 1500, "height": 1100})
        page.set_default_timeout(120_000)
        elsewhere = []
        page.route(
            re.compile(rf"^(?!{re.escape(served.address.url)}/)https?:"),
            lambda route: (elsewhere.append(route.request.url), route.abort()),
        )
        page.goto("/")
        page.locator("input[type=password]").fill(served.address.login)
        page.keyboard.press("Enter")
        page.wait_for_url("**/dashboard*")
        yield page
        browser.close()
    assert elsewhere == []


def open_night(page, served):
    page.get_by_role("link", name="Runs", exact=True).first.click()
    page.get_by_role("link", name=f"nightly {served.shop.day(0)}").first.click()


def test_a_night_is_listed_by_its_date_and_its_graph_joins_the_real_stages(page, served):
    with page.expect_response("**/graph-v2*") as response:
        open_night(page, served)
    expect(page.locator("canvas")).to_be_visible()
    nodes = dict(response.value.json()["nodes"])
    edges = {(nodes[parent["id"]]["label"], node["label"]) for node in nodes.values() for parent in node["parents"]}
    assert edges >= {
        ("Ingest", "Validate"),
        ("Validate", "Commit"),
        ("Train TCN-MF for the gate", "Train hybrid for the gate"),
        ("Train hybrid for the gate", "Backtest"),
        ("Backtest", "Backtest report"),
        ("Check the model", "Promote"),
        ("Promote", "Roll and forecast"),
        ("Roll and forecast", "Check the forecast"),
        ("Report", "Publish"),
    }


def test_a_night_shows_training_progress_validation_the_gate_accuracy_and_a_chart(page, served):
    def show(description):
        page.get_by_role("link", name=description).first.click()

    day = served.shop.day(0)
    open_night(page, served)
    page.get_by_role("tab", name="Artifacts").click()
    show("Hybrid through")
    expect(page.get_by_text("Progress: 100%")).to_be_visible()
    for title, words in [
        (f"Validation of {day}", re.compile("pass", re.IGNORECASE)),
        ("Gate: ", "seasonal naive"),
        (f"Live accuracy through {day}", "can be scored yet"),
        (f"Forecast from {day}", "12 series total"),
    ]:
        page.go_back()
        show(title)
        expect(page.get_by_role("tabpanel").get_by_text(words).first).to_be_visible()
    chart = page.get_by_role("tabpanel").locator("img")
    expect(chart).to_have_js_property("complete", True)
    assert chart.evaluate("image => image.naturalWidth") > 300


def test_on_demand_flows_have_typed_forms(page, served):
    page.goto(f"/v2/deployments/deployment/{served.serve.deployment('backfill').id}/run")
    expect(page.get_by_role("textbox", name="project")).to_have_value(str(served.shop))
    expect(page.get_by_role("button", name="start")).to_have_text("Pick a date")
    expect(page.get_by_role("switch", name="restated")).not_to_be_checked()
    page.goto(f"/v2/deployments/deployment/{served.serve.deployment('backtest').id}/run")
    expect(page.get_by_role("spinbutton", name="windows")).to_be_editable()
