"""Putting series that have no sales row among those that have."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from deepglo_core.data.cells import GAP, Cells, Ints
from deepglo_core.data.history import History
from deepglo_core.data.meaning import Meaning
from deepglo_core.data.tally import Tally

if TYPE_CHECKING:
    from deepglo_core.data.assemble import Delivered

START = "__start"
"""The day before which a new series is not on sale."""


@runtime_checkable
class Announcing(Protocol):
    def established(self) -> History:
        """Only the series that the sales have a row for."""


def without_new_items(history: History) -> History:
    """For training, which an item that has not sold must not change."""
    return history.established() if isinstance(history, Announcing) else history


@dataclass(frozen=True)
class WithNewItems:
    """A `Delivered` with more series. All their cells are gaps, but for `open`, which they take from their store."""

    delivered: Delivered
    series: pd.DataFrame
    first: Ints
    old: Ints
    """Where the series of `delivered` now stand."""
    new: Ints
    meaning: Meaning
    opening: Tally | None

    @classmethod
    def of(cls, delivered: Delivered, new: pd.DataFrame, meaning: Meaning, opening: Tally | None) -> WithNewItems:
        """`new` holds keys, attributes and START. `opening` is the stores' tally, where there is an `open` role."""
        series = pd.concat([delivered.series, new[delivered.series.columns]], ignore_index=True)
        first = np.append(delivered.first, np.maximum(new[START].to_numpy(np.int64), meaning.as_of + 1))
        order = series.sort_values(list(meaning.keys)).index.to_numpy()
        old, added = np.split(np.argsort(order), [len(delivered.series)])
        return cls(delivered, series.iloc[order].reset_index(drop=True), first[order], old, added, meaning, opening)

    def cells(self, start: int, stop: int, columns: Sequence[str]) -> Cells:
        held = self.delivered.cells(start, stop, columns)
        cells = Cells.empty(len(self.series), start, stop, {column: column in held.names for column in held.values})
        cells.names = held.names
        for column, values in held.values.items():
            cells.values[column][self.old] = values
        if self.opening is not None and (column := self.meaning.roles.open or "") in cells.values:
            days = self.opening.between(start, stop)
            stated = np.select([days["opened"] > 0, days["shut"] > 0], [1, 0], GAP)
            names = self.series[self.meaning.store].iloc[self.new] if self.meaning.store else [""] * len(self.new)
            stores = days.units.get_indexer(pd.Index(names, dtype=str))
            cells.values[column][self.new[stores >= 0]] = stated[stores[stores >= 0]]
        return cells

    def plan(self, start: int, stop: int) -> pd.DataFrame | None:
        return self.delivered.plan(start, stop)
