"""Reading new and changed deliveries into a draft of the next commit."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path
from statistics import median
from typing import cast

import numpy as np
import pandas as pd

from deepglo.tasks.disk import scratch_folder
from deepglo.tasks.ingest import drafting
from deepglo.tasks.ingest.admission import Admission
from deepglo.tasks.ingest.arrivals import Arrival, sort_out
from deepglo.tasks.ingest.attributes import (
    attribute_problems,
    take_in_links,
    take_in_new_items,
    unmatched_plan_rows,
    with_attributes,
)
from deepglo.tasks.ingest.plan import PlanIntake, take_in_overrides
from deepglo.tasks.ingest.reading import (
    TOTALS_FILE,
    Batch,
    Read,
    Reading,
    enter,
    first_day_to_read,
    in_batches,
    read_batch,
    too_many_series,
    totals_of,
)
from deepglo.tasks.ingest.stock import take_in_stock
from deepglo.tasks.progress import report_progress
from deepglo.tasks.project import Project
from deepglo.tasks.reports.wording import counted
from deepglo.tasks.sources import Kind, business_zone, covariate_kinds, read_attributes, sales_deliveries
from deepglo.tasks.store import SalesStore
from deepglo.tasks.store.cache import CACHE_FOLDER, fill, fill_links, fill_series, read_heirs, read_series, read_tallies
from deepglo.tasks.store.commit import ATTRIBUTES, LINKS, NEW_SERIES, Snapshot
from deepglo.tasks.store.grid import FIRST, SERIES, partitions_for, within
from deepglo.tasks.store.ledger import Ledger, Version
from deepglo.tasks.store.log import version_folder
from deepglo.tasks.validation.report import HELD_BACK, Problem
from deepglo.tasks.validation.rows import Screen
from deepglo.tasks.validation.suites import own_suite
from deepglo.tasks.validation.verdict import Candidate
from deepglo_core.data.calendar import Calendar
from deepglo_core.data.panel import Mapper, in_turn
from deepglo_core.data.source_profile import MAX_GUESSED_STORES, choose_store, store_candidates
from deepglo_core.errors import DataError

_open_drafts: dict[Path, ExitStack] = {}
"""A draft outlives the call that made it, but never its process."""


@dataclass(frozen=True)
class Staged(Candidate):
    """A commit that is written but not yet part of the store."""

    folder: Path
    changed: bool


def stage(
    project: Project,
    mapper: Mapper = in_turn,
    today: date | None = None,
    accept: Collection[str] = (),
    *,
    apart: Path | None = None,
    without: Collection[str | None] = (),
) -> Staged:
    """Prepare the next commit. Follow it with `commit` or `discard`.

    With `apart`, the whole source is read into that folder as if the store were empty, and the project is untouched.
    `without` names files to pass over.
    """
    today = today or datetime.now(business_zone(project.settings, project.root)).date()
    store = None if apart else SalesStore(project)
    head = store.snapshot() if store and store.head() else None
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder(apart or project.store / "drafts"))
        staged = _Staging(project, head, folder, (apart or project.cache) / CACHE_FOLDER, today, mapper).run(
            accept, without
        )
        _open_drafts[folder] = stack.pop_all()
    return staged


def discard(staged: Staged) -> None:
    """Remove what was staged. It does no harm after a commit, or twice."""
    _open_drafts.pop(staged.folder, ExitStack()).close()


class _Staging:
    def __init__(
        self, project: Project, head: Snapshot | None, folder: Path, cache: Path, today: date, mapper: Mapper
    ) -> None:
        self.project, self.settings, self.sales = project, project.settings, project.settings.sales
        self.head, self.folder, self.today, self.mapper = head, folder, today, mapper
        # A week may be labelled by a day that is still to come.
        latest = today + timedelta(6 * (self.sales.frequency == "week"))
        self.screen = Screen(self.settings, latest, own_suite(project, "rows"))
        rules, reading = drafting.rules_of(self.settings), drafting.reading_digest(self.settings, self.screen.own)
        self.draft = drafting.first_draft(
            project.store, cache, folder / "commit", rules, reading, head.commit if head else None
        )
        self.stored = self.ledger = Ledger.read(head) if head else Ledger()
        self.before = head if head and head.commit.rules.shape == rules.shape and head.commit.observed else None
        """The last commit, if it has sales of the same series."""
        self.reread = head is not None and head.commit.reading != reading
        self.problems: list[Problem] = []

    def run(self, accept: Collection[str], without: Collection[str | None]) -> Staged:
        if self.before:
            fill(self.before, self.mapper, self.stored)
        attributes, attributes_failed = self._attributes()
        report_progress("Reading the sales")
        new, files, present = self._read(attributes, without)
        report_progress("Storing the sales")
        self._choose_grid()
        admission = Admission(self.draft, self.ledger, self.stored, self.mapper, self.reread)
        changed_from = admission.run(self.before, new, present, accepted=HELD_BACK in accept)
        self.draft, self.ledger = admission.draft, admission.ledger
        self.problems += admission.problems
        series = fill_series(self.draft, self.mapper, self.before)
        calendar = Calendar(self.draft.commit.rules.country, self.draft.commit.rules.region)
        self.problems += attribute_problems(series, self.sales.keys, calendar)
        places = calendar.places(series).drop_duplicates()
        self.draft = self.draft.amended(places=tuple(sorted(places.itertuples(index=False, name=None))))
        if self.draft.commit.observed:
            self._look_ahead(series, attributes, attributes_failed=attributes_failed)
        self.problems += self._days_lost()
        head = self.head.commit if self.head else None
        commit = self.draft.commit.sealed(head)
        return Staged(
            snapshot=self.draft.amended(**dict(commit)),
            folder=self.folder,
            today=self.today,
            problems=tuple(self.problems),
            files=files,
            changed=self.ledger != self.stored
            or not head
            or commit != head.model_copy(update={"number": commit.number}),
            afresh=self.reread or self.before is None,
            changed_from=changed_from,
        )

    def _attributes(self) -> tuple[pd.DataFrame | None, bool]:
        """The attributes, and whether the stored ones must stand in for them."""
        stored = self.draft.table(ATTRIBUTES)
        try:
            attributes = read_attributes(self.settings, self.project.root)
        except DataError as error:
            if stored is None:
                raise
            fix = "The attributes stay as they were."
            self.problems.append(Problem(check="attributes", level="quarantine", found=str(error), fix=fix))
            return stored, True
        zone = self.settings.calendar.attribute_names.get("timezone")
        if zone and attributes is not None and stored is not None and zone in stored:
            on = [key for key in self.sales.keys if key in attributes and key in stored]
            was = attributes[on].merge(stored.drop_duplicates(on), how="left")[zone] if on else attributes[zone]
            # Rows with no zone were dropped, so a first zone matters only if some were.
            dropped = any(v.lost for v in self.stored.listed) or any(f.fault for f in self.stored.files.values())
            self.reread |= bool(((was != attributes[zone]) & (was.notna() | dropped)).any())
        self.draft = with_attributes(self.draft, attributes)
        return attributes, False

    def _read(
        self, attributes: pd.DataFrame | None, without: Collection[str | None]
    ) -> tuple[list[Version], dict[str, int | None], set[str]]:
        """Write the new versions. Also returns `Staged.files`, and the names that the source has."""
        deliveries = [d for d in sales_deliveries(self.settings, self.project.root) if d.name not in without]
        since = totals = None
        if self.sales.query:
            number, seen = self.ledger.next_number, self.ledger.files.get(deliveries[0].name)
            arrivals = [Arrival(deliveries[0], None, 0, number, (seen and seen.file) or number)]
            totals = totals_of(deliveries[0], self.sales)
            since = None if self.reread else first_day_to_read(self.draft, self.ledger, self.sales, totals)
        else:
            arrivals, self.ledger, problems = sort_out(deliveries, self.ledger, self.mapper, reread=self.reread)
            self.problems += problems
        kinds = covariate_kinds(
            [a.delivery for a in arrivals], self.settings, cast(dict[str, Kind], self.draft.commit.kinds)
        )
        self.draft = self.draft.amended(kinds=kinds)
        reading = Reading(self.draft, self.screen, attributes, since)
        batches = self.mapper(partial(read_batch, reading), in_batches(arrivals))
        reads = {number: read for batch in batches for number, read in batch.reads.items()}
        self.ledger, entered = enter(
            self.draft, self.ledger, arrivals, reads, self.today, self.mapper, is_query=bool(self.sales.query)
        )
        if totals and entered:
            totals.write(version_folder(self.draft, entered[0].number) / TOTALS_FILE)
        ignored = {a.delivery.name for a in arrivals if a.rereads and a.rereads.state != "counts"}
        problems = [*(problem for batch in batches for problem in batch.problems), *self._remarks(arrivals, reads)]
        self.problems += [problem for problem in problems if problem.file not in ignored]
        self._make_room(batches)
        files = {a.delivery.name: reads[a.number].last_sale for a in arrivals if a.delivery.name not in ignored}
        new = [version for version in entered if version.number == version.arrival]
        return new, files, {delivery.name for delivery in deliveries}

    def _remarks(self, arrivals: Sequence[Arrival], reads: dict[int, Read]) -> Iterator[Problem]:
        commit = self.draft.commit
        expected = set(commit.delivered) & set(commit.text) - set(commit.planned)
        for arrival in arrivals:
            read, name = reads[arrival.number], arrival.delivery.name
            found, fix = "earlier files had it, and this one does not", "It is filled in as a gap in the plan is."
            if read.fault:
                yield read.fault
            for column in sorted(expected - read.columns) if read.written.digests and not read.fault else ():
                yield Problem(check="schema", level="note", found=found, fix=fix, file=name, column=column)
        if count := sum(read.excluded for read in reads.values()):
            found = f"`exclude` leaves out {counted(count, 'line')}"
            yield Problem(check="excluded", level="note", found=found, count=count)

    def _make_room(self, batches: Sequence[Batch]) -> None:
        """Choose the partitions and the keys to count by, for the stored series and tonight's."""
        keys, before, commit = self.sales.keys, self.before, self.draft.commit
        stored = (
            read_series(before)
            if before
            else pd.DataFrame({SERIES: np.empty(0, np.int64), **{key: [] for key in keys}})
        )
        ids = pd.unique(np.concatenate([stored[SERIES], *(batch.ids for batch in batches)]))
        if len(ids) > (limit := self.settings.validation.max_series):
            raise too_many_series("The source", limit)
        values = {
            key: set(stored[key].unique()[: MAX_GUESSED_STORES + 1]).union(*(b.values[key] for b in batches))
            for key in keys
        }
        tallied = tuple(store_candidates({key: len(values[key]) for key in keys}, self.sales.store))
        covering = self.sales.store or (commit.covering if commit.covering in tallied else None)
        if not covering and before and any(version.version > 1 for version in self.ledger.listed):
            last = before.commit.observed[-1][1]
            covering = choose_store(read_tallies(before, max(before.commit.observed[0][0], last - 365), last + 1))
        partitions = partitions_for(len(ids), commit.partitions if before else None)
        self.draft = self.draft.amended(
            partitions=partitions, tallied=tallied, covering=covering if covering in tallied else None
        )

    def _choose_grid(self) -> None:
        spans = {span for version in self.ledger.listed if version.state == "counts" for span in version.days}
        days = set(within({first: (first, last) for first, last in sorted(spans)}.values()))
        grid = drafting.grid_of(self.sales, days, self.draft.commit.grid)
        if grid != self.draft.commit.grid:
            # The plan and the new items are kept by step.
            self.draft = self.draft.amended(grid=grid, plans=(), plan_digests={}).with_table(NEW_SERIES, None)
            self.before = None
        if days and median(Counter(map(grid.holding, days)).values()) > 2:
            found = 'The sales are daily, and [sales] has frequency = "week"'
            fix = "Remove it, or export one row a week."
            self.problems.append(Problem(check="frequency", level="refuse", found=found, fix=fix, value="daily"))

    def _look_ahead(self, series: pd.DataFrame, attributes: pd.DataFrame | None, *, attributes_failed: bool) -> None:
        """Take in the plan and the links, the new items that they name, and then the overrides and stock of all."""
        draft, of_plan = PlanIntake(self.project, self.draft, series, attributes).run(reread=self.reread)
        draft, of_links = take_in_links(self.project, draft, series)
        fill_links(draft, self.mapper)
        of_new_items: list[Problem] = []
        if not attributes_failed:
            draft, of_new_items = take_in_new_items(self.project, draft, series, attributes, self.today)
        known = series.drop(columns=[SERIES, FIRST])
        others = [draft.table(NEW_SERIES), read_heirs(draft) if LINKS in draft.commit.tables else None]
        known = pd.concat(
            [known, *(table.reindex(columns=known.columns, fill_value="") for table in others if table is not None)],
            ignore_index=True,
        )
        draft, of_overrides = take_in_overrides(self.project, draft, known)
        self.draft, of_stock = take_in_stock(self.project, draft, known)
        self.problems += [
            *of_plan,
            *of_links,
            *of_new_items,
            *unmatched_plan_rows(draft, known),
            *of_overrides,
            *of_stock,
        ]

    def _days_lost(self) -> Iterator[Problem]:
        """Starting again from the present files must not quietly cost the history that only the store has."""
        old, new = self.head.commit if self.head else None, self.draft.commit
        if old and old.rules.shape != new.rules.shape:
            dates = [old.grid.label(step) for step in within(old.observed)]
            if lost := [day for day in dates if not new.holds(new.grid.step_of(day))]:
                found = (
                    f"`keys` or `demand` has changed, so the store starts again, and the present files lack "
                    f"{len(lost):,} of its {old.grid.unit}s, from {lost[0]} to {lost[-1]}"
                )
                fix = "Restore those files or the old settings, or pass `--accept settings` to go on without them."
                yield Problem(check="settings", level="refuse", found=found, fix=fix, count=len(lost))
