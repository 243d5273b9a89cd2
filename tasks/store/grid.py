"""Where a cell lives: days count from 1970 and are cut into blocks, and series are spread by a hash of their keys."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from deepglo_core.data.cells import Axis, Ints
from deepglo_core.data.plan import row_hashes

SERIES, DAY = "__series", "__day"
BLOCK_DAYS = 32
PARTITION_SERIES = 8192
_EPOCH = date(1970, 1, 1)
_IDS = 2**63

AXIS = Axis(pd.Timestamp(_EPOCH).as_unit("us"), pd.offsets.Day())

Span = tuple[int, int]
"""A first and a last day."""


def day_of(moment: date) -> int:
    return moment.toordinal() - _EPOCH.toordinal()


def date_of(day: int) -> date:
    return _EPOCH + timedelta(int(day))


def days_of(dates: "pd.Series[pd.Timestamp]") -> Ints:
    return dates.to_numpy("datetime64[D]").astype(np.int64)


def spans_of(days: Iterable[int]) -> list[Span]:
    """The runs of consecutive days."""
    ordered = np.unique(np.fromiter(days, np.int64))
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)
    return [(int(run[0]), int(run[-1])) for run in runs if len(run)]


def equal_runs(values: np.ndarray) -> tuple[Ints, Ints]:
    """Where each run of equal values starts, and its length."""
    starts = np.flatnonzero(np.append(len(values) > 0, values[1:] != values[:-1]))
    return starts, np.diff(starts, append=len(values))


def blocks_between(first: int, last: int) -> range:
    return range(first // BLOCK_DAYS, last // BLOCK_DAYS + 1)


def block_span(block: int) -> Span:
    return block * BLOCK_DAYS, (block + 1) * BLOCK_DAYS - 1


def in_runs(spans: Mapping[int, Span], most: int) -> list[dict[int, Span]]:
    """Blocks and their spans, in runs of about equal length."""
    runs = np.array_split(list(spans), -(-len(spans) // most)) if spans else []
    return [{block: spans[block] for block in run.tolist()} for run in runs]


def series_ids(table: pd.DataFrame, keys: Sequence[str]) -> Ints:
    """A 63-bit hash of each row's keys, which any worker can work out alone. With no keys, 0."""
    return (row_hashes(table, keys).view(np.uint64) >> 1).view(np.int64)


def first_id(partition: int, partitions: int) -> int:
    return partition * _IDS // partitions


def partition_of(series_id: int, partitions: int) -> int:
    return series_id * partitions // _IDS


def in_partition(partition: int, partitions: int) -> pc.Expression:
    low, high = first_id(partition, partitions), first_id(partition + 1, partitions) - 1
    return (pc.field(SERIES) >= low) & (pc.field(SERIES) <= high)


def in_span(span: Span) -> pc.Expression:
    return (pc.field(DAY) >= span[0]) & (pc.field(DAY) <= span[1])


def partitions_for(series: int, current: int | None) -> int:
    """A power of two, so that a new partition lies within one old one. It changes only once they have doubled."""
    if current and series <= 2 * current * PARTITION_SERIES:
        return current
    return 1 << (max(series - 1, 0) // PARTITION_SERIES).bit_length()
