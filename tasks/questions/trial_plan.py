"""A plan that is only being tried. It is read as the live plan is, into a scratch folder that no commit names."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from deepglo.tasks.ingest.plan import PlanIntake
from deepglo.tasks.project import Project
from deepglo.tasks.questions.replay import Replay
from deepglo.tasks.settings.sources import TableSettings
from deepglo.tasks.sources import Kind, list_deliveries, read_plan
from deepglo.tasks.sources.rows import DATE, ROW, UNTIL
from deepglo.tasks.store import StoredHistory
from deepglo.tasks.store.grid import SERIES
from deepglo.tasks.store.partition import FIRST, SERIES_TABLE, Partition
from deepglo.tasks.store.snapshot import Snapshot
from deepglo.tasks.validation.report import Problem, summarise
from deepglo_core.data.assemble import assemble
from deepglo_core.data.cells import Cells, Ints
from deepglo_core.data.panel import Panel
from deepglo_core.errors import DataError
from deepglo_core.planning.what_if import lay_over, spell_out, stated

_SPELLING = {"encoding", "separator", "decimal", "date_order", "date_format"}


@dataclass(frozen=True)
class TrialHistory(StoredHistory):
    """A published forecast's history, with the trial's rows winning on the days after `as_of`."""

    trial: Snapshot | None
    """None leaves the live plan as it is."""
    only: Ints | None = None
    """The ids of the series to read, if not all."""

    def read(self, partition: int, back: int, ahead: int) -> Panel:
        part = self._open(partition)
        delivered = _Overlaid(part, self.trial, self.meaning.as_of + 1) if self.trial else part
        return assemble(delivered, self.meaning, back, ahead).panel

    def named(self, partition: int, ahead: int) -> Ints:
        """The ids of the series that some row of the trial applies to."""
        part, first = self._open(partition), self.meaning.as_of + 1
        cells = _Overlaid(part, self.trial, first).trial_cells(first + ahead) if self.trial else None
        return part.ids[:0] if cells is None else part.ids[stated(cells).any(axis=1)]

    def both_sides(self, only: Ints | None) -> tuple[TrialHistory, TrialHistory]:
        """Some series under the live plan, and under the trial."""
        return replace(self, trial=None, only=only), replace(self, only=only)

    def _open(self, partition: int) -> Partition:
        part = super()._open(partition)
        if self.only is None:
            return part
        rows = np.isin(part.ids, self.only)
        return replace(
            part, series=part.series[rows].reset_index(drop=True), ids=part.ids[rows], first=part.first[rows]
        )


@dataclass(frozen=True)
class _Overlaid:
    live: Partition
    trial: Snapshot
    first_planned: int

    @property
    def series(self) -> pd.DataFrame:
        return self.live.series

    @property
    def first(self) -> Ints:
        return self.live.first

    def cells(self, start: int, stop: int, columns: Sequence[str]) -> Cells:
        return self.live.cells(start, stop, columns)

    def plan(self, start: int, stop: int) -> pd.DataFrame | None:
        live, cells = self.live.plan(start, stop), self.trial_cells(stop)
        return live if cells is None else lay_over(live, cells, self.series, self.trial.commit.text)

    def trial_cells(self, stop: int) -> Cells | None:
        rows = replace(self.live, snapshot=self.trial).plan(self.first_planned, stop)
        if rows is None or rows.empty or stop <= self.first_planned:
            return None
        return spell_out(rows, self.series, self.trial.commit.text, self.first_planned, stop)


def read_trial(replay: Replay, file: Path, folder: Path) -> tuple[TrialHistory, list[Problem]]:
    """Also returns what is odd in the file. A bad cell is refused: without it, the question is another one."""
    if not file.is_file():
        raise DataError(f"There is no file {file}. Give the path of a plan, such as plan.csv.")
    live, settings = replay.history.snapshot, replay.project.settings
    if not live.commit.rules.roles.known:
        raise DataError("This forecast has no `known` columns, so no plan can change it. List them under [sales].")
    spelling = settings.plan.model_dump(include=_SPELLING, exclude_unset=True) if settings.plan else {}
    source = TableSettings(source=str(file.resolve()), **spelling)
    project = Project(replay.project.root, settings.model_copy(update={"plan": source}))
    series = live.latest(SERIES_TABLE, SERIES)
    assert series is not None
    series = series[series[FIRST] <= replay.history.meaning.started_by]
    attributes, kinds = series.drop(columns=[SERIES, FIRST]), cast(dict[str, Kind], live.commit.kinds)

    blank = live.commit.model_copy(update={"number": live.commit.number + 1, "plans": (), "plan_digests": {}})
    trial, problems = PlanIntake(project, Snapshot(live.root, blank, folder), series, attributes, kinds).run(
        reread=True
    )
    if faults := [problem.message for problem in summarise(problems) if problem.level != "note"]:
        raise DataError("\n".join(faults))
    problems += _outside_horizon(replay, project, source, attributes, kinds)
    for column in sorted(set(trial.commit.planned) - set(replay.history.meaning.roles.known)):
        found = "it has no effect, since the sales fill it only on days with a sale and the live plan never does"
        problems.append(Problem(check="leak", level="note", found=found, file=file.name, column=column))
    return TrialHistory(live, replay.history.meaning, trial), list(summarise(problems))


def _outside_horizon(
    replay: Replay, project: Project, source: TableSettings, attributes: pd.DataFrame, kinds: dict[str, Kind]
) -> Iterator[Problem]:
    first, last = (replay.manifest.as_of + timedelta(days) for days in (1, replay.manifest.summary.horizon))
    for delivery in list_deliveries(source, project.root):
        for rows in read_plan(delivery, project.settings, kinds, attributes=attributes):
            table = rows.table
            outside = table.loc[(table[UNTIL] < pd.Timestamp(first)) | (table[DATE] > pd.Timestamp(last)), ROW]
            if len(outside):
                found = f"its dates are outside the forecast, which runs from {first} to {last}"
                place = {"file": delivery.name, "row": int(outside.iloc[0]), "count": len(outside)}
                yield Problem(check="plan", level="note", found=found, **place)
