"""What only the series themselves can show: how much is missing, outliers, and gaps in the plan."""

from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pandas as pd

from deepglo.tasks.store.history import StoredHistory
from deepglo.tasks.store.holds import WEEKS
from deepglo_core.data.panel import Flags, Floats, Panel
from deepglo_core.settings import Roles


@dataclass(frozen=True, order=True)
class Case:
    day: date
    series: str
    value: float = 0.0


@dataclass(frozen=True)
class Found:
    count: int = 0
    first: Case | None = None

    def __add__(self, other: "Found") -> "Found":
        return Found(self.count + other.count, min(filter(None, (self.first, other.first)), default=None))


@dataclass(frozen=True)
class Inspection:
    """One partition's findings, which add up over partitions."""

    stores: pd.DataFrame
    """For each store's position, on `as_of`: its `expected` volume, how much of that is `unknown`, the volume that
    `arrived` for the unknown series, and the number of series that are `silent`, and `listed`."""
    trading: Flags
    """For the last days through `as_of`, whether some series could sell."""
    outliers: Found
    blanks: Found
    gaps: dict[str, Found]


def inspect(history: StoredHistory, since: int, horizon: int, excused_from: int | None, partition: int) -> Inspection:
    """Outliers count from day `since`. A series that has been unknown since day `excused_from` is not expected."""
    meaning = history.meaning
    days = meaning.as_of - since + 1
    season = meaning.axis.steps(7)
    assembled = history.assemble(partition, season * WEEKS + 1, horizon)
    panel, now = assembled.panel, assembled.panel.history - 1
    recent = panel.demand[:, -season * WEEKS - 1 : -1]
    expected = _mean(recent[:, recent.shape[1] % season :: season])
    expected = np.nan_to_num(np.where(np.isnan(expected), _mean(recent), expected))
    if excused_from is not None:
        expected[np.isnan(panel.demand[:, excused_from - meaning.as_of - 1 :]).all(axis=1)] = 0
    unknown = np.isnan(panel.demand[:, now]) & panel.can_sell[:, now] & ~assembled.outliers[:, now]
    net = assembled.net[:, now]
    stores = pd.DataFrame(
        {
            "expected": expected,
            "unknown": expected * unknown,
            "arrived": np.where(unknown & np.isfinite(net), net.clip(min=0), 0).astype(float),
            "silent": assembled.silent[:, now] & (expected > 0),
            "listed": ~assembled.moved & (True if panel.listed is None else panel.listed[:, now]),
        }
    )
    sales = assembled if days <= panel.history else _without_covariates(history).assemble(partition, days, 0)
    first = meaning.as_of + 1 - sales.panel.history
    outliers = sales.outliers & (np.arange(first, meaning.as_of + 1) >= since)
    blanks = unknown & np.isnan(net) & (expected > 0) & ~assembled.silent[:, now]
    selling = panel.can_sell[:, panel.history :]
    return Inspection(
        stores=stores.groupby(meaning.stores_of(panel.series)).sum(),
        trading=np.asarray(panel.can_sell[:, : panel.history][:, -season * WEEKS :].any(axis=0)),
        outliers=_found(outliers, sales.panel, 0, sales.net),
        blanks=_found(blanks[:, None], panel, now),
        gaps={column: _found(gaps & selling, panel, now + 1) for column, gaps in assembled.filled.items()},
    )


def _without_covariates(history: StoredHistory) -> StoredHistory:
    """A long read for outliers needs none, and they are most of its cost."""
    return replace(history, arrived=replace(history.arrived, roles=Roles()))


def _mean(values: Floats) -> np.typing.NDArray[np.float64]:
    count = np.isfinite(values).sum(axis=1)
    return np.where(count > 0, np.nansum(values, axis=1, dtype=float) / count.clip(min=1), np.nan)


def _found(cells: Flags, panel: Panel, start: int, values: Floats | None = None) -> Found:
    if not cells.any():
        return Found()
    day = int(cells.any(axis=0).argmax())
    row = int(cells[:, day].argmax())
    series = ", ".join(f'{key} "{panel.series[key].iloc[row]}"' for key in panel.keys)
    return Found(
        int(cells.sum()),
        Case(panel.dates[start + day].date(), series, 0.0 if values is None else float(values[row, day])),
    )
