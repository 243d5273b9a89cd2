"""What whoever is on call sees in Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=120_000)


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
