"""Reading new and changed deliveries into a draft of the next commit."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import cast

import pandas as pd

from deepglo.tasks.atomic import remove
from deepglo.tasks.ingest.counting import recount
from deepglo.tasks.ingest.deliveries import Arrival, Entry, in_batches, orders, read_entries, sort_out, write_entries
from deepglo.tasks.ingest.drafts import close_draft, open_draft
from deepglo.tasks.ingest.merge import BLOCKS_AT_ONCE, Merged, Merging, merge
from deepglo.tasks.ingest.plan import PlanIntake
from deepglo.tasks.ingest.series import describe, gather_series, unknown_places, write_series
from deepglo.tasks.ingest.settings_change import days_lost, files_lost, starting_point
from deepglo.tasks.ingest.spill import Read, Reading, Spilled, spill, too_many_series
from deepglo.tasks.ingest.staged import FileRead, Staged
from deepglo.tasks.progress import report_progress
from deepglo.tasks.project import Project
from deepglo.tasks.sources import Kind, business_zone, covariate_kinds, read_attributes, sales_deliveries
from deepglo.tasks.store import SalesStore
from deepglo.tasks.store.grid import SERIES, Span, block_span, blocks_between, date_of, partitions_for, spans_of
from deepglo.tasks.store.partition import SERIES_TABLE
from deepglo.tasks.store.snapshot import Snapshot
from deepglo.tasks.store.tallies import read_tallies, tallied_blocks
from deepglo.tasks.validation.report import Problem
from deepglo.tasks.validation.rows import Screen
from deepglo.tasks.validation.suites import own_suite
from deepglo_core.data.history import Mapper, in_turn
from deepglo_core.data.public_holidays import Calendar
from deepglo_core.data.stores import choose_store, store_candidates
from deepglo_core.data.tally import WHOLE_SOURCE
from deepglo_core.errors import DataError


def stage(
    project: Project, mapper: Mapper = in_turn, today: date | None = None, *, apart: Path | None = None
) -> Staged:
    """Prepare the next commit. Follow it with `commit` or `discard`.

    With `apart`, the whole source is read into that folder as if the store were empty, and the project is untouched.
    """
    store = SalesStore(project)
    head = store.snapshot() if store.head() else None
    today = today or datetime.now(business_zone(project.settings, project.root)).date()
    folder = open_draft(apart or project.store / "drafts")
    try:
        staging = partial(_Staging, project, head, folder, today, mapper, afresh=apart is not None)
        staged = staging(in_place=False).run()
        if head and apart is None and files_lost(head, staged.snapshot):
            remove(folder / "commit")
            return staging(in_place=True).run()
        return staged
    except BaseException:
        close_draft(folder)
        raise


class _Staging:
    def __init__(
        self,
        project: Project,
        head: Snapshot | None,
        folder: Path,
        today: date,
        mapper: Mapper,
        *,
        afresh: bool,
        in_place: bool,
    ) -> None:
        self.project, self.settings = project, project.settings
        self.folder, self.today, self.mapper = folder, today, mapper
        self.head = None if afresh else head
        self.screen = Screen(project.settings, today, own_suite(project, "rows"))
        self.deliveries = sales_deliveries(project.settings, project.root)
        self.before, self.draft = starting_point(
            project, head, self.deliveries, self.screen.own, folder / "commit", afresh=afresh, in_place=in_place
        )
        self.reread = self.before.commit.reading != self.draft.commit.reading
        self.problems: list[Problem] = []

    def run(self) -> Staged:
        stored_entries = read_entries(self.before)
        arrivals, skipped, problems = sort_out(
            self.deliveries, stored_entries, self.mapper, reread=self.reread, files=not self.settings.sales.query
        )
        self.problems += problems
        attributes, keep_attributes = self._attributes()
        report_progress("Reading the sales")
        reading = self._reading(arrivals, attributes)
        spills = self.mapper(partial(spill, reading), in_batches(arrivals))
        reads = {delivery: read for spilled in spills for delivery, read in spilled.reads.items()}
        self.problems += [problem for spilled in spills for problem in spilled.problems]
        entries = stored_entries | skipped | {a.entry.name: self._take_note(a, reads[a.entry.id]) for a in arrivals}
        files = tuple(FileRead(a.entry.name, a.entry.order, reads[a.entry.id].last_sale) for a in arrivals)

        stored = self.before.latest(SERIES_TABLE, SERIES)
        series = gather_series(stored, [spilled.series for spilled in spills if spilled.series])
        if series is not None and len(series) > (limit := self.settings.validation.max_series):
            raise too_many_series("The source", limit)
        merged: list[Merged] = []
        if series is not None:
            if not keep_attributes:
                series, problems = describe(series, attributes, self.settings.sales.keys)
                self.problems += problems
            self.problems += unknown_places(
                series, Calendar(self.settings.calendar.country, self.settings.calendar.region)
            )
            self.draft = write_series(self.draft, stored, series)
            report_progress("Storing the sales")
            merged = self._merge(reading, arrivals, spills, reads, entries, len(series))
            self._recount(series, merged)
            self.problems += _merge_problems(merged, entries, self.settings.sales.overlap)
            if self.draft.commit.observed:
                self.draft, problems = PlanIntake(self.project, self.draft, series, attributes, reading.kinds).run(
                    reread=self.reread
                )
                self.problems += problems
        remove(reading.folder)
        self.draft = write_entries(self.draft, stored_entries, entries)
        head = self.head
        if head is None or not self.draft.commit.reads_as(head.commit):
            self.draft = self.draft.amended(contents=self.draft.commit.number)
        commit = self.draft.commit
        if head and not self.before.commit.layers:
            self.problems += days_lost(head.commit, commit)
        return Staged(
            snapshot=self.draft,
            folder=self.folder,
            today=self.today,
            problems=tuple(self.problems),
            files=files,
            changed=head is None or commit != head.commit.model_copy(update={"number": commit.number}),
            afresh=self.reread or not self.before.commit.layers,
            changed_from=min((first for result in merged for first, _ in result.changed), default=None),
            added_demand=sum(result.added_demand for result in merged),
        )

    def _attributes(self) -> tuple[pd.DataFrame | None, bool]:
        """The attributes, and whether the stored ones must stand in for them."""
        try:
            return read_attributes(self.settings, self.project.root), False
        except DataError as error:
            stored = self.before.latest(SERIES_TABLE, SERIES)
            if stored is None or len(stored.columns) <= 2 + len(self.settings.sales.keys):
                raise
            fix = "The attributes stay as they were."
            self.problems.append(Problem(check="attributes", level="quarantine", found=str(error), fix=fix))
            return stored.iloc[:, 2:], True

    def _reading(self, arrivals: Sequence[Arrival], attributes: pd.DataFrame | None) -> Reading:
        sales, before = self.settings.sales, self.before.commit
        stored_kinds = {} if self.reread and not before.layers else cast(dict[str, Kind], before.kinds)
        kinds = covariate_kinds([arrival.delivery for arrival in arrivals], self.settings, stored_kinds)
        self.draft = self.draft.amended(kinds=kinds)
        since, store = None, sales.store
        if before.observed and not self.reread:
            since = date_of(before.observed[-1][1]) - timedelta(sales.reread_days)
        if not store and before.observed and any(arrival.before for arrival in arrivals):
            last = before.observed[-1][1]
            store = choose_store(read_tallies(self.before, max(before.observed[0][0], last - 365), last))
        store_keys = (store,) if store else ()
        return Reading(self.screen, kinds, self.draft.commit.text, attributes, since, store_keys, self.folder / "spill")

    def _take_note(self, arrival: Arrival, read: Read) -> Entry:
        entry, before, commit = arrival.entry, arrival.before, self.draft.commit
        if read.fault:
            self.problems.append(read.fault)
            return replace(entry, order=before.order if before else entry.order, fault=read.fault.message)
        if read.span is None:
            return entry
        for column in sorted(set(self.before.commit.delivered) & set(commit.text) - read.columns - set(commit.planned)):
            found, fix = "earlier files had it, and this one does not", "It is filled in as a gap in the plan is."
            self.problems.append(
                Problem(check="schema", level="note", found=found, fix=fix, file=entry.name, column=column)
            )
        rolled = (
            before is not None and not arrival.is_reread and before.first is not None and read.span[0] > before.first
        )
        lost = {name: spans for name, spans in commit.lost.items() if name != entry.name}
        earlier = [span for span in commit.lost.get(entry.name, ()) if span[0] < read.span[0]]
        if spans := (*((first, min(last, read.span[0] - 1)) for first, last in earlier), *read.lost_spans):
            lost[entry.name] = spans
        delivered = tuple(sorted({*commit.delivered, *read.columns}))
        self.draft = self.draft.amended(rolled=commit.rolled or rolled, lost=lost, delivered=delivered)
        return replace(entry, first=read.span[0], last=read.span[1])

    def _merge(
        self,
        reading: Reading,
        arrivals: Sequence[Arrival],
        spills: Sequence[Spilled],
        reads: dict[int, Read],
        entries: dict[str, Entry],
        series: int,
    ) -> list[Merged]:
        before = self.before.commit
        sound = [arrival for arrival in arrivals if not reads[arrival.entry.id].fault]
        withdrawn = {
            entry.id: (entry.first, entry.last)
            for entry in (arrival.entry for arrival in sound if arrival.is_reread)
            if entry.first is not None and entry.last is not None
        }
        touched = [*spans_of(day for arrival in sound for day in reads[arrival.entry.id].days), *withdrawn.values()]
        partitions = partitions_for(series, before.partitions if before.layers else None)
        if partitions != before.partitions:
            touched += map(block_span, tallied_blocks(self.before))
            layers = {
                table: numbers for table, numbers in self.draft.commit.layers.items() if not table.startswith("sales/")
            }
            self.draft = self.draft.amended(partitions=partitions, layers=layers)
        merging = Merging(
            before=self.before,
            draft=self.draft,
            files=[file for spilled in spills for file in spilled.files],
            covered=[spilled.covered for spilled in spills if spilled.covered],
            withdrawn=withdrawn,
            clipped={a.entry.id: min(reads[a.entry.id].days) for a in sound if _is_clipped(a, reads[a.entry.id])},
            store_keys=reading.store_keys,
            orders=orders(entries.values()),
            read=[arrival.entry.id for arrival in sound],
            add=self.settings.sales.overlap == "sum",
        )
        spans = list(_by_block(touched).items())
        runs = [dict(spans[i : i + BLOCKS_AT_ONCE]) for i in range(0, len(spans), BLOCKS_AT_ONCE)]
        merged = self.mapper(
            partial(merge, merging), [(partition, run) for partition in range(partitions) for run in runs]
        )
        self.draft = self.draft.amended({table: whole for result in merged for table, whole in result.written.items()})
        return merged

    def _recount(self, series: pd.DataFrame, merged: Sequence[Merged]) -> None:
        sales, before = self.settings.sales, self.before.commit
        tallied = (WHOLE_SOURCE, *store_candidates({key: series[key].nunique() for key in sales.keys}, sales.store))
        changed = [span for result in merged for span in result.changed]
        if not set(tallied) <= set(before.tallied) or before.rules.roles != self.draft.commit.rules.roles:
            changed += map(block_span, tallied_blocks(self.before))
        self.draft = recount(self.draft.amended(tallied=tallied), _by_block(changed), self.mapper)


def _is_clipped(arrival: Arrival, read: Read) -> bool:
    before = arrival.before
    if before is None or before.first is None or before.last is None or read.span is None:
        return False
    return before.first <= read.span[0] < before.last and not arrival.is_reread and read.starts_midday


def _by_block(spans: Iterable[Span]) -> dict[int, Span]:
    """For each block that the spans touch, the one span within it that covers them."""
    within: dict[int, Span] = {}
    for first, last in spans:
        for block in blocks_between(first, last):
            start, end = block_span(block)
            low, high = within.get(block, (end, start))
            within[block] = min(low, max(first, start)), max(high, min(last, end))
    return dict(sorted(within.items()))


def _merge_problems(merged: Sequence[Merged], entries: dict[str, Entry], overlap: str) -> list[Problem]:
    problems = []
    if example := min((result.overlap for result in merged if result.overlap), default=None):
        names = {entry.id: name for name, entry in entries.items()}
        count = sum(result.overlaps for result in merged)
        found = (
            f"{count:,} series-days are in more than one file, such as one on {date_of(example[0])} in "
            f"{' and '.join(names[delivery] for delivery in example[1][-2:])}"
        )
        fix = "They are added up." if overlap == "sum" else 'The latest file stands. To add them, set overlap = "sum".'
        problems.append(Problem(check="overlap", level="note", found=found, fix=fix, count=count))
    if count := sum(result.restated for result in merged):
        found = f"The demand of {count:,} series-days was corrected"
        problems.append(Problem(check="restated", level="note", found=found, count=count))
    return problems
