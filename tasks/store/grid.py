"""Where a cell lives. Days count from 1970, steps are days or weeks, and a hash of their keys spreads the series."""

from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from pydantic import BaseModel

from deepglo_core.data.cells import Axis, Ints
from deepglo_core.data.plan import row_hashes

SERIES, FIRST, DAY = "__series", "__first", "__day"
PARTITION_SERIES = 8192
BLOCK = 32
"""So many days share a file of the log, and so many steps a file of the cache."""
_EPOCH = date(1970, 1, 1)
_IDS = 2**63

Span = tuple[int, int]
"""A first and a last day or step."""
Days = TypeVar("Days", int, Ints)


class Grid(BaseModel, frozen=True):
    """Numbers the steps of the sales. A step is named by its label, the date that the source gives it."""

    days: int = 1
    origin: int = 0
    """The day that labels step 0."""
    lead: int = 0
    """The days by which a step begins before its label."""

    @property
    def axis(self) -> Axis:
        return Axis(pd.Timestamp(self.label(0)).as_unit("us"), pd.offsets.Day(self.days), self.lead)

    @property
    def unit(self) -> str:
        return "day" if self.days == 1 else "week"

    def holding(self, days: Days) -> Days:
        return (days - self.origin + self.lead) // self.days

    def step_of(self, moment: date) -> int:
        return self.holding(day_of(moment))

    def label(self, step: int) -> date:
        return date_of(self.origin + step * self.days)

    def label_of(self, moment: date) -> date:
        return self.label(self.step_of(moment))

    def last_day(self, step: int) -> date:
        return self.label(step) + timedelta(self.days - 1 - self.lead)


def day_of(moment: date) -> int:
    return moment.toordinal() - _EPOCH.toordinal()


def date_of(day: int) -> date:
    return _EPOCH + timedelta(int(day))


def days_of(dates: "pd.Series[pd.Timestamp]") -> Ints:
    return dates.to_numpy("datetime64[D]").astype(np.int64)


def spans_of(days: Iterable[int]) -> tuple[Span, ...]:
    """The runs of consecutive days."""
    ordered = np.unique(np.fromiter(days, np.int64))
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)
    return tuple((int(run[0]), int(run[-1])) for run in runs if len(run))


def within(spans: Iterable[Span]) -> list[int]:
    return [day for first, last in spans for day in range(first, last + 1)]


def equal_runs(values: np.ndarray) -> list[slice]:
    """The runs of equal values."""
    starts = np.flatnonzero(np.append(len(values) > 0, values[1:] != values[:-1])).tolist()
    return list(map(slice, starts, [*starts[1:], len(values)]))


def series_ids(table: pd.DataFrame, keys: Sequence[str]) -> Ints:
    """A 63-bit hash of each row's keys, which any worker can work out alone. With no keys, 0."""
    return (row_hashes(table, keys).view(np.uint64) >> 1).view(np.int64)


def number_series(rows: pd.DataFrame, keys: Sequence[str]) -> tuple[pd.DataFrame, Ints]:
    """SERIES and the keys of each series, and each row's position among them. The keys are categorical."""
    numbers = np.zeros(len(rows), np.int64)
    for key in keys:
        labels = rows[key].cat
        # Numbered afresh, they stay small however many keys there are.
        numbers, distinct = pd.factorize(numbers * len(labels.categories) + labels.codes.to_numpy())
    examples = np.empty(len(distinct), np.int64)
    examples[numbers] = np.arange(len(rows))
    series = rows[list(keys)].take(examples).reset_index(drop=True)
    series.insert(0, SERIES, series_ids(series, keys))
    return series, numbers


def partition_of(ids: Days, partitions: int) -> Days:
    """`partitions` is a power of two, so this is the first bits of the id."""
    return ids >> (64 - partitions.bit_length())


def in_partition(partition: int, partitions: int) -> pc.Expression:
    low, high = partition * _IDS // partitions, (partition + 1) * _IDS // partitions - 1
    return (pc.field(SERIES) >= low) & (pc.field(SERIES) <= high)


def partitions_for(series: int, current: int | None) -> int:
    """A power of two. It changes only once the series have doubled."""
    if current and series <= 2 * current * PARTITION_SERIES:
        return current
    return 1 << (max(series - 1, 0) // PARTITION_SERIES).bit_length()
