"""A forecast in a few numbers, small enough for a manifest."""

from datetime import date

from pydantic import BaseModel

from deepglo.tasks.reports.wording import amount
from deepglo.tasks.steps import Step
from deepglo_core.data.forecast import FALLBACK

RECENT_DAYS = 56
"""Or as many weeks, like every count of days in a summary."""


class OrdersSummary(BaseModel, frozen=True):
    series: int
    """Those that order something."""
    without_quantity: int
    units: float
    value: float | None
    """At unit cost. None unless every order has one."""
    demand: float
    lost: float
    lost_before_arrival: float
    waste: float
    notes: dict[str, int]
    """How many series have each kind of note."""

    @property
    def sentence(self) -> str:
        return f"The orders come to {amount(self.units)} units, for {self.series:,} series."

    @property
    def fill_rate(self) -> float | None:
        return 1 - self.lost / self.demand if self.demand else None


class ForecastSummary(BaseModel, frozen=True):
    as_of: date
    frequency: Step = Step.DAY
    series: int
    partitions: int
    methods: dict[str, int]
    """How many series each method forecast."""
    stale_series: int
    """Series that have a history, and whose sales on `as_of` are unknown."""
    sellable_series: int
    """Series that are open and listed on some day of the horizon."""
    overridden_series: int = 0
    absurd_overrides: int = 0
    """Overridden series whose forecast is now out of all proportion to their own best day."""
    lead_time_notes: dict[str, int] = {}
    """Series whose own lead time could not be used, by cause."""
    recent_sales: list[float | None]
    """Total sales on each day through `as_of`. None if no series was observed."""
    daily_totals: list[float]
    """The sum of the means on each day after `as_of`."""
    model_totals: list[float] | None = None
    """The same before overrides. None if the project has none."""
    orders: OrdersSummary | None = None

    @property
    def horizon(self) -> int:
        return len(self.daily_totals)

    @property
    def fallbacks(self) -> int:
        return self.methods.get(FALLBACK, 0)

    @property
    def model_peak(self) -> float:
        """The busiest day's total before overrides."""
        return max(self.model_totals or self.daily_totals)

    @property
    def total(self) -> float:
        return sum(self.daily_totals)
