"""Demand added up over groups of series. Chance averages out, but the error that a group shares does not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from deepglo_core.data.forecast import Forecast
from deepglo_core.data.panel import Floats
from deepglo_core.planning.moments import demand_quantiles


@dataclass(frozen=True)
class Totals:
    """One grouping's totals. The `sums` of different series add up."""

    groups: pd.DataFrame
    """One row for each group, sorted. With no columns, the one group is everything."""
    sums: NDArray[np.float64]
    """(groups, 4, horizon): of the means, of their squares, of the variances, and of the series in fractional units."""
    shared_variance: NDArray[np.float64]
    """(horizon,), as a share of the product of two series' means."""

    @classmethod
    def of(cls, forecast: Forecast, series: pd.DataFrame, columns: Sequence[str]) -> Totals:
        """`series` holds the keys and attributes, in the forecast's order."""
        mean, spread = forecast.mean.astype(np.float64), forecast.spread
        parts = [mean, mean**2, spread.deviation.astype(np.float64) ** 2, ~spread.whole[:, None] & (mean > 0)]
        groups, sums = sum_by_group(series[list(columns)], np.stack(parts, 1))
        return cls(groups, sums, spread.shared.variance(columns, mean.shape[1]))

    @property
    def mean(self) -> NDArray[np.float64]:
        """(groups, horizon)"""
        return self.sums[:, 0]

    def quantiles(self, levels: Sequence[float]) -> Floats:
        """(groups, horizon, levels)"""
        mean, squares, variance, fractional = self.sums.transpose(1, 0, 2)
        deviation = np.sqrt(variance + self.shared_variance * (mean**2 - squares).clip(min=0))
        return demand_quantiles(mean, deviation, fractional == 0, levels)


def sum_by_group(table: pd.DataFrame, values: NDArray[np.float64]) -> tuple[pd.DataFrame, NDArray[np.float64]]:
    """The distinct rows of `table`, sorted, and the sums of `values` (rows, ...) over each."""
    codes = group_codes(table)
    first_rows = np.unique(codes, return_index=True)[1]
    sums = torch.zeros(len(first_rows), *values.shape[1:], dtype=torch.float64)
    sums.index_add_(0, torch.tensor(codes), torch.from_numpy(values))
    return table.iloc[first_rows].reset_index(drop=True), sums.numpy()


def group_codes(table: pd.DataFrame) -> NDArray[np.int64]:
    """Each row's place among the sorted distinct rows."""
    if table.empty:
        return np.zeros(len(table), np.int64)
    return np.asarray(table.groupby(list(table.columns)).ngroup(), np.int64)
