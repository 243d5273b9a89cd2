"""The overrides: for some series and days, a factor or a value, and the reason."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepglo.tasks.settings.sources import TableSettings
from deepglo.tasks.sources.formats import read_cells
from deepglo.tasks.sources.interpret import Interpreter, Mask
from deepglo.tasks.sources.numbers import NumberStyle, ascii_signs
from deepglo.tasks.sources.rows import ROW, Delivery, Rows
from deepglo.tasks.sources.scoped import day_names, read_days, unknown_column, wanted_columns
from deepglo.tasks.sources.text import read_text
from deepglo_core.data.plan import FACTOR, FROM, REASON, TO, VALUE
from deepglo_core.errors import DataError

OWN_NAMES = ("factor", "value", "reason")
LARGEST_FACTOR, LARGEST_VALUE = 100, 1e15

Parse = Callable[[str, Sequence[str]], float | str]
"""From a cell and the decimal marks that it may have, to its number or else to what was expected."""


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
        reader = Interpreter(cells, source, labels=())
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


def _numbers(reader: Interpreter, name: str, parse: Parse) -> tuple[NDArray[np.float64], Mask]:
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
