"""The plan: future values of the known columns, for single series and days or for whole groups and ranges."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from deepglo.tasks.settings import Settings
from deepglo.tasks.settings.sources import SalesSettings, TableSettings
from deepglo.tasks.sources.cells import Cells
from deepglo.tasks.sources.formats import read_cells
from deepglo.tasks.sources.header import Wanted
from deepglo.tasks.sources.interpret import Interpreter
from deepglo.tasks.sources.rows import DATE, ROW, UNTIL, Delivery, Kind, Rows
from deepglo.tasks.sources.scoped import LAST_DAY_NAMES, day_names, read_days, unknown_column, wanted_columns
from deepglo.tasks.sources.text import read_text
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
    wanted = wanted_columns(delivery, source, (*scopes, *sales.known), days)
    for cells in read_cells(delivery, source, wanted):
        scope = {name: read_text(cells.columns[name]) for name in scopes if name in cells.columns}
        _check_columns(wanted, cells, sales, scope)
        reader = Interpreter(cells, source, {*scopes, *days, *LAST_DAY_NAMES, *sales.text})
        first, last, undated = read_days(reader, days)
        values = reader.covariates(sales, sales.known, kinds or {})
        columns = {ROW: cells.rows, **scope, DATE: first, UNTIL: last, **values}
        empty = undated & ~reader.ragged
        if empty.any():
            empty &= np.logical_and.reduce([read_text(column) == "" for column in cells.columns.values()])
        yield reader.finish(pd.DataFrame(columns)[~empty].reset_index(drop=True), empty)


def _check_columns(wanted: Wanted, cells: Cells, sales: SalesSettings, scope: Mapping[str, pd.Categorical]) -> None:
    if not any(name in cells.columns for name in sales.known):
        known = ", ".join(sales.known)
        raise DataError(f"{wanted.delivery} has none of the known columns ({known}), so plans nothing.")
    # Ignoring a column such as `region` would spread one region's promotion over the whole chain.
    for name in (name for name in cells.columns if name not in wanted.optional):
        if not all(key in scope for key in sales.keys) or any(
            "" in scope[key].categories and (read_text(cells.columns[name].filter(scope[key] == "")) != "").any()
            for key in sales.keys
        ):
            raise unknown_column(wanted, name, "key, attribute, known column or date", "plan")
