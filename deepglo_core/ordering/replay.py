"""Ordering played out against past sales, at several levels of service side by side."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepglo_core.data.forecast import Forecast
from deepglo_core.data.panel import Flags, Floats, Panel
from deepglo_core.evaluation.actuals import steps_in
from deepglo_core.ordering.orders import LONGEST_LIFE, outlook_of
from deepglo_core.ordering.stock import Stock
from deepglo_core.ordering.terms import Doubles, Terms

AS_SET, CAUTION = 0.0, (1 / 8, 1 / 4, 1 / 2, 1.0, 2.0, 4.0, 8.0, 16.0, 64.0)
"""For a forecast with a range: the terms as they are, and least cost with these factors on a lost sale's."""
USUAL_SHORTAGE = 8
"""Where no costs are set: a lost sale, in cycles of holding a unit."""
SAFETY_FACTORS = (-1.0, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 7.0)
"""For one without: standard deviations of safety stock."""
UNTUNED = 1.5
SCATTER_DAYS = 56
SUMS = ("demand", "lost", "allowed", "stock", "stock_value", "waste", "waste_value", "cost")


@dataclass(frozen=True)
class Shelves:
    """Arrays are (levels, series, ...). The shelves start empty, and a series counts from its first delivery."""

    levels: tuple[float, ...]
    on_hand: Doubles
    arrivals: Doubles
    """(levels, series, steps): the last `back` steps' deliveries, then those to come."""
    back: int
    counts_in: Doubles
    """(series,): the steps until its first order arrives. Infinite before that is placed."""
    sums: Doubles
    """(levels, SUMS). `stock` adds up each step's close, and `allowed` is the loss that the fill rates allow."""

    @classmethod
    def empty(cls, levels: tuple[float, ...], terms: Terms, horizon: int) -> Shelves:
        shape, lives = (len(levels), len(terms.review)), terms.shelf_life[terms.shelf_life <= LONGEST_LIFE]
        back, ahead = int(lives.max(initial=1)), int(terms.lead_time.clip(max=horizon).max(initial=0)) + 1
        arrivals, sums = np.zeros((*shape, back + ahead)), np.zeros((len(levels), len(SUMS)))
        return cls(levels, np.zeros(shape), arrivals, back, np.full(shape[1], np.inf), sums)

    def order(
        self, forecast: Forecast, panel: Panel, terms: Terms, places: NDArray[np.intp], due: Flags, *, ranged: bool
    ) -> Shelves:
        """`places` says where the forecast's series are on the shelves, and `due` which of them order now."""
        series = np.flatnonzero(due & (terms.unusable == "") & (terms.lead_time + terms.review <= len(forecast.dates)))
        level, rows = np.repeat(np.arange(len(self.levels)), len(series)), np.tile(series, len(self.levels))
        dial, terms, cells = np.array(self.levels)[level], terms.take(rows), (level, places[rows])
        if ranged:
            terms = _with_caution(terms, dial)
        else:
            forecast, rows = (
                _with_safety_stock(forecast, rows, terms, dial * _scatter(panel)[rows]),
                np.arange(len(rows)),
            )
            terms = replace(terms, shortage_cost=0 * dial, fill_rate=1 + 0 * dial)
        stock = Stock(self.on_hand[cells], self.arrivals[cells][:, self.back :], self.arrivals[cells][:, : self.back])
        arrivals, counts_in = self.arrivals.copy(), self.counts_in.copy()
        arrivals[*cells, self.back + terms.lead_time] += outlook_of(
            forecast, stock, terms, np.ones(len(rows), bool), rows
        ).quantity
        counts_in[cells[1]] = np.minimum(counts_in[cells[1]], terms.lead_time)
        return replace(self, arrivals=arrivals, counts_in=counts_in)

    def sell(self, sales: Floats, is_demand: Flags, terms: Terms) -> Shelves:
        """One step. Sales that are unknown, or were held back by a real stock-out, are no measure and do not count."""
        sales = np.nan_to_num(sales)
        balance = self.on_hand + self.arrivals[..., self.back] - sales
        left, lost = balance.clip(min=0), (-balance).clip(min=0)
        days_old = np.arange(self.back + 1, 0, -1)
        fresh = (self.arrivals[..., : self.back + 1] * (days_old < terms.shelf_life[:, None])).sum(2)
        waste = (left - fresh).clip(min=0) * (terms.shelf_life <= LONGEST_LIFE)
        cost = terms.holding_cost * left + terms.shortage_cost * lost + np.nan_to_num(terms.unit_cost) * waste
        kept, allowed = left - waste, (1 - terms.fill_rate) * sales
        amounts = (sales, lost, allowed, kept, kept * terms.unit_cost, waste, waste * terms.unit_cost, cost)
        counted = is_demand & (self.counts_in <= 0)
        sums = np.stack(np.broadcast_arrays(*amounts), 1)[..., counted].sum(2)
        arrivals = np.pad(self.arrivals[..., 1:], [(0, 0), (0, 0), (0, 1)])
        return replace(self, on_hand=kept, arrivals=arrivals, counts_in=self.counts_in - 1, sums=self.sums + sums)


def _with_caution(terms: Terms, factor: Doubles) -> Terms:
    as_set, costed = factor == AS_SET, terms.shortage_cost > 0
    shortage = factor * np.where(costed, terms.shortage_cost, USUAL_SHORTAGE * terms.review)
    return replace(
        terms,
        holding_cost=np.where(as_set | costed, terms.holding_cost, 1),
        shortage_cost=np.where(as_set, terms.shortage_cost, shortage),
        fill_rate=terms.fill_rate * as_set,
        unit_cost=terms.unit_cost * costed,
    )


def _scatter(panel: Panel) -> Doubles:
    """(series,): the standard deviation of recent sales."""
    recent = np.where(panel.observed, panel.demand, np.nan)[:, -steps_in(SCATTER_DAYS, panel.step) :]
    return np.asarray(pd.DataFrame(recent, dtype=float).std(axis=1).fillna(0))


def _with_safety_stock(forecast: Forecast, rows: NDArray[np.intp], terms: Terms, per_step: Doubles) -> Forecast:
    """The textbook's safety stock, as more demand in the cycle that an order covers. It has a row for each order."""
    step, last = np.arange(len(forecast.dates)), terms.lead_time + np.minimum(terms.review, terms.shelf_life) - 1
    covered = (step >= terms.lead_time[:, None]) & (step <= last[:, None])
    mean = forecast.mean[rows]
    safety = per_step * np.sqrt(terms.lead_time + terms.review) * (mean * covered).any(1)
    mean = (mean + covered * (safety / covered.sum(1))[:, None]).clip(min=0).astype(np.float32)
    return replace(forecast, levels=(), mean=mean)


def tuned_safety_factor(sums: pd.DataFrame, *, by_cost: bool, by_fill_rate: bool) -> float:
    """From a replay of earlier days, with SUMS for each safety factor: the cheapest, or the least that was enough."""
    if not sums["demand"].any():
        return UNTUNED
    spare = (sums["allowed"] - sums["lost"]).cummax()
    factors = [float(sums.index[int(sums["cost"].argmin())])] if by_cost else []
    factors += [float(np.interp(0, spare, sums.index))] if by_fill_rate else []
    return round(max(factors), 2)
