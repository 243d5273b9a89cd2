"""Reading deliveries, screening their rows, and spilling them to disk in series order for the merge."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from deepglo.tasks.ingest.deliveries import Arrival
from deepglo.tasks.ingest.lines import store_days, sum_lines
from deepglo.tasks.ingest.reads import Read, count_lines
from deepglo.tasks.ingest.series import earliest, series_in, too_many_series
from deepglo.tasks.ingest.spill_files import SpillFile
from deepglo.tasks.sources import Kind, Rows, read_sales
from deepglo.tasks.sources.rows import DATE, MINUTE, ROW
from deepglo.tasks.store.cell_rows import DELIVERY, SHOWN, cell_schema, to_frame, to_table, with_blanks
from deepglo.tasks.store.grid import DAY, SERIES, day_of, days_of, series_ids
from deepglo.tasks.store.snapshot import TEXT, write_layer
from deepglo.tasks.validation.report import Problem
from deepglo.tasks.validation.rows import Screen
from deepglo_core.data.cells import Ints
from deepglo_core.errors import DataError

SPILL_ROWS = 2_000_000


@dataclass(frozen=True)
class Reading:
    """What every batch is read with."""

    screen: Screen
    kinds: Mapping[str, Kind]
    text: Mapping[str, bool]
    attributes: pd.DataFrame | None
    since: date | None
    store_keys: tuple[str, ...]
    folder: Path


@dataclass
class Spilled:
    reads: dict[int, Read]
    """By delivery id."""
    problems: list[Problem] = field(default_factory=list)
    files: list[SpillFile] = field(default_factory=list)
    series: Path | None = None
    covered: Path | None = None
    """The store-days that each changed delivery still covers."""


def spill(reading: Reading, arrivals: Sequence[Arrival]) -> Spilled:
    """A delivery that proves to be broken leaves nothing behind but its problems."""
    spilled = _Batch(reading, arrivals).run()
    broken = {delivery: read for delivery, read in spilled.reads.items() if read.fault}
    if any(read.rows for read in broken.values()):
        problems = spilled.problems
        spilled = _Batch(reading, [arrival for arrival in arrivals if arrival.entry.id not in broken]).run()
        spilled.reads |= broken
        spilled.problems = problems
    return spilled


class _Batch:
    def __init__(self, reading: Reading, arrivals: Sequence[Arrival]) -> None:
        self.reading, self.arrivals, self.settings = reading, arrivals, reading.screen.settings
        self.names = {arrival.entry.id: arrival.entry.name for arrival in arrivals}
        self.changed = [arrival.entry.id for arrival in arrivals if arrival.before]
        self.folder = reading.folder / str(min(self.names, default=""))
        self.keys = list(self.settings.sales.keys)
        self.stored = cell_schema(reading.text)
        own = [(ROW, pa.int64()), (DATE, pa.timestamp("s")), *((key, TEXT) for key in self.keys)]
        # Numbers are checked at the precision that they were written in.
        values = [(f.name, pa.float64() if f.type == pa.float32() else f.type) for f in self.stored]
        self.schema = pa.schema([*own, *(column for column in values if column[0] not in (SERIES, DAY, SHOWN))])
        self.spilled = Spilled({delivery: Read() for delivery in self.names})
        self.tables: list[pa.Table] = []
        self.unreadable: list[pd.DataFrame] = []
        self.series = pd.DataFrame()
        self.covered: list[Ints] = []

    def run(self) -> Spilled:
        for arrival in self.arrivals:
            try:
                self._read(arrival)
            except (DataError, PermissionError) as error:
                fault = Problem(check="schema", level="refuse", found=str(error), file=arrival.entry.name)
                self.spilled.reads[arrival.entry.id].fault = fault
        self._flush()
        max_bad_share = self.settings.validation.max_bad_share
        for delivery, read in self.spilled.reads.items():
            read.fault = read.fault or read.too_many_bad_rows(self.names[delivery], max_bad_share)
        if len(self.series):
            self.spilled.series = self.folder / "series.parquet"
            write_layer(self.spilled.series, pa.Table.from_pandas(self.series, preserve_index=False))
        if self.covered:
            self.spilled.covered = self.folder / "covered.parquet"
            write_layer(self.spilled.covered, pa.table({"covered": np.concatenate(self.covered)}))
        return self.spilled

    def _read(self, arrival: Arrival) -> None:
        reading, limit = self.reading, self.settings.validation.max_series
        for rows in read_sales(
            arrival.delivery, self.settings, reading.kinds, attributes=reading.attributes, since=reading.since
        ):
            self._add(arrival.entry.id, rows)
            if rows.left_out:
                fix = "To have them all read, save each as a file of its own."
                note = Problem(check="schema", level="note", found=rows.left_out, fix=fix, file=arrival.entry.name)
                self.spilled.problems.append(note)
            if sum(map(len, self.tables)) >= min(SPILL_ROWS, limit):
                self._flush()
            if len(self.series) > limit:
                raise too_many_series(arrival.entry.name, limit)

    def _add(self, delivery: int, rows: Rows) -> None:
        read, table = self.spilled.reads[delivery], rows.table.assign(**{DELIVERY: delivery})
        read.rows += len(table)
        read.columns |= set(table.columns) & set(self.reading.text)
        for column in (column for column in read.columns if self.reading.text[column]):
            table[column] = with_blanks(table[column])
        if MINUTE not in table:
            table[MINUTE] = np.float32(np.nan)
        self.tables.append(to_table(table, self.schema))
        self.unreadable.append(rows.unreadable.assign(**{DELIVERY: delivery}))

    def _flush(self) -> None:
        if not self.tables:
            return
        lines, unreadable = to_frame(self.tables, self.schema), pd.concat(self.unreadable, ignore_index=True)
        self.tables, self.unreadable = [], []
        screened = self.reading.screen(lines, unreadable, self.names)
        self.spilled.problems += screened.problems
        # A blank date is far below 0.
        lines[DAY] = days_of(lines[DATE]).clip(min=0).astype(np.int32)
        kept = ~screened.dropped
        if not self.settings.sales.known:
            kept &= lines[DAY].to_numpy() <= day_of(self.reading.screen.today)
        count_lines(self.spilled.reads, lines, self.keys, screened, kept)
        lines = lines if kept.all() else lines[kept]
        if lines.empty:
            return
        series, lines[SERIES] = series_in(lines, self.keys)
        self.series = earliest([self.series, series])
        if self.changed:
            again = lines[lines[DELIVERY].isin(self.changed)]
            self.covered.append(pd.unique(store_days(series_ids(again, self.reading.store_keys), again)))
        cells = sum_lines(lines[[column for column in self.stored.names if column != SHOWN]])
        path = self.folder / f"{len(self.spilled.files)}.arrow"
        self.spilled.files.append(SpillFile.write(path, to_table(cells.assign(**{SHOWN: True}), self.stored)))
