import asyncio
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from pydantic import ValidationError

from deepglo.tasks.settings.schedule import AlertSettings, ScheduleSettings


@pytest.mark.parametrize("setting", ["cron", "train_cron"])
@pytest.mark.parametrize("cron", ["", "daily", "0 2 * *", "0 0 2 * * *", "0 25 * * *", "0 2 31 2 *", "0 2 * * noday"])
def test_a_cron_that_is_malformed_or_never_fires_is_refused_with_an_example(setting, cron):
    with pytest.raises(ValidationError, match=r'as in "0 2 \* \* \*"'):
        ScheduleSettings(**{setting: cron})


@pytest.mark.parametrize("cron", ["0 2 * * *", "30 4 * * MON-FRI", "*/15 1-3 * * 0,7", "0 4 1 * *"])
def test_prefect_takes_the_crons_that_the_settings_take(cron):
    from prefect.client.schemas.schedules import CronSchedule

    assert CronSchedule(cron=ScheduleSettings(cron=cron).cron).cron == cron


def test_the_deadline_counts_from_the_scheduled_time():
    scheduled = datetime(2025, 3, 1, 2, tzinfo=UTC)
    assert ScheduleSettings(wait_minutes=90).deadline(scheduled) == datetime(2025, 3, 1, 3, 30, tzinfo=UTC)


def test_a_night_cannot_wait_into_the_next():
    with pytest.raises(ValidationError, match="wait_minutes"):
        ScheduleSettings(wait_minutes=24 * 60)


def test_a_url_given_as_a_block_is_refused_and_not_repeated():
    with pytest.raises(ValidationError, match="DEEPGLO_ALERT_WEBHOOK") as refusal:
        AlertSettings(block="https://chat.example/hooks/secret-token")
    assert "secret-token" not in str(refusal.value)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York", "Australia/Sydney", "America/Santiago"])
def test_the_default_cron_fires_on_every_date_of_a_year_with_clock_changes(zone):
    from prefect.server.schemas.schedules import CronSchedule

    schedule = CronSchedule(cron=ScheduleSettings().cron, timezone=zone)
    start = datetime(2025, 1, 1, tzinfo=ZoneInfo(zone))
    fired = asyncio.run(schedule.get_dates(n=400, start=start, end=start.replace(year=2026)))
    assert len({moment.astimezone(ZoneInfo(zone)).date() for moment in fired}) == 365
