"""Bringing what series share up to a new `as_of`."""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Protocol, Self, TypeVar

import pandas as pd

from deepglo_core.data.history import History
from deepglo_core.data.panel import Panel
from deepglo_core.errors import ModelError
from deepglo_core.forecaster import Runtime

PARTITIONS_PER_WORKER = 4


class Additive(Protocol):
    def __add__(self, other: Self, /) -> Self: ...


Sums = TypeVar("Sums", bound=Additive)


def add_up(sums_of: Callable[[int], Sums], history: History, runtime: Runtime) -> Sums:
    """The total over all partitions, in their order, without holding every partition's share at once."""
    partitions, at_once = range(history.partitions), PARTITIONS_PER_WORKER * runtime.workers
    groups = (partitions[first : first + at_once] for first in partitions[::at_once])
    return reduce(add, (sums for group in groups for sums in runtime.map(sums_of, group)))


def days_since(trained_through: pd.Timestamp, history: History) -> int:
    if history.as_of < trained_through:
        raise ModelError(
            f"The model has seen sales through {trained_through:%Y-%m-%d}, so it cannot forecast "
            f"as of {history.as_of:%Y-%m-%d}. Train one on the earlier days."
        )
    return (history.as_of - trained_through) // history.step


def require_rolled(rolled_to: pd.Timestamp | None, panel: Panel) -> None:
    if rolled_to != panel.as_of:
        raise ModelError(f"Roll the model to {panel.as_of:%Y-%m-%d} before forecasting from that date.")
