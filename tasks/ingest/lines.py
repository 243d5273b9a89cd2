"""Adding up the lines of a cell, and settling between the deliveries that give it."""

from typing import Any

import numpy as np
import pandas as pd

from deepglo.tasks.store.cell_rows import DELIVERY, SETTLED, SHOWN
from deepglo.tasks.store.grid import DAY, SERIES, equal_runs
from deepglo_core.data.cells import DEMAND, GAP, Ints
from deepglo_core.data.panel import Flags
from deepglo_core.data.tally import MINUTE

_PLACE = [SERIES, DAY, DELIVERY, SHOWN]
KEPT_VERSIONS = 2
"""Of the deliveries that a later one overrules, so that a file of all history sent every night does not pile up."""


def cell_numbers(rows: pd.DataFrame) -> Ints:
    """A number for each row's series and day, which sorts as they do."""
    series, days = rows[SERIES].to_numpy(), rows[DAY].to_numpy()
    first, last = (int(days.min()), int(days.max())) if len(days) else (0, 0)
    # Rows mostly come in runs of one series, and then each run is looked up once.
    starts, lengths = equal_runs(series)
    if 2 * len(starts) > len(series):
        numbers: Ints = pd.factorize(series, sort=True)[0]
    else:
        numbers = np.repeat(pd.factorize(series[starts], sort=True)[0], lengths)
    numbers *= last - first + 1
    numbers += days - first
    return numbers


def store_days(stores: Ints, rows: pd.DataFrame) -> Ints:
    """A number for each row's delivery, store and day."""
    return np.asarray(stores ^ (rows[DELIVERY].to_numpy(np.int64) << 20 | rows[DAY].to_numpy(np.int64)))


def sum_lines(lines: pd.DataFrame) -> pd.DataFrame:
    """One row for each cell and delivery, in that order. Of a covariate's values on one day, the greatest stands."""
    places = cell_numbers(lines)
    if len(lines) and (deliveries := lines[DELIVERY].to_numpy()).min() < deliveries.max():
        places = places * (int(deliveries.max()) - int(deliveries.min()) + 1) + (deliveries - deliveries.min())
    if _ascend(places):
        return lines.reset_index(drop=True)
    order, places = _sorted(places)
    if _ascend(places):
        return lines.take(order).reset_index(drop=True)
    starts, _ = equal_runs(places)
    summed = lines.take(order[starts]).reset_index(drop=True)
    for column in lines.columns.difference(_PLACE):
        values = _numbers(lines[column])[order]
        if column == DEMAND:
            summed[column] = _sums(values, starts)
        else:
            summed[column] = _like(lines[column], np.fmax.reduceat(values, starts))
    return summed


def settle(given: pd.DataFrame, orders: Ints, *, add: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows to store for what deliveries give, and those of them that share their cell with another sale.

    `orders` has a number for each row. In a cell, the highest is the latest, and among equals the last row.
    """
    cells = cell_numbers(given)
    shared = np.zeros(len(cells), dtype=bool) if _ascend(cells) else pd.Series(cells).duplicated(keep=False).to_numpy()
    if not shared.any():
        return given.assign(**{SHOWN: True}), given[:0]
    order = np.lexsort((orders[shared], cells[shared]))
    rivals, cells = given[shared].take(order), cells[shared][order]
    observed = rivals[DEMAND].notna().to_numpy()
    if not add:
        newer = pd.DataFrame({"any": True, "observed": observed})[::-1].groupby(cells[::-1]).cumsum()[::-1].to_numpy()
        kept = (newer[:, 0] <= KEPT_VERSIONS) | (observed & (newer[:, 1] <= KEPT_VERSIONS))
        rivals, cells, observed = rivals[kept], cells[kept], observed[kept]
    starts, lengths = equal_runs(cells)
    settled = rivals.take(starts).assign(**{DELIVERY: SETTLED, SHOWN: True})
    for column in rivals.columns.difference(_PLACE):
        values = _numbers(rivals[column])
        if column == DEMAND:
            # A blank demand is a planned row, which never overrules a sale.
            settled[column] = _sums(values, starts) if add else _latest(values, observed, starts)
        elif column == MINUTE:
            settled[column] = np.fmax.reduceat(values, starts)
        else:
            stated = values >= 0 if isinstance(rivals[column].dtype, pd.CategoricalDtype) else values != GAP
            settled[column] = _like(rivals[column], _latest(values, stated, starts))
    sales = np.repeat(np.add.reduceat(observed, starts, dtype=int), lengths)
    rows = pd.concat([given[~shared].assign(**{SHOWN: True}), rivals.assign(**{SHOWN: False}), settled])
    return rows.reset_index(drop=True), rivals[observed & (sales > 1)]


def stored_orders(stored: pd.DataFrame, orders: Ints) -> Ints:
    """For `settle`, from each delivery's order. A cell's hidden rows are stored oldest first, and they stay so.

    A rolling export is the latest every night, but not for the days that have rolled out of it.
    """
    own, hidden = orders[stored[DELIVERY].to_numpy()], ~stored[SHOWN].to_numpy()
    if hidden.any():
        newest_first = pd.Series(own[hidden][::-1]).groupby(cell_numbers(stored[hidden])[::-1])
        own[hidden] = newest_first.cummin().to_numpy()[::-1]
    return own


def in_cell_order(rows: pd.DataFrame) -> pd.DataFrame:
    cells = cell_numbers(rows)
    return rows if _ascend(cells) else rows.take(_sorted(cells)[0])


def _ascend(numbers: Ints) -> bool:
    """Whether they are in order, and none repeats."""
    return bool((numbers[1:] > numbers[:-1]).all())


def _sorted(numbers: Ints) -> tuple[Ints, Ints]:
    """The stable order of numbers that are at least 0, and the numbers in that order."""
    bits = len(numbers).bit_length()
    if int(numbers.max()).bit_length() + bits > 63:
        order = np.argsort(numbers, kind="stable")
        return order, numbers[order]
    # With each one's position in its low bits, a plain sort is stable, and it is several times as fast.
    packed = numbers << bits
    packed |= np.arange(len(numbers))
    packed.sort()
    return packed & ((1 << bits) - 1), packed >> bits


def _numbers(column: "pd.Series[float]") -> np.ndarray:
    """Text as its codes, which sort as the text does, with -1 for a gap."""
    return np.asarray(column.cat.codes if isinstance(column.dtype, pd.CategoricalDtype) else column)


def _like(column: "pd.Series[float]", values: np.ndarray) -> Any:
    dtype = column.dtype
    return pd.Categorical.from_codes(values, dtype=dtype) if isinstance(dtype, pd.CategoricalDtype) else values


def _sums(values: np.ndarray, starts: Ints) -> np.ndarray:
    blank = np.isnan(values)
    return np.where(np.logical_and.reduceat(blank, starts), np.nan, np.add.reduceat(np.where(blank, 0, values), starts))


def _latest(values: np.ndarray, stated: Flags, starts: Ints) -> np.ndarray:
    last = np.maximum.reduceat(np.where(stated, np.arange(len(values)), 0), starts)
    return np.asarray(values[np.maximum(last, starts)])
