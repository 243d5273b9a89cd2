"""Training, forecasting and cross-validating in the caller's own process, as a night and `deepglo backtest` do."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from tqdm import tqdm

from deepglo_core.data.forecast import Forecast
from deepglo_core.data.frames import FrameHistory
from deepglo_core.data.keys import rows_in
from deepglo_core.data.panel import History, Item, Result, in_turn
from deepglo_core.errors import DataError
from deepglo_core.evaluation import METRIC, Actuals, score_table, sum_errors
from deepglo_core.evaluation.actuals import (
    FEWEST_TRAINING_DAYS,
    SCALE_DAYS,
    has_last_year,
    most_windows,
    origins,
    steps_in,
)
from deepglo_core.evaluation.differences import Clusters, compare, series_groups
from deepglo_core.fallback import model_forecast
from deepglo_core.forecaster import Forecaster, Runtime, choose_device
from deepglo_core.models import MODEL_NAMES, fit_forecaster
from deepglo_core.notebook.frames import Columns, Key
from deepglo_core.notebook.plot import plot_forecast
from deepglo_core.partitions import ReadOnce
from deepglo_core.settings import DEFAULT_MODELS, POINT_MODELS, ModelSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LOG_SECONDS = 15
"""Where nobody is watching, as in a log, progress is written this seldom."""

Part = TypeVar("Part")


def in_threads(function: Callable[[Item], Result], items: Iterable[Item], /) -> list[Result]:
    """A `Mapper` that gives each of torch's threads whole partitions, whose tensors are too small to share out."""
    items, threads = list(items), torch.get_num_threads()
    if min(threads, len(items)) < 2:
        return in_turn(function, items)
    try:
        with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            return list(pool.map(function, items))
    finally:
        torch.set_num_threads(threads)


def threaded(device: str) -> Runtime:
    return Runtime(device, in_threads, workers=torch.get_num_threads())


def train(
    name: str, history: History, horizon: int, settings: ModelSettings, device: str, progress: bool
) -> Forecaster:
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    pace = {"mininterval": 0.5} if watched else {"mininterval": LOG_SECONDS, "delay": LOG_SECONDS}
    bars: dict[tuple[str, int], tqdm] = {}

    def show(stage: str, done: int, total: int) -> None:
        if (stage, total) not in bars:
            last_bar.close()
            label = f"{name} through {history.as_of:%Y-%m-%d}, {stage}"
            bar = tqdm(desc=label, total=total, unit="step", leave=False, disable=not progress, **pace)
            bars[stage, total] = last_bar.enter_context(bar)
        bars[stage, total].update(done - bars[stage, total].n)

    with ExitStack() as last_bar:
        return fit_forecaster(name, history, horizon, settings, Runtime(device, progress=show))


def quantile_levels(quantiles: float | Sequence[float]) -> list[float]:
    levels = list(quantiles) if isinstance(quantiles, Iterable) else [quantiles]
    if not levels or not all(0 < level < 1 for level in levels):
        raise DataError(f"quantiles must lie between 0 and 1, such as 0.9, not {levels}.")
    return sorted(set(levels))


def forecast_all(rolled: Forecaster, history: History, horizon: int, levels: Sequence[float], device: str) -> Forecast:
    """As on a night, a series whose forecast is impossible or absurd gets a labelled fallback."""

    def part(number: int) -> Forecast:
        return model_forecast(
            rolled, history.read(number, rolled.days_back, rolled.days_ahead), horizon, levels, device
        )

    parts = in_threads(part, range(history.partitions))
    keys = pd.concat([part.keys for part in parts], ignore_index=True)
    keys = keys.sort_values(list(keys.columns))
    return replace(_stacked(parts, keys.index.to_numpy()), keys=keys.reset_index(drop=True))


def _stacked(parts: Sequence[Part], order: NDArray[np.intp]) -> Part:
    """Arrays with a row for each series are joined and put in `order`. All else is the same in every part."""
    first: Any = parts[0]
    if isinstance(first, np.ndarray):
        first = np.concatenate([np.asarray(part) for part in parts])[order]
    elif is_dataclass(first) and not isinstance(first, type):
        joined = {one.name: _stacked([getattr(part, one.name) for part in parts], order) for one in fields(first)}
        first = replace(first, **joined)
    stacked: Part = first
    return stacked


SHOWN = ["wql", "wape", "mean_wape", "mase", "bias", "coverage"]


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    forecasts: pd.DataFrame
    """The first model's, as `predict` gives them, with what was sold and each other model's mean."""
    scores: pd.DataFrame
    """Every metric for each model, as the mean over the windows."""
    by_window: pd.DataFrame
    """The same for each model and `as_of`."""
    comparison: pd.DataFrame
    """The `change` in error from each other model to the first, with its 95% interval. Below 0 is better."""
    _columns: Columns = field(kw_only=True)
    _history: FrameHistory = field(kw_only=True)

    def plot(self, series: Key | list[Key] | None = None, *, past: int | None = None) -> Figure:
        """Each window's forecast over what was sold. The arguments are those of `DeepGLO.plot`."""
        return plot_forecast(self._history, self._columns, self.forecasts, series, past)

    def __repr__(self) -> str:
        shown = self.scores[SHOWN].assign(coverage=self.scores["coverage"].mask(self.scores.index.isin(POINT_MODELS)))
        scores = shown.to_string(float_format="{:.3f}".format, na_rep="")
        if self.comparison.empty:
            return scores
        changes = self.comparison.to_string(float_format="{:+.1%}".format, na_rep="")
        return f"{scores}\n\nThe error of {self.scores.index[0]} against each, with a 95% interval:\n{changes}"


def backtest(
    history: FrameHistory,
    columns: Columns,
    subject: str,
    horizon: int,
    settings: ModelSettings,
    *,
    windows: int,
    models: str | Sequence[str] | None,
    retrain_every: int | None,
    quantiles: float | Sequence[float],
    device: str,
    progress: bool,
) -> CrossValidation:
    names, levels, device = _model_names(models, subject, history), quantile_levels(quantiles), choose_device(device)
    _require_windows(history, windows, horizon, retrain_every)
    history, date = history.established(), history.grid.axis.date
    back = windows * horizon + steps_in(SCALE_DAYS, history.step)
    panel = history.read_series(history.series[history.keys], back, 1)
    groups = series_groups(panel.series[history.keys]).to_numpy()
    tables, trained = [], {}
    by_step: dict[str, dict[pd.Timestamp, pd.DataFrame]] = {name: {} for name in names}
    by_group: dict[str, dict[pd.Timestamp, pd.DataFrame]] = {name: {} for name in names}
    for steps_back, trained_back in origins(windows, horizon, retrain_every):
        then = history.until(date(history.day - steps_back))
        actuals = Actuals.of(panel, then.as_of, horizon)
        for name in names:
            if steps_back == trained_back:
                trained[name] = train(name, then, horizon, settings, device, progress)
            reading = ReadOnce(then, trained[name])
            forecast = forecast_all(trained[name].roll(reading, threaded(device)), reading, horizon, levels, device)
            table = forecast.frame()
            sums = sum_errors(table, levels, actuals)
            by_step[name][then.as_of], by_group[name][then.as_of] = sums.by_step, sums.by_series.groupby(groups).sum()
            if name == names[0]:
                sold = actuals.sales[rows_in(actuals.keys, forecast.keys)].ravel()
                table.insert(len(history.keys) + 2, columns.demand, sold, allow_duplicates=True)
                tables.append(table)
            else:
                tables[-1][name] = forecast.mean.ravel()

    errors = {name: Clusters(pd.concat(by_step[name]), pd.concat(by_group[name])) for name in names}
    by_window = {name: score_table(sums.by_step.groupby(level=0).sum()) for name, sums in errors.items()}
    return CrossValidation(
        forecasts=columns.named(pd.concat(tables, ignore_index=True)),
        scores=pd.DataFrame({name: scores.mean() for name, scores in by_window.items()}).T.rename_axis("model"),
        by_window=pd.concat(by_window, names=["model", "as_of"]),
        comparison=_comparison(errors),
        _columns=columns,
        _history=history,
    )


def _model_names(asked: str | Sequence[str] | None, subject: str, history: FrameHistory) -> list[str]:
    if asked is None:
        asked = [subject, *(name for name in DEFAULT_MODELS[1:] if name != "last_year" or has_last_year(history))]
    names = [asked] if isinstance(asked, str) else list(dict.fromkeys(asked))
    if not names or not set(names) <= set(MODEL_NAMES):
        raise DataError(f"`models` must be some of {', '.join(MODEL_NAMES)}, not {asked!r}.")
    return names


def _require_windows(history: FrameHistory, windows: int, horizon: int, retrain_every: int | None) -> None:
    for name, value in {"windows": windows, "retrain_every": 1 if retrain_every is None else retrain_every}.items():
        if not isinstance(value, int | np.integer) or value < 1:
            raise DataError(f"{name} must be a whole number from 1, not {value!r}.")
    if windows > (most := most_windows(history, horizon)):
        raise DataError(
            f"windows={windows} with horizon={horizon} takes {windows * horizon + FEWEST_TRAINING_DAYS:,} dates of "
            f"sales, {FEWEST_TRAINING_DAYS} of them to train on, and there are {history.length:,}. "
            f"{f'Pass windows={most} or fewer' if most > 0 else 'Add earlier sales'}, or shorten the horizon."
        )


def _comparison(errors: dict[str, Clusters]) -> pd.DataFrame:
    """By WQL where both have a range, and else by the one thing that they share: the mean."""
    subject, *rivals = errors
    metrics = {rival: "mean_wape" if {subject, rival} & set(POINT_MODELS) else "wql" for rival in rivals}
    rows = {rival: asdict(compare(errors[subject], errors[rival], METRIC[name])) for rival, name in metrics.items()}
    table = pd.DataFrame.from_dict(rows, orient="index").reindex(columns=["change", "low", "high"]).astype(float)
    table.insert(0, "metric", list(metrics.values()))
    return table.rename_axis("model")
