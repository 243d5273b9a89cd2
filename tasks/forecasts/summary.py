"""A forecast in a few numbers, small enough for a manifest."""

from datetime import date

from pydantic import BaseModel

RECENT_DAYS = 56
FALLBACK = "fallback"
"""The `method` of a series whose forecast from the model was impossible or absurd."""


class ForecastSummary(BaseModel, frozen=True):
    as_of: date
    series: int
    partitions: int
    methods: dict[str, int]
    """How many series each method forecast."""
    stale_series: int
    """Series whose sales on `as_of` are unknown."""
    sellable_series: int
    """Series that are open and listed on some day of the horizon."""
    recent_sales: list[float | None]
    """Total sales on each day through `as_of`. None if no series was observed."""
    daily_totals: list[float]
    """The sum of the means on each day after `as_of`."""

    @property
    def horizon(self) -> int:
        return len(self.daily_totals)

    @property
    def fallbacks(self) -> int:
        return self.methods.get(FALLBACK, 0)

    @property
    def total(self) -> float:
        return sum(self.daily_totals)
