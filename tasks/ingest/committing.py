"""Making a staged commit part of the store, in one rename."""

from collections.abc import Sequence
from datetime import date

from deepglo.tasks.disk.atomic import move_into_place
from deepglo.tasks.errors import Refused
from deepglo.tasks.ingest.drafts import discard
from deepglo.tasks.ingest.staged import Staged
from deepglo.tasks.ingest.staging import stage
from deepglo.tasks.project import Project
from deepglo.tasks.store import SalesStore
from deepglo.tasks.store.commit import COMMIT_FILE
from deepglo.tasks.store.snapshot import commit_folder
from deepglo.tasks.validation import ValidationReport, validate
from deepglo.tasks.validation.verdict import with_accepted
from deepglo_core.data.history import Mapper, in_turn


def commit(project: Project, staged: Staged, report: ValidationReport, mapper: Mapper = in_turn) -> int:
    """Return the commit that holds what was staged, which is an old one if no forecast could tell them apart.

    Raises `Refused` if the report refuses. If another run commits first, the sources are staged again on top of that.
    """
    try:
        if report.outcome == "refuse" or report.as_of is None:
            raise Refused(report.refusal)
        snapshot = with_accepted(staged.snapshot, report.as_of, report.accept)
        number = snapshot.commit.number
        if snapshot.commit.accepted != staged.snapshot.commit.accepted:
            snapshot = snapshot.amended(contents=number)
        elif not staged.changed:
            return snapshot.commit.contents
        assert snapshot.draft is not None
        snapshot.commit.write(snapshot.draft / COMMIT_FILE)
        target = commit_folder(project.store, number)
        target.parent.mkdir(parents=True, exist_ok=True)
        with project.lock():
            if (SalesStore(project).head() or 0) == number - 1:
                move_into_place(snapshot.draft, target)
                return snapshot.commit.contents
    finally:
        discard(staged)
    return take_in(project, report.as_of, report.accept, mapper, staged.today)[0]


def take_in(
    project: Project,
    as_of: date | None = None,
    accept: Sequence[str] = (),
    mapper: Mapper = in_turn,
    today: date | None = None,
) -> tuple[int, ValidationReport]:
    """Stage, validate and commit."""
    staged = stage(project, mapper, today)
    try:
        report = validate(project, staged, as_of, accept, mapper)
        return commit(project, staged, report, mapper), report
    finally:
        discard(staged)
