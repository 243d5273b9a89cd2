"""The metrics. Each is a ratio of two sums over cells, so partitions, windows and segments simply add up.

An entry in `METRICS` is all that a new metric needs to reach the backtest's files and report.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepglo_core.evaluation.actuals import Doubles
from deepglo_core.evaluation.cells import Cells

Terms = tuple[NDArray[Any], NDArray[Any]]
"""Each cell's share of the numerator and of the denominator."""


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    meaning: str
    terms: Callable[[Cells], Terms]
    format: str = ".1%"
    ideal: float | None = 0.0
    root: bool = False
    """The score is the square root of the ratio."""
    compared: bool = False
    """Differences between models get an interval."""
    stockouts: bool = False
    """Days on which stock ran out are given to `terms` too."""

    @property
    def numerator(self) -> str:
        return f"{self.name}_numerator"

    @property
    def denominator(self) -> str:
        return f"{self.name}_denominator"


def _mean_ratio(errors: Doubles, scales: Doubles) -> Terms:
    usable = scales > 0
    return np.divide(errors, scales, out=np.zeros_like(errors), where=usable), usable


def _coverage(cells: Cells) -> Terms:
    if not {0.1, 0.9} <= cells.quantiles.keys():
        return np.zeros_like(cells.sales), np.zeros_like(cells.sales)
    inside = (cells.quantiles[0.1] <= cells.sales) & (cells.sales <= cells.quantiles[0.9])
    return inside & cells.can_sell, cells.can_sell


METRICS = (
    Metric(
        "wql",
        "WQL",
        "The error of the whole forecast range, as a share of sales: what counts when ordering to a service level.",
        lambda cells: (cells.pinball[0] + cells.pinball[1], cells.sales),
        compared=True,
    ),
    Metric(
        "wape",
        "WAPE",
        "The units by which the median forecast missed, as a share of the units sold.",
        lambda cells: (cells.miss, cells.sales),
        compared=True,
    ),
    Metric(
        "mean_wape",
        "Mean's WAPE",
        "The same for the mean forecast, which is what a forecast of one number compares with.",
        lambda cells: (np.abs(cells.mean - cells.sales), cells.sales),
        compared=True,
    ),
    Metric(
        "mape",
        "MAPE",
        "The median's average miss as a share of each sale, leaving out the zeros.",
        lambda cells: _mean_ratio(cells.miss, cells.sales),
        compared=True,
    ),
    Metric(
        "smape",
        "SMAPE",
        "The same, as a share of the average of sales and forecast.",
        lambda cells: _mean_ratio(cells.miss, (cells.sales + cells.point) / 2 * (cells.sales > 0)),
        compared=True,
    ),
    Metric(
        "mase",
        "MASE",
        "The median's miss over the series' usual change from one week to the next. Each series counts alike.",
        lambda cells: _mean_ratio(cells.miss, cells.naive_error),
        format=".3f",
        compared=True,
    ),
    Metric(
        "rmsse",
        "RMSSE",
        "Like MASE, for the mean forecast and with errors squared, so that large misses count most.",
        lambda cells: _mean_ratio((cells.mean - cells.sales) ** 2, cells.naive_squared_error),
        format=".3f",
        root=True,
        compared=True,
    ),
    Metric(
        "bias",
        "Bias",
        "How far the mean forecast was above (+) or below (−) sales, in total.",
        lambda cells: (cells.mean - cells.sales, cells.sales),
        format="+.1%",
    ),
    Metric(
        "coverage",
        "Coverage",
        "How often sales fell between p10 and p90, when open. The aim is 80%.",
        _coverage,
        ideal=0.8,
    ),
    Metric(
        "censored_wql",
        "All-days WQL",
        "WQL with stock-out days counted as a lower bound: forecasting above their sales costs nothing.",
        lambda cells: (cells.pinball[0] + cells.pinball[1] * ~cells.stocked_out, cells.sales),
        compared=True,
        stockouts=True,
    ),
    Metric(
        "stockout_bias",
        "Stock-out bias",
        "How far the mean forecast was above (+) or below (−) sales on the days when stock ran out.",
        lambda cells: ((cells.mean - cells.sales) * cells.stocked_out, cells.sales * cells.stocked_out),
        format="+.1%",
        ideal=None,
        stockouts=True,
    ),
)
METRIC = {metric.name: metric for metric in METRICS}


def score_table(sums: pd.DataFrame) -> pd.DataFrame:
    """Every metric for each row of error sums. NaN is undefined: the denominator is 0."""

    def score(metric: Metric) -> "pd.Series[float]":
        ratio = sums[metric.numerator] / sums[metric.denominator].where(sums[metric.denominator] > 0)
        return ratio**0.5 if metric.root else ratio

    return pd.DataFrame({metric.name: score(metric) for metric in METRICS})


def scores(sums: "pd.Series[float]") -> dict[str, float | None]:
    """Every metric of one set of error sums. None is undefined."""
    return defined(score_table(sums.to_frame().T).iloc[0])


def defined(values: "pd.Series[float]") -> dict[str, float | None]:
    return {str(name): None if np.isnan(value) else float(value) for name, value in values.items()}
