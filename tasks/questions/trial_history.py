"""A published forecast's history, with a trial's rows winning over the live plan on the days after `as_of`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from deepglo.tasks.store import StoredHistory
from deepglo.tasks.store.commit import Snapshot
from deepglo.tasks.store.grid import series_ids
from deepglo.tasks.store.partition import Partition
from deepglo_core.data.assemble import Delivered
from deepglo_core.data.cells import Cells, Ints
from deepglo_core.data.meaning import with_switches
from deepglo_core.planning.what_if import lay_over, spell_out, stated


@dataclass(frozen=True)
class TrialHistory(StoredHistory):
    trial: Snapshot | None
    """None leaves the live plan as it is."""
    only: Ints | None = None
    """The places in their partition of the series to read, if not all."""

    @classmethod
    def over(cls, live: StoredHistory, trial: Snapshot) -> TrialHistory:
        # The trial may delist or close where the live plan never does.
        was, roles = live.arrived, with_switches(live.arrived.roles, trial.commit.planned)
        meaning = replace(was, roles=roles, unmodelled=was.unmodelled + roles.known[len(was.roles.known) :])
        return cls(live.snapshot, meaning, live.linked_on, live.announcing, trial)

    def named(self, partition: int, ahead: int) -> Ints:
        """The places of the series that some row of the trial applies to."""
        cells = self.delivered(partition).trial_cells(self.meaning.as_of + 1 + ahead)
        return np.flatnonzero([] if cells is None else stated(cells).any(axis=1))

    def both_sides(self, only: Ints | None) -> tuple[TrialHistory, TrialHistory]:
        """Some series under the live plan, and under the trial."""
        return replace(self, trial=None, only=only), replace(self, only=only)

    def delivered(self, partition: int) -> _Overlaid:
        live = super().delivered(partition)
        rows = np.arange(len(live.series)) if self.only is None else self.only
        series, first = live.series.iloc[rows].reset_index(drop=True), live.first[rows]
        ids = series_ids(series, self.meaning.keys)
        trial = Partition(self.trial, partition, series, ids, first) if self.trial else None
        return _Overlaid(live, rows, series, first, trial, self.meaning.as_of + 1, self.meaning.unmodelled)


@dataclass(frozen=True)
class _Overlaid:
    """A `Delivered` of some of the live one's series."""

    live: Delivered
    rows: Ints
    series: pd.DataFrame
    first: Ints
    trial: Partition | None
    first_planned: int
    unmodelled: tuple[str, ...]

    def cells(self, start: int, stop: int, columns: Sequence[str]) -> Cells:
        cells = self.live.cells(start, stop, columns)
        return cells if len(self.rows) == cells.shape[0] else cells.window(self.rows, start, stop, columns)

    def plan(self, start: int, stop: int) -> pd.DataFrame | None:
        live, cells = self.live.plan(start, stop), self.trial_cells(stop)
        if self.trial is None or cells is None:
            return live
        return lay_over(
            live, cells, self.series, self.trial.snapshot.commit.plannable | dict.fromkeys(self.unmodelled, False)
        )

    def trial_cells(self, stop: int) -> Cells | None:
        if self.trial is None or stop <= self.first_planned:
            return None
        rows = self.trial.plan(self.first_planned, stop)
        if rows is None or rows.empty:
            return None
        return spell_out(rows, self.series, self.trial.snapshot.commit.plannable, self.first_planned, stop)
