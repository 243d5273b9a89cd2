"""What reading a source gives, whatever its format and layout."""

from dataclasses import dataclass, field
from typing import Literal

import pandas as pd
from fsspec import AbstractFileSystem

# Columns that reading adds. The prefix keeps them apart from the user's own.
ROW, DATE, DEMAND, MINUTE, UNTIL = "__row", "__date", "__demand", "__minute", "__until"
PRICE_FACTOR = "__price_factor"

Kind = Literal["number", "text"]


@dataclass(frozen=True)
class Delivery:
    """One file of a source, or one query's result."""

    name: str
    """Stable from night to night and safe to show: a path relative to the project, or a URL without secrets."""
    location: str = field(repr=False)
    """The file's path on its file system. For a query, the project's folder. Never stored or shown."""
    stamp: str | None
    """Changes whenever the contents may have. None if only reading can tell."""
    modified: float
    """Seconds since the epoch, which orders deliveries that overlap."""
    filesystem: AbstractFileSystem | None = field(default=None, repr=False, compare=False)
    """None is the local one."""


@dataclass(frozen=True)
class Rows:
    """A bounded run of one delivery's lines, in long form and not yet summed."""

    table: pd.DataFrame
    """ROW, the number that an editor shows for the line; the keys as typed, "" if blank; DATE, the business date,
    NaT if blank or unreadable; DEMAND, float64, NaN if blank or unreadable; MINUTE, the minute of the business day,
    where the source has times; and each covariate that the delivery has, as float64 or as text, missing if blank.
    Keys and text are categorical. A plan has UNTIL, its row's last day, in place of DEMAND, and PRICE_FACTOR if
    some price is written as a change."""
    unreadable: pd.DataFrame
    """One row for each cell that holds something other than its type: ROW, `column`, `value` and `expected`.
    `column` is "" for a line with the wrong number of cells."""
    left_out: str | None = None
    """A part of the delivery that looks like more rows and is not read, in words for the user."""
    excluded: int = 0
    """How many lines `exclude` left out."""
