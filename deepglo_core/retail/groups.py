"""Groups of series that have the same value of a key or attribute, and what is known about each group."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd
import torch
from torch import Tensor

from deepglo_core.forecaster import Stored

EVERYONE = ""
"""The grouping that holds the whole panel. No column can have this name."""


@dataclass(frozen=True)
class GroupTable:
    """For each grouping, its groups' names and a tensor with a row for each."""

    names: dict[str, pd.Index]
    values: dict[str, Tensor]

    def places(self, table: pd.DataFrame) -> dict[str, Tensor]:
        """Each series' row in each grouping, or -1."""
        return {name: torch.tensor(names.get_indexer(group_names(table, name))) for name, names in self.names.items()}

    def total(self, places: dict[str, Tensor]) -> Tensor:
        """(series, columns): the sum of each series' groups' rows. A group that is unknown adds nothing."""
        total = torch.zeros(())
        for name, place in places.items():
            rows = self.values[name].index_select(0, place.clamp(min=0))
            total = rows.index_fill_(0, (place < 0).nonzero()[:, 0], 0).add_(total)
        return total

    def stored(self) -> Stored:
        names = {grouping: names.tolist() for grouping, names in self.names.items()}
        return Stored(names, {str(place): self.values[grouping] for place, grouping in enumerate(names)})

    @classmethod
    def restore(cls, stored: Stored) -> Self:
        names = {grouping: pd.Index(names, dtype=str) for grouping, names in stored.values.items()}
        return cls(names, {grouping: stored.tensors[str(place)] for place, grouping in enumerate(names)})


@dataclass(frozen=True)
class Grouping:
    """Some series, divided by one column."""

    codes: Tensor
    names: pd.Index

    @classmethod
    def of(cls, table: pd.DataFrame, column: str) -> Grouping:
        codes, names = pd.factorize(group_names(table, column), sort=True)
        return cls(torch.tensor(codes), names)

    def sums(self, values: Tensor) -> Tensor:
        """(series, ...) to (groups, ...)."""
        return values.new_zeros(len(self.names), *values.shape[1:]).index_add_(0, self.codes, values)


def group_names(table: pd.DataFrame, grouping: str) -> pd.Index:
    return pd.Index([""] * len(table) if grouping == EVERYONE else table[grouping], dtype=str)


def columns_with_siblings(table: pd.DataFrame, members: int = 2) -> list[str]:
    """Those whose groups have at least so many members on average, the coarsest first."""
    sizes = table.nunique().sort_index().sort_values(kind="stable")
    return [str(column) for column, size in sizes.items() if 1 < size <= len(table) / members]


def choose_groupings(table: pd.DataFrame, values: Tensor, weights: Tensor, members: Sequence[int]) -> list[str]:
    """For each of `members`, the column with groups that large whose siblings best explain what is left of `values`.

    Both tensors are (series, dates), and a weight is at most 1.
    """

    def explained(column: str) -> Tensor:
        grouping, own = Grouping.of(table, column), torch.stack([values * weights, weights], 1)
        rest = grouping.sums(own)[grouping.codes] - own
        signal = rest[:, 0] / (rest[:, 1] + 1)
        slope = (weights * signal * values).sum() / (weights * signal**2).sum().clamp(min=1e-9)
        return signal * slope.clamp(min=0)

    values = values - explained(EVERYONE)
    chosen: list[str] = []
    for size in members:
        if parts := {
            column: explained(column) for column in columns_with_siblings(table, size) if column not in chosen
        }:
            chosen.append(max(parts, key=lambda column: float((weights * parts[column] ** 2).sum())))
            values = values - parts[chosen[-1]]
    return chosen
