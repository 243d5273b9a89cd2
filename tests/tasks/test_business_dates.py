from datetime import UTC, date, datetime, timedelta
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

import pytest

from deepglo.tasks.business_dates import Timetable
from deepglo.tasks.store.grid import Grid, day_of

BERLIN = Timetable("30 2 * * *", ZoneInfo("Europe/Berlin"))


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("zone", "as_of"),
    [("Pacific/Auckland", date(2025, 3, 1)), ("UTC", date(2025, 2, 28)), ("Pacific/Pago_Pago", date(2025, 2, 28))],
)
def test_the_business_date_is_the_day_before_the_scheduled_date_in_the_zone(zone, as_of):
    assert Timetable("0 2 * * *", ZoneInfo(zone)).due(utc("2025-03-01 13:00")).as_of == as_of


def test_both_firings_as_the_clocks_go_back_have_one_business_date():
    assert {BERLIN.due(utc(f"2025-10-26 {hour}:30")).as_of for hour in ("00", "01")} == {date(2025, 10, 25)}


@pytest.mark.parametrize("cron", ["30 2 * * *", "0 0 * * *", "59 23 * * *", "*/20 * * * *"])
@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Santiago", "Asia/Kolkata"])
def test_a_daily_schedule_has_each_date_of_a_year_once(cron, zone):
    dates = [due.as_of for due in islice(Timetable(cron, ZoneInfo(zone)).back_from(utc("2026-01-05 12:00")), 370)]
    assert {newer - older for newer, older in pairwise(dates)} == {timedelta(1)}


def test_a_run_that_starts_the_same_day_has_only_its_own_date():
    for now in ("2025-03-01 01:29:55", "2025-03-01 01:30", "2025-03-02 01:29"):
        assert [due.as_of for due in BERLIN.to_try(utc("2025-03-01 01:30"), utc(now))] == [date(2025, 2, 28)]


def test_an_overdue_run_tries_the_newest_date_first_and_keeps_its_own():
    tries = BERLIN.to_try(utc("2025-03-01 01:30"), utc("2025-03-09 01:30"))
    assert [due.as_of for due in tries] == [date(2025, 3, 8), date(2025, 3, 7), date(2025, 2, 28)]
    assert tries[0].at == utc("2025-03-09 01:30")


def test_days_off_the_schedule_are_not_a_gap():
    weekdays = Timetable("0 2 * * 1-5", ZoneInfo("UTC"))
    assert weekdays.between(date(2025, 3, 5), date(2025, 3, 11)) == [date(2025, 3, day) for day in (10, 9, 6)]


@pytest.mark.parametrize(("label", "lead"), [(date(2020, 12, 28), 0), (date(2021, 1, 3), 6)], ids=["start", "end"])
@pytest.mark.parametrize(("cron", "first_due"), [("0 2 * * *", 4), ("0 2 * * 1", 4), ("0 2 * * 3", 6)])
def test_a_week_is_due_from_the_first_night_after_its_end_until_the_next_week_is(label, lead, cron, first_due):
    """The week is the 53rd of 2020."""
    timetable = Timetable(cron, ZoneInfo("UTC"), Grid(days=7, origin=day_of(label), lead=lead))
    newest = [next(timetable.back_from(utc(f"2021-01-{first_due + day:02} 12:00"))).as_of for day in range(-1, 8)]
    assert newest == [label - timedelta(7), *[label] * 7, label + timedelta(7)]
    assert timetable.between(label - timedelta(21), label) == [label - timedelta(7), label - timedelta(14)]
