"""How a workbook shows its numbers, which the reader of its values does not tell."""

import re
import warnings
from collections.abc import Sequence
from typing import IO

_LITERAL = re.compile(r'"[^"]*"|\\.')


def percent_signs(contents: IO[bytes], sheet: str, column: int, rows: Sequence[int]) -> list[str | None]:
    """For each of some rows of a column, both counted from 1: None unless it is shown as a percentage, and else what
    stands before a positive one, "+" or ""."""
    import openpyxl

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about features that it would lose on saving
        book = openpyxl.load_workbook(contents, read_only=True, data_only=True, keep_links=False)
        cells = book[sheet].iter_rows(min_row=rows[0], max_row=rows[-1], min_col=column, max_col=column)
        formats = {row: cell.number_format or "" for row, (cell,) in enumerate(cells, rows[0])}
    positive = (formats.get(row, "").partition(";")[0] for row in rows)
    return [("+" if "+" in shown else "") if "%" in _LITERAL.sub("", shown) else None for shown in positive]
