"""Error sums: all that scoring keeps of a partition. They add up across partitions, windows and nights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepglo_core.data.forecast import quantile_column
from deepglo_core.evaluation.actuals import Actuals
from deepglo_core.evaluation.cells import Cells
from deepglo_core.evaluation.metrics import METRICS


@dataclass(frozen=True)
class ErrorSums:
    """Both tables have each metric's numerator and denominator, and `days`, `units` and `stockout_days`."""

    by_step: pd.DataFrame
    """One row for each step of the horizon, from 1. Also holds the counts behind `calibration`."""
    by_series: pd.DataFrame
    """One row for each series of the actuals, in their order."""

    @property
    def total(self) -> "pd.Series[float]":
        return self.by_step.sum()


def sum_errors(table: pd.DataFrame, levels: Sequence[float], actuals: Actuals) -> ErrorSums:
    """Score the rows of one `as_of`, laid out as `Forecast.frame` gives them. Rows with no actual are ignored."""
    cells = Cells.match(table, levels, actuals)
    by_step, by_series = {}, {}
    for name, values in _metric_terms(cells):
        by_step[name] = np.bincount(cells.step, values, len(actuals.dates))
        by_series[name] = np.bincount(cells.series, values, len(actuals.keys))
    for name, values in _calibration_terms(cells):
        by_step[name] = np.bincount(cells.step, values, len(actuals.dates))
    steps = pd.RangeIndex(1, len(actuals.dates) + 1, name="step")
    return ErrorSums(pd.DataFrame(by_step, index=steps, dtype=float), pd.DataFrame(by_series, dtype=float))


def calibration(sums: "pd.Series[float]", levels: Sequence[float]) -> pd.DataFrame:
    """For each level, the share of open days with sales `below` its quantile, and `at_or_below` it.

    Whole units tie with a quantile, so a sound one has its level between the two.
    """
    days = sums["open_days"] or np.nan
    shares = {
        side: [sums[f"{side}_{quantile_column(level)}"] / days for level in levels] for side in ("below", "at_or_below")
    }
    return pd.DataFrame(shares, index=pd.Index(levels, name="level"))


def _metric_terms(cells: Cells) -> Iterator[tuple[str, NDArray[Any]]]:
    in_stock = ~cells.stocked_out
    yield "days", in_stock
    yield "units", cells.sales * in_stock
    yield "stockout_days", cells.stocked_out
    for metric in METRICS:
        for name, values in zip((metric.numerator, metric.denominator), metric.terms(cells), strict=True):
            yield name, values if metric.stockouts else values * in_stock


def _calibration_terms(cells: Cells) -> Iterator[tuple[str, NDArray[Any]]]:
    counted = cells.can_sell & ~cells.stocked_out
    yield "open_days", counted
    for level, quantile in cells.quantiles.items():
        yield f"below_{quantile_column(level)}", counted & (cells.sales < quantile)
        yield f"at_or_below_{quantile_column(level)}", counted & (cells.sales <= quantile)
