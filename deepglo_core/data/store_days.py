"""For each series, the days on which its store reported, and those on which it keeps to its habit of closing."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from deepglo_core.data.cells import Cells, Ints
from deepglo_core.data.closures import usually_closed
from deepglo_core.data.meaning import Meaning
from deepglo_core.data.panel import Flags

if TYPE_CHECKING:
    from deepglo_core.data.assemble import Delivered

YEAR_OF_HOLIDAYS = 400
"""Far enough back to hold last year's Easter."""


def store_days(series: pd.DataFrame, meaning: Meaning, start: int, stop: int) -> tuple[Flags, Flags, Flags]:
    """For each series, whether its store reported and was held through `as_of`, and is closed by habit on each day."""
    placed = meaning.calendar.places(series).assign(store=meaning.stores_of(series))
    rows = _numbered(placed)
    placed = placed.drop_duplicates()
    positions = placed.pop("store").to_numpy()
    reported, held = meaning.reported[positions], meaning.held[positions]
    closed = np.zeros((len(placed), stop - meaning.first), dtype=bool)
    due = np.maximum.accumulate(reported, axis=1)
    if meaning.axis.daily and (due & ~reported).any():
        dates = meaning.axis.dates(meaning.first, stop)
        holidays = meaning.calendar.holidays(placed, dates).codes
        closed = usually_closed(~reported, due, dates, holidays, recent=True, times=2)
        so_far = closed[:, : reported.shape[1]]
        so_far |= usually_closed(~reported, due, dates, holidays, recent=False, times=2)[:, : reported.shape[1]]
        so_far &= ~reported

    def per_series(flags: Flags) -> Flags:
        return np.pad(flags, ((0, 0), (max(meaning.first - start, 0), 0)))[rows, max(start - meaning.first, 0) :]

    return per_series(reported), per_series(held), per_series(closed)


def fill_open(cells: Cells, delivered: Delivered, meaning: Meaning, closed: Flags) -> None:
    """Where the `open` column has no value, the store keeps to its habits."""
    column = str(meaning.roles.open)
    values, history = cells.values[column], meaning.as_of + 1 - cells.start
    unstated = ~np.isfinite(values)
    if meaning.axis.daily and unstated[:, history:].any():
        year = delivered.cells(meaning.as_of + 1 - YEAR_OF_HOLIDAYS, meaning.as_of + 1, [column])
        shut, stated = year.values[column] == 0, np.isfinite(year.values[column])
        dates = meaning.axis.dates(year.start, cells.start + cells.shape[1])
        places = meaning.calendar.places(delivered.series)
        # The series of a store mostly open on the same days, so each pattern is judged once.
        kinds, examples = _alike(np.packbits(shut, axis=1), np.packbits(stated, axis=1), _numbered(places)[:, None])
        holidays = meaning.calendar.holidays(places.iloc[examples], dates).codes
        usual = usually_closed(shut[examples], stated[examples], dates, holidays, recent=True, times=1)
        closed = np.hstack([closed[:, :history], closed[:, history:] | usual[kinds, YEAR_OF_HOLIDAYS:]])
    np.copyto(values, ~closed, where=unstated)


def _numbered(table: pd.DataFrame) -> Ints:
    """A number for each row that equal rows share, in order of first appearance."""
    return np.asarray(table.groupby(list(table), sort=False).ngroup(), np.int64)


def _alike(*arrays: np.ndarray) -> tuple[Ints, Ints]:
    """A number for each row that rows equal in every array share, and one row that has each number."""
    joined = np.hstack([array.view(np.uint8) for array in arrays])
    _, examples, kinds = np.unique(joined.view(f"V{joined.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    return kinds, examples
