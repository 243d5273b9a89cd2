"""Reading new and changed deliveries into a draft of the next commit."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import cast

import pandas as pd

from deepglo.tasks.disk.atomic import remove
from deepglo.tasks.ingest.deliveries import Arrival, in_batches, read_entries, sort_out, write_entries
from deepglo.tasks.ingest.drafts import close_draft, open_draft
from deepglo.tasks.ingest.entries import take_note
from deepglo.tasks.ingest.merge import Merged
from deepglo.tasks.ingest.new_items import NewItemIntake
from deepglo.tasks.ingest.overrides import take_in_overrides
from deepglo.tasks.ingest.plan import PlanIntake
from deepglo.tasks.ingest.series import describe, gather_series, too_many_series, unknown_places, write_series
from deepglo.tasks.ingest.settings_change import days_lost, files_lost, starting_point, store_days_lost
from deepglo.tasks.ingest.spill import Reading, Spilled, spill
from deepglo.tasks.ingest.staged import FileRead, Staged
from deepglo.tasks.ingest.storing import Storing
from deepglo.tasks.progress import report_progress
from deepglo.tasks.project import Project
from deepglo.tasks.sources import Kind, business_zone, covariate_kinds, read_attributes, sales_deliveries
from deepglo.tasks.store import SalesStore
from deepglo.tasks.store.grid import SERIES, date_of
from deepglo.tasks.store.partition import SERIES_TABLE
from deepglo.tasks.store.snapshot import Snapshot
from deepglo.tasks.store.tallies import read_tallies
from deepglo.tasks.validation.report import Problem
from deepglo.tasks.validation.rows import Screen
from deepglo.tasks.validation.suites import own_suite
from deepglo_core.data.history import Mapper, in_turn
from deepglo_core.data.public_holidays import Calendar
from deepglo_core.data.stores import choose_store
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
        self.last_commit, self.head = head, None if afresh else head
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
        attributes, attributes_failed = self._attributes()
        report_progress("Reading the sales")
        reading = self._reading(arrivals, attributes)
        spills = self.mapper(partial(spill, reading), in_batches(arrivals))
        reads = {delivery: read for spilled in spills for delivery, read in spilled.reads.items()}
        self.problems += [problem for spilled in spills for problem in spilled.problems]
        entries = stored_entries | skipped
        for arrival in arrivals:
            noted = take_note(self.before.commit, self.draft, arrival, reads[arrival.entry.id])
            self.draft, entries[arrival.entry.name], problems = noted
            self.problems += problems
        files = tuple(FileRead(a.entry.name, a.entry.order, reads[a.entry.id].last_sale) for a in arrivals)

        series = self._series(spills, attributes, attributes_failed=attributes_failed)
        merged: list[Merged] = []
        if series is not None:
            report_progress("Storing the sales")
            sales = self.settings.sales
            storing = Storing(sales, self.before, arrivals, spills, entries, reading.store_keys, self.mapper)
            self.draft, merged, problems = storing.run(self.draft, series)
            self.problems += problems
            if self.draft.commit.observed:
                self._look_ahead(series, reading, attributes_failed=attributes_failed)
        remove(reading.folder)
        self.draft = write_entries(self.draft, stored_entries, entries)
        head = self.head
        if head is None or not self.draft.commit.reads_as(head.commit):
            self.draft = self.draft.amended(contents=self.draft.commit.number)
        commit = self.draft.commit
        if head and not self.before.commit.layers:
            self.problems += days_lost(head.commit, commit)
        if head:
            self.problems += store_days_lost(head, self.draft)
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

    def _series(
        self, spills: Sequence[Spilled], attributes: pd.DataFrame | None, *, attributes_failed: bool
    ) -> pd.DataFrame | None:
        stored = self.before.latest(SERIES_TABLE, SERIES)
        series = gather_series(stored, [spilled.series for spilled in spills if spilled.series])
        if series is None:
            return None
        if len(series) > (limit := self.settings.validation.max_series):
            raise too_many_series("The source", limit)
        if not attributes_failed:
            series, problems = describe(series, attributes, self.settings.sales.keys)
            self.problems += problems
        self.problems += unknown_places(series, Calendar(self.settings.calendar.country, self.settings.calendar.region))
        self.draft = write_series(self.draft, stored, series)
        return series

    def _look_ahead(self, series: pd.DataFrame, reading: Reading, *, attributes_failed: bool) -> None:
        """Take in the plan, then the new items that it and the attributes name, then the overrides of them all."""
        plan = PlanIntake(self.project, self.draft, series, reading.attributes, reading.kinds)
        draft, of_plan = plan.run(reread=self.reread)
        policy = self.settings.attributes.new_items if self.settings.attributes else "none"
        new_items = NewItemIntake(self.last_commit, series, reading.attributes, attributes_failed, policy)
        draft, all_series, of_new_items = new_items.run(draft, self.today)
        self.draft, of_overrides = take_in_overrides(self.project, draft, all_series)
        self.problems += [*of_plan, *of_new_items, *of_overrides]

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
