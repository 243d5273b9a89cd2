"""A plan that is only being tried. It is read as the live plan is, into a scratch folder that no commit names."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import pandas as pd

from deepglo.tasks.ingest.plan import PlanIntake, plan_table
from deepglo.tasks.project import Project
from deepglo.tasks.questions.replay import Replay
from deepglo.tasks.questions.trial_history import TrialHistory
from deepglo.tasks.settings import Settings
from deepglo.tasks.settings.sources import TableSettings
from deepglo.tasks.sources import Kind, list_deliveries, read_plan
from deepglo.tasks.sources.rows import ROW
from deepglo.tasks.store.grid import FIRST, SERIES
from deepglo.tasks.validation.report import Problem, summarise
from deepglo_core.data.plan import FROM, TO, match_nothing
from deepglo_core.errors import DataError
from deepglo_core.planning.naming import describe


def read_trial(replay: Replay, file: Path, folder: Path) -> tuple[TrialHistory, list[str]]:
    """Also says which rows have no effect. A bad cell is refused: without it, the question is another one."""
    if not file.is_file():
        raise DataError(f"There is no file {file}. Give the path of a plan, such as plan.csv.")
    live, settings = replay.history.snapshot, replay.project.settings
    if not live.commit.rules.roles.known:
        raise DataError("This forecast has no `known` columns, so no plan can change it. List them under [sales].")
    source = TableSettings(source=str(file.resolve()), **_spelling(settings))
    project = Project(replay.project.root, settings.model_copy(update={"plan": source}))
    series, kinds = replay.series(), cast(dict[str, Kind], live.commit.kinds)
    attributes = series.drop(columns=[SERIES, FIRST])

    unplanned = live.amended(number=live.commit.number + 1, plans=(), plan_digests={})
    intake = PlanIntake(project, replace(unplanned, draft=folder), series, attributes)
    trial, problems = intake.run(reread=True)
    if faults := [problem for problem in summarise(problems) if problem.level != "note"]:
        # Their own fixes speak of the next night.
        lines = [fault.model_copy(update={"fix": ""}).message for fault in faults]
        table = "[plan]" if settings.plan else "[sales]"
        raise DataError("\n".join([*lines, f"Correct the file. It is read with the settings under {table}."]))
    for delivery in list_deliveries(source, project.root):
        for rows in read_plan(delivery, project.settings, kinds, attributes=attributes):
            problems += _idle_rows(replay, delivery.name, plan_table(rows, live.commit)[0], attributes)
    history = TrialHistory.over(replay.history, trial)
    for column in sorted(set(trial.commit.planned) - set(history.meaning.roles.known)):
        found = "it has no effect, since the sales fill it only on days with a sale and the live plan never does"
        problems.append(Problem(check="leak", level="note", found=found, file=file.name, column=column))
    return history, [problem.message for problem in summarise(problems)]


def _spelling(settings: Settings) -> dict[str, Any]:
    """How the live plan writes its text, numbers and dates. Without `[plan]`, its rows are the sales' own."""
    names = {"encoding", "decimal", "date_order"} | ({"separator", "date_format"} if settings.plan else set())
    return (settings.plan or settings.sales).model_dump(include=names, exclude_unset=True)


def _idle_rows(replay: Replay, file: str, table: pd.DataFrame, series: pd.DataFrame) -> Iterator[Problem]:
    first, last = (replay.history.meaning.as_of + days for days in (1, replay.manifest.summary.horizon))
    if len(outside := table[(table[TO] < first) | (table[FROM] > last)]):
        grid = replay.history.snapshot.commit.grid
        found = f"its dates are outside the forecast, which runs from {grid.label(first)} to {grid.label(last)}"
        yield Problem(check="dates", level="note", found=found, file=file, row=outside[ROW].min(), count=len(outside))
    if len(unmatched := table[match_nothing(table, series)]):
        example = unmatched.iloc[0]
        scope = {column: example[column] for column in series.columns if example.get(column)}
        place = {"file": file, "row": example[ROW], "count": len(unmatched)}
        found, fix = f"no series has {describe(scope)}", "Write the ids as the sales do."
        yield Problem(check="plan_unmatched", level="note", found=found, fix=fix, **place)
