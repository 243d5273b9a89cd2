"""Reading deliveries into the draft's log and ledger, with only the days that the log does not have already."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import cast

import numpy as np
import pandas as pd
import pyarrow as pa

from deepglo.tasks.disk import Record, remove
from deepglo.tasks.errors import Refused
from deepglo.tasks.ingest.arrivals import Arrival
from deepglo.tasks.settings.sources import SalesSettings
from deepglo.tasks.sources import Delivery, Kind, Rows, read_sales
from deepglo.tasks.sources.rows import DATE, DEMAND, MINUTE, ROW
from deepglo.tasks.sources.sales import wanted_columns
from deepglo.tasks.store import log
from deepglo.tasks.store.commit import Snapshot, digest_of
from deepglo.tasks.store.grid import DAY, SERIES, Span, date_of, day_of, days_of, equal_runs, spans_of
from deepglo.tasks.store.holds import EARLY_MINUTES
from deepglo.tasks.store.ledger import Ledger, SourceFile, Version
from deepglo.tasks.store.log import DELIVERY, row_schema, to_frame, to_table, with_blanks
from deepglo.tasks.validation.report import Problem
from deepglo.tasks.validation.rows import Screen, Screened
from deepglo_core.data.cells import Ints
from deepglo_core.data.panel import Flags, Mapper
from deepglo_core.data.source_profile import MAX_GUESSED_STORES
from deepglo_core.errors import DataError

ROWS_AT_ONCE = 2_000_000
FEW_ROWS = 3
"""So many bad rows never set a file aside, unless they are all that it has."""
_MOST_BATCHES, _BATCH_BYTES, _BATCH_FILES = 32, 8_000_000, 200


@dataclass(frozen=True)
class Reading:
    """What every batch is read with."""

    draft: Snapshot
    screen: Screen
    attributes: pd.DataFrame | None
    since: date | None


@dataclass
class Read:
    """What one delivery holds."""

    written: log.Written = field(default_factory=log.Written)
    rows: int = 0
    bad: int = 0
    excluded: int = 0
    units: float = 0
    opening: dict[int, float] = field(default_factory=dict)
    """The minute of each day's earliest row, where rows have times."""
    last_sale: int | None = None
    lost: set[int] = field(default_factory=set)
    has_undated: bool = False
    columns: set[str] = field(default_factory=set)
    fault: Problem | None = None

    @property
    def starts_midday(self) -> bool:
        """Whether its first day begins hours after its days usually do."""
        first, *others = (self.opening.get(day, np.nan) for day in sorted(self.written.digests))
        return bool(others) and first > float(np.median(others)) + EARLY_MINUTES

    @property
    def lost_spans(self) -> tuple[Span, ...]:
        return spans_of(self.written.digests if self.has_undated else self.lost)


@dataclass
class Batch:
    reads: dict[int, Read]
    """By the version's number."""
    problems: list[Problem] = field(default_factory=list)
    ids: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """Of its series."""
    values: dict[str, set[str]] = field(default_factory=dict)
    """Of each key, up to more than a store's key can have."""


def in_batches(arrivals: Sequence[Arrival]) -> list[Sequence[Arrival]]:
    """Enough runs of deliveries to keep workers busy, and few enough that small files share their overheads."""
    weights = np.cumsum([arrival.size + _BATCH_BYTES // _BATCH_FILES for arrival in arrivals])
    batches = weights // max(_BATCH_BYTES, weights.max(initial=0) // _MOST_BATCHES)
    return [arrivals[run] for run in equal_runs(batches)]


def too_many_series(subject: str, limit: int) -> Refused:
    return Refused(
        f"{subject} takes the number of series past the limit of {limit:,}. Check that `keys` names no receipt or "
        "line number, or raise [validation] max_series."
    )


def read_batch(reading: Reading, arrivals: Sequence[Arrival]) -> Batch:
    """A delivery that proves to be broken leaves nothing behind but its problems."""
    return _Reader(reading, arrivals).run()


class _Reader:
    def __init__(self, reading: Reading, arrivals: Sequence[Arrival]) -> None:
        self.reading, self.arrivals, self.settings = reading, arrivals, reading.screen.settings
        self.names = {arrival.number: arrival.delivery.name for arrival in arrivals}
        self.keys, self.text = list(self.settings.sales.keys), reading.draft.commit.text
        self.stored = row_schema(self.keys, self.text)
        # Numbers are checked at the precision that they were written in.
        values = [(f.name, pa.float64() if f.type == pa.float32() else f.type) for f in self.stored if f.name != DAY]
        self.schema = pa.schema([(ROW, pa.int64()), (DATE, pa.timestamp("s")), *values])
        self.batch = Batch({number: Read() for number in self.names}, values={key: set() for key in self.keys})
        self.tables: list[pa.Table] = []
        self.unreadable: list[pd.DataFrame] = []

    def run(self) -> Batch:
        for arrival in self.arrivals:
            # A run of a night that was retried may have left files here.
            remove(log.version_folder(self.reading.draft, arrival.number))
            try:
                self._read(arrival)
            except (DataError, PermissionError) as error:
                fault = Problem(check="schema", level="refuse", found=str(error), file=arrival.delivery.name)
                self.batch.reads[arrival.number].fault = fault
        self._flush()
        for number, read in self.batch.reads.items():
            read.fault = read.fault or self._too_many_bad_rows(self.names[number], read)
            if read.fault:
                remove(log.version_folder(self.reading.draft, number))
        return self.batch

    def _read(self, arrival: Arrival) -> None:
        reading, limit, name = self.reading, self.settings.validation.max_series, arrival.delivery.name
        kinds = cast(Mapping[str, Kind], reading.draft.commit.kinds)
        for rows in read_sales(
            arrival.delivery, self.settings, kinds, attributes=reading.attributes, since=reading.since
        ):
            self._add(arrival.number, rows)
            if rows.left_out:
                fix = "To have them all read, save each as a file of its own."
                self.batch.problems.append(
                    Problem(check="schema", level="note", found=rows.left_out, fix=fix, file=name)
                )
            if sum(map(len, self.tables)) >= min(ROWS_AT_ONCE, limit):
                self._flush()
            if len(self.batch.ids) > limit:
                raise too_many_series(name, limit)

    def _add(self, number: int, rows: Rows) -> None:
        read, table = self.batch.reads[number], rows.table.assign(**{DELIVERY: np.int32(number)})
        read.rows, read.excluded = read.rows + len(table), read.excluded + rows.excluded
        read.columns |= set(table.columns) & set(self.text)
        for column in (column for column in read.columns if self.text[column]):
            table[column] = with_blanks(table[column])
        self.tables.append(to_table(table, self.schema))
        self.unreadable.append(rows.unreadable.assign(**{DELIVERY: number}))

    def _flush(self) -> None:
        if not self.tables:
            return
        lines, unreadable = to_frame(self.tables, self.schema), pd.concat(self.unreadable, ignore_index=True)
        self.tables, self.unreadable, batch = [], [], self.batch
        screened = self.reading.screen(lines, unreadable, self.names)
        batch.problems += screened.problems
        # A blank date is far below 0.
        lines[DAY] = days_of(lines[DATE]).clip(min=0).astype(np.int32)
        kept = ~screened.dropped
        if not self.settings.sales.known:
            kept &= lines[DAY].to_numpy() <= day_of(self.reading.screen.today)
        self._count(lines, screened, kept)
        if not kept.any():
            return
        written = {number: read.written for number, read in batch.reads.items()}
        has = {number: read.columns for number, read in batch.reads.items()}
        series = log.append(self.reading.draft, lines if kept.all() else lines[kept], self.stored, written, has)
        batch.ids = pd.unique(np.append(batch.ids, series[SERIES]))
        for key, values in batch.values.items():
            values.update(series[key].unique()[: MAX_GUESSED_STORES + 1] if len(values) <= MAX_GUESSED_STORES else ())

    def _count(self, lines: pd.DataFrame, screened: Screened, kept: Flags) -> None:
        deliveries, days, minutes, demand = (lines[column].to_numpy() for column in (DELIVERY, DAY, MINUTE, DEMAND))
        dropped, keyless = screened.dropped, screened.dropped.copy()
        if dropped.any():
            keyless &= lines[DATE].notna().to_numpy() & (lines[self.keys] == "").any(axis=1).to_numpy()
        sold, timed = kept & ~np.isnan(demand), kept & ~np.isnan(minutes)
        for own in equal_runs(deliveries):
            read = self.batch.reads[deliveries[own.start]]
            read.bad += int(screened.bad[own].sum())
            read.units += float(demand[own].sum(where=kept[own] & np.isfinite(demand[own])))
            if timed[own].any():
                opening = pd.Series(minutes[own][timed[own]]).groupby(days[own][timed[own]]).min()
                for day, minute in zip(opening.index.tolist(), opening, strict=True):
                    read.opening[day] = min(minute, read.opening.get(day, minute))
            read.lost.update(days[own][keyless[own]].tolist())
            read.has_undated |= bool((dropped[own] & ~keyless[own]).any())
            read.last_sale = int(days[own].max(where=sold[own], initial=read.last_sale or 0)) or None

    def _too_many_bad_rows(self, file: str, read: Read) -> Problem | None:
        allowed = min(max(FEW_ROWS, self.settings.validation.max_bad_share * read.rows), read.rows - 1)
        if not read.bad or read.bad <= allowed:
            return None
        found = f"{read.bad:,} of its {read.rows:,} rows are bad, so none of it is taken in"
        fix = "Correct the file or the settings that it is read with, or pass `--accept bad_rows` to go on without it."
        return Problem(check="bad_rows", level="refuse", found=found, fix=fix, file=file, count=read.bad)


TOTALS_FILE = "totals.json"


class QueryTotals(Record, frozen=True):
    """The database's own count, sum and any checksum for each day, from just before a version of the query was read."""

    days: dict[date, tuple[int | float, ...]]


def first_day_to_read(draft: Snapshot, ledger: Ledger, sales: SalesSettings, totals: QueryTotals | None) -> date | None:
    """`reread_days` before the last stored sale, or the first day whose totals have changed. None reads everything."""
    counted = [v for v in ledger.listed if v.state == "counts" and v.shape == draft.commit.rules.shape]
    if not counted or not totals or not totals.days:
        return None
    last = counted[-1]
    before = QueryTotals.read_if_whole(log.version_folder(draft, last.number, last.commit) / TOTALS_FILE)
    if before is None or last.last_sale is None:
        return None
    # Days that the database has purged stay, also one that it has purged in part.
    oldest = min(totals.days)
    differs = [
        day for day in {*before.days, *totals.days} if day >= oldest and before.days.get(day) != totals.days.get(day)
    ]
    is_purged = oldest > min(before.days, default=oldest) and totals.days[oldest][:2] < before.days.get(oldest, ())[:2]
    changed = [day - timedelta(1) for day in differs if day > oldest or not is_purged]
    return min([date_of(last.last_sale) - timedelta(sales.reread_days), *changed])


def totals_of(delivery: Delivery, sales: SalesSettings) -> QueryTotals | None:
    from deepglo.tasks.sources.formats import database

    days = None if sales.dates_as_columns else database.totals(delivery, sales, wanted_columns(delivery, sales))
    return QueryTotals(days=days) if days else None


def enter(
    draft: Snapshot,
    ledger: Ledger,
    arrivals: Sequence[Arrival],
    reads: Mapping[int, Read],
    today: date,
    mapper: Mapper,
    *,
    is_query: bool,
) -> tuple[Ledger, list[Version]]:
    """The ledger with the deliveries that could be read, and their versions."""
    by_file, files, versions, outdated = defaultdict(list), [], [], []
    for old in ledger.versions.values():
        by_file[old.file].append(old)
    for arrival in arrivals:
        name, read, earlier = arrival.delivery.name, reads[arrival.number], by_file[arrival.file]
        record = ledger.files.get(name) or SourceFile(name=name)
        version = None if read.fault else _version(draft, arrival, read, earlier, today)
        if version and is_query:
            version = _as_query(version, earlier)
        if version is None or (arrival.rereads and not version.days and not read.excluded):
            remove(log.version_folder(draft, arrival.number))
            files.append(record.model_copy(update={"fault": read.fault and read.fault.message}))
            continue
        if arrival.rereads:
            outdated += [old for old in earlier if old.version == version.version]
        files.append(record.model_copy(update={"fault": None} | ({} if arrival.rereads else {"file": arrival.file})))
        versions.append(version)
        earlier.append(version)
    versions = _without_stored_days(ledger, versions)
    work = [(version, reads[version.number].written) for version in versions]
    trimmed = [(v, written) for v, written in work if len(v.stored) < len(written.digests)]
    parts = dict(zip((v.number for v, _ in trimmed), mapper(partial(_trim, draft), trimmed), strict=True))
    versions = [v.model_copy(update={"parts": parts.get(v.number, v.parts)}) for v in versions]
    return ledger.changed(outdated, outdated=True).amended(versions, files), versions


def _version(draft: Snapshot, arrival: Arrival, read: Read, earlier: Sequence[Version], today: date) -> Version:
    days, old = dict(sorted(read.written.digests.items())), arrival.rereads
    number = old.version if old else max((version.version for version in earlier), default=0) + 1
    spans = [v.span for v in earlier if v.span and v.version < number and v.state == "counts"]
    if days and read.starts_midday and any(first <= min(days) < last for first, last in spans):
        # A rolling export has only the end of its first day, which stays as it was.
        del days[min(days)]
    rows = {
        "number": arrival.number,
        "shape": draft.commit.rules.shape,
        "commit": draft.commit.number,
        "parts": tuple(read.written.parts),
        "span": (min(days), max(days)) if days else None,
        "days": spans_of(days),
        "stored": days,
        "base": None,
        "rows": read.rows,
        "excluded": read.excluded,
        "units": read.units,
        "last_sale": read.last_sale,
        "columns": tuple(sorted(read.columns)),
        "lost": read.lost_spans,
        "covers": (),
    }
    if old:
        return old.model_copy(update=rows)
    delivery = arrival.delivery
    place = {"name": delivery.name, "file": arrival.file, "version": number, "arrival": arrival.number}
    times = {"arrived": datetime.now(UTC), "arrived_on": today, "modified": delivery.modified}
    return Version.model_validate(rows | place | times | {"digest": arrival.digest})


def _as_query(version: Version, earlier: Sequence[Version]) -> Version | None:
    """It takes over every day from its first. None if it says nothing new."""
    digest = digest_of(version.shape, version.stored)
    known = {old.digest for old in earlier if old is earlier[-1] or old.state == "withdrawn"}
    if version.span is None or digest in known:
        return None
    last = max(old.span[1] for old in (*earlier, version) if old.span)
    return version.model_copy(update={"digest": digest, "covers": ((version.span[0], last),)})


def _without_stored_days(ledger: Ledger, versions: Sequence[Version]) -> list[Version]:
    """Base each on the earlier version that has the most of its days as they are, be it of another file."""
    wanted = {pair for version in versions for pair in version.stored.items()}
    holders = defaultdict(list)
    for number, old in ledger.versions.items():
        for pair in old.stored.items():
            if pair in wanted:
                holders[pair].append(number)
    based = []
    for version in versions:
        days, best = version.stored, version
        # One that holds none of these days in its own files has no more of them than its base has.
        candidates = [ledger.versions[number] for number in {n for pair in days.items() for n in holders[pair]}]
        extended = {one.base for one in candidates if one.base and one.extends(ledger.versions[one.base])}
        for number in sorted((one.number for one in candidates if one.number not in extended), reverse=True):
            contents = ledger.contents[number]
            if len(days) - len(contents) < len(best.stored):
                own = {day: digest for day, digest in days.items() if day not in contents or contents[day][1] != digest}
                if len(own) < len(best.stored):
                    best = version.model_copy(update={"base": number, "stored": own})
        based.append(best)
    return based


def _trim(draft: Snapshot, work: tuple[Version, log.Written]) -> tuple[str, ...]:
    version, written = work
    return log.keep_days(log.version_folder(draft, version.number), written, version.stored)
