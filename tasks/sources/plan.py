"""The plan: future values of the known columns, for single series and days or for whole groups and ranges."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from deepglo.tasks.settings import Settings
from deepglo.tasks.settings.messages import nearest
from deepglo.tasks.sources.cells import Cells
from deepglo.tasks.sources.dates import Moments, read_stamps
from deepglo.tasks.sources.formats import read_cells
from deepglo.tasks.sources.header import Wanted, fold
from deepglo.tasks.sources.interpret import Interpreter, Mask
from deepglo.tasks.sources.rows import DATE, ROW, UNTIL, Delivery, Kind, Rows
from deepglo.tasks.sources.sales import FIRST_DAY, LAST_DAY
from deepglo.tasks.sources.text import read_text
from deepglo_core.errors import DataError

FIRST_DAY_NAMES = ("from", "start", "start_date", "date_from", "valid_from")
LAST_DAY_NAMES = ("to", "end", "until", "end_date", "date_to", "valid_to")
REMARK_NAMES = ("note", "notes", "comment", "comments", "reason")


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
    source, sales = settings.plan, settings.sales
    if source is None:
        return
    described = [] if attributes is None else [name for name in attributes.columns if name not in sales.covariates]
    scopes = list(dict.fromkeys([*sales.keys, *described]))
    day_names = tuple(dict.fromkeys([sales.date, "date", *FIRST_DAY_NAMES]))
    understood = (*scopes, *sales.known, *day_names, *LAST_DAY_NAMES)
    if source.columns is not None:
        chosen = set(map(fold, source.columns))
        understood = tuple(name for name in understood if fold(name) in chosen or name in day_names + LAST_DAY_NAMES)
    others = None if source.columns is not None else lambda name: fold(name) not in REMARK_NAMES
    wanted = Wanted(delivery.name, source.columns or (), understood, any_of=day_names, others=others)
    for cells in read_cells(delivery, source, wanted):
        _check_columns(delivery, cells, settings, understood)
        reader = Interpreter(cells, source, {*scopes, *day_names, *LAST_DAY_NAMES, *sales.text})
        scope = {name: read_text(cells.columns[name]) for name in scopes if name in cells.columns}
        first, last, undated = _days(reader, day_names)
        values = reader.covariates(sales, sales.known, kinds or {})
        columns = {ROW: cells.rows, **scope, DATE: first, UNTIL: last, **values}
        empty = undated & ~reader.ragged
        if empty.any():
            empty &= np.logical_and.reduce([read_text(column) == "" for column in cells.columns.values()])
        yield reader.finish(pd.DataFrame(columns)[~empty].reset_index(drop=True), empty)


def _check_columns(delivery: Delivery, cells: Cells, settings: Settings, understood: Sequence[str]) -> None:
    sales = settings.sales
    if not any(name in cells.columns for name in sales.known):
        raise DataError(f"{delivery.name} has none of the known columns ({', '.join(sales.known)}), so plans nothing.")
    # Ignoring a column such as `region` would spread one region's promotion over the whole chain.
    if not all(key in cells.columns for key in sales.keys):
        for name in cells.columns:
            if name not in understood:
                raise DataError(
                    f"{delivery.name} has a column `{name}` that is no key, attribute, known column or date."
                    f"{nearest(name, understood)} Rename it, or list the columns to read in [plan] columns."
                )


def _days(reader: Interpreter, day_names: Sequence[str]) -> tuple[Moments, Moments, Mask]:
    """Each row's first and last day, and which rows give none. A range with no last day stays open."""
    count, style = len(reader.cells.rows), reader.date_style
    first, last = (np.full(count, "NaT", dtype="datetime64[s]") for _ in range(2))
    given = np.zeros(count, dtype=bool)
    has_end = any(name in reader.cells.columns for name in LAST_DAY_NAMES)
    for name in (name for name in (*day_names, *LAST_DAY_NAMES) if name in reader.cells.columns):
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
