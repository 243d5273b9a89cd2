"""Deciding whether a run may go on."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date
from functools import partial
from typing import TYPE_CHECKING

from deepglo.tasks.errors import SettingsError
from deepglo.tasks.project import Project
from deepglo.tasks.settings.messages import nearest
from deepglo.tasks.settings.secrets import redact
from deepglo.tasks.store.commit import Acceptance
from deepglo.tasks.store.grid import date_of, day_of
from deepglo.tasks.store.history import Arrivals, StoredHistory, default_as_of
from deepglo.tasks.store.holds import WEEKS
from deepglo.tasks.store.snapshot import Snapshot
from deepglo.tasks.validation.day import judge_day, measure_day
from deepglo.tasks.validation.findings import schema_problems, series_problems, source_problems, store_problems
from deepglo.tasks.validation.inspection import inspect
from deepglo.tasks.validation.report import CHECKS, Problem, ValidationReport, summarise
from deepglo_core.data.history import Mapper, in_turn

if TYPE_CHECKING:
    from deepglo.tasks.ingest.staged import Staged

_MAY_YET_ARRIVE = ("freshness", "volume")
_OF_THE_SOURCE = ("frequency", "date_span")
_OF_A_DATE = (*_MAY_YET_ARRIVE, "units", "expectations")


def validate(
    project: Project, staged: Staged, as_of: date | None = None, accept: Sequence[str] = (), mapper: Mapper = in_turn
) -> ValidationReport:
    """Judge the store as it would be with `staged` in it. Of earlier days, none can refuse a run."""
    for check in accept:
        if check not in CHECKS:
            raise SettingsError(f"--accept {check} names no check.{nearest(check, CHECKS)}")
    snapshot = staged.snapshot
    observed = snapshot.commit.observed
    as_of = date_of(day_of(as_of)) if as_of else default_as_of(snapshot, staged.today)
    if as_of is None or not observed or day_of(as_of) < observed[0][0]:
        return _without_sales(project, staged, as_of)

    snapshot = with_accepted(snapshot, as_of, accept)
    accepted = snapshot.commit.accepted
    arrivals = Arrivals.of(snapshot, as_of)
    history, meaning, day = StoredHistory(snapshot, arrivals.meaning), arrivals.meaning, day_of(as_of)
    since = day if staged.changed_from is None else min(max(staged.changed_from, meaning.first), day)
    excuses = [day_of(given.as_of) for given in accepted if given.check == "volume"]
    excused_from = max((at for at in excuses if day - 7 * WEEKS <= at < day), default=None)
    work = partial(inspect, history, since, project.settings.forecast.horizon, excused_from)
    inspections = mapper(work, range(history.partitions))
    measures = measure_day(arrivals, inspections, history.series_count)

    standing = {a.check for a in accepted if a.check in _OF_THE_SOURCE or (a.check in _OF_A_DATE and a.as_of == as_of)}
    standing.update(accept)
    demand = project.settings.sales.demand
    of_source = list(source_problems(arrivals, snapshot.commit))
    problems = [
        *of_source,
        *(_if_superseded(problem, staged, measures["stores_silent"]) for problem in staged.problems),
    ]
    if staged.afresh:
        problems += schema_problems(snapshot.commit)
    if not any(problem.check == "frequency" for problem in of_source) or "frequency" in {a.check for a in accepted}:
        of_day = judge_day(project, arrivals, measures, as_of)
        refused = {problem.check for problem in of_day if problem.level == "refuse"} - standing
        problems += [*of_day, *store_problems(arrivals, inspections, since, refused)]
    problems += series_problems(inspections, demand if isinstance(demand, str) else None)

    problems = [_if_accepted(problem, standing) for problem in problems]
    refusals = [problem for problem in problems if problem.level == "refuse"]
    return ValidationReport(
        as_of=as_of,
        problems=summarise(problems),
        accept=tuple(accept),
        late=bool(refusals) and all(problem.check in _MAY_YET_ARRIVE for problem in refusals),
        series=history.series_count,
        store=meaning.store or None,
        known=meaning.roles.known,
        past=meaning.roles.past,
    )


def with_accepted(snapshot: Snapshot, as_of: date, accept: Sequence[str]) -> Snapshot:
    given = (Acceptance(check=check, as_of=as_of) for check in accept)
    return snapshot.amended(accepted=tuple(dict.fromkeys((*snapshot.commit.accepted, *given))))


def _without_sales(project: Project, staged: Staged, as_of: date | None) -> ValidationReport:
    observed, problems = staged.snapshot.commit.observed, list(staged.problems)
    explained = any(problem.level == "refuse" for problem in problems)
    if not explained:
        until = f"on or before {as_of}" if as_of else f"before today, {staged.today}"
        fix = f"They begin on {date_of(observed[0][0])}." if observed else "Check [sales] source in deepglo.toml."
        found = f"There are no sales {until} in {redact(project.settings.sales.source)}"
        problems.append(Problem(check="freshness", level="refuse", found=found, fix=fix))
    return ValidationReport(as_of=as_of, problems=summarise(problems), late=not explained and not observed)


def _if_superseded(problem: Problem, staged: Staged, silent_stores: float) -> Problem:
    """A bad file refuses its own night, but neither a later one nor a night on which it is one store among many."""
    files = {file.name: file for file in staged.files}
    if problem.level != "refuse" or problem.file not in files:
        return problem
    bad = files[problem.file]
    refused = {other.file for other in staged.problems if other.level == "refuse"}
    good = [file for file in staged.files if file.name not in refused and file.last is not None]
    if bad.last is None:
        harmless = any(file.order > bad.order for file in good) or (bool(good) and len(refused) <= silent_stores)
    else:
        harmless = any(
            day > bad.last or (day == bad.last and problem.check != "expectations")
            for day in (f.last for f in good)
            if day
        )
    if not harmless:
        return problem
    return problem.model_copy(update={"level": "quarantine"})


def _if_accepted(problem: Problem, accepted: set[str]) -> Problem:
    if problem.level != "refuse" or problem.check not in accepted:
        return problem
    update = {"level": "quarantine" if problem.file else "note", "accepted": True, "fix": "This was accepted."}
    return problem.model_copy(update=update)
