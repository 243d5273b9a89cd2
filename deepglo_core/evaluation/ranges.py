"""Scoring the forecast of a sum: a series' demand over a lead time, or a group's on one day."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from deepglo_core.data.panel import Panel
from deepglo_core.evaluation.actuals import Doubles, own_sales


def outcomes(panel: Panel, days: slice) -> Doubles:
    """(series, 4, days): sales, then 1 where they are unknown, where stock ran out, and where the series can sell.

    Summed over days or series, they tell `RangeSums` all it needs of what happened.
    """
    demand, can_sell = own_sales(panel, days), panel.can_sell[:, days]
    stocked_out = np.zeros_like(can_sell) if panel.stockout is None else panel.stockout[:, days] > 0
    parts = [np.nan_to_num(demand), np.isnan(demand) & can_sell, stocked_out & can_sell, can_sell]
    return np.stack(parts, 1, dtype=np.float64)


@dataclass(frozen=True)
class RangeSums:
    """They add up with `+`. A sum that holds a stock-out is only a lower bound, and counts in the last two alone."""

    scored: int
    unknown: int
    units: float
    error: float
    miss: float
    pinball: Doubles
    """(levels,), like the rest."""
    below: Doubles
    at_or_below: Doubles
    stocked_out: int
    stocked_out_above: Doubles

    @classmethod
    def of(
        cls, happened: Doubles, mean: NDArray[np.floating], quantiles: NDArray[np.floating], levels: Sequence[float]
    ) -> RangeSums:
        """`happened` is (sums, 4), from `outcomes`. A sum in which nothing could be sold is always right: left out."""
        sales, (unknown, short, selling) = happened[:, 0], happened[:, 1:].T > 0
        exact, bound = selling & ~unknown & ~short, selling & ~unknown & short
        # In the quantiles' own precision, so that equal amounts tie.
        shortfall = sales.astype(quantiles.dtype)[:, None] - quantiles
        scored, errors, level = shortfall[exact], mean[exact] - sales[exact], np.array(levels)
        return cls(
            scored=int(exact.sum()),
            unknown=int(unknown.sum()),
            units=float(sales[exact].sum()),
            error=float(errors.sum()),
            miss=float(np.abs(errors).sum()),
            pinball=np.maximum(level * scored, (level - 1) * scored).sum(0),
            below=(scored < 0).sum(0),
            at_or_below=(scored <= 0).sum(0),
            stocked_out=int(bound.sum()),
            stocked_out_above=(shortfall[bound] > 0).sum(0),
        )

    def __add__(self, other: RangeSums) -> RangeSums:
        return RangeSums(*(getattr(self, part.name) + getattr(other, part.name) for part in fields(self)))
