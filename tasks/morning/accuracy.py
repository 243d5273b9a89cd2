"""Live accuracy: earlier forecasts against the sales since, beside their rivals' and with or without overrides."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepglo.tasks.forecasts.incumbent import Incumbent
from deepglo.tasks.forecasts.live_scores import LiveScore, OverrideScore, add_up
from deepglo.tasks.morning.comparison import ForecastArrays, StoredForecast, kept_cells
from deepglo.tasks.reports.wording import clipped
from deepglo.tasks.settings.forecasting import MAX_HORIZON
from deepglo_core.baselines import SEASONS_READ, LastYear, MovingAverage, SeasonalNaive
from deepglo_core.data.forecast import quantile_column
from deepglo_core.data.panel import Flags, Floats, History, Panel
from deepglo_core.evaluation.actuals import Actuals, own_sales
from deepglo_core.evaluation.differences import NewSeries, Rivalry, new_series_sums, rivalry_sums
from deepglo_core.evaluation.metrics import METRIC, ScoredCells, scored_levels
from deepglo_core.settings import INCUMBENT

SCORES = ("wql", "wape", "coverage", "naive_wql", "naive_wape", "bias")
REMEMBERED = timedelta(91)
"""How long after its last day a reason stays in the record."""


def actuals_since(panel: Panel, stored: StoredForecast) -> Actuals:
    return Actuals.of(_since(panel, stored), pd.Timestamp(stored.as_of), stored.horizon)


def error_sums(panel: Panel, forecast: ForecastArrays, actuals: Actuals) -> NDArray[np.float64]:
    """(SCORES, 2): each numerator and denominator, over the days in stock. Then two rows for `NewSeries`.

    An override replaces the model's quantiles, so its cells count only for bias, where `model_mean` stands in.
    """
    as_of, levels = pd.Timestamp(forecast.stored.as_of), scored_levels(forecast.stored.levels)
    days = len(actuals.dates)
    known = forecast.found[:, None] & ~np.isnan(actuals.sales) & ~actuals.stocked_out
    untouched = known & (forecast.overrides[0][:, :days] < 0)

    naive = SeasonalNaive.for_step(days, panel.step).predict(panel.until(as_of), days, levels)
    own = {level: forecast.numbers(quantile_column(level)) for level in levels}
    naive_quantiles = {level: naive.quantiles[..., i] for i, level in enumerate(levels)}
    return np.array(
        [
            *_sums(actuals, untouched, forecast.model_mean, own, "wql", "wape", "coverage"),
            *_sums(actuals, untouched, naive.mean, naive_quantiles, "wql", "wape"),
            *_sums(actuals, known, forecast.model_mean, {}, "bias"),
            *new_series_sums(actuals, forecast.model_mean).reshape(2, 2),
        ]
    )


def _sums(
    actuals: Actuals, scored: Flags, mean: Floats, quantiles: Mapping[float, Floats], *metrics: str
) -> list[list[float]]:
    def picked(values: Floats) -> NDArray[np.float64]:
        return values[:, : scored.shape[1]][scored].astype(np.float64)

    series, step = np.nonzero(scored)
    cells = ScoredCells(
        series=series,
        step=step,
        sales=picked(actuals.sales),
        mean=picked(mean),
        quantiles={level: picked(values) for level, values in quantiles.items()},
        can_sell=actuals.can_sell[scored],
        stocked_out=actuals.stocked_out[scored],
        naive_error=actuals.naive_error[series],
        naive_squared_error=actuals.naive_squared_error[series],
    )
    return [[float(term.sum()) for term in METRIC[name].terms(cells)] for name in metrics]


@dataclass(frozen=True)
class Rivals:
    """The forecasts that a planner would have without the model."""

    baselines: tuple[MovingAverage, ...]
    incumbent: Incumbent | None
    lead_time: int

    @classmethod
    def of(cls, history: History, incumbent: Incumbent | None, lead_time: int) -> "Rivals":
        return cls(tuple(kind.fit(history, MAX_HORIZON) for kind in (MovingAverage, LastYear)), incumbent, lead_time)

    @property
    def days_back(self) -> int:
        return max(baseline.days_back for baseline in self.baselines)

    def sums(self, panel: Panel, forecast: ForecastArrays, actuals: Actuals) -> dict[str, NDArray[np.float64]]:
        """By rival. What the incumbent said on the night stands, and its source as it is now fills the gaps."""
        then, days = panel.until(pd.Timestamp(forecast.stored.as_of)), len(actuals.dates)
        means = {baseline.name: baseline.means(then, days) for baseline in self.baselines}
        if self.incumbent:
            now, kept = self.incumbent.means(then, days), kept_cells(forecast, INCUMBENT, np.nan)
            means[INCUMBENT] = now if kept is None else np.where(np.isnan(kept[:, :days]), now, kept[:, :days])
        return {name: rivalry_sums(actuals, forecast.model_mean, mean, self.lead_time) for name, mean in means.items()}

    def results(self, sums: Sequence[Mapping[str, NDArray[np.float64]]], days: int) -> tuple[Rivalry, ...]:
        """From each partition's sums."""
        found = (
            Rivalry.of(name, np.sum([part[name] for part in sums], 0), min(self.lead_time, days)) for name in sums[0]
        )
        return tuple(sorted((one for one in found if one.covered), key=lambda one: one.by_step.gain or 0))


def _since(panel: Panel, stored: StoredForecast) -> Panel:
    """From as far before a forecast as seasonal naive reads."""
    end = int(panel.dates.searchsorted(pd.Timestamp(stored.as_of), side="right"))
    return panel.take(days=slice(max(end - SEASONS_READ * stored.step.per_week, 0), None))


def live_score(stored: StoredForecast, days: int, sums: NDArray[np.float64], rivals: tuple[Rivalry, ...]) -> LiveScore:
    ratios = {name: above / below if below > 0 else None for name, (above, below) in zip(SCORES, sums, strict=False)}
    new = NewSeries.of(sums[len(SCORES) :].ravel())
    return LiveScore(as_of=stored.as_of, model_id=stored.model_id, days=days, rivals=rivals, new_series=new, **ratios)


def score_overrides(panel: Panel, last_nights: Sequence[ForecastArrays]) -> list[OverrideScore]:
    """Each day counts once, by the last forecast before it. `last_nights` is newest first."""
    scores, stop = [], panel.history
    for night in last_nights:
        start = int(panel.dates.searchsorted(pd.Timestamp(night.stored.as_of), side="right"))
        scores += _score_night(panel, night, slice(start, min(stop, start + night.stored.horizon)))
        stop = start
    return scores


def _score_night(panel: Panel, night: ForecastArrays, days: slice) -> list[OverrideScore]:
    codes, reasons = night.overrides
    sales = own_sales(panel, days)
    # Sales on a day that ran out are only a lower bound, which would favour whichever number is lower.
    in_stock = True if panel.stockout is None else panel.stockout[:, days] == 0
    cells = np.nonzero((codes[:, : sales.shape[1]] >= 0) & ~np.isnan(sales) & in_stock)
    if not len(cells[0]):
        return []
    sold, mean, model = (values[cells].astype(np.float64) for values in (sales, night.mean, night.model_mean))
    amounts = {"sales": sold, "mean": mean, "model_mean": model}
    misses = {"squared_miss": (mean - sold) ** 2, "model_squared_miss": (model - sold) ** 2}
    table = pd.DataFrame({"cells": 1, **amounts, **misses, "date": panel.dates[days][cells[1]]})
    by_reason = table.groupby(codes[cells])
    sums = (
        by_reason[["cells", *amounts, *misses]]
        .sum()
        .assign(
            reason=lambda sums: [clipped(reasons[code]) for code in sums.index],
            night=night.stored.as_of,
            first=by_reason["date"].min().dt.date,
            last=by_reason["date"].max().dt.date,
        )
    )
    return add_up(map(OverrideScore.model_validate, sums.to_dict("records")))


def carry_on(
    ledger: Iterable[OverrideScore], fresh: Sequence[OverrideScore], rescored: Sequence[date], as_of: date
) -> tuple[OverrideScore, ...]:
    """Tonight's ledger: the nights just scored, each apart, and all earlier ones added up by reason."""
    settled = add_up(score for score in ledger if score.night < min(rescored, default=as_of))
    recent = [one for night in rescored for one in add_up(score for score in fresh if score.night == night)]
    return (*recent, *(score for score in settled if as_of - score.last <= REMEMBERED))
