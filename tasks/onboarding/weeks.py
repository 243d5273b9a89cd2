"""Whether the sales are weekly, and which of a week's days dates it."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

_NAMES = {"start": r"start|begin|commenc|\bw/?c\b", "end": r"(?<![a-z])end|ende\b|weekend(ing|date)|\bw/?e\b"}


@dataclass(frozen=True)
class Weeks:
    label: str
    """As `week_label` takes it."""
    first_weekday: int
    """Monday is 0."""


def find_weeks(days_with_sales: "pd.Series[pd.Timestamp]", date_column: str) -> Weeks | None:
    """None unless all fall on one weekday, mostly a week apart. The column's name may say which end that is."""
    days = pd.DatetimeIndex(days_with_sales.dropna().unique()).sort_values()
    gaps = np.diff(days.to_numpy("datetime64[D]")).astype(int)
    if len(gaps) < 3 or (gaps % 7).any() or np.median(gaps) >= 28:
        return None
    weekday = days[0].day_of_week
    named = (label for label, words in _NAMES.items() if re.search(words, date_column.lower()))
    label = next(named, "start" if weekday == 0 else "end")
    return Weeks(label, (weekday + (label == "end")) % 7)
