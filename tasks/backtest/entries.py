"""Training a backtest's models and forecasting its windows, with the functions that a night uses."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from deepglo.tasks.backtest.results import ModelDiagnostics, Seconds, Window
from deepglo.tasks.backtest.sums import backtest_tables
from deepglo.tasks.forecasts import columns
from deepglo.tasks.forecasts.incumbent import Incumbent
from deepglo.tasks.forecasts.partition import Forecasting
from deepglo.tasks.forecasts.tables import Tables, write_tables
from deepglo.tasks.project import Project
from deepglo.tasks.settings.forecasting import ForecastSettings
from deepglo.tasks.steps import Step
from deepglo.tasks.store.row_groups import mapped, put_aside, write_row_groups
from deepglo_core.data.panel import History
from deepglo_core.errors import DataError
from deepglo_core.forecaster import Diagnostics, Forecaster, Runtime
from deepglo_core.models import fit_forecaster, load_forecaster, save_forecaster
from deepglo_core.settings import INCUMBENT

FACTORS_OF = {"deepglo": "global", "paper": "paper_global"}
"""The TCN-MF that each hybrid is built on."""
BASIS_SHOWN, BASIS_DAYS_SHOWN, CURVE_POINTS_SHOWN = 6, 112, 200


@dataclass(frozen=True)
class Trained:
    name: str
    through: date
    folder: Path
    seconds: Seconds
    """With its TCN-MF's, however many models share that."""


@dataclass(frozen=True)
class ModelRun:
    """One model's forecasts. Those of later windows are added to it."""

    folders: tuple[Path, ...] = ()
    """Each window's tables, within the folder of the trained model that made them."""
    train_seconds: Seconds | None = None
    forecast_seconds: Seconds = field(default_factory=Seconds)
    methods: Counter[str] = field(default_factory=Counter)
    insides: ModelDiagnostics | None = None
    incumbent: Incumbent | None = None

    def __add__(self, later: "ModelRun") -> "ModelRun":
        trainings = [seconds for seconds in (self.train_seconds, later.train_seconds) if seconds]
        return ModelRun(
            self.folders + later.folders,
            sum(trainings, Seconds()) if trainings else None,
            self.forecast_seconds + later.forecast_seconds,
            self.methods + later.methods,
            later.insides,
        )


def training_order(models: Sequence[str]) -> list[str]:
    """The models, after the TCN-MFs that they need."""
    return list(dict.fromkeys([*(FACTORS_OF[name] for name in models if name in FACTORS_OF), *models]))


def train_model(
    project: Project, history: History, name: str, through: date, factors: Trained | None, runtime: Runtime, work: Path
) -> Trained:
    """Train on the sales through a date. The model is saved, so that it forecasts from its files as a live one does."""
    settings, past = project.settings, history.until(pd.Timestamp(through))
    shared = load_forecaster(factors.folder) if factors else None
    elapsed = _stopwatch()
    forecaster = fit_forecaster(name, past, settings.forecast.horizon, settings.model, runtime, shared)
    seconds = elapsed() + (factors.seconds if factors else Seconds())
    folder = work / f"{name}-{through}"
    save_forecaster(forecaster, folder)
    return Trained(name, through, folder, seconds)


def forecast_trained(
    project: Project, history: History, trained: Trained, windows: Sequence[Window], runtime: Runtime
) -> ModelRun:
    forecaster, model_id = load_forecaster(trained.folder), f"backtest-{trained.name}-{trained.through}"
    entry = forecast_windows(project, history, forecaster, model_id, windows, runtime, trained.folder, backtest_tables)
    return ModelRun(train_seconds=trained.seconds) + entry


def forecast_windows(
    project: Project,
    history: History,
    forecaster: Forecaster,
    model_id: str,
    windows: Sequence[Window],
    runtime: Runtime,
    folder: Path,
    tables: Callable[[Forecasting], Tables],
    sample: History | None = None,
) -> ModelRun:
    """With a `sample`, only that is forecast. The model still rolls on all series, as on a night."""
    entry = ModelRun()
    for done, window in enumerate(windows):
        runtime.progress(f"Forecast with {forecaster.name}", done, len(windows))
        then, target = history.until(pd.Timestamp(window.as_of)), folder / str(window.as_of)
        elapsed = _stopwatch()
        rolled = forecaster.roll(then, runtime)
        job = Forecasting(
            rolled, sample.until(then.as_of) if sample else then, project.settings.forecast, model_id, runtime.device
        )
        summary = write_tables(job, runtime.map, target, tables(job))
        entry += ModelRun(
            (target,), None, elapsed(), Counter(summary.methods), _diagnostics(rolled.diagnostics(), window)
        )
    return entry


def incumbent_entry(
    project: Project, history: History, windows: Sequence[Window], runtime: Runtime, work: Path
) -> ModelRun:
    """Only the table of forecasts, with the rows that the incumbent has."""
    incumbent = Incumbent.read(project)
    folders, rows = tuple(work / INCUMBENT / str(window.as_of) for window in windows), 0
    for window, folder in zip(windows, folders, strict=True):
        folder.mkdir(parents=True, exist_ok=True)
        then, path = history.until(pd.Timestamp(window.as_of)), folder / Step.of(history.step).table
        write = partial(_incumbent_rows, then, incumbent, project.settings.forecast, folder.resolve())
        write_row_groups(map(mapped, runtime.map(write, range(history.partitions))), path)
        rows += pq.read_metadata(path).num_rows
    if not rows:
        span = f"from {windows[0].first_date} to {windows[-1].last_date}"
        raise DataError(
            f"It has no forecast {span} for these series that was made before its window. Check its ids and dates."
        )
    return ModelRun(folders, incumbent=incumbent)


def _incumbent_rows(
    history: History, incumbent: Incumbent, settings: ForecastSettings, folder: Path, partition: int
) -> Path:
    panel, levels = history.read(partition, 1, settings.horizon), settings.quantiles
    mean = incumbent.means(panel, settings.horizon)
    table = {
        **columns.labels(panel.series[list(panel.keys)], np.repeat(np.arange(len(panel)), settings.horizon)),
        **columns.dates(panel.as_of, panel.dates[panel.history :], len(panel)),
        **columns.amounts(mean, mean[..., None].repeat(len(levels), 2), levels),
    }
    return put_aside(pa.table(table).filter(np.isfinite(mean).ravel()), folder / f"{partition}.arrow")


def _stopwatch() -> Callable[[], Seconds]:
    wall, cpu = time.perf_counter(), time.process_time()
    return lambda: Seconds(wall=time.perf_counter() - wall, cpu=time.process_time() - cpu)


def _diagnostics(diagnostics: Diagnostics, window: Window) -> ModelDiagnostics:
    finite = {name: [point for point in curve if math.isfinite(point[1])] for name, curve in diagnostics.curves.items()}
    curves = {name: curve[:: math.ceil(len(curve) / CURVE_POINTS_SHOWN)] for name, curve in finite.items() if curve}
    if diagnostics.basis is None or diagnostics.basis_forecast is None:
        return ModelDiagnostics(as_of=window.as_of, curves=curves, rank=0, basis=[], basis_forecast=[])
    recent = diagnostics.basis[:, -BASIS_DAYS_SHOWN:]
    liveliest = recent.var(dim=1, correction=0).argsort(descending=True)[:BASIS_SHOWN]
    return ModelDiagnostics(
        as_of=window.as_of,
        curves=curves,
        rank=len(recent),
        basis=recent[liveliest].tolist(),
        basis_forecast=diagnostics.basis_forecast[liveliest].tolist(),
    )
