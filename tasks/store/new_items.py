"""The store as a `History` that also holds the series that are announced and have not sold."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from deepglo.tasks.store.grid import SERIES, blocks_between, in_partition
from deepglo.tasks.store.history import StoredHistory
from deepglo.tasks.store.partition import FIRST
from deepglo.tasks.store.tallies import read_tally
from deepglo_core.data.announced import WithNewItems
from deepglo_core.data.assemble import Assembled, assemble
from deepglo_core.data.meaning import ANNOUNCED_DAYS
from deepglo_core.data.store_days import YEAR_OF_HOLIDAYS
from deepglo_core.data.tally import Tally

NEW_TABLE, SEEN_TABLE = "new_series", "unsold_entries"


@dataclass(frozen=True)
class AnnouncingHistory(StoredHistory):
    """`until` an earlier date leaves the new series out: tonight's announcements were not known then."""

    opening: Tally | None = None

    @classmethod
    def around(cls, history: StoredHistory) -> StoredHistory:
        snapshot, meaning = history.snapshot, history.meaning
        if not snapshot.commit.new_series:
            return history
        blocks = blocks_between(meaning.as_of - YEAR_OF_HOLIDAYS, meaning.as_of + ANNOUNCED_DAYS)
        return cls(snapshot, meaning, read_tally(snapshot, meaning.store, blocks) if meaning.roles.open else None)

    def established(self) -> StoredHistory:
        return StoredHistory(self.snapshot, self.meaning)

    @property
    def series_count(self) -> int:
        new = self.snapshot.commit.new_series
        return super().series_count + sum(count for first, count in new.items() if first > self.meaning.started_by)

    def assemble(self, partition: int, back: int, ahead: int) -> Assembled:
        return assemble(self.delivered(partition), self.meaning, back, ahead)

    def last_observed(self, partition: int) -> NDArray[np.datetime64]:
        part = self.delivered(partition)
        last = np.full(len(part.series), np.datetime64("NaT", "D"))
        last[part.old] = self.established().last_observed(partition)
        return last

    def delivered(self, partition: int) -> WithNewItems:
        where = in_partition(partition, self.partitions) & (pc.field(FIRST) > self.meaning.started_by)
        new: pd.DataFrame | None = self.snapshot.latest(NEW_TABLE, SERIES, where)
        assert new is not None
        return WithNewItems.of(self._open(partition), new, self.meaning, self.opening)
