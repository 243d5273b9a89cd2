"""From the cells that a source delivered to the panel that a model sees."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd

from deepglo_core.data.cells import DEMAND, GAP, Cells, Ints, as_labels
from deepglo_core.data.closures import usually_closed
from deepglo_core.data.gaps import LOOK_BACK, carry_on, fill_labels
from deepglo_core.data.meaning import Meaning
from deepglo_core.data.outliers import REACH, find_outliers
from deepglo_core.data.panel import Flags, Floats, Panel
from deepglo_core.data.plan import COMPLETE, FROM, lay_out_plan
from deepglo_core.data.public_holidays import HOLIDAY

YEAR_OF_HOLIDAYS = 400
"""Far enough back to hold last year's Easter."""


class Delivered(Protocol):
    """What the sources hold for some series."""

    @property
    def series(self) -> pd.DataFrame:
        """The keys and attributes, sorted by key."""

    @property
    def first(self) -> Ints:
        """The day of each series' first row."""

    def cells(self, start: int, stop: int, columns: Sequence[str]) -> Cells:
        """A copy, which the caller may change."""

    def plan(self, start: int, stop: int) -> pd.DataFrame | None: ...


@dataclass(frozen=True)
class Assembled:
    """A panel, and what was done to make it."""

    panel: Panel
    net: Floats
    """(series, history): sales as delivered, net of returns."""
    outliers: Flags
    """(series, history)"""
    silent: Flags
    """(series, history): the store did not report, and is not usually closed then."""
    filled: dict[str, Flags]
    """For each known column, the planned cells (series, ahead) that were gaps."""


def assemble(delivered: Delivered, meaning: Meaning, back: int, ahead: int) -> Assembled:
    roles, now = meaning.roles, meaning.as_of + 1
    # The margin makes each cell's value independent of how much is read.
    margin = max(LOOK_BACK, REACH)
    start, stop = max(now - back, meaning.first) - margin, now + ahead
    history = now - start
    shown, shown_history = slice(margin, None), slice(margin, history)
    cells = delivered.cells(start, stop, [DEMAND, *roles.known, *roles.past])
    _hide_answers(cells, meaning)
    plan = delivered.plan(start, stop)
    for column, values, wins in _planned(cells, delivered, meaning, None if plan is None else plan[plan[COMPLETE]]):
        _overlay(cells.values[column], values, wins)

    net = cells.values[DEMAND][:, :history]
    started = np.arange(start, stop) >= delivered.first[:, None]
    reported, held, closed = _store_days(delivered.series, meaning, start, stop)
    zero = (net == GAP) & started[:, :history] & (reported | closed[:, :history])
    if meaning.lost and not meaning.sparse:
        zero &= ~_may_be_lost(net == GAP, meaning, start)
    outliers = find_outliers(np.where(held, GAP, net), meaning.outlier_ratio)
    demand = np.where(zero, np.float32(0), net.clip(min=0))
    demand[(demand == GAP) | held | outliers] = np.nan

    if roles.price in roles.known:
        _mark_price_gaps(cells, meaning)
    filled = {column: cells.values[column][:, history:] == GAP for column in roles.known}
    # Exceptions go on last, so that a promotion that has ended is not taken for the regular value.
    exceptions = list(_planned(cells, delivered, meaning, None if plan is None else plan[~plan[COMPLETE]]))
    if roles.open:
        _fill_open(cells, delivered, meaning, closed)
    _fill_gaps(cells, meaning)
    for column, values, wins in exceptions:
        _overlay(cells.values[column], values, wins)
        filled[column] &= ~wins[:, wins.shape[1] - ahead :]

    listed = started.copy()
    if roles.listed:
        cells.values[roles.listed][~np.isfinite(cells.values[roles.listed])] = 1
        listed &= cells.values[roles.listed] != 0
    if roles.price in roles.known and meaning.blank_price_unlists:
        unlisted = np.isnan(cells.values[roles.price])
        unlisted[:, :history] &= ~(demand > 0)
        listed &= ~unlisted
    can_sell = listed & (cells.values[roles.open] != 0 if roles.open else ~closed)

    def numbers(column: str, days: slice) -> Floats:
        values = cells.values[column][:, days].copy()
        values[values == GAP] = np.nan
        return values

    dates = meaning.axis.dates(start + margin, stop)
    labels = {c: as_labels(cells.values[c][:, shown], cells.names[c]) for c in roles.known if c in cells.names}
    if meaning.calendar.country and meaning.axis.step <= pd.Timedelta(days=1):
        labels[HOLIDAY] = meaning.calendar.holidays(meaning.calendar.places(delivered.series), dates)
    stockout = None
    if roles.stockout:
        stockout = np.fmax(numbers(roles.stockout, shown_history) / np.float32(roles.stockout_full), 0).clip(max=1)
    panel = Panel(
        series=delivered.series,
        keys=meaning.keys,
        dates=dates,
        demand=np.ascontiguousarray(demand[:, shown]),
        can_sell=np.ascontiguousarray(can_sell[:, shown]),
        numbers={column: numbers(column, shown) for column in roles.known if column not in cells.names},
        labels=labels,
        past={column: numbers(column, shown_history) for column in roles.past if column not in cells.names},
        stockout=stockout,
        price=roles.price if roles.price in roles.known else None,
        listed=np.ascontiguousarray(listed[:, shown]),
    )
    silent = (~reported & can_sell[:, :history])[:, shown]
    return Assembled(panel, net[:, shown], outliers[:, shown], silent, filled)


def _hide_answers(cells: Cells, meaning: Meaning) -> None:
    for column, values in cells.values.items():
        if column not in meaning.roles.known:
            values[:, meaning.as_of + 1 - cells.start :] = GAP
        elif column in meaning.leaking:
            values.fill(GAP)


def _planned(
    cells: Cells, delivered: Delivered, meaning: Meaning, plan: pd.DataFrame | None
) -> Iterator[tuple[str, Floats, Flags]]:
    """Each column's planned values, and where they win: everywhere after `as_of`, and in the sales' gaps before.

    Both cover only the last days of `cells`, from the plan's first, and always all those after `as_of`.
    """
    if plan is None or plan.empty:
        return
    now = meaning.as_of + 1
    start = min(max(int(plan[FROM].min()), cells.start), now)
    text = {column: column in cells.names for column in meaning.roles.known if column in plan}
    planned = Cells.empty(cells.shape[0], start, cells.start + cells.shape[1], text)
    planned.names = {column: cells.names[column] for column in planned.names}
    lay_out_plan(plan, delivered.series, planned)
    for column, values in planned.values.items():
        wins = values != GAP
        wins[:, : now - start] &= ~np.isfinite(cells.values[column][:, start - cells.start : now - cells.start])
        yield column, values, wins


def _overlay(cells: Floats, planned: Floats, wins: Flags) -> None:
    np.copyto(cells[:, cells.shape[1] - planned.shape[1] :], planned, where=wins)


def _store_days(series: pd.DataFrame, meaning: Meaning, start: int, stop: int) -> tuple[Flags, Flags, Flags]:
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


def _may_be_lost(absent: Flags, meaning: Meaning, start: int) -> Flags:
    """Where a series that has a row every day lacks a single one, on a day when some row could not be placed."""
    beside = np.pad(~absent, ((0, 0), (1, 1)), constant_values=True)
    doubtful = np.zeros(absent.shape[1], dtype=bool)
    for first, last in meaning.lost:
        doubtful[max(first - start, 0) : max(last + 1 - start, 0)] = True
    return absent & beside[:, :-2] & beside[:, 2:] & doubtful


def _fill_open(cells: Cells, delivered: Delivered, meaning: Meaning, closed: Flags) -> None:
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


def _mark_price_gaps(cells: Cells, meaning: Meaning) -> None:
    """A blank price that does not mean "unlisted" is a gap like any other."""
    price = cells.values[str(meaning.roles.price)]
    unpriced = np.isin(np.arange(cells.shape[1]) + cells.start, meaning.unpriced)
    days = unpriced | (not meaning.blank_price_unlists)
    if days.any():
        price[np.isnan(price) & days] = GAP


def _fill_gaps(cells: Cells, meaning: Meaning) -> None:
    history = meaning.as_of + 1 - cells.start
    for column in meaning.roles.known:
        values = cells.values[column]
        if column in cells.names:
            fill_labels(values, history)
        elif column in meaning.neutral:
            values[values == GAP] = meaning.neutral[column]
        else:
            carry_on(values, history, regular=column != meaning.roles.listed)
