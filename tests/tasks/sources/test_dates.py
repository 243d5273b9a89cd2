from datetime import date

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deepglo.tasks.sources.dates import DateStyle, read_stamps
from deepglo_core.errors import DataError
from tests.reading import read_csv


def parse(value, order=None, format=None):
    stamps = read_stamps(pa.array([value]), DateStyle(order, format))
    return None if stamps.unreadable[0] else str(np.datetime_as_string(stamps.written[stamps.codes[0]], "m"))


@pytest.mark.parametrize(
    "value",
    [
        *("2024-09-03", "2024/9/3", "20240903", 20240903, "03.09.2024", "3 Sep 2024", "03-SEP-24", "3 Sept 2024"),
        *("September 3rd, 2024", "Tue, 3 Sep 2024", "2024年9月3日", "45538", 45538.0, date(2024, 9, 3)),
        *("3. September 2024", "3 sept. 2024", "3 de septiembre de 2024", "03-set-24"),
    ],
)
def test_spellings_with_one_meaning_need_no_setting(value):
    assert parse(value) == "2024-09-03T00:00"


@pytest.mark.parametrize(
    ("text", "clock"),
    [("T13:05:59.123", "13:05"), (" 1:05 PM", "13:05"), (" 12:05:00 am", "00:05"), (", 8:26", "08:26")],
)
def test_times_are_read_beside_the_date(text, clock):
    assert parse(f"2024-09-03{text}") == f"2024-09-03T{clock}"


@pytest.mark.parametrize(
    "text",
    ["01/02/2024", "13/02/2024", "2024-02-30", "2024-01", "2024", "7", "2024-01-01 25:00", "2024-01-01?", "today"],
)
def test_nothing_is_guessed(text):
    assert parse(text) is None


@pytest.mark.parametrize(("text", "month"), [("1. Mär 2024", 3), ("1 mrt 2024", 3), ("1er août 2024", 8)])
def test_months_are_read_in_other_languages(text, month):
    assert parse(text) == f"2024-{month:02}-01T00:00"


@pytest.mark.parametrize("text", ["1 jui 2024", "1 lipca 2024"])
def test_a_month_that_is_unknown_or_could_be_two_is_reported_with_the_languages(text):
    assert parse(text) is None
    assert "English" in DateStyle().expected(text)


def test_a_column_headed_by_an_unknown_month_is_refused_rather_than_left_out(tmp_path):
    with pytest.raises(DataError, match="1 lipca 2024"):
        read_csv(tmp_path, "sku,30 Jun 2024,1 lipca 2024\nA,1,2\n", dates_as_columns=True)


def test_a_date_in_the_other_order_is_unreadable_and_never_swapped():
    assert parse("01/13/2024", "day-first") is None
    assert "date_order" in DateStyle("day-first").expected("01/13/2024")


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.dates(date(1990, 1, 1), date(2060, 1, 1)), st.sampled_from("/-."), st.sampled_from(["%Y", "%y"]))
def test_a_date_is_read_back_in_the_order_that_the_settings_give(day, mark, year):
    for order, parts in [("day-first", ["%d", "%m", year]), ("month-first", ["%m", "%d", year])]:
        assert parse(day.strftime(mark.join(parts)), order) == f"{day}T00:00"
        assert parse(str(day), order) == f"{day}T00:00"


@pytest.mark.parametrize(
    ("text", "format", "day"),
    [("2026-W53", "%G-W%V", "2026-12-28"), ("2024-02", "%Y-%m", "2024-02-01"), ("03092024", "%d%m%Y", "2024-09-03")],
)
def test_a_format_reads_any_other_spelling(text, format, day):
    assert parse(text, format=format) == f"{day}T00:00"
