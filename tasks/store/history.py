"""The store as a `History`: one commit, read as of one date."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepglo.tasks.store.grid import AXIS, BLOCK_DAYS, date_of, day_of
from deepglo.tasks.store.holds import Holds, find_holds
from deepglo.tasks.store.partition import Partition
from deepglo.tasks.store.snapshot import Snapshot
from deepglo.tasks.store.tallies import read_tallies, read_tally, sales_days
from deepglo_core.data.assemble import Assembled, assemble
from deepglo_core.data.cells import DEMAND
from deepglo_core.data.meaning import Meaning, work_out_meaning
from deepglo_core.data.panel import Panel
from deepglo_core.data.public_holidays import Calendar
from deepglo_core.data.tally import WHOLE_SOURCE, Tally
from deepglo_core.errors import DataError


@dataclass(frozen=True)
class Arrivals:
    """What arrived through `as_of`, and what is made of it."""

    meaning: Meaning
    stores: Tally
    holds: Holds

    @classmethod
    def of(cls, snapshot: Snapshot, as_of: date) -> Arrivals:
        commit, rules, day = snapshot.commit, snapshot.commit.rules, day_of(as_of)
        whole = read_tally(snapshot, WHOLE_SOURCE)
        days = sales_days(whole, day)
        if not days:
            begin = f" They begin on {date_of(commit.observed[0][0])}." if commit.observed else ""
            raise DataError(f"There are no sales on or before {as_of}.{begin}")
        first = days[0]
        tallies = read_tallies(snapshot, first, day) | {WHOLE_SOURCE: whole}
        calendar = Calendar(rules.country, rules.region)
        meaning = work_out_meaning(
            tallies,
            axis=AXIS,
            first=first,
            as_of=day,
            keys=rules.keys,
            roles=rules.roles,
            store=rules.store,
            calendar=calendar,
            series=sum(count for start, count in commit.starts.items() if start <= day),
            planned=commit.planned,
        )
        stores = tallies[meaning.store].between(first, day + 1)
        places = pd.DataFrame(list(commit.places), columns=["country", "region"])
        holidays = calendar.holidays(places, AXIS.dates(first, day + 2)).codes.any(axis=0)
        real = [day_of(given.as_of) for given in commit.accepted if given.check in ("volume", "units", "cut_off")]
        accepted = [at - first for at in real if first <= at <= day]
        holds = find_holds(stores, whole.between(first, day + 1), np.asarray(holidays), accepted)
        lost = tuple(span for spans in commit.lost.values() for span in spans)
        held = np.pad(holds.held, ((0, 1), (0, 0)))
        return cls(replace(meaning, held=held, lost=lost, outlier_ratio=rules.outlier_ratio), stores, holds)


@dataclass(frozen=True)
class StoredHistory:
    snapshot: Snapshot
    meaning: Meaning

    @classmethod
    def of(cls, snapshot: Snapshot, as_of: date) -> StoredHistory:
        return cls(snapshot, Arrivals.of(snapshot, as_of).meaning)

    @property
    def commit(self) -> int:
        return self.snapshot.commit.number

    @property
    def as_of(self) -> pd.Timestamp:
        return AXIS.date(self.meaning.as_of)

    @property
    def step(self) -> pd.Timedelta:
        return AXIS.step

    @property
    def length(self) -> int:
        return self.meaning.as_of - self.meaning.first + 1

    @property
    def series_count(self) -> int:
        return sum(count for start, count in self.snapshot.commit.starts.items() if start <= self.meaning.started_by)

    @property
    def partitions(self) -> int:
        return self.snapshot.commit.partitions

    def read(self, partition: int, back: int, ahead: int) -> Panel:
        return self.assemble(partition, back, ahead).panel

    def assemble(self, partition: int, back: int, ahead: int) -> Assembled:
        return assemble(self._open(partition), self.meaning, back, ahead)

    def until(self, as_of: pd.Timestamp) -> StoredHistory:
        return self if as_of == self.as_of else StoredHistory.of(self.snapshot, as_of)

    def last_observed(self, partition: int) -> NDArray[np.datetime64]:
        """For each series that `read` gives, the last date whose sales arrived, a zero included. NaT if none has."""
        part, meaning = self._open(partition), self.meaning
        last = np.full(len(part.ids), np.datetime64("NaT", "D"))
        arrived = meaning.reported & ~meaning.held
        stores = meaning.stores_of(part.series)
        stop, width = meaning.as_of + 1, BLOCK_DAYS
        while stop > meaning.first and (np.isnat(last) & (part.first < stop)).any():
            start = max(stop - width, meaning.first)
            known = ~np.isnan(part.cells(start, stop, [DEMAND]).values[DEMAND])
            known &= arrived[stores, start - meaning.first : stop - meaning.first]
            known &= np.arange(start, stop) >= part.first[:, None]
            found = np.isnat(last) & known.any(axis=1)
            last[found] = (stop - 1 - known[found, ::-1].argmax(axis=1)).astype("datetime64[D]")
            stop, width = start, 2 * width
        return last

    def _open(self, partition: int) -> Partition:
        return Partition.open(self.snapshot, partition, self.meaning.started_by)


def default_as_of(snapshot: Snapshot, today: date) -> date | None:
    """The last day with a demand, no later than yesterday, unless its timestamps show it to be cut off."""
    whole = read_tally(snapshot, WHOLE_SOURCE)
    days = sales_days(whole, day_of(today) - 1)
    if len(days) > 1 and whole["minute"][0, days[-1] - whole.start]:
        arrivals = Arrivals.of(snapshot, date_of(days[-1]))
        rows = arrivals.stores["observed"][:, -1]
        if 2 * np.count_nonzero(arrivals.holds.cut_off[:, -1]) > np.count_nonzero(rows):
            days.pop()
    return date_of(days[-1]) if days else None
