"""Taking note of what a delivery turned out to hold."""

from dataclasses import replace

from deepglo.tasks.ingest.deliveries import Arrival, Entry
from deepglo.tasks.ingest.reads import Read
from deepglo.tasks.store.commit import Commit
from deepglo.tasks.store.snapshot import Snapshot
from deepglo.tasks.validation.report import Problem


def take_note(stored: Commit, draft: Snapshot, arrival: Arrival, read: Read) -> tuple[Snapshot, Entry, list[Problem]]:
    entry, before, commit = arrival.entry, arrival.before, draft.commit
    if read.fault:
        order = before.order if before else entry.order
        return draft, replace(entry, order=order, fault=read.fault.message), [read.fault]
    if _has_dropped_days(arrival, read):
        draft = draft.amended(rolled=True)
    if read.span is None:
        return draft, entry, []
    found, fix = "earlier files had it, and this one does not", "It is filled in as a gap in the plan is."
    problems = [
        Problem(check="schema", level="note", found=found, fix=fix, file=entry.name, column=column)
        for column in sorted(set(stored.delivered) & set(commit.text) - read.columns - set(commit.planned))
    ]
    lost = {name: spans for name, spans in commit.lost.items() if name != entry.name}
    earlier = [span for span in commit.lost.get(entry.name, ()) if span[0] < read.span[0]]
    if spans := (*((first, min(last, read.span[0] - 1)) for first, last in earlier), *read.lost_spans):
        lost[entry.name] = spans
    delivered = tuple(sorted({*commit.delivered, *read.columns}))
    draft = draft.amended(lost=lost, delivered=delivered)
    return draft, replace(entry, first=read.span[0], last=read.span[1]), problems


def _has_dropped_days(arrival: Arrival, read: Read) -> bool:
    before = arrival.before
    if before is None or before.first is None or before.last is None or arrival.is_reread:
        return False
    return read.span is None or read.span[0] > before.first or read.span[1] < before.last
