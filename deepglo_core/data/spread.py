"""How far demand strays from a forecast, and how the errors go together. A sum's quantiles need both."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, fields, replace

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from deepglo_core.data.panel import Flags, Floats

USUAL_PERSISTENCE = (0.08, 0.15, 1.0, 0.0, 0.0)
USUAL_SHARED_ERROR = 0.1


class SharedError(BaseModel, frozen=True):
    """The error that series with equal values in `columns` have in common, as a share of their means."""

    columns: tuple[str, ...]
    first_day: float
    last_day: float


class SharedErrors(BaseModel, frozen=True):
    horizon: int = 1
    measured: tuple[SharedError, ...] = ()

    def variance(self, columns: Collection[str], days: int) -> NDArray[np.float64]:
        """(days,), for groups by `columns`. Their series share at least what any wider group's do."""
        along = np.sqrt(np.arange(days) / max(1, self.horizon - 1))
        wider = [error for error in self.measured if set(error.columns) <= set(columns)]
        sizes = [error.first_day + (error.last_day - error.first_day) * along for error in wider]
        return np.asarray(np.max(sizes or [np.full(days, USUAL_SHARED_ERROR)], 0) ** 2, np.float64)


@dataclass(frozen=True)
class Spread:
    deviation: Floats
    """(series, horizon): the standard deviation of each day's demand, in units."""
    persistence: Floats
    """(series, 5): the correlation of any two days, more of it for near days, then three terms of a sum's shape."""
    whole: Flags
    """(series,): sold in whole units."""
    shared: SharedErrors = field(default_factory=SharedErrors)

    @classmethod
    def usual(cls, deviation: Floats) -> Spread:
        """For a model that has not measured how its errors go together."""
        persistence = np.tile(np.array(USUAL_PERSISTENCE, np.float32), (len(deviation), 1))
        return cls(deviation.astype(np.float32), persistence, np.zeros(len(deviation), bool))

    def independent(self) -> Spread:
        """The same, as if one day's error said nothing of another's. Backtests score this shortcut."""
        return replace(self, persistence=self.persistence * np.array([0, 0, 1, 1, 0], np.float32))

    def with_rows(self, rows: NDArray[np.integer], other: Spread) -> Spread:
        """A copy in which `other` stands in for some series."""
        arrays = {part.name: getattr(self, part.name).copy() for part in fields(self) if part.name != "shared"}
        for name, values in arrays.items():
            values[rows] = getattr(other, name)
        return replace(self, **arrays)
