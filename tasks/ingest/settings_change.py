"""What the next commit starts from, given that the settings may have changed since the last."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from uuid import uuid4

from deepglo.tasks.ingest.deliveries import read_entries
from deepglo.tasks.project import Project
from deepglo.tasks.settings import Settings
from deepglo.tasks.sources import Delivery
from deepglo.tasks.store.commit import Commit, Rules
from deepglo.tasks.store.grid import date_of
from deepglo.tasks.store.snapshot import Snapshot
from deepglo.tasks.validation.report import Problem
from deepglo.tasks.validation.suites import Spec
from deepglo_core.data.meaning import all_roles

_NOT_FOR_READING = {"source", "store", "stockout_full", "reread_days"}


def starting_point(
    project: Project,
    head: Snapshot | None,
    deliveries: Sequence[Delivery],
    own: Sequence[Spec],
    folder: Path,
    *,
    afresh: bool,
    in_place: bool,
) -> tuple[Snapshot, Snapshot]:
    """The commit to build on, and the draft of the next one as yet unchanged.

    When the settings for reading change, everything is read again. That starts from nothing if the files still hold
    the whole history, or if the stored cells would mean something else. Otherwise it corrects them in place.
    """
    rules, reading = _rules(project.settings), _reading_digest(project.settings, own)
    number, accepted = (head.commit.number, head.commit.accepted) if head else (0, ())
    identity = head.commit.identity if head else uuid4().hex
    before = Commit(number=number, identity=identity, rules=rules, reading=reading, accepted=accepted)
    if head and not afresh:
        comparable = _comparable(head.commit.rules, rules)
        if head.commit.reading == reading or (comparable and (in_place or _holds_more(head, deliveries))):
            before = head.commit
    draft = before.model_copy(update={"number": number + 1, "rules": rules, "reading": reading})
    return Snapshot(project.store, before), Snapshot(project.store, draft, folder)


def days_lost(head: Commit, afresh: Commit) -> list[Problem]:
    """Starting again from the present files must not quietly cost the history that only the store has."""
    lost = [day for first, last in head.observed for day in range(first, last + 1) if not afresh.holds(day)]
    if not lost or _comparable(head.rules, afresh.rules):
        return []
    found = (
        f"`keys` or `demand` has changed, so the store starts again, and the present files lack {len(lost):,} of its "
        f"days, from {date_of(lost[0])} to {date_of(lost[-1])}"
    )
    fix = "Restore those files or the old settings, or pass `--accept settings` to go on without those days."
    return [Problem(check="settings", level="refuse", found=found, fix=fix, count=len(lost))]


def files_lost(head: Snapshot, draft: Snapshot) -> bool:
    """Whether starting from nothing has cost the days of files that only the old settings could read."""
    if head.commit.reading == draft.commit.reading or not _comparable(head.commit.rules, draft.commit.rules):
        return False
    held = {name for name, entry in read_entries(head).items() if entry.first is not None}
    return any(name in held and entry.first is None and entry.fault for name, entry in read_entries(draft).items())


def _comparable(old: Rules, new: Rules) -> bool:
    return (old.keys, old.demand) == (new.keys, new.demand)


def _holds_more(head: Snapshot, deliveries: Sequence[Delivery]) -> bool:
    """Whether the store may have days that the source no longer has."""
    stamps = {delivery.name: delivery.stamp for delivery in deliveries}
    entries = [entry for entry in read_entries(head).values() if entry.first is not None]
    return head.commit.rolled or any(
        entry.copy_of or entry.stamp is None or stamps.get(entry.name) != entry.stamp for entry in entries
    )


def _rules(settings: Settings) -> Rules:
    sales = settings.sales
    return Rules(
        keys=sales.keys,
        # Products may come and go as columns without changing what a cell means.
        demand=None if sales.count_rows else sales.demand if isinstance(sales.demand, str) else "",
        roles=all_roles(sales.roles),
        store=sales.store,
        country=settings.calendar.country,
        region=settings.calendar.region,
        outlier_ratio=settings.validation.outlier_ratio,
    )


def _reading_digest(settings: Settings, own: Sequence[Spec]) -> str:
    values = [
        settings.sales.model_dump(mode="json", exclude=_NOT_FOR_READING, exclude_defaults=True),
        settings.plan and settings.plan.model_dump(mode="json", exclude={"source"}, exclude_defaults=True),
        settings.calendar.model_dump(include={"timezone"}, exclude_unset=True),
        settings.validation.model_dump(include={"max_bad_share", "max_years", "max_series"}, exclude_defaults=True),
        own,
    ]
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
