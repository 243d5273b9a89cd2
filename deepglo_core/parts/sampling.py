"""The part of a panel that training holds in memory."""

from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepglo_core.data.history import History
from deepglo_core.data.panel import Panel, stack_panels
from deepglo_core.errors import DataError
from deepglo_core.forecaster import Runtime

MAX_CELLS = 20_000_000
MAX_AGE = pd.Timedelta(days=6 * 365)


def series_ids(panel: Panel) -> NDArray[np.int64]:
    """A hash of each series' keys, which names it whatever the order or partition."""
    hashes = pd.util.hash_pandas_object(panel.series[list(panel.keys)], index=False)
    return hashes.to_numpy().view(np.int64).copy()


def sample_panel(history: History, ahead: int, runtime: Runtime) -> Panel:
    """Every series if they fit in `MAX_CELLS`, else a share of them that their keys alone decide."""
    back = min(history.length, max(2, MAX_AGE // history.step))
    share = MAX_CELLS / max(1, history.series_count * back)
    parts = runtime.map(partial(_read_share, history, back, ahead, share), range(history.partitions))
    panel = stack_panels([part for part in parts if part is not None])
    if not panel.observed.any():
        raise DataError(
            f"Nothing was on sale on any day through {history.as_of:%Y-%m-%d}, so there is nothing to learn."
        )
    return panel


def _read_share(history: History, back: int, ahead: int, share: float, partition: int) -> Panel | None:
    """The sales store partitions by the same hash, so most of its partitions hold none of a small share."""
    if share >= 1:
        return history.read(partition, back, ahead)
    rows = np.flatnonzero(series_ids(history.read(partition, 1, 0)) / 2.0**64 + 0.5 < share)
    return history.read(partition, back, ahead).take(rows) if len(rows) else None
