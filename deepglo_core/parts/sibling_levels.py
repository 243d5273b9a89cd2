"""The average level of similar series, which a baseline gives to a series that has no sales of its own."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray


@dataclass(frozen=True)
class SiblingLevels:
    """Sums over the series that sell. Adds up over partitions."""

    by_column: dict[str, pd.DataFrame]
    """For each key and attribute, a row for each of its values."""

    @classmethod
    def of(cls, series: pd.DataFrame, level: NDArray[np.float64]) -> SiblingLevels:
        series, level = series[level > 0], level[level > 0]
        terms = pd.DataFrame({"count": 1.0, "level": level, "log": np.log(level), "square": np.log(level) ** 2})
        columns = sorted(series.columns)
        return cls({column: terms.groupby(pd.Index(series[column], dtype=str)).sum() for column in columns})

    def __add__(self, other: SiblingLevels) -> SiblingLevels:
        return SiblingLevels(
            {column: sums.add(other.by_column[column], fill_value=0) for column, sums in self.by_column.items()}
        )

    def level_for(self, series: pd.DataFrame) -> NDArray[np.float64]:
        """By the most telling column in which each has siblings, else that of the whole panel. 0 if nothing sells."""
        everyone = next(iter(self.by_column.values())).sum()
        level = np.full(len(series), everyone["level"] / max(everyone["count"], 1))
        telling = [(_scatter(sums), column) for column, sums in self.by_column.items() if (sums["count"] > 1).any()]
        for _, column in sorted(telling, reverse=True):
            sums = self.by_column[column].drop("", errors="ignore").reindex(pd.Index(series[column], dtype=str))
            level = np.where(sums["count"] > 0, sums["level"] / sums["count"], level)
        return level


def _scatter(sums: pd.DataFrame) -> float:
    """The variance of the log level among series that share a value. Rounded, so that partitions break no tie."""
    within = sums["square"] - sums["log"] ** 2 / sums["count"]
    return round(float(within.sum() / (sums["count"] - 1).sum()), 6)
