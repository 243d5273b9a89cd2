"""The last look at a forecast before anyone can order from it."""

from collections.abc import Collection
from statistics import median

import numpy as np

from deepglo.tasks.errors import Refused
from deepglo.tasks.forecasts.summary import ForecastSummary
from deepglo.tasks.reports.wording import units
from deepglo_core.data.forecast import Forecast
from deepglo_core.data.panel import Panel
from deepglo_core.errors import ModelError

VOLUME_CHECK = "forecast_volume"
RUNAWAY_FACTOR = 10
COLLAPSE_SHARE = 0.01


def check_values(forecast: Forecast, panel: Panel, horizon: int) -> None:
    """Every series has every day, in finite numbers of at least 0, with quantiles in order."""
    if forecast.mean.shape != (len(panel), horizon):
        raise ModelError(f"The model did not forecast every series for {horizon} days. Run `deepglo train`.")
    finite = np.isfinite(forecast.mean) & np.isfinite(forecast.quantiles).all(2)
    ordered = (forecast.mean >= 0) & (np.diff(forecast.quantiles, prepend=np.float32(0)) >= 0).all(2)
    broken = np.flatnonzero(~(finite & ordered).all(1))
    if len(broken):
        raise ModelError(
            f"The model gave impossible values for {len(broken):,} series, such as "
            f"{forecast.keys.iloc[broken[0]].to_dict()}. Run `deepglo models rollback` or `deepglo train`."
        )


def check_volume(summary: ForecastSummary, accepted: Collection[str] = ()) -> None:
    if reason := implausible_volume(summary, accepted):
        accepting = f"If it is right, run `deepglo run --accept {VOLUME_CHECK}`."
        raise Refused(f"{reason} Check the plan, or run `deepglo train`. {accepting}")


def implausible_volume(summary: ForecastSummary, accepted: Collection[str] = ()) -> str | None:
    """How a forecast's total has run away from recent sales, or collapsed, if it has."""
    sales = [total for total in summary.recent_sales if total is not None]
    if VOLUME_CHECK in accepted or not sales or not max(sales):
        return None
    peak, usual = max(summary.daily_totals), median(sales[-7:])
    subject = f"The forecast from {summary.as_of} totals {units(peak)} on its busiest day"
    if peak > RUNAWAY_FACTOR * max(sales):
        return f"{subject}, over {RUNAWAY_FACTOR} times the busiest recent day's {units(max(sales))}."
    if summary.sellable_series and peak < COLLAPSE_SHARE * usual:
        return f"{subject}, under {COLLAPSE_SHARE:.0%} of last week's usual {units(usual)}."
    return None
