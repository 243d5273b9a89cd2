"""Noticing that a workbook's table goes on in a sheet that would not be read."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from deepglo.tasks.sources.cells import Head
from deepglo.tasks.sources.dates import DateStyle
from deepglo.tasks.sources.numbers import NumberStyle


def sheets_like(table: Head, header_row: int, heads: Iterable[Head]) -> list[str]:
    """The other sheets that have the table's header, or dated rows like its own under another header or none."""
    others = [head for head in heads if head.sheet != table.sheet]
    if not others:
        return []
    header, shape = _filled(table.rows[header_row]), _usual_shape(table.rows[header_row + 1 :])
    return [
        str(head.sheet)
        for head in others
        if header in map(_filled, head.rows) or ("date" in shape and _usual_shape(head.rows) == shape)
    ]


def _filled(row: list[str]) -> list[str]:
    return sorted(cell.strip().casefold() for cell in row if cell.strip())


def _usual_shape(rows: list[list[str]]) -> tuple[str, ...]:
    """What most rows hold, in any order. The last row breaks a tie, since the first may be a header."""
    shapes = Counter(tuple(sorted(map(_kind, _filled(row)))) for row in reversed(rows))
    return max(shapes, key=shapes.__getitem__, default=())


def _kind(cell: str) -> str:
    if any(NumberStyle(mark).parse(cell) is not None for mark in ".,"):
        return "number"
    orders = DateStyle("day-first"), DateStyle("month-first")
    return "date" if re.search(r"\d", cell) and any(not np.isnat(order.parse(cell)) for order in orders) else "text"
