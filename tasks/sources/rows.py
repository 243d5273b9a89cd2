"""What reading a source gives, whatever its format and layout."""

from dataclasses import dataclass

import pandas as pd

# Columns that reading adds. The prefix keeps them apart from the user's own.
ROW, DATE, DEMAND, MINUTE = "__row", "__date", "__demand", "__minute"


@dataclass(frozen=True)
class Delivery:
    """One file of a source, or one query's result."""

    name: str
    """Stable from night to night and safe to show: a path relative to the project, or a URL without secrets."""
    location: str
    stamp: str | None
    """Changes whenever the contents may have. None if only reading can tell."""
    modified: float
    """Seconds since the epoch, which orders deliveries that overlap."""


@dataclass(frozen=True)
class Rows:
    """A bounded run of one delivery's lines, in long form and not yet summed."""

    table: pd.DataFrame
    """ROW, the number that an editor shows for the line; the keys as typed, "" if blank; DATE, the business date,
    NaT if blank or unreadable; DEMAND, float64, NaN if blank or unreadable; MINUTE, the minute of the business day,
    where the source has times; and each covariate that the delivery has, as float64 or as text, missing if blank."""
    unreadable: pd.DataFrame
    """One row for each cell that holds something other than its type: ROW, `column`, `value` and `expected`."""
