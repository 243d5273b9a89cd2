"""The settings beside the layout: lines to leave out, how dates and numbers are written, weeks and covariates."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from deepglo.tasks.onboarding import names
from deepglo.tasks.onboarding.columns import DATE_STYLES, ENOUGH_ROWS, Column, Lines, agreement
from deepglo.tasks.settings.sources import SalesSettings
from deepglo.tasks.sources.cells import Marks, NumberStyle, ambiguous_spelling, find_marks, is_text
from deepglo.tasks.sources.dates import DateStyle, read_stamps
from deepglo.tasks.sources.rows import DATE, DEMAND, Kind, Mask
from deepglo.tasks.sources.sales import DistinctValues, matching

_STATUSES = 30
NEGATIVE = ["-*", "−*", "(*", "*-"]

_NAMES = {"start": r"start|begin|commenc|\bw/?c\b", "end": r"(?<![a-z])end|ende\b|weekend(ing|date)|\bw/?e\b"}


@dataclass(frozen=True)
class Question:
    """A setting that only the user can give."""

    doubt: str
    choices: tuple[str, ...]
    """The first stands in while the rest of the settings are worked out."""
    several: bool = False
    """Whether more than one may be chosen."""


def find_exclusions(
    lines: Lines, quantity: str | None, given: Mapping[str, list[str]]
) -> tuple[dict[str, list[str]], Mask]:
    """The setting `exclude` for voided, cancelled and test lines, and the lines that it keeps."""
    exclude: dict[str, list[str]] = {}
    kept = np.ones(len(lines.days), dtype=bool)
    is_return = matching(lines.columns[quantity].text, NEGATIVE) if quantity else ~kept
    has_parts = any(map(_links_parts, lines.columns.values()))
    for name, column in lines.columns.items():
        values = [] if name == quantity else _no_sales(column)
        if quantity and _is_type(column) and (heading := _order_totals(column, lines.columns[quantity], lines)):
            values.append(heading)
        rows = {value: matching(column.text, [value]) for value in values}
        # A line that takes a sale back by a negative quantity is netted against it. What most lines are is asked.
        values = [value for value, own in rows.items() if 2 * np.sum(own & is_return) <= own.sum() <= len(own) / 2]
        if values := list(dict.fromkeys([*values, *_parents(column) * has_parts, *given.get(name, ())])):
            exclude[name], kept = values, kept & ~matching(column.text, values)
    for column in lines.columns.values() if quantity else ():
        # Some systems give a refund's sign to its amount alone.
        if names.TURNOVER(column.name) and not names.is_not_demand(column.name) and column.holds_numbers:
            negative = matching(column.text, NEGATIVE) & kept
            # A discount is negative too, but never positive.
            is_the_lines_value = np.mean(column.first_numbers > 0) > 0.5 and not lines.is_of_the_order(column)
            if negative.sum() >= 3 and is_the_lines_value and not (negative & is_return).any():
                signs = [sign for sign in NEGATIVE if matching(column.text, [sign]).any()]
                exclude[column.name], kept = [*exclude.get(column.name, []), *signs], kept & ~negative
    return exclude, kept


def doubtful_lines(column: Column, sold: Lines, keys: list[str], *, has_parents: bool) -> tuple[str, list[str]]:
    """Why some of the lines that count may be no sales, and the values that they have in this column."""
    name, values = column.name, [str(value) for value in column.values.index[: _STATUSES + 1]]
    if _links_parts(column) and not has_parents:
        return "parts that repeat the units of their parent's line", ["*"]
    if _parents(column):
        return "parents whose parts have lines of their own", _parents(column)
    if most := [value for value in _no_sales(column) if matching(column.text, [value]).mean() > 0.5]:
        return "no sales, although they are most of the lines", most
    unknown = [value for value in values if not names.SALE.exactly(value) and not names.WAY_OF_SELLING.exactly(value)]
    are_codes = names.BARE_TYPE.exactly(name) and all(re.fullmatch(r"[A-Z\d]{1,4}|\w\w?", value) for value in values)
    if _is_type(column) and (are_codes or names.BOOKING_TYPE(name) or any(map(names.SALE.exactly, values))):
        series = sold.by_day(sold.columns[key] for key in keys if key != name and key in sold.columns) - sold.days
        # A type that never changes within a series describes the product or the store.
        if len(column.text.categories) > 1 and agreement(series, column.hashes) != 1:
            return "returns, credit notes or other lines that are no sales", sorted(unknown)
    return "", []


def _links_parts(column: Column) -> bool:
    return names.PARENT_LINK.exactly(column.name) and 0 < matching(column.text, ["*"]).mean() < 1


def _parents(column: Column) -> list[str]:
    has_parts = _is_type(column) and any(map(names.PART_LINE.exactly, column.values.index))
    return sorted(filter(names.PARENT_LINE.exactly, column.values.index)) if has_parts else []


def shown(text: str) -> str:
    """On one line, and with nothing that a terminal would act on."""
    return "".join(letter if letter.isprintable() else " " for letter in text[:60])


def _is_type(column: Column) -> bool:
    is_named = (names.STATUS(column.name) or names.BOOKING_TYPE(column.name)) and not names.ITEM.exactly(column.name)
    return is_named and len(column.values) <= _STATUSES


def _order_totals(types: Column, quantity: Column, lines: Lines) -> str | None:
    """The type of line that repeats the units of the others, as where each receipt has a line above its products'."""
    units = np.nan_to_num(quantity.first_numbers)
    kinds, days = np.asarray(types.text[: len(units)]), lines.days[: len(units)]
    table = pd.DataFrame({"units": units, "kind": kinds, "day": days})[units != 0]
    by_day = table.pivot_table("units", "day", "kind", "sum", fill_value=0)
    sizes = table["kind"].value_counts()
    for kind in (kind for kind in sizes.index if kind and 2 * sizes[kind] < len(table) and len(table) >= ENOUGH_ROWS):
        # The sample may end within a day.
        differing = ~np.isclose(2 * by_day[kind], by_day.sum(axis=1))
        if differing.sum() <= 0.1 * len(by_day):
            return str(kind)
    return None


def _no_sales(column: Column) -> list[str]:
    name, values = column.name, [str(value) for value in column.values.index]
    is_measure = names.QUANTITY(name) or names.TURNOVER(name) or names.PRICE(name)
    is_refund = names.REFUNDED.exactly(name) or (names.RETURNED.exactly(name) and not column.holds_numbers)
    if (names.VOID(name) and not is_measure) or (is_refund and column.holds_flags):
        if column.holds_flags:
            # Today's export may have none.
            return [value for value in values if NumberStyle(flags=True).parse(value) == 1] or ["true", "yes", "y", "1"]
        if not values:
            return ["*"] * (names.DATE(name) or names.words(name)[-1] in ("at", "on", "reason"))
        dated = [value for value in values if not value.startswith("0000")]
        if dated == values and matching(column.text, ["*"]).mean() < 0.5:
            return ["*"]
        if dated != values and len(values) <= _STATUSES:
            return dated
    if column.holds_numbers or column.holds_dates:
        return []
    found = []
    if len(values) <= _STATUSES and not names.ITEM.exactly(name):
        is_status = (names.STATUS(name) or names.BOOKING_TYPE(name)) and not names.ITEM(name)
        has_sales = names.STATUS(name) and any(map(names.SALE.exactly, values))
        for value in values:
            is_no_sale = names.NO_SALE.exactly(value) and (is_status or names.VOIDED(value))
            found += [value] * (is_no_sale or (has_sales and names.OTHER_BUSINESS(value) and not names.SALE(value)))
    marks = (mark for value in values[:100_000] if (mark := names.VOID_MARK.search(value)))
    patterns = {"*" * (mark.start() > 0) + mark[0] + "*" * (mark.end() < len(mark.string)) for mark in marks}
    return found + sorted(patterns)


def date_spelling(dates: Column) -> dict[str, object]:
    if not is_text(dates.cells):
        return {}
    values = pa.array(dates.values.index, pa.string())
    if not np.isnat(read_stamps(values, DateStyle()).written).any():
        return {}
    readings = {style: read_stamps(values, style).written for style in (DateStyle(), *DATE_STYLES)}
    rows_read = {style: int(dates.values[~np.isnat(days)].sum()) for style, days in readings.items()}
    best = [style for style, count in rows_read.items() if count == max(rows_read.values())]
    # A few stray spellings among ISO dates are typing errors, and say nothing certain about their order.
    if rows_read[DateStyle()] >= 0.9 * rows_read[best[0]]:
        return {}
    if best[0].format:
        return {"date_format": best[0].format}
    span = {style: np.nanmax(readings[style]) - np.nanmin(readings[style]) for style in best}
    # 31/01/24 could be 24 January 2031, but then a month of sales would span thirty years.
    year_first = DateStyle("year-first")
    if year_first in best and len(best) > 1 and len(set(span.values())) > 1:
        shortest = min(span[style] for style in best if style != year_first)
        best = [year_first] if span[year_first] < shortest else [style for style in best if style != year_first]
    if len(best) == 1:
        return {"date_order": best[0].order}
    example = next(value for value, day in zip(dates.values.index, readings[best[0]], strict=True) if not np.isnat(day))
    doubt = f'dates such as "{example}" can be read in more than one order, and none of them settles it'
    return {"date_order": Question(doubt, tuple(str(style.order) for style in best))}


def business_timezone(dates: Column) -> Question | None:
    """Timestamps in UTC say nothing of where the day ends."""
    stamps = read_stamps(dates.cells, DateStyle("day-first"))
    has_times = (stamps.written > stamps.written.astype("datetime64[D]")).any()
    if has_times and (stamps.offset == 0).any() and not (np.abs(stamps.offset) > 0).any():
        doubt = f"`{dates.name}` is in UTC, so the business's own time zone decides which day a sale falls on"
        return Question(doubt, ("UTC", "Europe/Berlin", "America/New_York"))
    return None


def number_spelling(used: list[pa.Array], others: list[pa.Array]) -> dict[str, object]:
    """`used` are the columns that will be read, and `others` the further ones that hold numbers."""
    marks = find_marks(used)
    usual = ambiguous_spelling(marks.ambiguous) if marks.ambiguous else None
    return {"decimal": _decimal_mark(marks, others), "ambiguous_numbers": usual}


def marks_clash(amounts: list[pa.Array], other: pa.Array) -> bool:
    own, its = (_decimal_mark(find_marks(columns), []) for columns in (amounts, [other]))
    return (own, its) in ((".", ","), (",", "."))


def _decimal_mark(marks: Marks, others: list[pa.Array]) -> str | Question | None:
    """None if no number is written with a mark. The other columns count only if those in use leave it open."""
    needing = marks.needing if any(marks.needing.values()) else find_marks(others).needing
    if any(needing.values()):
        return "," if needing[","] >= needing["."] else "."
    if marks.ambiguous:
        return Question(f'"{marks.ambiguous}" could have a decimal mark or a thousands separator', (".", ","))
    return None


def find_weeks(days_with_sales: "pd.Series[pd.Timestamp]", date_column: str) -> tuple[str, int] | tuple[None, None]:
    """`week_label` and a week's first weekday, if all fall on one weekday, mostly a week apart."""
    days = pd.DatetimeIndex(days_with_sales.dropna().unique()).sort_values()
    gaps = np.diff(days.to_numpy("datetime64[D]")).astype(int)
    if len(gaps) < 3 or (gaps % 7).any() or np.median(gaps) >= 28:
        return None, None
    weekday = days[0].day_of_week
    named = (label for label, words in _NAMES.items() if re.search(words, date_column.lower()))
    label = next(named, "start" if weekday == 0 else "end")
    return label, (weekday + (label == "end")) % 7


def find_kinds(columns: list[Column]) -> dict[str, Kind]:
    """Text is of use only where it names something planned, such as a holiday."""
    kinds: dict[str, Kind] = {}
    for column in columns:
        evidence = DistinctValues()
        evidence.add(column.cells)
        if evidence.kind == "number" or (evidence.kind and names.PLANNED(column.name)):
            kinds[column.name] = evidence.kind
    return kinds


def place_covariates(
    table: pd.DataFrame, sales: SalesSettings, kinds: dict[str, Kind], columns: dict[str, Column]
) -> tuple[dict[str, object], list[str]]:
    """The settings for the covariates, and those that are filled only on days with a sale."""
    observed = [name for name in kinds if names.OBSERVED(name) or names.STOCKOUT(name)]
    flags = [name for name in kinds if kinds[name] == "number" and columns[name].holds_flags]
    opening = next(filter(names.OPEN.exactly, flags), None)
    # A blank on a closed day tells no more than the closure does, which is known ahead.
    trading = table[table[opening] != 0] if opening else table
    unsold_days = _days_without_sales(table, trading, sales)
    telling = [name for name in kinds if name not in observed and _gives_sales_away(trading, name, unsold_days)]
    if opening in telling and len(trading) < len(table):
        telling.remove(opening)
    known = [name for name in kinds if name not in observed and name not in telling]
    past = [name for name in kinds if name not in known and kinds[name] == "number"]
    numbers = [name for name in known if kinds[name] == "number"]
    prices = list(filter(names.PRICE.exactly, numbers))
    settings: dict[str, object] = {
        "known": known or None,
        "past": past or None,
        "text": [name for name in known if kinds[name] == "text"] or None,
        "price": prices[0] if len(prices) == 1 else None,
        "open": opening if opening in known else None,
        "listed": next((name for name in flags if name in known and names.LISTED.exactly(name)), None),
        "stockout": next(filter(names.STOCKOUT.exactly, flags), None),
    }
    return settings, telling


def _days_without_sales(table: pd.DataFrame, trading: pd.DataFrame, sales: SalesSettings) -> int:
    """Rows of zero, or in a source that leaves those out, the days on which a series has no row and its store has."""
    zeros = int((trading[DEMAND] == 0).sum())
    if zeros >= 0.02 * len(table):
        return zeros
    days = table[[*sales.keys, DATE]].dropna().drop_duplicates()
    dates = days.groupby(sales.store)[DATE] if sales.store else days[DATE]
    series = days.assign(**{DATE: dates.rank(method="dense")}).groupby(list(sales.keys))[DATE]
    return zeros + int((series.max() - series.min() + 1 - series.size()).sum())


def _gives_sales_away(table: pd.DataFrame, name: str, unsold_days: int) -> bool:
    if unsold_days < max(3, 0.02 * len(table)):
        return False
    filled = table[name].notna().to_numpy()
    if names.PRICE(name) or names.DISCOUNT(name):
        filled = filled & (table[name] != 0).to_numpy()
    demand = table[DEMAND].to_numpy()
    with_sale = np.count_nonzero(filled & (demand > 0)) / (np.count_nonzero(demand > 0) or 1)
    return bool(np.sum(filled & (demand == 0)) / unsold_days < 0.1 * with_sale)
