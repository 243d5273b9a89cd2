"""What makes a series an exception, and how many units are at stake in it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from deepglo.tasks.morning.aligned import Aligned
from deepglo.tasks.morning.changes import CAUSES, NEW, STOPPED, Changes
from deepglo_core.data.forecast import FALLBACK
from deepglo_core.data.panel import Flags, Floats, Panel
from deepglo_core.evaluation.actuals import Doubles

MOVER = "mover"
"""Not an exception: any change, for the list of the biggest."""
BIG_MOVE, BIG_MISS = 0.2, 0.3
QUIET_DAY = 0.25
"""The variance allowed for a series that sold nothing: two units in a week are no surprise."""
RECENT_DAYS = 28
"""Or as many weeks, since it takes so many figures to measure a scatter."""
NEW_WEEKS = 2


@dataclass(frozen=True)
class Stakes:
    """One kind of exception over a partition. Each array is (series,), and a stake of 0 is no exception."""

    kind: str
    stake: Doubles
    now: Doubles
    before: Doubles | None = None
    notes: Callable[[int], str] | None = None
    """From a series' row."""
    groups: pd.Series[str] | None = None
    """Series that share one of these are one finding."""


def weigh_stakes(
    panel: Panel, tonight: Aligned, changes: Changes | None, week_old: Aligned | None, store: str | None
) -> list[Stakes]:
    """Each kind that the forecasts at hand can show."""
    scatter = _scatter(panel, tonight.edition.step.per_week)
    kinds = [*_standing(panel, tonight, store)]
    if changes:
        kinds += _moves(changes, scatter)
    if week_old:
        kinds.append(_misses(panel, week_old, scatter))
    return kinds


def _standing(panel: Panel, tonight: Aligned, store: str | None) -> Iterator[Stakes]:
    """The kinds that need no earlier forecast."""
    week = tonight.edition.step.per_week
    next_week = tonight.mean[:, :week].sum(1, dtype=np.float64)
    known = ~np.isnan(panel.demand)
    yield Stakes("fallback", next_week * (tonight.methods == FALLBACK), next_week)

    selling_days = panel.observed.sum(1)
    young = (selling_days < NEW_WEEKS * week) & (panel.history >= 2 * NEW_WEEKS * week) | (selling_days == 0)
    yield Stakes("new", next_week * young, selling_days.astype(np.float64))

    stale = ~known[:, -1] & known.any(1)
    stores = panel.series[store] if store in panel.keys and len(panel.keys) > 1 else None
    yield Stakes("stale", next_week * stale, next_week, groups=stores)

    if panel.stockout is not None:
        out = (panel.stockout * panel.can_sell[:, : panel.history])[:, -week:]
        open_days = panel.can_sell[:, panel.history :][:, : min(week, tonight.edition.horizon)].sum(1)
        daily = tonight.model_mean[:, :week].sum(1, dtype=np.float64) / open_days.clip(min=1)
        yield Stakes("stockout", out.sum(1) * daily, (out > 0).sum(1).astype(np.float64))


def _moves(changes: Changes, scatter: Doubles) -> Iterable[Stakes]:
    size, causes = np.abs(changes.now - changes.before), np.array(CAUSES)[changes.cause]
    big = (size > BIG_MOVE * changes.before) & (size > scatter * np.sqrt(changes.days))
    # New, stopped and overridden series are kinds of their own.
    unexplained = ~np.isin(changes.cause, (NEW, STOPPED, CAUSES.index("Override")))
    wanted = {MOVER: True, "move": big & unexplained, "stopped": changes.cause == STOPPED}
    return [Stakes(kind, size * where, changes.now, changes.before, causes.item) for kind, where in wanted.items()]


def _misses(panel: Panel, forecast: Aligned, scatter: Doubles) -> Stakes:
    """Over the last week's days in stock, as far as the forecast covered them."""
    step, age = forecast.edition.step, forecast.edition.age(panel.as_of.date())
    steps = np.arange(max(age - step.per_week, 0), min(age, forecast.edition.horizon))
    days = panel.history - age + steps
    scored = _in_stock(panel)[:, days] & forecast.found[:, None]
    sold, expected = _sum(panel.demand[:, days], scored), _sum(forecast.mean[:, steps], scored)
    miss = np.abs(sold - expected)
    big = (miss > BIG_MISS * expected) & (miss > 2 * scatter * np.sqrt(scored.sum(1)))
    spans = np.array([step.counted(count) for count in range(step.per_week + 1)])
    return Stakes("miss", miss * big, sold, expected, spans[scored.sum(1)].item)


def _scatter(panel: Panel, week: int) -> Doubles:
    """(series,): the standard deviation of sales before the last week, so that chance is not an exception."""
    days = np.s_[:, -RECENT_DAYS - week : -week]
    sales, in_stock = panel.demand[days].astype(np.float64), _in_stock(panel)[days]
    count = in_stock.sum(1).clip(min=1)
    mean = _sum(sales, in_stock) / count
    variance = _sum((sales - mean[:, None]) ** 2, in_stock) / count
    # A few quiet weeks understate it for whole units, which vary at least as counts do.
    whole = np.all(sales == np.rint(sales), axis=1, where=in_stock)
    return np.asarray(np.sqrt(np.maximum(variance, whole * (mean + QUIET_DAY))))


def _in_stock(panel: Panel) -> Flags:
    return panel.observed if panel.stockout is None else panel.observed & (panel.stockout == 0)


def _sum(values: Floats | Doubles, where: Flags) -> Doubles:
    return np.asarray(values.sum(1, dtype=np.float64, where=where))
