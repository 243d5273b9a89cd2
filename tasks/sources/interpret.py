"""One run of cells, read column by column, with a record of each cell that is not what it should be."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from deepglo.tasks.settings.sources import SourceSettings
from deepglo.tasks.sources.cells import Cells
from deepglo.tasks.sources.dates import DateStyle
from deepglo.tasks.sources.numbers import NumberStyle, read_numbers
from deepglo.tasks.sources.rows import ROW, Kind, Rows
from deepglo.tasks.sources.text import read_text

Mask = NDArray[np.bool_]
VALUE_SHOWN = 200


class Interpreter:
    def __init__(self, cells: Cells, source: SourceSettings) -> None:
        self.cells = cells
        self.source = source
        self.date_style = DateStyle(source.date_order, source.date_format)
        self.ragged: Mask = np.isin(cells.rows, list(cells.ragged))
        self._faults: list[pd.DataFrame] = []

    def number_style(self, *, flags: bool) -> NumberStyle:
        return NumberStyle(self.source.decimal, self.cells.separator == ";", flags)

    def numbers(self, name: str, *, flags: bool = False) -> tuple[NDArray[np.float64], Mask]:
        """The numbers, and which cells hold something else. Nothing on a ragged line is trusted."""
        style = self.number_style(flags=flags)
        numbers, unreadable = read_numbers(self.cells.columns[name], style)
        self.report(name, unreadable, style.expected)
        return (np.where(self.ragged, np.nan, numbers) if self.cells.ragged else numbers), unreadable

    def covariates(self, names: tuple[str, ...], kinds: Mapping[str, Kind]) -> dict[str, object]:
        """Those of the columns that the delivery has."""
        return {
            name: self._labels(name) if kinds.get(name) == "text" else self.numbers(name, flags=True)[0]
            for name in names
            if name in self.cells.columns
        }

    def _labels(self, name: str) -> pd.Categorical:
        labels = read_text(self.cells.columns[name])
        if self.cells.ragged:
            labels = labels.copy()
            labels[self.ragged] = None
        return labels.remove_categories([""]) if "" in labels.categories else labels

    def report(self, name: str, unreadable: Mask, expected: Callable[[str], str]) -> None:
        if unreadable.any():
            at = np.flatnonzero(unreadable & ~self.ragged)
            values = read_text(self.cells.columns[name].take(pa.array(at))).remove_unused_categories()
            text = values.categories.to_numpy(dtype=object)
            shown = np.array([value[:VALUE_SHOWN] for value in text], dtype=object)[values.codes]
            wanted = np.array([expected(value) for value in text], dtype=object)[values.codes]
            self._faults.append(_faults(self.cells.rows[at], name, shown, wanted))

    def finish(self, table: pd.DataFrame, ignored: Mask) -> Rows:
        """`ignored` marks the lines that are no data, such as totals. Nothing on them is a fault."""
        ragged = self.cells.ragged
        lines = _faults(list(ragged), "", list(ragged.values()), "as many cells as the header has")
        unreadable = pd.concat([lines, *self._faults], ignore_index=True)
        unreadable = unreadable[~unreadable[ROW].isin(self.cells.rows[ignored])]
        return Rows(table, unreadable.sort_values(ROW, kind="stable", ignore_index=True))


def _faults(rows: object, column: str, values: object, expected: object) -> pd.DataFrame:
    table = pd.DataFrame({ROW: rows, "column": column, "value": values, "expected": expected})
    return table.astype({ROW: np.int64, "column": str, "value": str, "expected": str})
