"""Scoring the model's earlier numbers against the sales that have since arrived, beside seasonal naive."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepglo.tasks.forecasts.live_scores import LiveScore
from deepglo.tasks.morning.aligned import Aligned, Edition
from deepglo.tasks.morning.earlier import WEEK
from deepglo_core.baselines import SEASONS_READ, SeasonalNaive
from deepglo_core.data.forecast import quantile_column
from deepglo_core.data.panel import Flags, Floats, Panel
from deepglo_core.evaluation.actuals import Actuals
from deepglo_core.evaluation.cells import Cells, scored_levels
from deepglo_core.evaluation.metrics import METRIC

NAIVE_DAYS_BACK = SEASONS_READ * WEEK
SCORES = ("wql", "wape", "coverage", "naive_wql", "naive_wape", "bias")


def error_sums(panel: Panel, forecast: Aligned) -> NDArray[np.float64]:
    """(SCORES, 2): each numerator and denominator, over the days in stock.

    An override replaces the model's quantiles, so its cells count only for bias, where `model_mean` stands in.
    """
    as_of, levels = pd.Timestamp(forecast.edition.as_of), scored_levels(forecast.edition.levels)
    end = int(panel.dates.searchsorted(as_of, side="right"))
    panel = panel.take(days=slice(max(end - NAIVE_DAYS_BACK, 0), None))
    actuals = Actuals.of(panel, as_of, forecast.edition.horizon)
    days = len(actuals.dates)
    known = forecast.found[:, None] & ~np.isnan(actuals.sales) & ~actuals.stocked_out
    untouched = known & (forecast.overrides[0][:, :days] < 0)

    naive = SeasonalNaive(days, WEEK).predict(panel.until(as_of), days, levels)
    own = {level: forecast.numbers(quantile_column(level)) for level in levels}
    naive_quantiles = {level: naive.quantiles[..., i] for i, level in enumerate(levels)}
    return np.array(
        [
            *_sums(actuals, untouched, forecast.model_mean, own, "wql", "wape", "coverage"),
            *_sums(actuals, untouched, naive.mean, naive_quantiles, "wql", "wape"),
            *_sums(actuals, known, forecast.model_mean, {}, "bias"),
        ]
    )


def _sums(
    actuals: Actuals, scored: Flags, mean: Floats, quantiles: Mapping[float, Floats], *metrics: str
) -> list[list[float]]:
    def picked(values: Floats) -> NDArray[np.float64]:
        return values[:, : scored.shape[1]][scored].astype(np.float64)

    series, step = np.nonzero(scored)
    cells = Cells(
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


def live_score(edition: Edition, tonight: Edition, sums: NDArray[np.float64]) -> LiveScore:
    ratios = {name: above / below if below > 0 else None for name, (above, below) in zip(SCORES, sums, strict=True)}
    days = min((tonight.as_of - edition.as_of).days, edition.horizon)
    return LiveScore(as_of=edition.as_of, model_id=edition.model_id, days=days, **ratios)
