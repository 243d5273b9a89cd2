"""How dates and numbers are written. Where the sample reads both ways, the user is asked."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from deepglo.tasks.onboarding.columns import DATE_STYLES, Column
from deepglo.tasks.sources.dates import DateStyle, read_stamps
from deepglo.tasks.sources.numbers import Marks, ambiguous_spelling, find_marks


@dataclass(frozen=True)
class Question:
    """A setting that only the user can give."""

    doubt: str
    choices: tuple[str, ...]
    """The first stands in while the rest of the settings are worked out."""


def date_spelling(dates: Column) -> dict[str, object]:
    if not dates.is_spelled_out:
        return {}
    values = pa.array(dates.values.index, pa.string())
    readings = {style: read_stamps(values, style).written for style in (DateStyle(), *DATE_STYLES)}
    rows_read = {style: int(dates.values[~np.isnat(days)].sum()) for style, days in readings.items()}
    best = [style for style, count in rows_read.items() if count == max(rows_read.values())]
    # A few stray spellings among ISO dates are typing errors, and say nothing certain about their order.
    if rows_read[DateStyle()] >= 0.9 * rows_read[best[0]]:
        return {}
    if best[0].format:
        return {"date_format": best[0].format}
    span = {style: np.nanmax(readings[style]) - np.nanmin(readings[style]) for style in best}
    # 31/01/24 could be 24 January 2031, but then a month of sales would span thirty years.
    year_first = DateStyle("year-first")
    if year_first in best and len(best) > 1 and len(set(span.values())) > 1:
        shortest = min(span[style] for style in best if style != year_first)
        best = [year_first] if span[year_first] < shortest else [style for style in best if style != year_first]
    if len(best) == 1:
        return {"date_order": best[0].order}
    example = next(value for value, day in zip(dates.values.index, readings[best[0]], strict=True) if not np.isnat(day))
    doubt = f'dates such as "{example}" can be read in more than one order, and none of them settles it'
    return {"date_order": Question(doubt, tuple(str(style.order) for style in best))}


def business_timezone(dates: Column) -> Question | None:
    """Timestamps in UTC say nothing of where the day ends."""
    stamps = read_stamps(dates.cells, DateStyle("day-first"))
    has_times = (stamps.written > stamps.written.astype("datetime64[D]")).any()
    if has_times and (stamps.offset == 0).any() and not (np.abs(stamps.offset) > 0).any():
        doubt = f"`{dates.name}` is in UTC, so the business's own time zone decides which day a sale falls on"
        return Question(doubt, ("UTC", "Europe/Berlin", "America/New_York"))
    return None


def number_spelling(used: list[pa.Array], others: list[pa.Array]) -> dict[str, object]:
    """`used` are the columns that will be read, and `others` the further ones that hold numbers."""
    marks = find_marks(used)
    usual = ambiguous_spelling(marks.ambiguous) if marks.ambiguous else None
    return {"decimal": _decimal_mark(marks, others), "ambiguous_numbers": usual}


def _decimal_mark(marks: Marks, others: list[pa.Array]) -> str | Question | None:
    """None if no number is written with a mark. The other columns count only if those in use leave it open."""
    needing = marks.needing if any(marks.needing.values()) else find_marks(others).needing
    if any(needing.values()):
        return "," if needing[","] >= needing["."] else "."
    if marks.ambiguous:
        return Question(f'"{marks.ambiguous}" could have a decimal mark or a thousands separator', (".", ","))
    return None
