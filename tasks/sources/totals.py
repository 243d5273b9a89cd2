"""Lines that sit among the sales and are not sales: empty lines, totals and repeated headers."""

import re
from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from deepglo.tasks.settings.sources import SalesSettings
from deepglo.tasks.sources.cells import Cells
from deepglo.tasks.sources.header import fold
from deepglo.tasks.sources.interpret import Mask
from deepglo.tasks.sources.text import read_text

_WORD = (
    r"(?:(?:grand|sub)[ -]?)?(?:totals?|totale|totaal|totalt|totaux)(?: général| general)?|sum|summe|suma|somme"
    r"|(?:gesamt|zwischen|end)(?:summe|ergebnis)|gesamt|insgesamt|ergebnis|razem|итого|всего|合计|总计|合計"
)
TOTAL = re.compile(rf"(?:{_WORD}) ?:?", re.IGNORECASE)
_DIGIT = re.compile(r"\d")
_MENTIONS_TOTAL = re.compile(rf"\b(?:{_WORD})\b", re.IGNORECASE)


def lines_to_ignore(cells: Cells, keys: Mapping[str, pd.Categorical], undated: Mask, sales: SalesSettings) -> Mask:
    """A product may be called Total, so the word alone is not enough: the line must also lack its date or a key."""
    blank_keys = [_where(key, lambda text: not text) for key in keys.values()]
    ignored = np.zeros(len(cells.rows), dtype=bool)
    if sales.total_labels:
        for key in keys.values():
            ignored |= _where(key, sales.total_labels.__contains__)
    suspects = np.flatnonzero(np.logical_or.reduce([undated, *blank_keys]))
    if not len(suspects):
        return ignored

    at = pa.array(suspects)
    text = {name: read_text(column.take(at)) for name, column in cells.columns.items()}
    labels = [column for name, column in text.items() if name in keys or name == sales.date]
    # A row of units under the header has words in it, but no id, date or digit.
    filled = [_where(column, bool) for column in labels] + [_where(column, _DIGIT.search) for column in text.values()]
    empty = ~np.logical_or.reduce(filled)
    total = np.logical_or.reduce([_where(column, TOTAL.fullmatch) for column in labels])
    if sales.date in text:
        total |= _where(text[sales.date], _MENTIONS_TOTAL.search)
        total |= _where(text[sales.date], lambda value: fold(value) == fold(sales.date))
    ignored[suspects] |= total | (empty & ~np.isin(cells.rows[suspects], list(cells.ragged)))
    return ignored


def _where(column: pd.Categorical, test: Callable[[str], object]) -> Mask:
    hits = np.array([bool(test(value)) for value in column.categories.tolist()], dtype=bool)
    return hits[column.codes] if hits.any() else np.zeros(len(column), dtype=bool)
