"""The last look at a forecast before anyone can order from it."""

from collections.abc import Collection
from statistics import median

from deepglo.tasks.errors import Refused
from deepglo.tasks.forecasts.summary import ForecastSummary
from deepglo.tasks.reports.wording import units

VOLUME_CHECK = "forecast_volume"
RUNAWAY_FACTOR = 10
COLLAPSE_SHARE = 0.01
LIKE_ACCEPTED = 3
"""A forecast whose busiest day is within this factor of an accepted one's is of the same event."""
ODD_SHARE = 0.05


def widespread_fallbacks(summary: ForecastSummary) -> str | None:
    """A sentence, if more series fell back than a few odd ones would explain."""
    if summary.fallbacks <= max(1, ODD_SHARE * summary.sellable_series):
        return None
    return f"Its forecast is impossible or absurd for {summary.fallbacks:,} of {summary.sellable_series:,} series."


def check_volume(
    summary: ForecastSummary, accepted: Collection[str] = (), precedent: ForecastSummary | None = None
) -> None:
    if reason := implausible_volume(summary, accepted, precedent):
        accepting = f"If it is right, run `deepglo run --as-of {summary.as_of} --accept {VOLUME_CHECK}`."
        raise Refused(f"{reason} Check the plan, or run `deepglo train`. {accepting}")


def implausible_volume(
    summary: ForecastSummary, accepted: Collection[str] = (), precedent: ForecastSummary | None = None
) -> str | None:
    """How a forecast's total has run away from recent sales, or collapsed, if it has.

    `precedent` is a forecast that someone has accepted, so that one event does not need them every night.
    """
    sales = [total for total in summary.recent_sales if total is not None]
    if VOLUME_CHECK in accepted or not sales or not max(sales):
        return None
    peak, usual = max(summary.daily_totals), median(sales[-7:])
    if precedent and peak / LIKE_ACCEPTED <= max(precedent.daily_totals) <= peak * LIKE_ACCEPTED:
        return None
    subject = f"The forecast from {summary.as_of} totals {units(peak)} on its busiest day"
    if peak > RUNAWAY_FACTOR * max(sales):
        return f"{subject}, over {RUNAWAY_FACTOR} times the busiest recent day's {units(max(sales))}."
    if summary.sellable_series and peak < COLLAPSE_SHARE * usual:
        return f"{subject}, under {COLLAPSE_SHARE:.0%} of last week's usual {units(usual)}."
    return None
