"""The record of the deliveries seen so far, and which of tonight's need reading."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import pyarrow as pa

from deepglo.tasks.sources import Delivery, open_bytes
from deepglo.tasks.sources.formats import parquet
from deepglo.tasks.store.commit import DELIVERIES_TABLE
from deepglo.tasks.store.snapshot import Snapshot
from deepglo.tasks.validation.report import Problem
from deepglo_core.data.cells import Ints
from deepglo_core.data.history import Mapper

_MOST_BATCHES, _BATCH_BYTES, _BATCH_FILES = 32, 8_000_000, 200


@dataclass(frozen=True)
class Entry:
    name: str
    id: int
    order: int = -1
    """Among deliveries that overlap, the highest is the latest."""
    stamp: str | None = None
    digest: str | None = None
    first: int | None = None
    last: int | None = None
    """The days that the version last taken in has rows for."""
    fault: str | None = None
    """Why its present version is set aside."""
    copy_of: str | None = None


@dataclass(frozen=True)
class Arrival:
    """A delivery to read."""

    delivery: Delivery
    entry: Entry
    before: Entry | None
    size: int

    @property
    def is_reread(self) -> bool:
        """Whether these very bytes were taken in before, under other settings."""
        before = self.before
        return bool(
            before and before.digest and before.digest == self.entry.digest and not before.fault and not before.copy_of
        )


def read_entries(snapshot: Snapshot) -> dict[str, Entry]:
    return {row["name"]: Entry(**row) for layer in snapshot.layers(DELIVERIES_TABLE) for row in layer.to_pylist()}


def write_entries(snapshot: Snapshot, before: dict[str, Entry], after: dict[str, Entry]) -> Snapshot:
    changed = [entry for name, entry in after.items() if entry != before.get(name)]
    if not changed:
        return snapshot
    whole = snapshot.is_deep(DELIVERIES_TABLE)
    snapshot.write(
        DELIVERIES_TABLE, pa.Table.from_pylist([asdict(entry) for entry in (after.values() if whole else changed)])
    )
    return snapshot.amended({DELIVERIES_TABLE: whole})


def sort_out(
    deliveries: Sequence[Delivery], entries: dict[str, Entry], mapper: Mapper, *, reread: bool, files: bool
) -> tuple[list[Arrival], dict[str, Entry], list[Problem]]:
    """The deliveries to read, the new entries of those that need no reading, and what to say of them."""
    touched, problems = [], []
    for delivery in deliveries:
        before = entries.get(delivery.name)
        if reread or before is None or delivery.stamp is None or delivery.stamp != before.stamp:
            touched.append(delivery)
        elif before.fault:
            problems.append(Problem(check="schema", level="note", found=before.fault, fix="It is still set aside."))
    runs = [touched[i : i + _BATCH_FILES] for i in range(0, len(touched), _BATCH_FILES)]
    digests = [digest for run in mapper(_digests, runs) for digest in run] if files else [(None, 0)] * len(touched)

    originals = {e.digest: name for name, e in entries.items() if e.digest and not e.fault and not e.copy_of}
    next_id, next_order = len(entries), max((entry.order for entry in entries.values()), default=-1) + 1
    arrivals, skipped = [], {}
    for delivery, (digest, size) in zip(touched, digests, strict=True):
        before = entries.get(delivery.name)
        entry = replace(before or Entry(delivery.name, next_id), stamp=delivery.stamp, digest=digest)
        next_id += before is None
        same = before is not None and digest is not None and digest == before.digest
        # Its original may have moved on since, and the store still has these rows under that name.
        is_stored_copy = entry.copy_of is not None and entries[entry.copy_of].first is not None
        if same and (is_stored_copy or not reread):
            skipped[entry.name] = entry
        elif digest and (original := originals.setdefault(digest, entry.name)) != entry.name:
            skipped[entry.name] = replace(entry, copy_of=original, fault=None)
            found = f"it is identical to {original}, and is ignored"
            problems.append(Problem(check="duplicate_file", level="note", found=found, file=entry.name))
        else:
            is_latest = entry.order == next_order - 1 and before is not None
            if not (same or is_latest):
                entry, next_order = replace(entry, order=next_order), next_order + 1
            arrivals.append(Arrival(delivery, replace(entry, fault=None, copy_of=None), before, size))
    return arrivals, skipped, problems


def in_batches(arrivals: Sequence[Arrival]) -> list[Sequence[Arrival]]:
    """Enough runs of deliveries to keep workers busy, and few enough that small files share their overheads."""
    weights = np.cumsum([arrival.size + _BATCH_BYTES // _BATCH_FILES for arrival in arrivals])
    batches = weights // max(_BATCH_BYTES, weights.max(initial=0) // _MOST_BATCHES)
    return [[arrivals[i] for i in np.flatnonzero(batches == batch).tolist()] for batch in np.unique(batches)]


def orders(entries: Iterable[Entry]) -> Ints:
    """Each delivery's order, by its id."""
    return np.array([entry.order for entry in sorted(entries, key=lambda entry: entry.id)], dtype=np.int64)


def _digests(deliveries: Sequence[Delivery]) -> list[tuple[str | None, int]]:
    return [_digest(delivery) for delivery in deliveries]


def _digest(delivery: Delivery) -> tuple[str | None, int]:
    """A file's digest and size. One that will not open is left for reading to report."""
    digest, size = hashlib.sha256(), 0
    # Under store=1 and store=2, the same bytes are different sales.
    for column, value in (
        parquet.folder_values(delivery.name) if delivery.name.lower().endswith(parquet.SUFFIXES) else ()
    ):
        digest.update(f"{column}={value}/".encode())
    try:
        with open_bytes(delivery) as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
                size += len(chunk)
    except PermissionError:
        return None, 0
    return digest.hexdigest(), size
