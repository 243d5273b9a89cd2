"""A `History` over cells that are all in memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from deepglo_core.data.announced import WithNewItems
from deepglo_core.data.assemble import assemble
from deepglo_core.data.cells import Axis, Cells, Ints
from deepglo_core.data.meaning import Meaning, switches, work_out_meaning
from deepglo_core.data.mentions import plan_mentions
from deepglo_core.data.new_items import Announcements, NewItemPolicy
from deepglo_core.data.panel import Panel
from deepglo_core.data.plan import COMPLETE, levels
from deepglo_core.data.public_holidays import Calendar
from deepglo_core.data.tally import Tally
from deepglo_core.errors import DataError
from deepglo_core.settings import Roles


@dataclass(frozen=True)
class Frames:
    axis: Axis
    keys: tuple[str, ...]
    series: pd.DataFrame
    first: Ints
    cells: Cells
    attributes: pd.DataFrame | None
    plan: pd.DataFrame | None
    tallies: dict[str, Tally]
    roles: Roles
    store: str | None
    calendar: Calendar

    @property
    def planned(self) -> dict[str, bool]:
        if self.plan is None:
            return {}
        columns = [column for column in (*self.roles.known, *switches(self.roles)) if column in self.plan]
        columns = [column for column in columns if column in self.roles.known or column not in self.series]
        steady = levels(self.plan[self.plan[COMPLETE]], columns)
        return {column: column in steady for column in columns}

    def day_of(self, as_of: pd.Timestamp) -> int:
        if as_of < self.axis.origin:
            raise DataError(f"as_of is {as_of}, before the first sales on {self.axis.origin}.")
        return self.axis.day(as_of)


@dataclass(frozen=True)
class _Part:
    frames: Frames
    rows: Ints
    series: pd.DataFrame
    first: Ints

    def cells(self, start: int, stop: int, columns: Sequence[str]) -> Cells:
        return self.frames.cells.window(self.rows, start, stop, columns)

    def plan(self, start: int, stop: int) -> pd.DataFrame | None:
        return self.frames.plan


@dataclass(frozen=True)
class FrameHistory:
    frames: Frames
    day: int
    partitions: int
    new_items: NewItemPolicy | None
    """None announces nothing, not even what the plan names."""

    @property
    def as_of(self) -> pd.Timestamp:
        return self.frames.axis.date(self.day)

    @property
    def step(self) -> pd.Timedelta:
        return self.frames.axis.step

    @property
    def length(self) -> int:
        return self.day + 1

    @property
    def series_count(self) -> int:
        return len(self._rows) + len(self._new)

    def read(self, partition: int, back: int, ahead: int) -> Panel:
        frames, rows = self.frames, self._rows[self._rows % self.partitions == partition]
        part = _Part(frames, rows, frames.series.iloc[rows].reset_index(drop=True), frames.first[rows])
        meaning, new = self._meaning, self._new[partition :: self.partitions]
        delivered = WithNewItems.of(part, new, meaning, frames.tallies[meaning.store]) if len(new) else part
        return assemble(delivered, meaning, back, ahead).panel

    def until(self, as_of: pd.Timestamp) -> FrameHistory:
        day = self.frames.day_of(as_of)
        return self if day == self.day else replace(self, day=day, new_items=None)

    def established(self) -> FrameHistory:
        return replace(self, new_items=None)

    @cached_property
    def _new(self) -> pd.DataFrame:
        frames, plan, mentions = self.frames, self.frames.plan, None
        if self.new_items is None or (frames.attributes is None and plan is None):
            return frames.series[:0]
        if plan is not None:
            scopes = [column for column in frames.series.columns if column in plan and column not in frames.roles.known]
            mentions = plan_mentions(plan, frames.series.iloc[self._rows], scopes, frames.roles, {COMPLETE: "max"})
        announced = Announcements(frames.series, frames.first, self._meaning, frames.attributes, mentions)
        return announced.new_items(self.new_items).series

    @cached_property
    def _rows(self) -> Ints:
        return np.flatnonzero(self.frames.first <= self._meaning.started_by)

    @cached_property
    def _meaning(self) -> Meaning:
        frames = self.frames
        return work_out_meaning(
            frames.tallies,
            axis=frames.axis,
            first=0,
            as_of=self.day,
            keys=frames.keys,
            roles=frames.roles,
            store=frames.store,
            calendar=frames.calendar,
            series=int((frames.first <= self.day).sum()),
            planned=frames.planned,
        )
