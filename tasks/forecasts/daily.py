"""The daily table: one code path from a forecaster and a history to `daily.parquet`."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from deepglo.tasks.atomic import STAGING_PREFIX, staged
from deepglo.tasks.errors import SettingsError
from deepglo.tasks.forecasts.fallback import with_fallbacks
from deepglo.tasks.forecasts.summary import FALLBACK, RECENT_DAYS, ForecastSummary
from deepglo.tasks.settings.forecasting import ForecastSettings
from deepglo.tasks.store import StoredHistory
from deepglo_core.data.forecast import Forecast, quantile_column
from deepglo_core.data.history import History
from deepglo_core.data.panel import Panel
from deepglo_core.errors import ModelError
from deepglo_core.forecaster import Forecaster, Runtime


@dataclass(frozen=True)
class _Part:
    """What one partition adds to the summary."""

    path: Path
    methods: Counter[str]
    stale: int
    sellable: int
    forecast: NDArray[np.float64]
    sales: NDArray[np.float64]
    observed: NDArray[np.int64]


def write_daily(
    forecaster: Forecaster, history: History, settings: ForecastSettings, runtime: Runtime, model_id: str, target: Path
) -> ForecastSummary:
    """Roll a forecaster to `history.as_of`, and write its forecast of every series."""
    return write_rolled(forecaster.roll(history, runtime), history, settings, runtime, model_id, target)


def write_rolled(
    rolled: Forecaster, history: History, settings: ForecastSettings, runtime: Runtime, model_id: str, target: Path
) -> ForecastSummary:
    """Write one Parquet file whose row group p is partition p.

    It is one file because a reader opens that in one step, and so cannot mix the parts of two revisions.
    """
    with staged(target) as draft, TemporaryDirectory(prefix=STAGING_PREFIX, dir=target.parent) as folder:
        write = partial(_write_part, rolled, history, settings, runtime.device, model_id, Path(folder).resolve())
        parts = runtime.map(write, range(history.partitions))
        methods = sum((part.methods for part in parts), Counter[str]())
        sellable = sum(part.sellable for part in parts)
        if 2 * methods[FALLBACK] > sellable:
            raise ModelError(
                f"The {rolled.name} model's forecast is impossible or absurd for {methods[FALLBACK]:,} of {sellable:,} "
                "series, so the model is at fault. Run `deepglo train`, with a lower `learning_rate` if one is set."
            )
        _join([part.path for part in parts], draft)

    sales, observed = np.sum([part.sales for part in parts], 0), np.sum([part.observed for part in parts], 0)
    return ForecastSummary(
        as_of=history.as_of.date(),
        series=methods.total(),
        partitions=history.partitions,
        methods=dict(sorted(methods.items())),
        stale_series=sum(part.stale for part in parts),
        sellable_series=sellable,
        recent_sales=[float(total) if count else None for total, count in zip(sales, observed, strict=True)],
        daily_totals=np.sum([part.forecast for part in parts], 0).tolist(),
    )


def _write_part(
    rolled: Forecaster,
    history: History,
    settings: ForecastSettings,
    device: str,
    model_id: str,
    folder: Path,
    partition: int,
) -> _Part:
    read = history.read(partition, max(rolled.days_back, RECENT_DAYS), rolled.days_ahead)
    panel = read.take(days=slice(max(read.history - rolled.days_back, 0), None))
    forecast = with_fallbacks(rolled.predict(panel, settings.horizon, settings.quantiles, device), read)
    last_sales = _last_sales_dates(history, partition, read)
    path = folder / f"{partition}.arrow"
    table = _table(forecast, model_id, last_sales)
    with pa.ipc.new_file(path, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write_table(table)

    recent = read.demand[:, -RECENT_DAYS:]
    return _Part(
        path,
        methods=Counter(forecast.method.tolist()),
        stale=int((last_sales != history.as_of.to_datetime64()).sum()),
        sellable=int(panel.can_sell[:, panel.history : panel.history + settings.horizon].any(1).sum()),
        forecast=forecast.mean.sum(0, dtype=np.float64),
        sales=np.nansum(recent, 0, dtype=np.float64),
        observed=np.isfinite(recent).sum(0),
    )


def _last_sales_dates(history: History, partition: int, panel: Panel) -> NDArray[np.datetime64]:
    """(series,): the last date on which demand was observed, 0 included. NaT if it never was."""
    if isinstance(history, StoredHistory):
        return history.last_observed(partition)
    observed = np.isfinite(panel.demand)
    last = panel.dates.to_numpy()[panel.history - 1 - observed[:, ::-1].argmax(1)]
    return np.where(observed.any(1), last, np.datetime64("NaT")).astype("datetime64[D]")


def _table(forecast: Forecast, model_id: str, last_sales: NDArray[np.datetime64]) -> pa.Table:
    series, horizon = forecast.mean.shape
    rows = np.repeat(np.arange(series), horizon)
    columns = {
        "as_of": pa.repeat(forecast.as_of.date(), len(rows)),
        "date": pa.array(np.tile(forecast.dates.to_numpy().astype("datetime64[D]"), series)),
        "mean": forecast.mean.ravel(),
        **{quantile_column(level): forecast.quantiles[..., i].ravel() for i, level in enumerate(forecast.levels)},
        "method": pa.array(forecast.method.tolist(), pa.string()).take(rows),
        "model_id": pa.repeat(model_id, len(rows)),
        "last_sales_date": pa.array(last_sales[rows], pa.date32(), from_pandas=True),
    }
    if taken := sorted(columns.keys() & set(map(str, forecast.keys))):
        raise SettingsError(f"The key `{taken[0]}` has the name of a forecast column. Rename it in the source.")
    keys = {str(key): pa.array(values, pa.string()).take(rows) for key, values in forecast.keys.items()}
    return pa.table(keys | columns)


def _join(parts: list[Path], target: Path) -> None:
    schema = pa.ipc.open_file(parts[0]).schema
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(target, schema, use_dictionary=repeating, write_statistics=repeating) as writer:
        for path in parts:
            table = pa.ipc.open_file(path).read_all()
            writer.write_table(table, row_group_size=max(len(table), 1))
            path.unlink()


def read_partition(path: Path, partition: int, columns: list[str] | None = None) -> pd.DataFrame:
    """One partition of a daily table: its series in key order, each with its dates in order."""
    with pq.ParquetFile(path) as file:
        frame: pd.DataFrame = file.read_row_group(partition, columns).to_pandas(date_as_object=False)
    return frame
