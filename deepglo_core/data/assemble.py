"""From the cells that a source delivered to the panel that a model sees."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd

from deepglo_core.data.cells import DEMAND, GAP, Cells, Ints, as_labels
from deepglo_core.data.gaps import LOOK_BACK, carry_on, fill_labels
from deepglo_core.data.links import Lives
from deepglo_core.data.meaning import Meaning
from deepglo_core.data.outliers import REACH, find_outliers
from deepglo_core.data.panel import Flags, Floats, Panel
from deepglo_core.data.plan import COMPLETE, FROM, lay_out_plan
from deepglo_core.data.public_holidays import HOLIDAY
from deepglo_core.data.store_days import fill_open, store_days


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
    moved: Flags
    """(series,): a successor has its history."""


def assemble(delivered: Delivered, meaning: Meaning, back: int, ahead: int, lives: Lives | None = None) -> Assembled:
    roles, now = meaning.roles, meaning.as_of + 1
    # The margin makes each cell's value independent of how much is read.
    margin = max(LOOK_BACK, REACH)
    start, stop = max(now - back, meaning.first) - margin, now + ahead
    history = now - start
    shown, shown_history = slice(margin, None), slice(margin, history)
    cells = delivered.cells(start, stop, [DEMAND, *roles.known, *roles.past])
    _hide_answers(cells, meaning)
    plan = delivered.plan(start, stop) if roles.known else None
    plan, price_factors = _take_price_changes(cells, delivered, meaning, plan)
    for column, values, wins in _planned(cells, delivered, meaning, None if plan is None else plan[plan[COMPLETE]]):
        _overlay(cells.values[column], values, wins)

    net = cells.values[DEMAND][:, :history]
    days = np.arange(start, stop)
    started = days >= delivered.first[:, None]
    reported, held, closed = store_days(delivered.series, meaning, start, stop)
    shut_down = days >= meaning.closed_since[meaning.stores_of(delivered.series), None]
    closed |= shut_down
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
        fill_open(cells, delivered, meaning, closed)
    _fill_gaps(cells, meaning)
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
    if roles.price in roles.known and meaning.blank_price_unlists:
        unlisted = np.isnan(cells.values[roles.price])
        unlisted[:, :history] &= ~(demand > 0)
        listed &= ~unlisted
    if lives:
        listed &= (days < lives.ends[:, None]) & ((days < now) | (days >= lives.opens[:, None]))
    can_sell = listed & ~shut_down & (cells.values[roles.open] != 0 if roles.open else ~closed)
    if lives:
        demand[lives.moved], outliers[lives.moved], can_sell[lives.moved] = np.nan, False, False
    known = [column for column in roles.known if column not in meaning.unmodelled]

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
        numbers={column: numbers(column, shown) for column in known if column not in cells.names},
        labels=labels,
        past={column: numbers(column, shown_history) for column in roles.past if column not in cells.names},
        stockout=stockout,
        price=roles.price if roles.price in roles.known else None,
        listed=np.ascontiguousarray(listed[:, shown]),
        calendar=meaning.calendar,
        lead=meaning.axis.lead,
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


def _take_price_changes(
    cells: Cells, delivered: Delivered, meaning: Meaning, plan: pd.DataFrame | None
) -> tuple[pd.DataFrame | None, Floats | None]:
    """The plan without its changes of price, and the factors that they put on `cells`."""
    price = str(meaning.roles.price)
    if plan is None or price not in plan or not (plan[price] < 0).any():
        return plan, None
    prices, factors = (
        plan.drop(columns=[c for c in meaning.roles.known if c != price], errors="ignore"),
        np.ones(cells.shape, np.float32),
    )
    for rows in (prices[prices[COMPLETE]], prices[~prices[COMPLETE]]):
        for _, values, wins in _planned(cells, delivered, meaning, rows):
            _overlay(factors, np.where(values < 0, -values, np.float32(1)), wins)
    return plan.assign(**{price: plan[price].mask(plan[price] < 0, GAP)}), factors


def _overlay(cells: Floats, planned: Floats, wins: Flags) -> None:
    np.copyto(cells[:, cells.shape[1] - planned.shape[1] :], planned, where=wins)


def _may_be_lost(absent: Flags, meaning: Meaning, start: int) -> Flags:
    """Where a series that has a row every day lacks a single one, on a day when some row could not be placed."""
    beside = np.pad(~absent, ((0, 0), (1, 1)), constant_values=True)
    doubtful = np.zeros(absent.shape[1], dtype=bool)
    for first, last in meaning.lost:
        doubtful[max(first - start, 0) : max(last + 1 - start, 0)] = True
    return absent & beside[:, :-2] & beside[:, 2:] & doubtful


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
