"""The built-in checks that a single row can fail."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from typing import Literal

import numpy as np
import pandas as pd

from deepglo.tasks.settings import Settings
from deepglo.tasks.sources.rows import DATE, DEMAND
from deepglo.tasks.store.grid import DAY, date_of, day_of, days_of
from deepglo.tasks.validation.report import Level
from deepglo.tasks.validation.suites import Spec, expect
from deepglo_core.data.panel import Flags

LARGEST_NUMBER = 1e18
YEARS_AHEAD = 10
_FUTURE = "__future"
DATE_FIX = "Correct the date, or pass `--accept date_span` to go on without these rows."


@dataclass(frozen=True)
class RowCheck:
    spec: Spec
    check: str
    level: Level
    column: str
    """The column of the lines that is at fault."""
    effect: Literal["drop", "unknown", "gap", "blank", "keep"]
    expected: str
    fix: str


def row_checks(settings: Settings, today: date) -> Iterator[RowCheck]:
    sales, years = settings.sales, settings.validation.max_years
    for key in sales.keys:
        filled = expect("column_values_to_not_be_null", column=key)
        yield RowCheck(filled, "keys", "quarantine", key, "drop", "an id", "Fill it in.")
    dated = expect("column_values_to_not_be_null", column=DAY)
    yield RowCheck(dated, "dates", "quarantine", DATE, "drop", "a date", "Fill it in.")
    first, last = day_of(today) - 365 * years, day_of(today) + 365 * YEARS_AHEAD
    span = f"a date from {date_of(first)} to {date_of(last)}"
    yield RowCheck(_between(DAY, first, last), "date_span", "refuse", DATE, "drop", span, DATE_FIX)
    past = expect("column_values_to_be_null", column=_FUTURE)
    fix = f"It is dated after today, {today}. Correct the date, or leave the demand blank in a planned row."
    yield RowCheck(past, "future_sales", "quarantine", DEMAND, "blank", "no sale", fix)
    fix = "Returns are netted within their day, and a day is never below 0."
    yield RowCheck(_between(DEMAND, 0, None), "returns", "note", DEMAND, "keep", "", fix)
    sane = _between(DEMAND, -LARGEST_NUMBER, LARGEST_NUMBER)
    yield RowCheck(sane, "range", "quarantine", DEMAND, "unknown", "a quantity below 1e18", "Correct it.")
    for column, expected, most in [
        (sales.price, "a price of 0 or more", None),
        (sales.stockout, "0 or more", None),
        (sales.open, "0 or 1", 1),
        (sales.listed, "0 or 1", 1),
    ]:
        if column:
            yield RowCheck(_between(column, 0, most), "range", "quarantine", column, "gap", expected, "Correct it.")


def checked_columns(lines: pd.DataFrame, settings: Settings, today: date) -> pd.DataFrame:
    """The lines as the built-in suite sees them. Days are numbers, which it compares far faster than dates."""
    sales = settings.sales
    days = np.where(lines[DATE].isna(), np.nan, days_of(lines[DATE]))
    roles = filter(None, (DEMAND, sales.price, sales.stockout, sales.open, sales.listed))
    numbers = {column: _blanked(lines[column], np.isinf(lines[column].to_numpy())) for column in roles}
    ahead = (days > day_of(today)) & (days <= day_of(today) + 365 * YEARS_AHEAD)
    future = np.where(ahead & (numbers[DEMAND].to_numpy() != 0), numbers[DEMAND], np.nan)
    keys = {key: _blanked(lines[key], (lines[key] == "").to_numpy()) for key in sales.keys}
    return pd.DataFrame({**keys, DAY: days, _FUTURE: future, **numbers}, copy=False)


def _blanked(values: "pd.Series[float]", blank: Flags) -> "pd.Series[float]":
    return values.mask(blank) if blank.any() else values


def _between(column: str, least: float, most: float | None) -> Spec:
    return expect("column_values_to_be_between", column=column, min_value=least, max_value=most)
