"""Reading and validating the whole source without touching the project."""

import tempfile
from collections.abc import Iterator
from datetime import date
from pathlib import Path

from pydantic import BaseModel

from deepglo.tasks.errors import Refused
from deepglo.tasks.ingest.drafts import discard
from deepglo.tasks.ingest.staging import stage
from deepglo.tasks.project import Project
from deepglo.tasks.store.grid import date_of
from deepglo.tasks.store.overrides import read_overrides
from deepglo.tasks.validation import validate
from deepglo.tasks.validation.report import Outcome, Problem
from deepglo_core.data.history import Mapper
from deepglo_core.errors import DataError

_VERDICTS = {
    "pass": "The data passes.",
    "quarantine": "A run would go on without the quarantined rows and days.",
    "refuse": "A run would be refused.",
}


class Understood(BaseModel, frozen=True):
    series: int = 0
    new_series: int = 0
    """Those that are forecast besides, although the sales have no row for them."""
    first_date: date | None = None
    last_date: date | None = None
    total_demand: float = 0.0
    """The sum as read, net of returns."""
    as_of: date | None = None
    """What a run would take by default."""
    keys: tuple[str, ...]
    store: str | None = None
    known: dict[str, str] = {}
    """Whether each is a number or text."""
    past: tuple[str, ...] = ()
    overrides: int | None = None
    """How many sound rows reach past `as_of`."""
    files: int = 0
    outcome: Outcome
    problems: tuple[Problem, ...]

    def lines(self) -> Iterator[str]:
        facts = {
            "Files": self.files and f"{self.files:,}",
            "Series": self.series and f"{self.series:,}, by {' and '.join(self.keys)}",
            "New series": self.new_series and f"{self.new_series:,}, with no sales yet",
            "Dates": self.first_date and f"{self.first_date} to {self.last_date}",
            "Total demand": self.series and f"{self.total_demand:,.2f}".removesuffix(".00"),
            "Forecast from": self.as_of,
            "Reporting unit": self.as_of and (self.store or "the whole source"),
            "Known ahead": ", ".join(f"{column} ({kind})" for column, kind in self.known.items()),
            "Known afterwards": ", ".join(self.past),
            "Overrides": self.overrides is not None and f"{self.overrides:,} after {self.as_of}",
        }
        yield from (f"{name:<18}{value}" for name, value in facts.items() if value)
        yield ""
        yield from (f"{problem.level} [{problem.check}] {problem.message}" for problem in self.problems)
        yield _VERDICTS[self.outcome]


def dry_run(project: Project, mapper: Mapper, today: date | None = None) -> Understood:
    with tempfile.TemporaryDirectory(prefix="deepglo-check-") as folder:
        try:
            staged = stage(project, mapper, today, apart=Path(folder))
        except (DataError, Refused) as error:
            problem = Problem(check="schema", level="refuse", found=str(error))
            return Understood(keys=project.settings.sales.keys, outcome="refuse", problems=(problem,))
        try:
            report = validate(project, staged, mapper=mapper)
            overrides = read_overrides(staged.snapshot, report.as_of) if report.as_of else None
        finally:
            discard(staged)
    commit = staged.snapshot.commit
    return Understood(
        files=len(staged.files),
        series=sum(commit.starts.values()),
        new_series=sum(commit.new_series.values()),
        overrides=None if overrides is None else len(overrides),
        first_date=date_of(commit.observed[0][0]) if commit.observed else None,
        last_date=date_of(commit.observed[-1][1]) if commit.observed else None,
        total_demand=round(staged.added_demand, 6),
        as_of=report.as_of,
        keys=commit.rules.keys,
        store=report.store,
        known={column: commit.kinds.get(column, "blank") for column in report.known},
        past=report.past,
        outcome=report.outcome,
        problems=report.problems,
    )
