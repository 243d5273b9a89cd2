"""The last look at a forecast before anyone can order from it."""

from collections.abc import Collection
from statistics import median

import numpy as np

from deepglo.tasks.errors import Refused
from deepglo.tasks.forecasts.summary import ForecastSummary
from deepglo_core.data.forecast import Forecast
from deepglo_core.data.panel import Panel
from deepglo_core.errors import ModelError

VOLUME_CHECK = "forecast_volume"
RUNAWAY_FACTOR = 10
COLLAPSE_FACTOR = 100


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
    """Refuse a forecast whose total has run away from recent sales, or collapsed."""
    sales = [total for total in summary.recent_sales if total is not None]
    if VOLUME_CHECK in accepted or not sales or not max(sales):
        return
    peak = max(summary.daily_totals)
    if peak > RUNAWAY_FACTOR * max(sales):
        comparison = f"over {RUNAWAY_FACTOR} times the busiest recent day's {max(sales):,.6g}"
    elif summary.sellable_series and peak < median(sales[-7:]) / COLLAPSE_FACTOR:
        comparison = f"under 1% of last week's usual {median(sales[-7:]):,.6g}"
    else:
        return
    raise Refused(
        f"The forecast from {summary.as_of} totals {peak:,.6g} on its busiest day, {comparison}. Check the plan, "
        f"or run `deepglo train`. If it is right, run `deepglo run --accept {VOLUME_CHECK}`."
    )
