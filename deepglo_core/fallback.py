"""One odd series never stops the others: a forecast that cannot be right gives way to seasonal naive."""

from dataclasses import replace

import numpy as np

from deepglo_core.baselines import SeasonalNaive
from deepglo_core.data.forecast import FALLBACK, Forecast
from deepglo_core.data.panel import Flags, Panel
from deepglo_core.errors import ModelError
from deepglo_core.parts.calendar import season_length

ABSURD_MEAN, ABSURD_QUANTILE = 50, 500
"""Times the series' own best day."""
FEWEST_DAYS_TO_JUDGE = 14


def with_fallbacks(forecast: Forecast, panel: Panel) -> Forecast:
    """Replace each unsound series' whole forecast, and label it. No series has a say in another's."""
    rows = np.flatnonzero(_impossible(forecast) | absurd(forecast, panel))
    if not len(rows):
        return forecast
    horizon = len(forecast.dates)
    naive = SeasonalNaive(horizon, season_length(panel.step)).predict(panel.take(rows), horizon, forecast.levels)
    mean, quantiles = forecast.mean.copy(), forecast.quantiles.copy()
    mean[rows], quantiles[rows] = naive.mean, naive.quantiles
    methods = np.where(np.isin(np.arange(len(panel)), rows), FALLBACK, forecast.method)
    spread = forecast.spread.with_rows(rows, naive.spread)
    return replace(forecast, mean=mean, quantiles=quantiles, method=methods, spread=spread)


def require_mostly_sound(model: str, fallbacks: int, sellable: int, remedy: str) -> None:
    """When over half of the series that can sell have fallen back, they are not odd: the model is."""
    if 2 * fallbacks > sellable:
        raise ModelError(
            f"The {model} model's forecast is impossible or absurd for {fallbacks:,} of {sellable:,} series, "
            f"so the model is at fault. {remedy}, with a lower `learning_rate` if one is set."
        )


def _impossible(forecast: Forecast) -> Flags:
    finite = np.isfinite(forecast.mean) & np.isfinite(forecast.quantiles).all(2)
    ordered = (forecast.quantiles[..., 1:] >= forecast.quantiles[..., :-1]).all(2)
    sound = finite & ordered & (forecast.mean >= 0) & (forecast.quantiles[..., 0] >= 0)
    return np.asarray(~sound.all(1))


def absurd(forecast: Forecast, panel: Panel) -> Flags:
    """A series that is new or has not sold takes its size from others, so its own days are no measure."""
    seen = panel.observed
    best = np.max(panel.demand, axis=1, where=seen, initial=0).astype(np.float64)
    huge = (forecast.mean.max(1) > ABSURD_MEAN * best) | (forecast.quantiles[..., -1].max(1) > ABSURD_QUANTILE * best)
    return np.asarray(huge & (best > 0) & (seen.sum(1) >= FEWEST_DAYS_TO_JUDGE))
