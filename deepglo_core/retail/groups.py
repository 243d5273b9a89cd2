"""Groups of series that share a key or attribute, and what a series' siblings in them have sold."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd
import torch
from pydantic import BaseModel
from torch import Tensor

from deepglo_core.data.panel import Panel
from deepglo_core.data.plan import is_in
from deepglo_core.forecaster import Stored
from deepglo_core.parts.numerics import last_steps, trailing_sum, weighted_mean
from deepglo_core.retail.series import Sales, Series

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


@dataclass(frozen=True)
class GroupSums:
    """For each grouping, its groups' names and their (groups, 4, days) sums. Adds up over partitions."""

    names: dict[str, pd.Index]
    sums: dict[str, Tensor]

    @classmethod
    def of(
        cls, table: pd.DataFrame, blocks: Iterable[Sales], groupings: tuple[str, ...], unit: float, days: int
    ) -> GroupSums:
        """Over the last `days` days. `blocks` hold the series of `table`, in its order."""
        codes, names, sums, first = {}, {}, {}, 0
        for grouping in groupings:
            codes[grouping], names[grouping] = pd.factorize(group_names(table, grouping), sort=True)
            sums[grouping] = torch.zeros(len(names[grouping]), 4, days)
        for sales in blocks:
            shares = contributions(sales, unit, days)
            for grouping, total in sums.items():
                if len(total) == 1:  # `sum` rounds far less than adding the series one by one.
                    total += shares.sum(0)
                else:
                    total.index_add_(0, torch.tensor(codes[grouping][first : first + len(sales)]), shares)
            first += len(sales)
        return cls(names, sums)

    def __add__(self, other: GroupSums) -> GroupSums:
        names, sums = {}, {}
        for grouping, mine in self.names.items():
            theirs, total = other.names[grouping], self.sums[grouping]
            unseen = theirs[mine.get_indexer(theirs) < 0]
            names[grouping] = mine.append(unseen) if len(unseen) else mine
            total = torch.cat([total, total.new_zeros(len(unseen), *total.shape[1:])])
            sums[grouping] = total.index_add_(
                0, torch.tensor(names[grouping].get_indexer(theirs)), other.sums[grouping]
            )
        return GroupSums(names, sums)

    def only_for(self, table: pd.DataFrame) -> GroupSums:
        """The groups that some series of `table` is in."""
        kept = {grouping: is_in(names, group_names(table, grouping)) for grouping, names in self.names.items()}
        return GroupSums(
            {grouping: self.names[grouping][rows] for grouping, rows in kept.items()},
            {grouping: self.sums[grouping][torch.from_numpy(rows)] for grouping, rows in kept.items()},
        )

    def signals(self) -> GroupSignals:
        def means(sums: Tensor) -> Tensor:
            ratio, weight, log_level, active = sums.unbind(1)
            return torch.stack([ratio / (weight + 1), log_level / active, active], 1)

        return GroupSignals(self.names, {grouping: means(sums) for grouping, sums in self.sums.items()})


class GroupSignals(GroupTable):
    """For each grouping, (groups, 3, days): the mean ratio to the level, the mean log level or NaN, and its count."""

    def of(self, table: pd.DataFrame, device: str) -> Siblings:
        """For the series in `table`. One whose group is unknown has no siblings there."""
        blocks, groups, offset = [], [], 1
        for grouping, places in self.places(table).items():
            used, places_in_used = places.clamp(min=0).unique(return_inverse=True)
            groups.append((places_in_used + offset).where(places >= 0, 0))
            blocks.append(self.values[grouping][used])
            offset += len(used)
        nobody = torch.tensor([0, torch.nan, 0]).view(1, 3, 1).expand(1, 3, blocks[0].shape[-1])
        return Siblings(torch.cat([nobody, *blocks]).to(device), torch.stack(groups, 1).to(device))


@dataclass(frozen=True)
class Siblings:
    signals: Tensor
    """(groups, 3, days), ending with the history of the series that they belong to."""
    groups: Tensor
    """(series, groupings)"""


def sibling_groupings(table: pd.DataFrame, series: Sales, unit: float) -> tuple[str, ...]:
    """The keys or attributes whose siblings best explain a series' good and bad weeks, then the whole panel."""
    config, levelled = series.schema.config, series.levelled
    weight = _reliability(levelled.established, levelled.level, unit)[:, -config.grouping_window :]
    ratios, weights = (
        trailing_sum(values, config.week)[:, :: config.week] / config.week
        for values in (weight * levelled.ratio[:, -config.grouping_window :], weight)
    )
    return (*choose_groupings(table, ratios / weights.clamp(min=1e-6), weights, [2] * config.groupings), EVERYONE)


def contributions(sales: Sales, unit: float, days: int) -> Tensor:
    """(series, 4, days): what each series adds to its groups' sums."""
    parts = sales.levelled.established, sales.levelled.level, sales.levelled.ratio, sales.seen
    established, level, ratio, seen = (last_steps(values, days) for values in parts)
    weight, active = _reliability(established, level, unit), level.sign().mul_(seen)
    # Logarithms keep one very large series from setting its siblings' level.
    return torch.stack([weight * ratio, weight, level.clamp(min=1e-30).log_().mul_(active), active], 1)


def _reliability(established: Tensor, level: Tensor, unit: float) -> Tensor:
    """From 0 to 1: a slow seller's ratio is mostly chance."""
    return (established * level).div_(level + (3 * unit + 1e-30))


class Profile(BaseModel, frozen=True):
    typical: float
    """The median series' mean sales."""
    unit: float
    """1 if sales are counted in whole units, else 0."""
    groupings: tuple[str, ...]
    attributes: dict[str, tuple[str, ...]]
    """The values of each key or attribute that the network learns about."""

    @classmethod
    def of(cls, panel: Panel, series: Series) -> Profile:
        means = weighted_mean(series.sales, series.seen)
        whole = (series.sold == series.sold.round()).all(1)[means[:, 0] > 0]
        unit = float(whole.sum() >= len(whole) / 2)
        values = {column: tuple(sorted(panel.series[column].unique())) for column in sorted(panel.series.columns)}
        return cls(
            typical=float(means[means > 0].median().nan_to_num(1.0)),
            unit=unit,
            groupings=sibling_groupings(panel.series, series, unit),
            attributes={
                column: v
                for column, v in values.items()
                if 1 < len(v) <= len(panel) / series.schema.config.series_per_value
            },
        )

    def attribute_codes(self, table: pd.DataFrame) -> Tensor:
        """(series, attributes): places in one list of all the values, from 1. A value that is new has 0."""
        codes, offset = torch.zeros(len(table), len(self.attributes), dtype=torch.long), 1
        for i, (column, values) in enumerate(self.attributes.items()):
            places = torch.tensor(pd.Index(values, dtype=str).get_indexer(pd.Index(table[column], dtype=str)))
            codes[:, i] = (places + offset).where(places >= 0, 0)
            offset += len(values)
        return codes
