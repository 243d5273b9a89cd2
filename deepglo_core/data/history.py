"""A panel too large to hold, read one partition of series at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

import pandas as pd

from deepglo_core.data.panel import Panel

Item = TypeVar("Item")
Result = TypeVar("Result")


class History(Protocol):
    """Every series as it stood at `as_of`. Small and picklable, so that workers can read their own partitions."""

    @property
    def as_of(self) -> pd.Timestamp: ...

    @property
    def step(self) -> pd.Timedelta: ...

    @property
    def length(self) -> int:
        """The number of dates from the first through `as_of`."""

    @property
    def series_count(self) -> int: ...

    @property
    def partitions(self) -> int: ...

    def read(self, partition: int, back: int, ahead: int) -> Panel:
        """One partition's series, perhaps none: the last `min(back, length)` dates, then exactly `ahead` of plan.

        A cell holds the same value whatever `back` and `ahead` are, and every partition has the same covariates.
        """

    def until(self, as_of: pd.Timestamp) -> History:
        """The same data at an earlier `as_of`."""


class Mapper(Protocol):
    """Applies a picklable function to each item, perhaps in parallel, and returns the results in order."""

    def __call__(self, function: Callable[[Item], Result], items: Iterable[Item], /) -> list[Result]: ...


def in_turn(function: Callable[[Item], Result], items: Iterable[Item], /) -> list[Result]:
    return [function(item) for item in items]
