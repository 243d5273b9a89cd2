"""A source's values on a grid of series and dates: laying them out, filling their gaps and finding their outliers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepglo_core.data.panel import Flags, Floats, Labels, mean_step
from deepglo_core.errors import DataError

Ints = NDArray[np.int64]

MAX_LABELS = 30_000
NEVER = 10**9
"""A day that does not come."""
DEMAND = "__demand"
GAP = np.float32(np.inf)
"""A cell that the source says nothing about. NaN is different: the source has the cell, and left it blank."""


@dataclass(frozen=True)
class Axis:
    """Numbers the dates of a regular grid. Day 0 is `origin`, and a "day" is one step, however long."""

    origin: pd.Timestamp
    frequency: pd.offsets.BaseOffset
    lead: int = 0
    """The days by which a step begins before its date: 6 for weeks that are named by their last day."""

    def dates(self, start: int, stop: int) -> pd.DatetimeIndex:
        return pd.date_range(self.date(start), periods=stop - start, freq=self.frequency)

    def date(self, day: int) -> pd.Timestamp:
        return self.origin + day * self.frequency

    def day(self, date: pd.Timestamp) -> int:
        """The last day that is no later than `date`, or -1 before the origin."""
        return len(pd.date_range(self.origin, date, freq=self.frequency)) - 1

    def holding(self, date: pd.Timestamp) -> int:
        """The day in which a date falls, or -1 before the origin."""
        return self.day(date.tz_localize(None) + pd.Timedelta(days=self.lead))

    def steps(self, days: int) -> int:
        """How many steps it takes to cover some calendar days."""
        return int(np.ceil(pd.Timedelta(days=days) / self.step))

    @property
    def step(self) -> pd.Timedelta:
        return mean_step(self.frequency)

    @property
    def daily(self) -> bool:
        return self.step == pd.Timedelta(days=1)


@dataclass
class CellGrid:
    """Columns of shape (series, days) from day `start`. A text column holds positions in its `names`."""

    start: int
    shape: tuple[int, int]
    values: dict[str, Floats] = field(default_factory=dict)
    names: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def empty(cls, series: int, start: int, stop: int, text: Mapping[str, bool]) -> "CellGrid":
        """Nothing but gaps. `text` says for each column whether it is text."""
        shape = (series, stop - start)
        values = {column: np.full(shape, GAP) for column in text}
        return cls(start, shape, values, {column: [] for column in text if text[column]})

    def put(self, column: str, places: Ints, values: "Floats | pd.Series[str] | pd.Series[float]") -> None:
        """Write values at flat positions. In text, "" is a blank and a missing value is a gap."""
        self.values[column].ravel()[places] = values if isinstance(values, np.ndarray) else self.encode(column, values)

    def encode(self, column: str, values: "pd.Series[str] | pd.Series[float]") -> Floats:
        if column not in self.names:
            return values.to_numpy(np.float32, na_value=np.nan)
        text = values.astype("category").cat
        return np.append(self.places(column, text.categories.tolist()), GAP)[text.codes.to_numpy()]

    def places(self, column: str, labels: Sequence[str]) -> Floats:
        """Each label's position in the column's `names`, which gain those that are new."""
        names = self.names[column]
        names += sorted(set(labels) - {"", *names})
        positions = {name: position for position, name in enumerate(names)}
        return np.array([positions.get(label, np.nan) for label in labels], np.float32)

    def window(self, rows: Ints, start: int, stop: int, columns: Sequence[str]) -> "CellGrid":
        """A copy of some series over some days, with gaps where those lie outside these cells."""
        taken = CellGrid.empty(len(rows), start, stop, {column: column in self.names for column in columns})
        low, high = max(start, self.start), min(stop, self.start + self.shape[1])
        for column in set(columns) & set(self.values) if low < high else ():
            held = self.values[column][rows, low - self.start : high - self.start]
            taken.values[column][:, low - start : high - start] = held
        taken.names = {column: list(self.names[column]) for column in taken.names}
        return taken

    @property
    def stop(self) -> int:
        return self.start + self.shape[1]

    def between(self, start: int, stop: int) -> "CellGrid":
        """A view of those of its days that lie in a range."""
        start = max(start, self.start)
        days = slice(start - self.start, max(start, min(stop, self.stop)) - self.start)
        values = {column: values[:, days] for column, values in self.values.items()}
        return CellGrid(start, (self.shape[0], days.stop - days.start), values, self.names)


def as_labels(positions: Floats, names: Sequence[str]) -> Labels:
    """Keep only the names in use, sorted, so that neither the order of rows nor other days show in the codes.

    `positions` has no gaps.
    """
    if len(names) > MAX_LABELS:
        raise DataError(
            f"A text column in `known` has over {MAX_LABELS:,} values, such as {names[0]!r}. Take it out of `known`."
        )
    codes = np.fmax(positions, -1).astype(np.int16) + np.int16(1)
    used = np.bincount(codes[codes > 0], minlength=len(names) + 1)[1:] > 0
    return Labels(codes, tuple(names)).recoded(sorted(name for name, kept in zip(names, used, strict=True) if kept))


MEMORY = 28
"""A regular value is judged over this many days, and is carried at most this far into a gap in the history."""
LOOK_BACK = 2 * MEMORY


def carry_on(values: Floats, history: int, *, regular: bool) -> None:
    """Fill each gap with the value before it, a blank included, and leave a gap where there is none.

    With `regular`, a last value below the recent median is taken for a promotion, and passed over.
    """
    gaps = values == GAP
    opens = gaps[:, 1:] > gaps[:, :-1]
    early = opens[:, : history - 1].any(axis=1)
    # Most series have gaps in their plan alone, which only their last days bear on.
    recent = max(history - MEMORY, 0)
    for rows, first in ((early, 0), (~early & opens[:, history - 1 :].any(axis=1), recent)):
        if rows.any():
            values[rows, first:] = _carried_on(values[rows, first:], history - first, regular=regular)


def _carried_on(part: Floats, history: int, *, regular: bool) -> Floats:
    gaps = part == GAP
    rows, days = np.nonzero(~gaps[:, :-1] & gaps[:, 1:])
    carried = part.copy()
    if regular and len(rows):
        padded = np.pad(part, ((0, 0), (MEMORY - 1, 0)), constant_values=GAP)
        recent, each = (
            np.lib.stride_tricks.sliding_window_view(padded, MEMORY, axis=1)[rows, days],
            np.arange(len(rows)),
        )
        median = np.sort(recent)[each, np.isfinite(recent).sum(axis=1) // 2]
        regular_days = np.isfinite(recent) & (recent >= median[:, None])
        carried[rows, days] = np.maximum(part[rows, days], recent[each, -1 - regular_days[:, ::-1].argmax(axis=1)])
    steps = np.arange(part.shape[1], dtype=np.int32)
    source = np.maximum.accumulate(np.where(gaps, np.int32(0), steps), axis=1)
    reached = gaps & (np.minimum(steps, history - 1) - source <= MEMORY)
    return np.where(reached, np.take_along_axis(carried, source, axis=1), part)


def fill_labels(positions: Floats, history: int) -> None:
    """Fill with no label, or with the one that a series nearly always has, such as "none"."""
    recent = np.sort(positions[:, history - LOOK_BACK : history])
    labelled = np.isfinite(recent).sum(axis=1)
    middle = recent[np.arange(len(recent)), labelled // 2][:, None]
    usual = 3 * (recent == middle).sum(axis=1) > 2 * (recent != GAP).sum(axis=1)
    np.copyto(
        positions, np.where((usual & (labelled > 0))[:, None], middle, np.float32(np.nan)), where=positions == GAP
    )


REACH = 56
"""A day is compared with the days this near to it, on both sides."""
DEFAULT_RATIO = 50.0
ABSURD_RATIO = 200
"""Times the ratio, over the median sale: so large that a second one does not make it a pattern."""
CANCELLED_RATIO = 5
CANCELLED_WITHIN = 28
_BATCH = 20_000
_NO_SALE = np.float32(np.inf).view(np.uint32) - 1


def find_outliers(net: Floats, ratio: float) -> Flags:
    """Mark the outliers in net sales (series, days), where anything but a number is no sale."""
    sales = np.where(np.isfinite(net), net, 0).astype(np.float32, copy=False)
    # As unsigned integers less one, positive floats keep their order, and all others come after them.
    smallest = ((sales.view(np.uint32) - 1).min(axis=1, initial=_NO_SALE, keepdims=True) + 1).view(np.float32)
    suspect = (sales.max(axis=1, initial=0) > ratio * smallest[:, 0]) | (sales.min(axis=1, initial=0) < 0)
    found = np.zeros(sales.shape, dtype=bool)
    found[suspect] = _search(sales[suspect], smallest[suspect], ratio)
    return found


def _search(sales: Floats, smallest: Floats, ratio: float) -> Flags:
    """`smallest` is (series, 1): each one's smallest sale."""
    found = np.zeros(sales.shape, dtype=bool)
    padded = np.pad(sales, ((0, 0), (REACH, REACH)))
    adjacent = np.maximum(padded[:, REACH - 1 : -REACH - 1], padded[:, REACH + 1 : 1 - REACH])
    large = (sales > ratio * smallest) & ((sales > ratio * adjacent) | (sales > ratio * ABSURD_RATIO * smallest))
    for rows, days in _batches(large):
        others = _others(padded, rows, days)
        others.sort(axis=1)
        count = (others > 0).sum(axis=1)
        median = others[np.arange(len(rows)), -1 - count // 2]
        size = sales[rows, days]
        alone = (count >= 7) & (size > ratio * others[:, -1])
        absurd = (count >= 1) & (size > ratio * ABSURD_RATIO * median) & (size > ratio * others[:, -4])
        found[rows, days] = alone | absurd
    for rows, days in _batches(sales < 0):
        others = _others(padded, rows, days)
        returned = -sales[rows, days]
        before = others[:, REACH - CANCELLED_WITHIN : REACH]
        nearest = np.abs(before - returned[:, None]).argmin(axis=1)
        order = before[np.arange(len(rows)), nearest]
        ordinary = np.sort(others, axis=1)[:, -4]
        cancelled = (np.abs(order - returned) <= 0.5 * order) & (returned > CANCELLED_RATIO * ordinary)
        cancelled &= returned > CANCELLED_RATIO * np.min(others, axis=1, where=others > 0, initial=np.inf)
        found[rows[cancelled], days[cancelled]] = True
        found[rows[cancelled], (days - CANCELLED_WITHIN + nearest)[cancelled]] = True
    return found


def _batches(chosen: Flags) -> list[tuple[Ints, Ints]]:
    rows, days = np.nonzero(chosen)
    return [(rows[i : i + _BATCH], days[i : i + _BATCH]) for i in range(0, len(rows), _BATCH)]


def _others(padded: Floats, rows: Ints, days: Ints) -> Floats:
    """The days around each cell, (cells, 2 * REACH + 1), with the cell itself set to 0."""
    others = np.lib.stride_tricks.sliding_window_view(padded, 2 * REACH + 1, axis=1)[rows, days]
    others[:, REACH] = 0
    return others
