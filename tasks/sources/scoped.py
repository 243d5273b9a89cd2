"""What the plan and the overrides share: rows for the series that match some keys and attributes, over some days."""

from collections.abc import Sequence

import numpy as np

from deepglo.tasks.settings.messages import nearest
from deepglo.tasks.settings.sources import TableSettings
from deepglo.tasks.sources.dates import Moments, read_stamps
from deepglo.tasks.sources.header import Wanted, fold
from deepglo.tasks.sources.interpret import Interpreter, Mask
from deepglo.tasks.sources.rows import Delivery
from deepglo.tasks.sources.sales import FIRST_DAY, LAST_DAY
from deepglo_core.errors import DataError

FIRST_DAY_NAMES = ("from", "start", "start_date", "date_from", "valid_from")
LAST_DAY_NAMES = ("to", "end", "until", "end_date", "date_to", "valid_to")
REMARK_NAMES = ("note", "notes", "comment", "comments", "reason")


def day_names(sales_date: str) -> tuple[str, ...]:
    """What the column of a row's only or first day may be called."""
    return tuple(dict.fromkeys([sales_date, "date", *FIRST_DAY_NAMES]))


def wanted_columns(
    delivery: Delivery, source: TableSettings, names: Sequence[str], days: Sequence[str], always: Sequence[str] = ()
) -> Wanted:
    """`optional` is what is understood. Other columns are read too, to be refused, unless `columns` narrows `names`."""
    always = (*always, *days, *LAST_DAY_NAMES)
    if source.columns is None:
        return Wanted(delivery.name, (), (*names, *always), days, others=lambda name: fold(name) not in REMARK_NAMES)
    chosen = set(map(fold, source.columns))
    return Wanted(delivery.name, source.columns, (*(name for name in names if fold(name) in chosen), *always), days)


def unknown_column(wanted: Wanted, name: str, kinds: str, section: str) -> DataError:
    return DataError(
        f"{wanted.delivery} has a column `{name}` that is no {kinds}.{nearest(name, wanted.optional)} "
        f"Rename it, or list the columns to read in [{section}] columns."
    )


def read_days(reader: Interpreter, days_named: Sequence[str]) -> tuple[Moments, Moments, Mask]:
    """Each row's first and last day, and which rows give none. A range with no last day stays open."""
    count, style = len(reader.cells.rows), reader.date_style
    first, last = (np.full(count, "NaT", dtype="datetime64[s]") for _ in range(2))
    given = np.zeros(count, dtype=bool)
    has_end = any(name in reader.cells.columns for name in LAST_DAY_NAMES)
    for name in (name for name in (*days_named, *LAST_DAY_NAMES) if name in reader.cells.columns):
        stamps = read_stamps(reader.cells.columns[name], style)
        days, filled = np.minimum(stamps.days, LAST_DAY), ~stamps.blank[stamps.codes]
        reader.report(name, stamps.unreadable, style.expected)
        if name in LAST_DAY_NAMES:
            reader.report(name, days < first, lambda _: "a last day no earlier than the first")
            last[filled] = np.where(days < first, np.datetime64("NaT", "s"), days)[filled]
        else:
            reader.report(name, days < FIRST_DAY, lambda _: "a date between 1970 and 2199")
            days[days < FIRST_DAY] = np.datetime64("NaT", "s")
            first[filled] = days[filled]
            last[filled] = LAST_DAY if name in FIRST_DAY_NAMES and has_end else days[filled]
            given |= filled
    broken = np.isnat(first) | np.isnat(last)
    first[broken] = last[broken] = np.datetime64("NaT", "s")
    return first, last, ~given
