"""What a series' siblings have sold: the same item elsewhere, the same store, the whole panel."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

from deepglo_core.parts.windows import last_steps, trailing_sum
from deepglo_core.retail.series import Series

MAX_GROUPINGS, CHOOSING_DAYS = 2, 182
EVERYONE = ""
"""The grouping that holds the whole panel. No column can have this name."""


@dataclass(frozen=True)
class GroupSums:
    """For each grouping, its groups' names and their (groups, 4, days) sums. Adds up over partitions."""

    names: dict[str, pd.Index]
    sums: dict[str, Tensor]

    @classmethod
    def of(cls, table: pd.DataFrame, series: Series, groupings: tuple[str, ...], unit: float, days: int) -> GroupSums:
        weight, seen, level = (
            last_steps(v, days) for v in (_reliability(series, unit), series.seen, series.levelled.level)
        )
        active = seen * (level > 0)
        # Logarithms keep one very large series from setting its siblings' level.
        parts = [
            weight * last_steps(series.levelled.ratio, days),
            weight,
            level.where(level > 0, 1).log() * active,
            active,
        ]
        names, sums = {}, {}
        for grouping in groupings:
            codes, names[grouping] = pd.factorize(_column(table, grouping), sort=True)
            empty = torch.zeros(len(names[grouping]), days, dtype=torch.float64)
            sums[grouping] = torch.stack([empty.index_add(0, torch.tensor(codes), p.double()) for p in parts], 1)
        return cls(names, sums)

    def __add__(self, other: GroupSums) -> GroupSums:
        names = {grouping: mine.union(other.names[grouping]) for grouping, mine in self.names.items()}
        sums = {grouping: mine.new_zeros(len(names[grouping]), *mine.shape[1:]) for grouping, mine in self.sums.items()}
        for side in (self, other):
            for grouping, total in sums.items():
                total[torch.tensor(names[grouping].get_indexer(side.names[grouping]))] += side.sums[grouping]
        return GroupSums(names, sums)

    def signals(self) -> GroupSignals:
        def means(sums: Tensor) -> Tensor:
            ratio, weight, log_level, active = sums.unbind(1)
            return torch.stack([ratio / (weight + 1), log_level / active], 1).float()

        return GroupSignals(self.names, {grouping: means(sums) for grouping, sums in self.sums.items()})


@dataclass(frozen=True)
class GroupSignals:
    """For each grouping, (groups, 2, days): the mean ratio to the level, and the mean log level or NaN."""

    names: dict[str, pd.Index]
    values: dict[str, Tensor]

    def of(self, table: pd.DataFrame, device: str) -> Siblings:
        """For the series in `table`. One whose group is unknown has no siblings there."""
        blocks, groups, offset = [], [], 1
        for grouping, names in self.names.items():
            places = torch.tensor(names.get_indexer(_column(table, grouping)))
            groups.append((places + offset).where(places >= 0, 0))
            blocks.append(self.values[grouping])
            offset += len(names)
        nobody = torch.tensor([0, torch.nan]).view(1, 2, 1).expand(1, 2, blocks[0].shape[-1])
        return Siblings(torch.cat([nobody, *blocks]).to(device), torch.stack(groups, 1).to(device))


@dataclass(frozen=True)
class Siblings:
    signals: Tensor
    """(groups, 2, days), ending with the history of the series that they belong to."""
    groups: Tensor
    """(series, groupings), the closest siblings first."""


def choose_groupings(table: pd.DataFrame, series: Series, unit: float) -> tuple[str, ...]:
    """The keys or attributes whose siblings best explain a series' good and bad weeks, then the whole panel."""
    weight = _reliability(series, unit)[:, -CHOOSING_DAYS:]
    weekly_weight = trailing_sum(weight, 7)[:, ::7]
    left = trailing_sum(weight * series.levelled.ratio[:, -CHOOSING_DAYS:], 7)[:, ::7] / weekly_weight.clamp(min=1e-6)

    def others(grouping: str) -> Tensor:
        codes = torch.tensor(pd.factorize(_column(table, grouping))[0])
        own = torch.stack([left * weekly_weight, weekly_weight], 1)
        rest = own.new_zeros(len(own), *own.shape[1:]).index_add(0, codes, own)[codes] - own
        return rest[:, 0] / (rest[:, 1] + 7)

    def explained(signal: Tensor) -> Tensor:
        slope = (weekly_weight * signal * left).sum() / (weekly_weight * signal**2).sum().clamp(min=1e-9)
        return signal * slope.clamp(min=0)

    left = left - explained(others(EVERYONE))
    candidates = [column for column in sorted(table.columns) if 1 < table[column].nunique() <= len(table) / 2]
    chosen: list[str] = []
    while candidates and len(chosen) < MAX_GROUPINGS:
        parts = {column: explained(others(column)) for column in candidates}
        gains = {column: float((weekly_weight * part**2).sum()) for column, part in parts.items()}
        chosen.append(max(gains, key=gains.__getitem__))
        candidates.remove(chosen[-1])
        left = left - parts[chosen[-1]]
    return (*chosen, EVERYONE)


def _reliability(series: Series, unit: float) -> Tensor:
    """(series, history), from 0 to 1: a slow seller's ratio is mostly chance."""
    return series.levelled.established * series.levelled.level / (series.levelled.level + 3 * unit + 1e-30)


def _column(table: pd.DataFrame, grouping: str) -> pd.Index:
    return pd.Index([""] * len(table) if grouping == EVERYONE else table[grouping], dtype=str)
