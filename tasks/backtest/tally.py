"""Adding up every model's errors, a partition at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from deepglo.tasks.backtest.windows import Window
from deepglo.tasks.forecasts.row_groups import read_partition
from deepglo.tasks.settings.forecasting import ForecastSettings
from deepglo_core.data.forecast import quantile_column
from deepglo_core.data.history import History
from deepglo_core.errors import DataError
from deepglo_core.evaluation import METRIC, Actuals, sum_errors
from deepglo_core.evaluation.actuals import SCALE_DAYS, Doubles
from deepglo_core.evaluation.differences import series_groups
from deepglo_core.forecaster import Runtime

MOST_VALUES = 1000
"""A key or attribute with more values gets no breakdown."""
PARTITIONS_AT_ONCE = 32
SLOWEST_DECADE, NOT_SELLING = -2, -3


@dataclass(frozen=True)
class Tally:
    """Error sums. Each index starts with the model; windows are numbered from 0."""

    by_step: pd.DataFrame
    """(model, window, step)"""
    by_group: pd.DataFrame
    """(model, window, group of series)"""
    by_speed: pd.DataFrame
    """(model, the power of ten of units a day)"""
    by_attribute: dict[str, pd.DataFrame | None]
    """(model, value), or None where there are too many values."""
    series_won: pd.DataFrame
    """(model): on how many series the first model `won` and `lost` against it."""
    series: pd.DataFrame
    """(partition, row) of each scored series: its `units`, and the first model's `miss` and worst `window`."""


def tally_errors(
    history: History,
    tables: Mapping[str, Sequence[Path]],
    windows: Sequence[Window],
    settings: ForecastSettings,
    runtime: Runtime,
) -> Tally:
    score = partial(_tally_partition, history, tables, windows, settings)
    tallies: list[Tally] = []
    for first in range(0, history.partitions, PARTITIONS_AT_ONCE):
        runtime.progress("Score", first, history.partitions)
        batch = range(first, min(first + PARTITIONS_AT_ONCE, history.partitions))
        tallies += [tally for tally in runtime.map(score, batch) if tally]
        tallies = [_add(tallies)] if tallies else []
    if not tallies:
        raise DataError(f"There are no series to score on {history.as_of.date()}. Run `deepglo check`.")
    return tallies[0]


def _tally_partition(
    history: History,
    tables: Mapping[str, Sequence[Path]],
    windows: Sequence[Window],
    settings: ForecastSettings,
    partition: int,
) -> Tally | None:
    panel = history.read(partition, (history.as_of.date() - windows[0].as_of).days + SCALE_DAYS, 1)
    if not len(panel):
        return None
    columns = [*panel.keys, "date", "mean", *map(quantile_column, settings.quantiles)]
    groups = series_groups(panel.series[list(panel.keys)]).to_numpy()
    subject = next(iter(tables))
    by_step, by_group, by_speed, misses = {}, {}, {}, []
    by_series: dict[str, pd.DataFrame] = {}
    for number, window in enumerate(windows):
        actuals = Actuals.of(panel, pd.Timestamp(window.as_of), settings.horizon)
        for model, paths in tables.items():
            sums = sum_errors(read_partition(paths[number], partition, columns), settings.quantiles, actuals)
            if sums.total[["days", "stockout_days"]].sum() != np.isfinite(actuals.sales).sum():
                raise RuntimeError(f"{paths[number]} does not forecast every known day of partition {partition} once")
            by_step[model, number] = sums.by_step
            by_group[model, number] = sums.by_series.groupby(groups).sum()
            by_speed[model, number] = sums.by_series.groupby(_decades(actuals.speed)).sum()
            by_series[model] = sums.by_series + by_series.get(model, 0)
            if model == subject:
                was_scored = np.isfinite(actuals.sales).any(axis=1)
                misses.append(np.where(was_scored, sums.by_series[METRIC["wape"].numerator], -1))

    def by_value(values: "pd.Series[str]") -> pd.DataFrame | None:
        if values.nunique() > MOST_VALUES:
            return None
        return pd.concat({model: sums.groupby(values).sum() for model, sums in by_series.items()})

    losses = pd.DataFrame({model: sums[METRIC["wql"].numerator] for model, sums in by_series.items()})
    leads = losses.sub(losses[subject], axis=0)
    own = by_series[subject]
    series = pd.DataFrame(
        {"units": own["units"], "miss": own[METRIC["wape"].numerator], "window": np.argmax(misses, 0)}
    )
    scored = series[own["days"] + own["stockout_days"] > 0].astype(np.float32)
    return Tally(
        by_step=pd.concat(by_step),
        by_group=pd.concat(by_group),
        by_speed=pd.concat(by_speed).groupby(level=[0, 2]).sum(),
        by_attribute={str(name): by_value(values) for name, values in panel.series.items()},
        series_won=pd.DataFrame({"won": (leads > 0).sum(), "lost": (leads < 0).sum()}),
        series=pd.concat({partition: scored}),
    )


def _decades(speed: Doubles) -> np.ndarray[Any, Any]:
    decades = np.floor(np.log10(speed.clip(min=10.0**SLOWEST_DECADE))).astype(int)
    return np.where(speed > 0, decades, NOT_SELLING)


def _add(tallies: Sequence[Tally]) -> Tally:
    def by_value(name: str) -> pd.DataFrame | None:
        parts = [part for tally in tallies if (part := tally.by_attribute[name]) is not None]
        if len(parts) < len(tallies):
            return None
        total = _total(parts)
        return total if total.index.get_level_values(1).nunique() <= MOST_VALUES else None

    return Tally(
        by_step=_total([tally.by_step for tally in tallies]),
        by_group=_total([tally.by_group for tally in tallies]),
        by_speed=_total([tally.by_speed for tally in tallies]),
        by_attribute={name: by_value(name) for name in tallies[0].by_attribute},
        series_won=_total([tally.series_won for tally in tallies]),
        series=pd.concat([tally.series for tally in tallies]),
    )


def _total(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(parts).groupby(level=list(range(parts[0].index.nlevels))).sum()
