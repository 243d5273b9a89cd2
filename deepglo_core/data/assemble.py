"""From the cells that a source delivered to the panel that a model sees: zero, unknown, closed and unlisted days."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from deepglo_core.data.calendar import HOLIDAY
from deepglo_core.data.cells import (
    DEMAND,
    GAP,
    LOOK_BACK,
    REACH,
    CellGrid,
    Ints,
    as_labels,
    carry_on,
    fill_labels,
    find_outliers,
)
from deepglo_core.data.links import Lives
from deepglo_core.data.panel import Flags, Floats, Panel
from deepglo_core.data.plan import COMPLETE, FROM, lay_out_plan
from deepglo_core.data.source_profile import SourceProfile


class Delivered(Protocol):
    """What the sources hold for some series."""

    @property
    def series(self) -> pd.DataFrame:
        """The keys and attributes, sorted by key."""

    @property
    def first(self) -> Ints:
        """The day of each series' first row."""

    def cells(self, start: int, stop: int, columns: Sequence[str]) -> CellGrid:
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
    moved: Flags
    """(series,): a successor has its history."""


def assemble(
    delivered: Delivered, profile: SourceProfile, back: int, ahead: int, lives: Lives | None = None
) -> Assembled:
    roles, now = profile.roles, profile.as_of + 1
    # The margin makes each cell's value independent of how much is read.
    margin = max(LOOK_BACK, REACH)
    start, stop = max(now - back, profile.first) - margin, now + ahead
    history = now - start
    shown, shown_history = slice(margin, None), slice(margin, history)
    cells = delivered.cells(start, stop, [DEMAND, *roles.known, *roles.past])
    opening = _year_of_opening(cells, profile)
    _hide_answers(cells, profile)
    plan = delivered.plan(start, stop) if roles.known else None
    plan, price_factors = _take_price_changes(cells, delivered, profile, plan)
    for column, values, wins in _planned(cells, delivered, profile, None if plan is None else plan[plan[COMPLETE]]):
        _overlay(cells.values[column], values, wins)

    net = cells.values[DEMAND][:, :history]
    days = np.arange(start, stop)
    started = days >= delivered.first[:, None]
    reported, held, closed = store_days(delivered.series, profile, start, stop)
    shut_down = (days >= profile.closed_since[:, None])[profile.stores_of(delivered.series)]
    closed |= shut_down
    absent = net == GAP
    zero = absent & started[:, :history] & (reported | closed[:, :history])
    if profile.lost and not profile.sparse:
        zero &= ~_may_be_lost(absent, profile, start)
    outliers = find_outliers(np.where(held, GAP, net) if held.any() else net, profile.outlier_ratio)
    demand = net.clip(0, GAP)
    np.copyto(demand, 0, where=zero)
    np.copyto(demand, np.nan, where=(absent ^ zero) | held | outliers)

    if roles.price in roles.known:
        _mark_price_gaps(cells, profile)
    filled = {column: cells.values[column][:, history:] == GAP for column in roles.known}
    # Exceptions go on last, so that a promotion that has ended is not taken for the regular value.
    exceptions = list(_planned(cells, delivered, profile, None if plan is None else plan[~plan[COMPLETE]]))
    if roles.open:
        fill_open(cells, delivered, profile, closed, opening)
    _fill_gaps(cells, profile)
    for column, values, wins in exceptions:
        _overlay(cells.values[column], values, wins)
        filled[column] &= ~wins[:, wins.shape[1] - ahead :]
    if price_factors is not None:
        cells.values[str(roles.price)] *= price_factors
        filled[str(roles.price)] &= price_factors[:, history:] == 1

    listed = started.copy()
    if roles.listed:
        cells.values[roles.listed][~np.isfinite(cells.values[roles.listed])] = 1
        listed &= cells.values[roles.listed] != 0
    if roles.price in roles.known and profile.blank_price_unlists:
        unlisted = np.isnan(cells.values[roles.price])
        unlisted[:, :history] &= ~(demand > 0)
        listed &= ~unlisted
    if lives:
        listed &= (days < lives.ends[:, None]) & ((days < now) | (days >= lives.opens[:, None]))
    can_sell = listed & ~shut_down & (cells.values[roles.open] != 0 if roles.open else ~closed)
    if lives:
        demand[lives.moved], outliers[lives.moved], can_sell[lives.moved] = np.nan, False, False
    known = [column for column in roles.known if column not in profile.unmodelled]

    def numbers(column: str, days: slice) -> Floats:
        values = cells.values[column][:, days]
        np.copyto(values, np.nan, where=values == GAP)
        return values

    dates = profile.axis.dates(start + margin, stop)
    labels = {c: as_labels(cells.values[c][:, shown], cells.names[c]) for c in roles.known if c in cells.names}
    if profile.calendar.country and profile.axis.step <= pd.Timedelta(days=1):
        labels[HOLIDAY] = profile.calendar.holidays(profile.calendar.places(delivered.series), dates)
    stockout = None
    if roles.stockout:
        stockout = numbers(roles.stockout, shown_history) / np.float32(roles.stockout_full)
        np.copyto(stockout, 0, where=np.isnan(stockout.clip(0, 1, out=stockout)))
    panel = Panel(
        series=delivered.series,
        keys=profile.keys,
        dates=dates,
        demand=demand[:, shown],
        can_sell=can_sell[:, shown],
        numbers={column: numbers(column, shown) for column in known if column not in cells.names},
        labels=labels,
        past={column: numbers(column, shown_history) for column in roles.past if column not in cells.names},
        stockout=stockout,
        price=roles.price if roles.price in roles.known else None,
        listed=listed[:, shown],
        calendar=profile.calendar,
        lead=profile.axis.lead,
        borrowed=(days < lives.borrowed_until[:, None])[:, shown_history] if lives else None,
    )
    silent = (~reported & can_sell[:, :history])[:, shown]
    return Assembled(
        panel,
        net[:, shown],
        outliers[:, shown],
        silent,
        {column: filled[column] for column in known},
        lives.moved if lives else np.zeros(len(net), bool),
    )


def _hide_answers(cells: CellGrid, profile: SourceProfile) -> None:
    for column, values in cells.values.items():
        if column not in profile.roles.known:
            values[:, profile.as_of + 1 - cells.start :] = GAP
        elif column in profile.leaking:
            values.fill(GAP)


def _planned(
    cells: CellGrid, delivered: Delivered, profile: SourceProfile, plan: pd.DataFrame | None
) -> Iterator[tuple[str, Floats, Flags]]:
    """Each column's planned values, and where they win: everywhere after `as_of`, and in the sales' gaps before.

    Both cover only the last days of `cells`, from the plan's first, and always all those after `as_of`.
    """
    if plan is None or plan.empty:
        return
    now = profile.as_of + 1
    start = min(max(int(plan[FROM].min()), cells.start), now)
    text = {column: column in cells.names for column in profile.roles.known if column in plan}
    planned = CellGrid.empty(cells.shape[0], start, cells.start + cells.shape[1], text)
    planned.names = {column: cells.names[column] for column in planned.names}
    lay_out_plan(plan, delivered.series, planned)
    for column, values in planned.values.items():
        wins = values != GAP
        wins[:, : now - start] &= ~np.isfinite(cells.values[column][:, start - cells.start : now - cells.start])
        yield column, values, wins


def _take_price_changes(
    cells: CellGrid, delivered: Delivered, profile: SourceProfile, plan: pd.DataFrame | None
) -> tuple[pd.DataFrame | None, Floats | None]:
    """The plan without its changes of price, and the factors that they put on `cells`."""
    price = str(profile.roles.price)
    if plan is None or price not in plan or not (plan[price] < 0).any():
        return plan, None
    prices, factors = (
        plan.drop(columns=[c for c in profile.roles.known if c != price], errors="ignore"),
        np.ones(cells.shape, np.float32),
    )
    for rows in (prices[prices[COMPLETE]], prices[~prices[COMPLETE]]):
        for _, values, wins in _planned(cells, delivered, profile, rows):
            _overlay(factors, np.where(values < 0, -values, np.float32(1)), wins)
    return plan.assign(**{price: plan[price].mask(plan[price] < 0, GAP)}), factors


def _overlay(cells: Floats, planned: Floats, wins: Flags) -> None:
    np.copyto(cells[:, cells.shape[1] - planned.shape[1] :], planned, where=wins)


def _may_be_lost(absent: Flags, profile: SourceProfile, start: int) -> Flags:
    """Where a series that has a row every day lacks a single one, on a day when some row could not be placed."""
    beside = np.pad(~absent, ((0, 0), (1, 1)), constant_values=True)
    doubtful = np.zeros(absent.shape[1], dtype=bool)
    for first, last in profile.lost:
        doubtful[max(first - start, 0) : max(last + 1 - start, 0)] = True
    return absent & beside[:, :-2] & beside[:, 2:] & doubtful


def _mark_price_gaps(cells: CellGrid, profile: SourceProfile) -> None:
    """A blank price that does not mean "unlisted" is a gap like any other."""
    price = cells.values[str(profile.roles.price)]
    unpriced = np.isin(np.arange(cells.shape[1]) + cells.start, profile.unpriced)
    days = unpriced | (not profile.blank_price_unlists)
    if days.any():
        price[np.isnan(price) & days] = GAP


def _fill_gaps(cells: CellGrid, profile: SourceProfile) -> None:
    history = profile.as_of + 1 - cells.start
    for column in profile.roles.known:
        values = cells.values[column]
        if column in cells.names:
            fill_labels(values, history)
        elif column in profile.neutral:
            values[values == GAP] = profile.neutral[column]
        else:
            carry_on(values, history, regular=column != profile.roles.listed)


YEAR_OF_HOLIDAYS = 400
"""Far enough back to hold last year's Easter."""


def store_days(series: pd.DataFrame, profile: SourceProfile, start: int, stop: int) -> tuple[Flags, Flags, Flags]:
    """For each series, whether its store reported and was held through `as_of`, and is closed by habit on each day."""
    placed = profile.calendar.places(series).assign(store=profile.stores_of(series))
    rows = _numbered(placed)
    placed = placed.drop_duplicates()
    positions = placed.pop("store").to_numpy()
    reported, held = profile.reported[positions], profile.held[positions]
    closed = np.zeros((len(placed), stop - profile.first), dtype=bool)
    due = np.maximum.accumulate(reported, axis=1)
    if profile.axis.daily and (due & ~reported).any():
        dates = profile.axis.dates(profile.first, stop)
        holidays = profile.calendar.holidays(placed, dates).codes
        closed = usually_closed(~reported, due, dates, holidays, recent=True, times=2)
        so_far = closed[:, : reported.shape[1]]
        so_far |= usually_closed(~reported, due, dates, holidays, recent=False, times=2)[:, : reported.shape[1]]
        so_far &= ~reported

    def per_series(flags: Flags) -> Flags:
        return np.pad(flags, ((0, 0), (max(profile.first - start, 0), 0)))[rows, max(start - profile.first, 0) :]

    return per_series(reported), per_series(held), per_series(closed)


def _year_of_opening(cells: CellGrid, profile: SourceProfile) -> Floats | None:
    """The `open` column as it was delivered, if the cells go back far enough to save reading it again."""
    year = cells.between(profile.as_of + 1 - YEAR_OF_HOLIDAYS, profile.as_of + 1)
    return year.values[profile.roles.open].copy() if profile.roles.open and year.shape[1] == YEAR_OF_HOLIDAYS else None


def fill_open(
    cells: CellGrid, delivered: Delivered, profile: SourceProfile, closed: Flags, year: Floats | None
) -> None:
    """Where the `open` column has no value, the store keeps to its habits."""
    column = str(profile.roles.open)
    values, history = cells.values[column], profile.as_of + 1 - cells.start
    unstated = ~np.isfinite(values)
    if profile.axis.daily and unstated[:, history:].any():
        start = profile.as_of + 1 - YEAR_OF_HOLIDAYS
        year = delivered.cells(start, profile.as_of + 1, [column]).values[column] if year is None else year
        shut, stated, dates = year == 0, np.isfinite(year), profile.axis.dates(start, cells.stop)
        places = profile.calendar.places(delivered.series)
        # The series of a store mostly open on the same days, so each pattern is judged once.
        kinds, examples = _alike(np.packbits(shut, axis=1), np.packbits(stated, axis=1), _numbered(places)[:, None])
        holidays = profile.calendar.holidays(places.iloc[examples], dates).codes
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


RECENT_DAYS = 56
USUAL_SHARE = 0.75


def usually_closed(
    shut: Flags, seen: Flags, dates: pd.DatetimeIndex, holidays: NDArray[np.int16], *, recent: bool, times: int
) -> Flags:
    """Whether each store is usually closed on each of `dates`, which may run past the evidence.

    `shut` and `seen` are (stores, days so far), and `holidays` is (stores, dates), 0 on a working day. With `recent`,
    the last weeks decide the weekdays where they can. A holiday speaks for itself once it has been seen `times` times.
    """
    days = shut.shape[1]
    weekdays = dates.day_of_week.to_numpy()
    # A refurbishment says nothing about the usual week.
    seen = seen & _between(seen & ~shut, 6)
    working = seen & (holidays[:, :days] == 0)
    by_weekday = np.zeros((len(shut), 7), dtype=bool)
    for weekday in range(7):
        chosen = np.flatnonzero(weekdays[:days] == weekday)
        for span in [chosen, chosen[chosen >= days - RECENT_DAYS]][: 1 + recent]:
            count, closed = _count(shut[:, span], working[:, span])
            by_weekday[:, weekday] = np.where(count >= 2, closed >= USUAL_SHARE * count, by_weekday[:, weekday])
    usual = by_weekday[:, weekdays]

    special = np.flatnonzero(holidays.any(axis=0))
    past = special[special < days]
    telling = seen[:, past] & ~usual[:, past]
    count, closed = _count(shut[:, past], telling & (holidays[:, past] > 0))
    on_most = 2 * closed > count
    for holiday in np.setdiff1d(holidays[:, special], 0):
        count, closed = _count(shut[:, past], telling & (holidays[:, past] == holiday))
        on_this = np.where((count >= times) | (closed < count), 2 * closed > count, on_most)
        usual[:, special] |= (holidays[:, special] == holiday) & on_this[:, None]
    return usual


def _count(shut: Flags, seen: Flags) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    return seen.sum(axis=1), (shut & seen).sum(axis=1)


def _between(flags: Flags, reach: int) -> Flags:
    """Where a flag lies within reach on both sides, taking the days to come as flagged."""
    near = sliding_window_view(np.pad(flags, ((0, 0), (reach, reach)), constant_values=True), reach + 1, axis=1)
    found = np.asarray(near.any(axis=2))
    return np.logical_and(found[:, :-reach], found[:, reach:])
