"""Daily demand added up by calendar week or month."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepglo_core.data.forecast import Forecast
from deepglo_core.data.panel import Floats
from deepglo_core.planning.lead_time import running_demand


@dataclass(frozen=True)
class Periods:
    """The periods that some consecutive days touch. The days may cover only part of the first and the last."""

    first_days: pd.DatetimeIndex
    starts: NDArray[np.intp]
    """(periods,): where each begins among the days."""
    days: NDArray[np.intp]
    """(periods,): how many of its days are among them."""

    @classmethod
    def of(cls, dates: pd.DatetimeIndex, period: Literal["week", "month"], week_starts: int = 0) -> "Periods":
        """`week_starts` is a weekday, with Monday as 0."""
        days_in = (dates.day_of_week - week_starts) % 7 if period == "week" else dates.day - 1
        first_days = dates - pd.to_timedelta(days_in, unit="D")
        distinct, starts, days = np.unique(first_days, return_index=True, return_counts=True)
        return cls(pd.DatetimeIndex(distinct), starts, days)

    def sums(self, daily: NDArray[np.floating]) -> NDArray[np.float64]:
        """(..., days) to (..., periods)."""
        return np.add.reduceat(daily, self.starts, axis=-1, dtype=np.float64)

    def quantiles(self, forecast: Forecast) -> Floats:
        """(series, periods, levels), made as a lead time's are."""
        spans = zip(self.days.tolist(), self.starts.tolist(), strict=True)
        return np.stack([running_demand(forecast, days, start).quantiles[:, -1] for days, start in spans], 1)
