"""What really happened after a forecast's `as_of`, and what each series had been like until then."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepglo_core.data.panel import Flags, Floats, Panel

Doubles = NDArray[np.float64]

SPEED_DAYS = 56
SCALE_DAYS = 364
"""How much of the past scoring needs, so that its cost does not grow with the history."""


@dataclass(frozen=True)
class Actuals:
    keys: pd.DataFrame
    dates: pd.DatetimeIndex
    sales: Floats
    """(series, dates). NaN is not scored."""
    can_sell: Flags
    """(series, dates)"""
    stocked_out: Flags
    """(series, dates): stock ran out, so sales are only a lower bound on demand."""
    naive_error: Doubles
    """(series,): the mean absolute change from one season to the next, in the last `SCALE_DAYS`. 0 if none."""
    naive_squared_error: Doubles
    """(series,): the same, squared before the mean."""
    speed: Doubles
    """(series,): units per open day over the last `SPEED_DAYS` through `as_of`."""

    @classmethod
    def of(cls, panel: Panel, as_of: pd.Timestamp, horizon: int, season: int = 7) -> "Actuals":
        """The dates after `as_of` that a later panel has seen, `horizon` at most.

        A series is scored if it has an observed day among the last `SCALE_DAYS` through `as_of`.
        """
        start = int(panel.dates.searchsorted(as_of, side="right"))
        days = slice(start, min(start + horizon, panel.history))
        before = panel.demand[:, max(start - SCALE_DAYS, 0) : start]
        changes = np.abs(before[:, season:] - before[:, :-season], dtype=np.float64)
        recent = slice(max(start - SPEED_DAYS, 0), start)
        sales = np.where(np.isnan(before).all(axis=1, keepdims=True), np.float32(np.nan), panel.demand[:, days])
        can_sell = panel.can_sell[:, days]
        return cls(
            keys=panel.series[list(panel.keys)],
            dates=panel.dates[days],
            sales=sales,
            can_sell=can_sell,
            stocked_out=np.zeros_like(can_sell) if panel.stockout is None else (panel.stockout[:, days] > 0) & can_sell,
            naive_error=_mean_of_known(changes),
            naive_squared_error=_mean_of_known(changes**2),
            speed=_mean_of_known(np.where(panel.can_sell[:, recent], panel.demand[:, recent], np.float64(np.nan))),
        )


def _mean_of_known(values: Doubles) -> Doubles:
    means: Doubles = np.nansum(values, axis=1) / np.maximum((~np.isnan(values)).sum(axis=1), 1)
    return means
