"""The columns that the published tables have in common. Text that repeats is kept as a dictionary."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from deepglo_core.data.forecast import quantile_column
from deepglo_core.data.panel import Floats

Columns = dict[str, Any]
MODEL_MEAN, OVERRIDE_REASON = "model_mean", "override_reason"


def text(values: Any, codes: NDArray[np.integer]) -> pa.Array:
    """`values[code]` for each code, and null for a code below 0."""
    distinct = pa.array(values, pa.string())
    if isinstance(distinct, pa.ChunkedArray):
        distinct = distinct.combine_chunks()
    distinct = distinct.dictionary_encode()
    places = pa.array(codes, mask=codes < 0) if codes.min(initial=0) < 0 else codes
    return pa.DictionaryArray.from_arrays(distinct.indices.take(places), distinct.dictionary)


def constant(value: str | None, count: int) -> pa.Array:
    return text([value or ""], np.full(count, -1 if value is None else 0, np.int8))


def labels(table: pd.DataFrame, rows: NDArray[np.integer]) -> Columns:
    return {str(name): text(values, rows) for name, values in table.items()}


def dates(as_of: pd.Timestamp, horizon: pd.DatetimeIndex, repeats: int) -> Columns:
    days = np.tile(horizon.to_numpy().astype("datetime64[D]"), repeats)
    return {"as_of": pa.repeat(as_of.date(), len(days)), "date": pa.array(days)}


def amounts(mean: NDArray[np.floating], quantiles: Floats, levels: Sequence[float]) -> Columns:
    """`quantiles` has the axes of `mean`, then the levels."""
    by_level = {quantile_column(level): quantiles[..., place].ravel() for place, level in enumerate(levels)}
    return {"mean": mean.ravel(), **by_level}


def band_columns(levels: Sequence[float]) -> tuple[str, str]:
    """The quantiles that a chart shades between: p10 and p90, or else the outermost. One quantile is both."""
    low, high = (0.1, 0.9) if {0.1, 0.9} <= set(levels) else (levels[0], levels[-1])
    return quantile_column(low), quantile_column(high)
