"""What every format gives: a header, then runs of cells that are not yet interpreted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from deepglo.tasks.sources.limits import MAX_COLUMNS
from deepglo_core.errors import DataError


@dataclass(frozen=True)
class Head:
    """The first rows of a file, as one separator splits them or as one sheet holds them."""

    rows: list[list[str]]
    separator: str | None = None
    sheet: str | None = None


@dataclass(frozen=True)
class Header:
    head: Head
    row: int
    """The index in `head.rows` of the column names."""
    columns: dict[str, int]
    """The position of each column to read, under the name that the settings give it."""


FindHeader = Callable[[Sequence[Head]], Header]


@dataclass(frozen=True)
class Cells:
    rows: NDArray[np.int64]
    """The number that an editor shows for each row."""
    columns: dict[str, pa.Array]
    """Text, or the format's own types."""
    ragged: dict[int, str] = field(default_factory=dict)
    """By row number, the lines with the wrong number of cells. They are in `columns` too, cut or padded."""
    separator: str | None = None
    typed: dict[str, NDArray[np.bool_]] = field(default_factory=dict)
    """In a workbook's columns, the cells that hold real numbers. These are spelled with a point in any country."""
    left_out: str | None = None
    """A part of the file that looks like more rows and is not read, in words for the user. On its first run only."""
    as_shown: Callable[[str], pa.Array] | None = None
    """Reads a workbook's column again, slowly, with 0.2 as "20%" where the sheet shows it so."""

    def written(self, name: str) -> pa.Array:
        """A column without those cells, which leaves the ones that a decimal mark applies to."""
        return pc.if_else(self.typed[name], None, self.columns[name]) if name in self.typed else self.columns[name]


def check_width(name: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise DataError(
            f"{name} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. Export one row for each series and day."
        )
