"""Runs of a deployment, made on the real server and run in this process, under a clock that the test sets."""

import uuid
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pandas as pd
import pytest
from prefect import get_client
from prefect.flow_engine import run_flow
from prefect.states import Scheduled

from deepglo.flows import intake
from deepglo.flows.nightly import nightly
from deepglo.tasks import business_dates
from deepglo.tasks.errors import Refused
from deepglo.tasks.forecasts.published import Published
from tests.shop import both_steps

ZONE = "Pacific/Auckland"
pytestmark = both_steps


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = None

        def on_sleep(self):
            pass

    def sleep(seconds):
        clock.now += timedelta(seconds=seconds)
        clock.on_sleep()

    clock = Clock()
    monkeypatch.setattr(business_dates, "now", lambda: clock.now)
    monkeypatch.setattr(intake, "sleep", sleep)
    return clock


@pytest.fixture
def shop(shop):
    shop.configure(calendar={"timezone": ZONE}, schedule={"wait_minutes": 25, "poll_minutes": 15})
    return shop


def due(shop, number):
    """When the night for a day's sales is scheduled. In UTC, that is still the day itself."""
    return datetime.combine(shop.day(number + 1), time(2), ZoneInfo(ZONE)).astimezone(UTC)


def run_scheduled(shop, scheduled):
    parameters = {"project": str(shop)}
    with get_client(sync_client=True) as client:
        deployment = client.create_deployment(client.create_flow(nightly), name=uuid.uuid4().hex)
        run = client.create_flow_run_from_deployment(
            deployment, parameters=parameters, state=Scheduled(scheduled_time=scheduled)
        )
        state = run_flow(nightly, flow_run=run, parameters=parameters, return_type="state")
        return client.read_flow_run(run.id).name, state


def test_after_an_outage_the_newest_date_comes_first_and_the_gap_equals_the_nights_it_missed(shop, clock):
    shop.deliver(1, 2, 3, 4)
    clock.now = due(shop, 3) + timedelta(hours=5)
    name, state = run_scheduled(shop, due(shop, 1))
    assert (name, state.name) == (f"nightly {shop.day(1)}", "Completed")
    assert shop.origins() == {0: ["night"], 1: ["backfill"], 2: ["backfill"], 3: ["night"]}
    published = {number: Published(shop.project).current(shop.day(number)).published for number in (1, 2, 3)}
    assert min(published, key=published.get) == 3
    assert set(shop.daily().as_of) == {shop.day(3)}

    assert run_scheduled(shop, due(shop, 2))[1].is_completed()
    assert shop.origins() == {0: ["night"], 1: ["backfill"], 2: ["backfill"], 3: ["night"]}

    overdue = shop.daily(1)
    clock.now = due(shop, 1)
    run_scheduled(shop, due(shop, 1))
    assert shop.origins()[1] == ["backfill", "night"]
    pd.testing.assert_frame_equal(shop.daily(1), overdue, check_exact=True)


def test_an_overdue_run_publishes_what_it_can_when_the_newest_sales_are_missing(shop, clock, webhook):
    shop.deliver(1, 2)
    clock.now = due(shop, 3) + timedelta(hours=5)
    assert run_scheduled(shop, due(shop, 1))[1].is_completed()
    assert shop.origins() == {0: ["night"], 1: ["backfill"], 2: ["night"]}
    assert [alert["subject"].partition("] ")[2] for alert in webhook.alerts()] == [
        f"refusal: {shop.day(3)} has no forecast"
    ]


def test_late_sales_are_waited_for(shop, clock, webhook):
    clock.now, clock.on_sleep = due(shop, 1), lambda: shop.deliver(1)
    assert run_scheduled(shop, due(shop, 1))[1].is_completed()
    assert clock.now == due(shop, 1) + timedelta(minutes=15)
    assert set(shop.daily().as_of) == {shop.day(1)}
    assert not webhook.alerts()


def test_the_wait_ends_at_the_deadline_and_the_refused_date_blocks_no_later_one(shop, clock):
    clock.now = due(shop, 1)
    with pytest.raises(Refused, match=str(shop.day(1))):
        run_scheduled(shop, due(shop, 1))[1].result()
    assert clock.now == due(shop, 1) + timedelta(minutes=25)
    assert shop.origins() == {0: ["night"]}

    shop.deliver(1, 2)
    clock.now = due(shop, 2)
    assert run_scheduled(shop, due(shop, 2))[1].is_completed()
    assert shop.origins() == {0: ["night"], 1: ["backfill"], 2: ["night"]}


def test_a_run_asked_for_there_and_then_takes_the_last_day_of_sales(shop):
    shop.deliver(1)
    assert run_scheduled(shop, datetime.now(UTC))[0] == f"nightly {shop.day(1)}"
