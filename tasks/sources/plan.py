"""The plan: future values of the known columns, for single series and days or for whole groups and ranges."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from deepglo.tasks.settings import Settings
from deepglo.tasks.settings.sources import SalesSettings, TableSettings
from deepglo.tasks.sources.cells import Cells
from deepglo.tasks.sources.formats import read_cells
from deepglo.tasks.sources.header import Wanted
from deepglo.tasks.sources.interpret import Interpreter
from deepglo.tasks.sources.numbers import NumberStyle, ascii_signs
from deepglo.tasks.sources.rows import DATE, PRICE_FACTOR, ROW, UNTIL, Delivery, Kind, Rows
from deepglo.tasks.sources.scoped import LAST_DAY_NAMES, day_names, read_days, unknown_column, wanted_columns
from deepglo.tasks.sources.text import is_text, read_text
from deepglo_core.data.meaning import switches
from deepglo_core.errors import DataError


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
        _check_columns(wanted, cells, sales, scope, (*sales.known, *switched))
        changes = _take_price_changes(cells, sales.price)
        reader = Interpreter(cells, source, {*scopes, *days, *LAST_DAY_NAMES, *sales.text})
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


def _price_factors(reader: Interpreter, price: str, changes: pd.Categorical) -> NDArray[np.float64]:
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


def _check_columns(
    wanted: Wanted, cells: Cells, sales: SalesSettings, scope: Mapping[str, pd.Categorical], known: tuple[str, ...]
) -> None:
    if not any(name in cells.columns for name in known):
        raise DataError(f"{wanted.delivery} has none of the known columns ({', '.join(known)}), so plans nothing.")
    # Ignoring a column such as `region` would spread one region's promotion over the whole chain.
    for name in (name for name in cells.columns if name not in wanted.optional):
        if not all(key in scope for key in sales.keys) or any(
            "" in scope[key].categories and (read_text(cells.columns[name].filter(scope[key] == "")) != "").any()
            for key in sales.keys
        ):
            raise unknown_column(wanted, name, "key, attribute, known column or date", "plan")
