"""What the next commit starts from, given that the settings may have changed since the last."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from uuid import uuid4

import pandas as pd

from deepglo.tasks.ingest.deliveries import read_entries
from deepglo.tasks.project import Project
from deepglo.tasks.settings import Settings
from deepglo.tasks.sources import Delivery
from deepglo.tasks.store.commit import Commit, Rules
from deepglo.tasks.store.grid import date_of
from deepglo.tasks.store.snapshot import Snapshot
from deepglo.tasks.store.tallies import read_tally
from deepglo.tasks.validation.report import Problem
from deepglo.tasks.validation.suites import Spec
from deepglo_core.data.meaning import all_roles
from deepglo_core.data.tally import WHOLE_SOURCE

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


def store_days_lost(head: Snapshot, draft: Snapshot) -> list[Problem]:
    """Reading a file again withdraws all that it gave, also for a store that has since been dropped from it.

    A date or a name read another way only moves sales, so a loss is fewer days and less volume.
    """
    if not _is_read_anew(head.commit, draft.commit):
        return []
    last = max((span[1] for span in head.commit.observed), default=0)
    for key in sorted(set(head.commit.tallied) & set(draft.commit.tallied) - {WHOLE_SOURCE}):
        # Tonight's new days must not make up for the lost ones.
        old, moved = read_tally(head, key), read_tally(draft, key)
        new = moved.between(moved.start, max(last + 1, moved.start))
        before, after = (pd.Series((tally["observed"] > 0).sum(1), tally.units) for tally in (old, new))
        fewer = before - after.reindex(before.index, fill_value=0)
        # Days that a new date order or zone moves, move for every store alike.
        if after.sum() < before.sum() and fewer.min() <= 0 and new["volume"].sum() < old["volume"].sum():
            example = fewer.idxmax()
            found = f"under the new settings, the files lack days that are stored, such as some of {key} {example!r}"
            fix = "Put those rows back or restore the old settings, or pass `--accept settings` to go on without them."
            return [Problem(check="settings", level="refuse", found=found, fix=fix, count=int(fewer.sum()))]
    return []


def files_lost(head: Snapshot, draft: Snapshot) -> bool:
    """Whether starting from nothing has cost the days of files that only the old settings could read."""
    if not _is_read_anew(head.commit, draft.commit):
        return False
    held = {name for name, entry in read_entries(head).items() if entry.first is not None}
    return any(name in held and entry.first is None and entry.fault for name, entry in read_entries(draft).items())


def _is_read_anew(old: Commit, new: Commit) -> bool:
    """Whether the same cells are now read under other settings."""
    return old.reading != new.reading and _comparable(old.rules, new.rules)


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
