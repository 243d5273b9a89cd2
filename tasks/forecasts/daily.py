"""`daily.parquet`, or `weekly.parquet` for weekly sales: one row for each series and date."""

import numpy as np
import pyarrow as pa

from deepglo.tasks.forecasts import columns
from deepglo.tasks.forecasts.partition import Part


def daily_table(part: Part) -> pa.Table:
    forecast = part.forecast
    series, horizon = forecast.mean.shape
    rows = np.repeat(np.arange(series, dtype=np.int32), horizon)
    table = {
        **columns.labels(forecast.keys, rows),
        **columns.dates(forecast.as_of, forecast.dates, series),
        **columns.amounts(forecast.mean, forecast.quantiles, forecast.levels),
    }
    if part.reasons is not None:
        table[columns.MODEL_MEAN] = part.model.mean.ravel()
        table[columns.OVERRIDE_REASON] = columns.text(list(part.reasons.categories), part.reasons.codes)
    table["method"] = columns.text(forecast.method, rows)
    table["model_id"] = columns.constant(part.model_id, len(rows))
    table["last_sales_date"] = pa.array(part.last_sales, pa.date32(), from_pandas=True).take(rows)
    return pa.table(table)
