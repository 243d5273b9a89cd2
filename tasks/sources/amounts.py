"""Stock counts, open orders and the incumbent's forecasts: an amount for a series and a date."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from deepglo.tasks.settings.sources import SourceSettings
from deepglo.tasks.sources.dates import read_stamps
from deepglo.tasks.sources.formats import read_cells
from deepglo.tasks.sources.header import Wanted
from deepglo.tasks.sources.interpret import Interpreter
from deepglo.tasks.sources.rows import ROW, Delivery, Rows
from deepglo.tasks.sources.sales import FIRST_DAY, LAST_DAY
from deepglo.tasks.sources.text import read_text


def read_amounts(
    delivery: Delivery,
    source: SourceSettings,
    keys: Sequence[str],
    dated: Sequence[str],
    amount: str,
    optional_dates: Sequence[str] = (),
) -> Iterator[Rows]:
    """ROW, the keys, the dates and the amount, which are missing where they are unreadable.

    The date may have any of the names in `dated`, and takes the first. A row with a blank amount says nothing.
    """
    wanted = Wanted(delivery.name, (*keys, amount), optional_dates, dated)
    for cells in read_cells(delivery, source, wanted):
        reader = Interpreter(cells, source, labels={*keys, *dated, *optional_dates})
        numbers, unreadable = reader.numbers(amount)
        table = pd.DataFrame({ROW: cells.rows, **{key: read_text(cells.columns[key]) for key in keys}, amount: numbers})
        silent = np.isnan(numbers) & ~unreadable & ~reader.ragged
        silent |= (table[list(keys)] == "").any(axis=1).to_numpy()
        column = next(name for name in dated if name in cells.columns)
        table[dated[0]] = _dates(reader, column, blank_is_fault=True)
        for name in optional_dates:
            table[name] = _dates(reader, name, blank_is_fault=False) if name in cells.columns else pd.NaT
        yield reader.finish(table[~silent].astype(dict.fromkeys(keys, "str")), silent)


def _dates(reader: Interpreter, name: str, *, blank_is_fault: bool) -> np.ndarray:
    stamps = read_stamps(reader.cells.columns[name], reader.date_style)
    out_of_range = (stamps.days < FIRST_DAY) | (stamps.days > LAST_DAY)
    reader.report(name, stamps.unreadable, reader.date_style.expected)
    reader.report(
        name, out_of_range | (stamps.blank[stamps.codes] & blank_is_fault), lambda _: "a date from 1970 to 2199"
    )
    return np.where(out_of_range, np.datetime64("NaT"), stamps.days).astype("datetime64[ms]")
