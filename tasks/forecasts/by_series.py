"""A Parquet file of rows about series, from which a partition reads its own alone."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow.compute as pc

from deepglo.tasks.store.commit import read_table
from deepglo.tasks.store.grid import SERIES, series_ids

STOCK_TABLE, OPEN_ORDERS_TABLE = "stock", "open_orders"
"""In a commit."""
ROWS_IN_A_GROUP = 1 << 15


def in_series_order(table: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """With the hash by which the store deals series into partitions."""
    return table.assign(**{SERIES: series_ids(table, keys)}).sort_values(SERIES, kind="stable", ignore_index=True)


def rows_near(path: Path, keys: pd.DataFrame, where: pc.Expression | None = None) -> pd.DataFrame:
    """Every row of these series, and perhaps of some others."""
    ids = series_ids(keys, list(keys.columns))
    near = (pc.field(SERIES) >= ids.min()) & (pc.field(SERIES) <= ids.max()) if len(ids) else pc.scalar(False)
    rows: pd.DataFrame = read_table(path, near if where is None else near & where).to_pandas(use_threads=False)
    return rows
