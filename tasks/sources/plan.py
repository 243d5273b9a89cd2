"""The plan and the overrides: rows for the series that match some keys and attributes, over some days."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from deepglo.tasks.settings import Settings
from deepglo.tasks.settings.section import nearest
from deepglo.tasks.settings.sources import TableSettings
from deepglo.tasks.sources.cells import Cells, NumberStyle, ascii_signs, is_text, read_text
from deepglo.tasks.sources.dates import FIRST_DAY, LAST_DAY, Moments, read_stamps
from deepglo.tasks.sources.files import Delivery
from deepglo.tasks.sources.formats import read_cells
from deepglo.tasks.sources.header import WantedColumns, fold
from deepglo.tasks.sources.rows import DATE, PRICE_FACTOR, ROW, UNTIL, Kind, Mask, RowReader, Rows
from deepglo_core.data.plan import FACTOR, FROM, REASON, TO, VALUE
from deepglo_core.data.source_profile import switches
from deepglo_core.errors import DataError

FIRST_DAY_NAMES = ("from", "start", "start_date", "date_from", "valid_from")
LAST_DAY_NAMES = ("to", "end", "until", "end_date", "date_to", "valid_to")
REMARK_NAMES = ("note", "notes", "comment", "comments", "reason")

OWN_NAMES = ("factor", "value", "reason")
LARGEST_FACTOR, LARGEST_VALUE = 100, 1e15

Parse = Callable[[str, Sequence[str]], float | str]
"""From a cell and the decimal marks that it may have, to its number or else to what was expected."""


def day_names(sales_date: str) -> tuple[str, ...]:
    """What the column of a row's only or first day may be called."""
    return tuple(dict.fromkeys([sales_date, "date", *FIRST_DAY_NAMES]))


def wanted_columns(
    delivery: Delivery, source: TableSettings, names: Sequence[str], days: Sequence[str], always: Sequence[str] = ()
) -> WantedColumns:
    """`optional` is what is understood. Other columns are read too, to be refused, unless `columns` narrows `names`."""
    always = (*always, *days, *LAST_DAY_NAMES)
    if source.columns is None:
        return WantedColumns(
            delivery.name, (), (*names, *always), days, others=lambda name: fold(name) not in REMARK_NAMES
        )
    chosen = set(map(fold, source.columns))
    return WantedColumns(
        delivery.name, source.columns, (*(name for name in names if fold(name) in chosen), *always), days
    )


def unknown_column(wanted: WantedColumns, name: str, kinds: str, section: str) -> DataError:
    return DataError(
        f"{wanted.delivery} has a column `{name}` that is no {kinds}.{nearest(name, wanted.optional)} "
        f"Rename it, or list the columns to read in [{section}] columns."
    )


def read_days(reader: RowReader, days_named: Sequence[str]) -> tuple[Moments, Moments, Mask]:
    """Each row's first and last day, and which rows give none. A range with no last day stays open."""
    count, style = len(reader.cells.rows), reader.date_style
    first, last = (np.full(count, "NaT", dtype="datetime64[s]") for _ in range(2))
    given = np.zeros(count, dtype=bool)
    has_end = any(name in reader.cells.columns for name in LAST_DAY_NAMES)
    for name in (name for name in (*days_named, *LAST_DAY_NAMES) if name in reader.cells.columns):
        stamps = read_stamps(reader.cells.columns[name], style)
        days, filled = np.minimum(stamps.days, LAST_DAY), ~stamps.blank[stamps.codes]
        reader.report(name, stamps.unreadable, style.expected)
        if name in LAST_DAY_NAMES:
            reader.report(name, days < first, lambda _: "a last day no earlier than the first")
            last[filled] = np.where(days < first, np.datetime64("NaT", "s"), days)[filled]
        else:
            reader.report(name, days < FIRST_DAY, lambda _: "a date between 1970 and 2199")
            days[days < FIRST_DAY] = np.datetime64("NaT", "s")
            first[filled] = days[filled]
            last[filled] = LAST_DAY if name in FIRST_DAY_NAMES and has_end else days[filled]
            given |= filled
    broken = np.isnat(first) | np.isnat(last)
    first[broken] = last[broken] = np.datetime64("NaT", "s")
    return first, last, ~given


def read_plan(
    delivery: Delivery,
    settings: Settings,
    kinds: Mapping[str, Kind] | None = None,
    *,
    attributes: pd.DataFrame | None = None,
) -> Iterator[Rows]:
    """Rows that hold from DATE through UNTIL, for the series that match their keys and attributes.

    A blank key or attribute matches every series, and a blank value leaves that column as it was.
    """
    source, sales = settings.plan or TableSettings(source=delivery.name), settings.sales
    described = [] if attributes is None else [name for name in attributes.columns if name not in sales.covariates]
    scopes, days = list(dict.fromkeys([*sales.keys, *described])), day_names(sales.date)
    switched = tuple(name for name in switches(sales.roles) if name not in scopes)
    wanted = wanted_columns(delivery, source, (*scopes, *sales.known, *switched), days)
    for cells in read_cells(delivery, source, wanted):
        scope = {name: read_text(cells.columns[name]) for name in scopes if name in cells.columns}
        _check_columns(wanted, cells, sales.keys, (*sales.known, *switched))
        changes = _take_price_changes(cells, sales.price)
        reader = RowReader(cells, source, {*scopes, *days, *LAST_DAY_NAMES, *sales.text})
        first, last, undated = read_days(reader, days)
        values = reader.covariates(sales, sales.known, kinds or {})
        values |= {name: reader.numbers(name, flags=True)[0] for name in switched if name in cells.columns}
        if changes is not None:
            values[PRICE_FACTOR] = _price_factors(reader, str(sales.price), changes)
        columns = {ROW: cells.rows, **scope, DATE: first, UNTIL: last, **values}
        empty = undated & ~reader.ragged
        if empty.any():
            empty &= np.logical_and.reduce([read_text(column) == "" for column in cells.columns.values()])
            empty &= changes is None or changes == ""
        yield reader.finish(pd.DataFrame(columns)[~empty].reset_index(drop=True), empty)


def _take_price_changes(cells: Cells, price: str | None) -> pd.Categorical | None:
    """The prices that are written in percent, which are made blank in `cells`. None if there are none."""
    if price is None or price not in cells.columns or not is_text(cells.columns[price]):
        return None
    column, typed = cells.columns[price], cells.typed.get(price)
    # A workbook's cell that was typed as -20% holds -0.2.
    if cells.as_shown and typed is not None and (np.asarray(column.filter(typed).cast(pa.float64())) <= 1).any():
        column = cells.as_shown(price)
    text = read_text(column)
    is_change = np.array([ascii_signs(value).endswith("%") for value in text.categories], dtype=bool)[text.codes]
    if not is_change.any():
        return None
    cells.columns[price] = pc.if_else(is_change, None, cells.columns[price].cast(pa.string()))
    return read_text(pc.if_else(is_change, column.cast(pa.string()), None))


def _price_factors(reader: RowReader, price: str, changes: pd.Categorical) -> NDArray[np.float64]:
    """NaN where the price is no change. Without a sign, 80% may be a share or a rise."""
    signed = [
        ascii_signs(text) if ascii_signs(text).startswith(("+", "-")) else "?" * bool(text)
        for text in changes.categories
    ]
    found = [NumberStyle(".").parse(text.replace(",", ".")) for text in signed]
    factors = np.array([-1 if change is None else 1 + change for change in found])[changes.codes]
    expected = "a price, or a change with its sign such as +10% or -20%"
    reader.report(price, factors <= 0, lambda _: expected, pa.array(np.asarray(changes), pa.string()))
    return np.where(factors > 0, factors, np.nan)


def _check_columns(wanted: WantedColumns, cells: Cells, keys: Sequence[str], known: tuple[str, ...]) -> None:
    if not any(name in cells.columns for name in known):
        raise DataError(f"{wanted.delivery} has none of the known columns ({', '.join(known)}), so plans nothing.")
    # Ignoring a column such as `region` would spread one region's promotion over the whole chain.
    for name in (name for name in cells.columns if name not in wanted.optional):
        filled = read_text(cells.columns[name]) != ""
        if any(key not in cells.columns or (filled & (read_text(cells.columns[key]) == "")).any() for key in keys):
            raise unknown_column(wanted, name, "key, attribute, known column or date", "plan")


def read_override_rows(
    delivery: Delivery, source: TableSettings, sales_date: str, scopes: Sequence[str]
) -> Iterator[Rows]:
    """The sound rows, with ROW and the columns that `apply_overrides` takes. A row with any fault is left out."""
    days = day_names(sales_date)
    wanted = wanted_columns(delivery, source, scopes, days, always=OWN_NAMES)
    scopes = [name for name in scopes if name not in OWN_NAMES and name not in days]
    for cells in read_cells(delivery, source, wanted):
        text = {name: read_text(column) for name, column in cells.columns.items()}
        for name in text:
            # Passing over a misspelt `category` would give one category's override to every series.
            if name not in wanted.optional and (text[name] != "").any():
                raise unknown_column(wanted, name, "key, attribute, date, factor, value or reason", "overrides")
        if "factor" not in text and "value" not in text:
            raise DataError(f"{delivery.name} has neither a `factor` nor a `value` column. Add one.")
        reader = RowReader(cells, source, labels=())
        first, last, undated = read_days(reader, days)
        reader.report(next(name for name in days if name in text), undated, lambda _: "a date")
        factor, has_factor = _numbers(reader, "factor", _factor)
        value, has_value = _numbers(reader, "value", _value)
        amount = "value" if "value" in text else "factor"
        reader.report(amount, has_factor & has_value, lambda _: "a blank, as the row has a factor too")
        reader.report(amount, ~has_factor & ~has_value, lambda _: "a factor or a value")
        columns = {ROW: cells.rows, **{name: text[name] for name in scopes if name in text}}
        table = pd.DataFrame(
            columns | {FROM: first, TO: last, FACTOR: factor, VALUE: value, REASON: text.get("reason", "")}
        )
        empty = ~reader.ragged & np.logical_and.reduce([column == "" for column in text.values()])
        unreadable = reader.finish(table, empty).unreadable
        yield Rows(table[~empty & ~table[ROW].isin(unreadable[ROW])], unreadable)


def _numbers(reader: RowReader, name: str, parse: Parse) -> tuple[NDArray[np.float64], Mask]:
    """A column's numbers, and which cells are not blank. Typed by several hands, it may mix decimal marks."""
    cells = reader.cells
    numbers, filled = np.full(len(cells.rows), np.nan), np.zeros(len(cells.rows), bool)
    if name not in cells.columns:
        return numbers, filled
    typed = cells.typed.get(name, filled.copy())
    if cells.as_shown and typed.any():
        # A cell typed as +20% holds 0.2, which as a factor would cut the forecast by 80%.
        cells.columns[name] = cells.as_shown(name)
    marks = reader.source.decimal or (",." if cells.separator == ";" else ".,")
    for chosen, possible in ((typed, "."), (~typed, marks)):
        text = read_text(cells.columns[name].filter(chosen))
        readings = [parse(ascii_signs(cell), possible) for cell in text.categories]
        expected = {
            cell: words for cell, words in zip(text.categories, readings, strict=True) if isinstance(words, str)
        }
        numbers[chosen] = np.array([np.inf if isinstance(found, str) else found for found in readings])[text.codes]
        reader.report(name, chosen & np.isinf(numbers), expected.__getitem__)
    return numbers, ~np.isnan(numbers)


def _readings(text: str, marks: Sequence[str]) -> list[float]:
    """Under each mark that can read it."""
    return [number for mark in marks if (number := NumberStyle(mark).parse(text)) is not None]


def _factor(text: str, marks: Sequence[str]) -> float | str:
    if not (readings := _readings(text, marks)):
        return "a factor such as 1.2, or a change such as +20% or -20%"
    # No factor runs to thousands, so "1,125" is one and an eighth.
    number, signed = min(readings, key=abs), text.startswith(("+", "-"))
    if math.isnan(number):
        return number
    if text.endswith("%") and signed:
        number += 1
    elif text.endswith("%") and number >= 0:
        # A spreadsheet saves "+150%" as "150%", so without a sign it may be a change or a share.
        return (
            f"a factor with one meaning (write {1 + number:g} for {100 * number:g}% more, "
            f"or {number:g} for {100 * number:g}% of the forecast)"
        )
    elif signed:
        return "a factor with no sign (1.2 raises the forecast by 20%, and 0.8 cuts it by 20%)"
    if not 0 <= number <= LARGEST_FACTOR:
        return f"a factor from 0 to {LARGEST_FACTOR} (1.2 raises the forecast by 20%)"
    return number


def _value(text: str, marks: Sequence[str]) -> float | str:
    if not (readings := _readings(text, marks)):
        return "a number of units a day"
    number = readings[0]
    if math.isnan(number):
        return number
    if text.startswith("+") or text.endswith("%"):
        return "a number of units a day (a change in proportion goes under `factor`)"
    if not 0 <= number <= LARGEST_VALUE:
        return "a number of units a day, 0 or more"
    if len(set(_readings(text, ".,"))) > 1 and ("," in text or marks[0] == ","):
        return "a number with one meaning (leave out the thousands mark, or round it to two decimals)"
    return number
