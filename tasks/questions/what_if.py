"""The live forecast beside the one that another plan would give. Nothing is committed or published."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from deepglo.tasks.compute import open_runtime
from deepglo.tasks.disk.scratch import scratch_folder
from deepglo.tasks.forecasts.partition import Forecasting, Part
from deepglo.tasks.progress import report_progress
from deepglo.tasks.project import Project
from deepglo.tasks.questions.replay import Replay
from deepglo.tasks.questions.trial_answer import Compared, WhatIf, add_up, notes_on
from deepglo.tasks.questions.trial_history import TrialHistory
from deepglo.tasks.questions.trial_plan import read_trial
from deepglo.tasks.questions.trial_table import require_replaceable, write_part, write_table
from deepglo.tasks.store.overrides import read_overrides
from deepglo_core.data.cells import Ints
from deepglo_core.data.forecast import FALLBACK
from deepglo_core.forecaster import Forecaster
from deepglo_core.planning.what_if import Comparison, differs, side_by_side, unfamiliar_prices, unlearnt
from deepglo_core.retail.rolled import roll_reads_plan_of


@dataclass(frozen=True)
class _Changes:
    partition: int
    rows: Ints
    """The places of its series whose plan is not the live one."""
    reaches_shared_pattern: bool


def what_if(project: Project, plan: Path, out: Path | None = None, *, all_series: bool = False) -> WhatIf:
    """Forecasts the series whose plan changes, or every series, as a night with that plan would."""
    replay = Replay.open(project)
    if out:
        require_replaceable(out)
    with scratch_folder(project.cache) as folder, open_runtime(replay.project) as runtime:
        report_progress("Reading the plan")
        trial, notes = read_trial(replay, plan, folder)
        live = replay.rolled(runtime)
        changes = runtime.map(partial(_find_changes, trial, live), range(trial.partitions))
        tried = live
        if any(change.reaches_shared_pattern for change in changes):
            report_progress("Rolling the model forward under the plan")
            tried = replay.model().roll(trial, runtime)

        report_progress("Forecasting")
        job = _Job(replay, trial, live, tried, runtime.device, all_series, folder if out else None)
        wanted = [change for change in changes if len(change.rows) or all_series]
        parts = [part for part in runtime.map(job.compare, wanted) if part]
        if out and parts:
            write_table(folder, range(trial.partitions), out)

    changed = sum(len(change.rows) for change in changes)
    notes += notes_on(replay, live, changed, parts)
    return add_up(replay, changed, parts, notes)


def _find_changes(trial: TrialHistory, rolled: Forecaster, partition: int) -> _Changes:
    if not len(named := trial.named(partition, rolled.days_ahead)):
        return _Changes(partition, named, reaches_shared_pattern=False)
    live, tried = (side.read(partition, 1, rolled.days_ahead) for side in trial.both_sides(named))
    rows = np.flatnonzero(differs(live, tried))
    return _Changes(partition, named[rows], roll_reads_plan_of(rolled, live.take(rows)))


@dataclass(frozen=True)
class _Job:
    replay: Replay
    trial: TrialHistory
    live: Forecaster
    tried: Forecaster
    device: str
    all_series: bool
    folder: Path | None

    def compare(self, changes: _Changes) -> Compared | None:
        replay, partition = self.replay, changes.partition
        settings, manifest = replay.project.settings.forecast, replay.manifest
        rules = read_overrides(replay.history.snapshot, manifest.as_of)
        sides = self.trial.both_sides(None if self.all_series else changes.rows)
        live, trial = (
            Forecasting(rolled, history, settings, manifest.model_id, self.device, rules).part(partition)
            for rolled, history in zip((self.live, self.tried), sides, strict=True)
        )
        if not len(live.panel):
            return None
        replay.require_same(live.forecast.mean, replay.published_rows(partition, live.forecast.keys)["mean"])
        table = side_by_side(live.forecast, live.panel, trial.forecast, trial.panel)
        if self.folder:
            write_part(table, self.folder, partition)
        return Compared(
            series=len(live.panel),
            comparison=Comparison.of(table, replay.keys),
            overridden=0 if trial.reasons is None else _series_with(pd.notna(trial.reasons), trial),
            fallbacks=int(((trial.model.method == FALLBACK) | (live.model.method == FALLBACK)).sum()),
            unpriced=_series_with(table["revenue"].isna(), live) if live.panel.price else 0,
            odd_prices=unfamiliar_prices(live.panel, trial.panel, settings.horizon),
            unlearnt=unlearnt(self.live, live.panel, trial.panel),
        )


def _series_with(flags: ArrayLike, part: Part) -> int:
    """How many series are flagged on some date."""
    return int(np.reshape(np.asarray(flags), part.forecast.mean.shape).any(axis=1).sum())
