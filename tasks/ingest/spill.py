"""Reading deliveries, screening their rows, and spilling them to disk in series order for the merge."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from deepglo.tasks.errors import Refused
from deepglo.tasks.ingest.deliveries import Arrival
from deepglo.tasks.ingest.lines import sum_lines
from deepglo.tasks.ingest.spill_files import SpillFile
from deepglo.tasks.sources import Kind, Rows, read_sales
from deepglo.tasks.sources.rows import DATE, DEMAND, MINUTE, ROW
from deepglo.tasks.store.cell_rows import DELIVERY, SHOWN, cell_schema, to_frame, to_table
from deepglo.tasks.store.grid import DAY, SERIES, Span, day_of, days_of, series_ids, spans_of
from deepglo.tasks.store.holds import EARLY_MINUTES
from deepglo.tasks.store.partition import FIRST
from deepglo.tasks.store.snapshot import TEXT, write_layer
from deepglo.tasks.validation.report import Problem
from deepglo.tasks.validation.rows import Screen
from deepglo_core.data.cells import Ints
from deepglo_core.errors import DataError

SPILL_ROWS = 2_000_000
FEW_ROWS = 3
"""So many bad rows never set a file aside, unless they are all that it has."""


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
class Read:
    """What one delivery turned out to hold."""

    rows: int = 0
    bad: int = 0
    days: dict[int, float] = field(default_factory=dict)
    """The days that it has rows for, each with the minute of its earliest, or NaN."""
    last_sale: int | None = None
    lost: set[int] = field(default_factory=set)
    has_undated: bool = False
    columns: set[str] = field(default_factory=set)
    fault: Problem | None = None

    @property
    def span(self) -> Span | None:
        return (min(self.days), max(self.days)) if self.days else None

    @property
    def starts_midday(self) -> bool:
        """Whether its first day begins hours after its days usually do."""
        first, *others = (self.days[day] for day in sorted(self.days))
        return bool(others) and first > float(np.median(others)) + EARLY_MINUTES

    @property
    def lost_spans(self) -> tuple[Span, ...]:
        return (self.span,) if self.has_undated and self.span else tuple(spans_of(self.lost))


@dataclass
class Spilled:
    reads: dict[int, Read]
    """By delivery id."""
    problems: list[Problem] = field(default_factory=list)
    files: list[SpillFile] = field(default_factory=list)
    series: Path | None = None
    covered: Path | None = None
    """The store-days that each changed delivery still covers."""


def store_days(stores: Ints, rows: pd.DataFrame) -> Ints:
    """A number for each row's delivery, store and day."""
    return np.asarray(stores ^ (rows[DELIVERY].to_numpy(np.int64) << 20 | rows[DAY].to_numpy(np.int64)))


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
        for delivery, read in self.spilled.reads.items():
            read.fault = read.fault or self._too_many_bad_rows(self.names[delivery], read)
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
            labels = table[column]
            table[column] = labels.cat.add_categories(list({""} - set(labels.cat.categories))).fillna("")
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
        self._take_note(lines, screened.bad, screened.dropped, kept)
        lines = lines if kept.all() else lines[kept]
        if lines.empty:
            return
        lines[SERIES] = self._add_series(lines)
        if self.changed:
            again = lines[lines[DELIVERY].isin(self.changed)]
            self.covered.append(pd.unique(store_days(series_ids(again, self.reading.store_keys), again)))
        cells = sum_lines(lines[[column for column in self.stored.names if column != SHOWN]])
        path = self.folder / f"{len(self.spilled.files)}.arrow"
        self.spilled.files.append(SpillFile.write(path, to_table(cells.assign(**{SHOWN: True}), self.stored)))

    def _take_note(self, lines: pd.DataFrame, bad: np.ndarray, dropped: np.ndarray, kept: np.ndarray) -> None:
        deliveries, days, minutes = (lines[column].to_numpy() for column in (DELIVERY, DAY, MINUTE))
        keyless = dropped.copy()
        if dropped.any():
            keyless &= lines[DATE].notna().to_numpy() & (lines[self.keys] == "").any(axis=1).to_numpy()
        sold, timed = kept & lines[DEMAND].notna().to_numpy(), kept & ~np.isnan(minutes)
        starts = np.flatnonzero(np.append(len(lines) > 0, deliveries[1:] != deliveries[:-1]))
        for start, stop in zip(starts, np.append(starts, len(lines))[1:], strict=True):
            read, own = self.spilled.reads[deliveries[start]], slice(start, stop)
            read.bad += int(bad[own].sum())
            opening = pd.Series(minutes[own][timed[own]]).groupby(days[own][timed[own]]).min().to_dict()
            for day in np.sort(pd.unique(days[own][kept[own]])).tolist():
                read.days[day] = float(np.fmin(opening.get(day, np.nan), read.days.get(day, np.nan)))
            read.lost.update(days[own][keyless[own]].tolist())
            read.has_undated |= bool((dropped[own] & ~keyless[own]).any())
            read.last_sale = int(days[own][sold[own]].max(initial=read.last_sale or 0)) or None

    def _add_series(self, lines: pd.DataFrame) -> Ints:
        """Note the lines' series, and return each line's id. Each series' keys are hashed once."""
        numbers = np.zeros(len(lines), np.int64)
        for key in self.keys:
            labels = lines[key].cat
            # Numbered afresh, they stay small however many keys there are.
            numbers, distinct = pd.factorize(numbers * len(labels.categories) + labels.codes.to_numpy())
        examples, first = np.empty(len(distinct), np.int64), np.full(len(distinct), np.iinfo(np.int32).max, np.int32)
        examples[numbers] = np.arange(len(lines))
        np.minimum.at(first, numbers, lines[DAY].to_numpy())
        series = lines[self.keys].take(examples)
        ids = series_ids(series, self.keys)
        series.insert(0, SERIES, ids)
        self.series = earliest([self.series, series.assign(**{FIRST: first})])
        return ids[numbers]

    def _too_many_bad_rows(self, name: str, read: Read) -> Problem | None:
        allowed = min(max(FEW_ROWS, self.settings.validation.max_bad_share * read.rows), read.rows - 1)
        if not read.bad or read.bad <= allowed:
            return None
        found = f"{read.bad:,} of its {read.rows:,} rows are bad, so none of it is taken in"
        fix = "Correct the file or the settings that it is read with, or pass `--accept bad_rows` to go on without it."
        return Problem(check="bad_rows", level="refuse", found=found, fix=fix, file=name, count=read.bad)


def earliest(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Each series once, with its earliest first day and its keys as plain text. No table has a series twice."""
    series, *others = (table for table in tables if len(table))
    series = _as_text(series)
    for table in others:
        rows = pd.Index(series[SERIES]).get_indexer(pd.Index(table[SERIES]))
        first = series[FIRST].to_numpy(copy=True)
        np.minimum.at(first, rows[rows >= 0], table[FIRST].to_numpy()[rows >= 0])
        series = pd.concat([series.assign(**{FIRST: first}), _as_text(table[rows < 0])])
    return series.reset_index(drop=True)


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    return table.astype(dict.fromkeys(table.select_dtypes("category"), "str"))


def too_many_series(subject: str, limit: int) -> Refused:
    return Refused(
        f"{subject} takes the number of series past the limit of {limit:,}. Check that `keys` names no receipt or "
        "line number, or raise [validation] max_series."
    )
