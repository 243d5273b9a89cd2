"""Reading a `History` in bounded memory: samples of it, panels that are kept, and the sums that roll a model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from operator import add
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepglo_core.data.new_items import without_new_items
from deepglo_core.data.panel import History, Panel, stack_panels
from deepglo_core.errors import DataError, ModelError
from deepglo_core.forecaster import Forecaster, Runtime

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


@dataclass(frozen=True)
class _SomePartitions:
    """A `History`."""

    whole: History
    partitions: int

    as_of = property(lambda self: self.whole.as_of)
    step = property(lambda self: self.whole.step)
    length = property(lambda self: self.whole.length)

    @cached_property
    def series_count(self) -> int:
        return sum(len(self.read(partition, 1, 0)) for partition in range(self.partitions))

    def read(self, partition: int, back: int, ahead: int) -> Panel:
        # The store's lowest `series_ids`, which a model trains on and reads its basis from, begin halfway.
        return self.whole.read((partition + self.whole.partitions // 2) % self.whole.partitions, back, ahead)

    def until(self, as_of: pd.Timestamp) -> History:
        return _SomePartitions(self.whole.until(as_of), self.partitions)

    def established(self) -> History:
        return _SomePartitions(without_new_items(self.whole), self.partitions)


def sample_history(history: History, series: int) -> History:
    """The fewest partitions that hold about so many series. Series fall into them by chance."""
    partitions = -(-series * history.partitions // max(history.series_count, 1))
    return history if partitions >= history.partitions else _SomePartitions(history, partitions)


@dataclass(frozen=True)
class ReadOnce:
    """A `History` that keeps the panels that a model forecasts from, and cuts shorter ones from them."""

    history: History
    model: Forecaster
    panels: dict[int, Panel] = field(default_factory=dict)

    @classmethod
    def if_small(cls, history: History, model: Forecaster) -> History:
        cells = history.series_count * min(history.length, model.days_back)
        return cls(history, model) if cells <= MAX_CELLS else history

    def __getattr__(self, name: str) -> Any:
        return getattr(self.history, name)

    def read(self, partition: int, back: int, ahead: int) -> Panel:
        if min(back, self.history.length) > self.model.days_back or ahead > self.model.days_ahead:
            return self.history.read(partition, back, ahead)
        if partition not in self.panels:
            self.panels[partition] = self.history.read(partition, self.model.days_back, self.model.days_ahead)
        panel = self.panels[partition]
        return panel.take(days=slice(max(panel.history - back, 0), panel.history + ahead))


PARTITIONS_PER_WORKER = 4


class Additive(Protocol):
    def __add__(self, other: Self, /) -> Self: ...


Sums = TypeVar("Sums", bound=Additive)


def add_up(sums_of: Callable[[int], Sums], history: History, runtime: Runtime) -> Sums:
    """The total over all partitions, in their order, without holding every partition's share at once."""
    partitions, at_once = range(history.partitions), PARTITIONS_PER_WORKER * runtime.workers
    groups = (partitions[first : first + at_once] for first in partitions[::at_once])
    return reduce(add, (sums for group in groups for sums in runtime.map(sums_of, group)))


def days_since(trained_through: pd.Timestamp, history: History) -> int:
    if history.as_of < trained_through:
        raise ModelError(
            f"The model has seen sales through {trained_through:%Y-%m-%d}, so it cannot forecast "
            f"as of {history.as_of:%Y-%m-%d}. Train one on the earlier days."
        )
    return round((history.as_of - trained_through) / history.step)


def require_rolled(rolled_to: pd.Timestamp | None, panel: Panel) -> None:
    if rolled_to != panel.as_of:
        raise ModelError(f"Roll the model to {panel.as_of:%Y-%m-%d} before forecasting from that date.")
