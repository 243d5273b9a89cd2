"""Forecasts set beside their actuals, one cell for each series and date that can be scored."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepglo_core.data.forecast import quantile_column
from deepglo_core.data.panel import Flags
from deepglo_core.evaluation.actuals import Actuals, Doubles
from deepglo_core.matching import rows_in

DECILES = tuple(step / 10 for step in range(1, 10))


@dataclass(frozen=True)
class Cells:
    """Every array is (cells,)."""

    series: NDArray[np.intp]
    step: NDArray[np.intp]
    sales: Doubles
    mean: Doubles
    quantiles: dict[float, Doubles]
    can_sell: Flags
    stocked_out: Flags
    naive_error: Doubles
    naive_squared_error: Doubles

    @classmethod
    def match(cls, table: pd.DataFrame, levels: Sequence[float], actuals: Actuals) -> "Cells":
        """Pair the rows of one forecast's table with known actuals, by key and date."""
        keys = list(actuals.keys.columns)
        series = rows_in(actuals.keys, table[keys])
        step = actuals.dates.get_indexer(pd.DatetimeIndex(table["date"]))
        rows = np.flatnonzero((series >= 0) & (step >= 0))
        rows = rows[~np.isnan(actuals.sales[series[rows], step[rows]])]
        series, step = series[rows], step[rows]
        return cls(
            series=series,
            step=step,
            sales=actuals.sales[series, step].astype(np.float64),
            mean=table["mean"].to_numpy(np.float64)[rows],
            quantiles={level: table[quantile_column(level)].to_numpy(np.float64)[rows] for level in levels},
            can_sell=actuals.can_sell[series, step],
            stocked_out=actuals.stocked_out[series, step],
            naive_error=actuals.naive_error[series],
            naive_squared_error=actuals.naive_squared_error[series],
        )

    @property
    def point(self) -> Doubles:
        """The median, which absolute errors reward, or the mean where no median is forecast."""
        return self.quantiles.get(0.5, self.mean)

    @cached_property
    def miss(self) -> Doubles:
        return np.abs(self.point - self.sales)

    @cached_property
    def pinball(self) -> tuple[Doubles, Doubles]:
        """Twice the mean pinball loss, in two parts: from quantiles below the sales, and from those above."""
        levels = scored_levels(tuple(self.quantiles))
        under, over = np.zeros_like(self.sales), np.zeros_like(self.sales)
        for level in levels:
            shortfall = self.sales - self.quantiles[level]
            under += level * shortfall.clip(min=0)
            over -= (1 - level) * shortfall.clip(max=0)
        return 2 * under / len(levels), 2 * over / len(levels)


def scored_levels(levels: Sequence[float]) -> tuple[float, ...]:
    """The nine deciles where all are forecast, so that WQL compares with published figures. Otherwise every level."""
    return DECILES if set(DECILES) <= set(levels) else tuple(levels)
