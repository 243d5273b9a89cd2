"""From the models' forecasts to a backtest's results, and the same for the one window of the gate in `train`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from deepglo.tasks.backtest.entries import ModelRun, forecast_windows
from deepglo.tasks.backtest.options import WITHOUT_RANGE
from deepglo.tasks.backtest.results import (
    EXHIBITS_FILE,
    METRICS_FILE,
    Calibration,
    ChartData,
    Comparison,
    Example,
    ModelResult,
    OrdersResult,
    Results,
    Scores,
    Segment,
    Window,
    steps_since,
)
from deepglo.tasks.backtest.sums import score_sums
from deepglo.tasks.backtest.tally import NOT_SELLING, RANKINGS, SLOWEST_DECADE, ErrorTally, beside, tally_errors
from deepglo.tasks.disk import scratch_folder
from deepglo.tasks.forecasts.columns import band_columns
from deepglo.tasks.forecasts.partition import Forecasting
from deepglo.tasks.forecasts.series_tables import daily_table
from deepglo.tasks.forecasts.tables import Tables
from deepglo.tasks.project import Project
from deepglo.tasks.settings.secrets import redact
from deepglo.tasks.steps import Step
from deepglo.tasks.store.row_groups import read_partition
from deepglo_core.data.panel import History
from deepglo_core.evaluation import METRIC, METRICS, calibration, score_table
from deepglo_core.evaluation.differences import Clusters, NewSeries, Rivalry, compare
from deepglo_core.evaluation.metrics import defined
from deepglo_core.forecaster import Forecaster, Runtime
from deepglo_core.settings import INCUMBENT

SHOWN = 3
SALES_SHARE = 0.8
"""Only the largest sellers, which make up this share, are ranked. Otherwise the worst would all be rare sellers."""
DAYS_BEFORE = 28


def best_and_worst(
    history: History, series: pd.DataFrame, tables: Sequence[Path], windows: Sequence[Window], levels: Sequence[float]
) -> tuple[list[Example], list[Example]]:
    """`series` is a `ErrorTally`'s. Each example shows the window in which its series was missed by most."""
    sellers = series[series["units"] > 0].sort_values("units", ascending=False, kind="stable")
    sold = sellers["units"].to_numpy(np.float64).cumsum()
    largest = sellers.head(max(int((sold < SALES_SHARE * sold.max(initial=0)).sum()) + 1, 2 * SHOWN))
    ranked = largest.assign(wape=largest["miss"] / largest["units"]).sort_values("wape", kind="stable")
    band = band_columns(levels)

    def examples(chosen: pd.DataFrame) -> list[Example]:
        return [
            _example(history, partition, row, wape, windows[number], tables[number], band)
            for (partition, row), wape, number in zip(
                chosen.index, chosen["wape"], chosen["window"].astype(int), strict=True
            )
        ]

    best = min(SHOWN, (len(ranked) + 1) // 2)
    return examples(ranked.iloc[:best]), examples(ranked.iloc[best:].iloc[::-1].head(SHOWN))


def _example(
    history: History, partition: int, row: int, wape: float, window: Window, table: Path, band: Sequence[str]
) -> Example:
    back = steps_since(history, window) + DAYS_BEFORE
    panel = history.read(partition, back, 1).take(slice(row, row + 1)).until(pd.Timestamp(window.last_date))
    keys = {key: panel.series[key].iloc[0] for key in panel.keys}
    bounds = list(dict.fromkeys(band))
    forecast = read_partition(table, partition, [*keys, "mean", *bounds])
    for key, value in keys.items():
        forecast = forecast[forecast[key] == value]
    return Example(
        keys=keys,
        wape=wape,
        dates=list(panel.dates[: panel.history].date),
        sales=[None if np.isnan(sold) else sold for sold in panel.demand[0].tolist()],
        stocked_out=[False] * panel.history if panel.stockout is None else (panel.stockout[0] > 0).tolist(),
        mean=forecast["mean"].tolist(),
        quantiles={column: forecast[column].tolist() for column in bounds},
    )


def score_entries(
    project: Project,
    history: History,
    entries: Mapping[str, ModelRun],
    windows: Sequence[Window],
    runtime: Runtime,
    folder: Path,
    *,
    ranked_by: str | None = None,
    failures: Mapping[str, str] | None = None,
    sums: bool = True,
    orders: Mapping[str, OrdersResult] | None = None,
) -> Results:
    """Score the entries, and leave in `folder` all that the report needs. `sums` is lead times and totals.

    Models are ranked by WQL if all have a range, and else by the one thing that they share: the mean.
    """
    settings, step = project.settings, Step.of(history.step)
    tables = {model: [folder / step.table for folder in entry.folders] for model, entry in entries.items()}
    tally = tally_errors(history, tables, windows, settings.forecast, runtime)
    levels = settings.forecast.quantiles
    models = {model: _model_result(model, entry, tally, windows, levels, step) for model, entry in entries.items()}
    if sums:
        folders = {model: entry.folders for model, entry in entries.items() if model != INCUMBENT}
        for model, scored in score_sums(history, folders, windows, settings.forecast, runtime.map, folder).items():
            models[model] = models[model].model_copy(update=vars(scored))
    for model, replayed in (orders or {}).items():
        models[model] = models[model].model_copy(update={"orders": replayed})
    all_ranged = not any(result.has_no_range or model in WITHOUT_RANGE for model, result in models.items())
    ranked_by, lead_time = (
        ranked_by or ("wql" if all_ranged else "mean_wape"),
        settings.forecast.lead_time_compared(step),
    )
    results = Results(
        source=redact(settings.sales.source),
        series=len(tally.series),
        frequency=step,
        horizon=settings.forecast.horizon,
        quantiles=levels,
        settings=settings.model,
        windows=list(windows),
        realised_plan=settings.sales.known,
        plan_source=settings.plan is not None,
        ranked_by=ranked_by,
        models=models,
        differences=_differences(tally, list(entries)),
        rivals=tuple(Rivalry.of(rival, sums, lead_time) for rival, sums in tally.rivalries.items()),
        new_series=NewSeries.of(tally.new_series),
        remarks=next((entry.incumbent.remarks for entry in entries.values() if entry.incumbent), ()),
        too_many_values=[name for name, sums in tally.by_attribute.items() if sums is None],
        failures=dict(failures or {}),
    )
    results.write(folder / METRICS_FILE)

    days = {model: _of(tally.by_step, model) for model in entries}
    own = days[results.subject]
    record = _of(tally.series_won, ranked_by if ranked_by in RANKINGS else "wql").T.to_dict("list")
    best, worst = best_and_worst(history, tally.series, tables[results.subject], windows, levels)
    ChartData(
        sales=_totals(own, own["units"]),
        means={model: _totals(sums, sums["units"] + sums[METRIC["bias"].numerator]) for model, sums in days.items()},
        series_won={str(model): wins / (wins + losses) for model, (wins, losses) in record.items() if wins + losses},
        best=best,
        worst=worst,
        insides={model: entry.insides for model, entry in entries.items() if entry.insides},
    ).write(folder / EXHIBITS_FILE)
    return results


def _model_result(
    model: str, entry: ModelRun, tally: ErrorTally, windows: Sequence[Window], levels: Sequence[float], step: Step
) -> ModelResult:
    days = _of(tally.by_step, model)
    by_window = days.groupby(level=0).sum()
    shares = calibration(days.sum(), levels)
    return ModelResult(
        scores=defined(score_table(by_window).mean()),
        train_seconds=entry.train_seconds,
        forecast_seconds=entry.forecast_seconds,
        methods=dict(entry.methods),
        calibration=[Calibration(level=level, **defined(shares.iloc[row])) for row, level in enumerate(levels)],
        by_window=_segments(by_window, lambda number: str(windows[number].as_of)),
        by_step=_segments(days.groupby(level=1).sum()),
        by_speed=_segments(_scored(_of(tally.by_speed, model)).sort_index(ascending=False), partial(_speed_name, step)),
        by_attribute={
            name: _segments(_scored(_of(sums, model)).sort_values("units", ascending=False, kind="stable"))
            for name, sums in tally.by_attribute.items()
            if sums is not None
        },
    )


def _differences(tally: ErrorTally, models: Sequence[str]) -> list[Comparison]:
    names = {beside(model, rival) for model in models for rival in models}
    clusters = {name: Clusters(_of(tally.by_step, name), _of(tally.by_group, name)) for name in names}
    return [
        Comparison(
            model=ours,
            rival=theirs,
            metric=metric.name,
            **asdict(compare(clusters[beside(ours, theirs)], clusters[beside(theirs, ours)], metric)),
        )
        for ours, theirs in permutations(models, 2)
        for metric in METRICS
        if metric.compared
    ]


def _segments(sums: pd.DataFrame, name: Callable[[Any], str] = str) -> list[Segment]:
    counts = zip(sums.index, sums["days"], sums["stockout_days"], sums["units"], strict=True)
    return [
        Segment(name=name(label), days=days, stockout_days=stockout_days, units=units, scores=defined(scores))
        for (label, days, stockout_days, units), (_, scores) in zip(counts, score_table(sums).iterrows(), strict=True)
    ]


def _speed_name(step: Step, decade: int) -> str:
    if decade == NOT_SELLING:
        return "no recent sales"
    low, high = (f"{10.0**power:,.15g}" for power in (decade, decade + 1))
    return f"under {high} a {step}" if decade == SLOWEST_DECADE else f"{low} to {high} a {step}"


def _of(sums: pd.DataFrame, model: str) -> pd.DataFrame:
    return sums[sums.index.get_level_values(0) == model].droplevel(0)


def _scored(sums: pd.DataFrame) -> pd.DataFrame:
    return sums[sums["days"] + sums["stockout_days"] > 0]


def _totals(sums: pd.DataFrame, totals: "pd.Series[float]") -> list[float | None]:
    return [total if days else None for total, days in zip(totals, sums["days"], strict=True)]


GATE_METRIC = "censored_wql"


def _no_sums(job: Forecasting) -> Tables:
    return Tables({job.step.table: daily_table}, totals=False)


def last_window_start(history: History, horizon: int) -> pd.Timestamp:
    """The last day that a model may have been trained on, if the last window is to test it."""
    return history.as_of - horizon * history.step


def score_last_window(
    project: Project,
    history: History,
    forecasters: Mapping[str, Forecaster],
    runtime: Runtime,
    folder: Path,
    sample: History | None = None,
) -> dict[str, Scores]:
    """Score each forecaster on the horizon that ends at `history.as_of`, and ready `folder` for `write_report`.

    The report is about the first. With a `sample` of the history, only that is scored.
    """
    horizon = project.settings.forecast.horizon
    windows = [Window.after(last_window_start(history, horizon).date(), horizon, Step.of(history.step))]
    with scratch_folder(project.backtests) as work:
        entries = {
            name: forecast_windows(
                project, history, forecaster, name, windows, runtime, work / str(number), _no_sums, sample
            )
            for number, (name, forecaster) in enumerate(forecasters.items())
        }
        ranked_by = GATE_METRIC if project.settings.sales.stockout else "wql"
        results = score_entries(
            project, sample or history, entries, windows, runtime, folder, ranked_by=ranked_by, sums=False
        )
    return {name: result.scores for name, result in results.models.items()}
