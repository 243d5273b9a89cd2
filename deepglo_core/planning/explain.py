"""Why one series got its forecast: the model is asked again with one cause after another taken away."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepglo_core.baselines import SeasonalNaive
from deepglo_core.data.forecast import FALLBACK, Forecast
from deepglo_core.data.panel import Flags, Panel
from deepglo_core.fallback import with_fallbacks
from deepglo_core.forecaster import Forecaster
from deepglo_core.parts.calendar import season_length
from deepglo_core.planning.ordinary import Ordinary
from deepglo_core.planning.shared_pattern import SharedPattern
from deepglo_core.retail.spec import PLAN_MARGIN
from deepglo_core.settings import DEFAULT_QUANTILES, Roles

PARTS = ("level", "season", "event", "shared_pattern", "calendar", "price", "promotion")
Units = NDArray[np.float64]


@dataclass(frozen=True)
class Explanation:
    days: pd.DataFrame
    """`date`, then `PARTS` and their sum, `mean`, in units."""
    method: str
    ordinary: Ordinary


def explain_series(
    rolled: Forecaster,
    panel: Panel,
    row: int,
    horizon: int,
    roles: Roles,
    levels: Collection[float] = DEFAULT_QUANTILES,
) -> Explanation:
    """Split the mean forecast of one of `panel`'s series. `levels` only decide whether it falls back."""
    ordinary = Ordinary.of(panel, row, roles)
    forecast = with_fallbacks(_predict(rolled, ordinary.panel, horizon, levels), ordinary.panel)
    method, mean = str(forecast.method[0]), forecast.mean[0].astype(np.float64)
    season, ahead = season_length(panel.step), slice(panel.history, panel.history + horizon)
    shared = SharedPattern(SeasonalNaive(horizon, season) if method == FALLBACK else rolled, ordinary)
    prices, promotions = ordinary.prices, ordinary.promotions
    offer = (*prices, *promotions)

    def ask(model: Forecaster, without: Collection[str]) -> Units:
        answer = _predict(model, ordinary.without(without), horizon, levels).mean[0]
        return np.asarray(np.where(np.isfinite(answer), answer, mean))

    no_price, no_promotion, no_offer = (ask(shared.without(names), names) for names in (prices, promotions, offer))
    no_event, flat = shared.muting("events"), shared.muting("events", "season")
    in_season, out_of_season = ask(no_event.without(offer), offer), ask(flat.without(offer), offer)
    calendar_only = ask(flat.calendar_only(holidays=True), offer)
    plain = ask(flat.calendar_only(holidays=False), (*offer, *ordinary.holidays))
    level = _mean_day(plain, ordinary.panel.can_sell[0, ahead], season)

    # A model that feeds on its own forecasts carries a faint echo into later weeks, which is no day's promotion.
    repriced, promoted = (_near(ordinary.unusual(names)[panel.history :])[:horizon] for names in (prices, promotions))
    no_price, no_promotion = np.where(repriced, no_price, mean), np.where(promoted, no_promotion, mean)
    neither = np.select([repriced & promoted, repriced], [no_offer, no_price], no_promotion)
    # A discount sells more during a promotion. The two share that evenly, as the mean over both orders.
    price = ((mean - no_price) + (no_promotion - neither)) / 2
    promotion = ((mean - no_promotion) + (no_price - neither)) / 2
    own = [in_season - out_of_season, no_offer - in_season, out_of_season - calendar_only]
    calendar = neither - (no_offer - calendar_only) - level
    parts = dict(zip(PARTS, [level, *own, calendar, price, promotion], strict=True))
    return Explanation(pd.DataFrame({"date": forecast.dates, **parts, "mean": mean}), method, ordinary)


def _predict(model: Forecaster, panel: Panel, horizon: int, levels: Collection[float]) -> Forecast:
    return model.predict(panel.take(days=slice(max(0, panel.history - model.days_back), None)), horizon, sorted(levels))


def _mean_day(units: Units, can_sell: Flags, season: int) -> float:
    """The mean over selling days, in which each weekday counts once however often it comes."""
    weekdays = pd.Series(units[can_sell]).groupby(np.flatnonzero(can_sell) % season).mean()
    return float(weekdays.mean()) if len(weekdays) else 0.0


def _near(days: Flags) -> Flags:
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(days, PLAN_MARGIN), 2 * PLAN_MARGIN + 1)
    return np.asarray(windows.any(axis=1))
