"""The `override_reason` of a sum: the reason that moves it by most units, and how many others touch it."""

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from deepglo.tasks.forecasts import columns
from deepglo.tasks.forecasts.partition import Part


def moves(part: Part, series: NDArray[np.integer], day: NDArray[np.integer], row: NDArray[np.integer]) -> pa.Table:
    """The units by which each reason moves each row of a table, given the overridden cells that the rows add up."""
    assert part.reasons is not None
    codes = part.reasons.codes.reshape(part.model.mean.shape)[series, day]
    units = part.forecast.mean[series, day].astype(np.float64) - part.model.mean[series, day]
    moved = pd.Series(units).groupby([row, codes]).sum()
    rows, codes = (moved.index.get_level_values(level).to_numpy(np.int64) for level in (0, 1))
    reason = columns.text(list(part.reasons.categories), codes)
    return pa.table({"row": rows, "reason": reason, "units": moved.to_numpy()})


def main_reasons(moved: pa.Table, rows: int) -> pa.Array:
    """For each of a table's rows, such as "Street fair (and 2 more)". Null where nothing is overridden."""
    totals = moved.unify_dictionaries().group_by(["row", "reason"], use_threads=False).aggregate([("units", "sum")])
    row, size = totals["row"].to_numpy(), np.abs(totals["units_sum"].to_numpy())
    reason, names = pd.factorize(totals["reason"].to_pandas().astype(str), sort=True)
    order = np.lexsort((reason, -size, row))
    touched, first, count = np.unique(row[order], return_index=True, return_counts=True)
    kinds, kind = np.unique((count - 1) * len(names) + reason[order[first]], return_inverse=True)
    wordings = [_wording(names[code % len(names)], code // len(names)) for code in kinds]
    codes = np.full(rows, -1)
    codes[touched] = kind
    return columns.text(wordings, codes)


def _wording(reason: str, others: int) -> str:
    return f"{reason} (and {others:,} more)" if others else reason
