"""A bounded sample of a source whose separator and header are not yet known."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import median

import numpy as np
import pandas as pd
import pyarrow as pa

from deepglo.tasks.onboarding import names
from deepglo.tasks.onboarding.columns import Column, is_date, is_number, is_spelled_date
from deepglo.tasks.settings.sources import SourceSettings
from deepglo.tasks.sources.cells import Cells, Head, Header, as_text, tidy
from deepglo.tasks.sources.dates import DateStyle
from deepglo.tasks.sources.files import Delivery, open_unpacked
from deepglo.tasks.sources.formats import survey_cells
from deepglo.tasks.sources.header import fold, name_the_corner, sheets_like
from deepglo_core.errors import DataError

FILES = 40
CELLS = 10_000_000
ENCODING_BYTES = 32_000_000
_CELLS_JUDGED = 60


@dataclass(frozen=True)
class Sample:
    delivery: Delivery
    """The newest with rows. Its columns are the sample's."""
    encoding: str | None
    """None if no file is text."""
    header: Header
    rival_sheets: list[str]
    """The sheets with such a table, if there are several."""
    date_headers: list[str]
    """Empty unless dates are columns."""
    cells: Cells
    columns: dict[str, Column]
    """Without those headed by a date."""
    files: "pd.Categorical[str]"
    """The name of the file that each row of `cells` is from. The newest file's rows come first."""
    separator: str | None
    """None unless the files all have the same."""
    is_whole: bool


def take_sample(deliveries: list[Delivery], source: SourceSettings, named: Collection[str]) -> Sample:
    """`named` are columns that the user has named, which helps to tell the header from a title."""
    spread = _spread(deliveries)
    if not source.query and "encoding" not in source.model_fields_set:
        with open_unpacked(deliveries[-1]) as file:
            if file.read(2) in (BOM_UTF16_LE, BOM_UTF16_BE):
                source = source.model_copy(update={"encoding": "utf-16"})
    finders = [_HeaderFinder(delivery, {fold(name) for name in named}) for delivery in spread]
    runs = [(finder, cells) for finder in finders for cells in _excerpts(finder, source, CELLS // len(spread))]
    if not runs:
        raise DataError(f"{deliveries[-1].name} has no rows of sales. Point `deepglo init` at a file that has some.")
    first = runs[0][0]
    cells = _join([cells for _, cells in runs], list(first.header.columns))
    date_headers = [name for name in cells.columns if first.dates_as_columns and is_date(name)]
    dated = set(date_headers)
    columns = {name: Column(name, column) for name, column in cells.columns.items() if name not in dated}
    read = [finder.delivery.name for finder, _ in runs]
    files = pd.Categorical(read, list(dict.fromkeys(read))).repeat([len(run.rows) for _, run in runs])
    separators = {run.separator for _, run in runs} - {None}
    encoding = source.encoding if separators else None
    separator = separators.pop() if len(separators) == 1 else None
    is_whole = len(spread) == len(deliveries) and all(finder.is_whole for finder in finders)
    header, sheets = first.header, first.rival_sheets
    return Sample(first.delivery, encoding, header, sheets, date_headers, cells, columns, files, separator, is_whole)


def _spread(deliveries: list[Delivery]) -> list[Delivery]:
    return deliveries[::-1][:: -(-len(deliveries) // FILES)]


def is_plainly_latin(deliveries: list[Delivery]) -> bool:
    """Whether the Western and the Central European code page read them alike, as they do German."""
    start = b""
    for delivery in (spread := _spread(deliveries)):
        with open_unpacked(delivery) as file:
            start += file.read(ENCODING_BYTES // len(spread))
    is_dos = re.search(rb"[A-Za-z][\x81-\x91\x93-\x95\x98-\x9f][a-z]", start)  # Its accents are punctuation in both.
    return not is_dos and start.decode("cp1252", "replace") == start.decode("cp1250", "replace")


def _excerpts(finder: "_HeaderFinder", source: SourceSettings, budget: int) -> Iterator[Cells]:
    """All of a file that fits. Else its start and a little of each later run, since it may be sorted by store."""
    runs, first_runs, size = survey_cells(finder.delivery, source, finder), [], 0
    for cells in runs:
        first_runs.append(cells)
        left = max(1_000, budget // len(cells.columns))
        if (size := size + len(cells.rows)) > left:
            finder.is_whole, size = False, left
            break
    for index, cells in enumerate(chain(first_runs, runs)):
        kept = np.flatnonzero(~np.isin(cells.rows, list(cells.ragged)))
        if len(kept := kept if finder.is_whole else kept[: size // (100 if index else 4)]):
            columns = {name: column.take(kept) for name, column in cells.columns.items()}
            typed = {name: mask[kept] for name, mask in cells.typed.items()}
            yield Cells(cells.rows[kept], columns, separator=cells.separator, typed=typed, uncomputed=cells.uncomputed)
        if (left := left - len(kept)) <= 0:
            return


def _join(runs: list[Cells], wanted: list[str]) -> Cells:
    def column(name: str) -> pa.Array:
        found = [by_name.get(fold(name)) for by_name in folded]
        kinds = {part.type for part in found if part is not None}
        kind = kinds.pop() if len(kinds) == 1 else None
        parts = [
            pa.nulls(len(run.rows), kind or pa.string()) if part is None else part if kind else as_text(part)
            for run, part in zip(runs, found, strict=True)
        ]
        return pa.concat_arrays(parts)

    folded = [{fold(name): column for name, column in reversed(run.columns.items())} for run in runs]
    rows = np.concatenate([run.rows for run in runs])
    masks = [{fold(name): mask for name, mask in run.typed.items()} for run in runs]
    untyped = [np.zeros(len(run.rows), bool) for run in runs]
    typed = {
        name: np.concatenate([of.get(fold(name), none) for of, none in zip(masks, untyped, strict=True)])
        for name in wanted
        if any(fold(name) in of for of in masks)
    }
    columns = {name: column(name) for name in wanted}
    return Cells(rows, columns, separator=runs[0].separator, typed=typed, uncomputed=runs[0].uncomputed)


class _HeaderFinder:
    """Takes the row that looks most like column names, under any separator and on any sheet."""

    header: Header
    dates_as_columns: bool
    rival_sheets: list[str]
    is_whole = True

    def __init__(self, delivery: Delivery, named: set[str]) -> None:
        self.delivery = delivery
        self.named = named

    def __call__(self, heads: Sequence[Head]) -> Header:
        scored = [(self._score(head.rows[row:]), head, row) for head in heads for row in range(len(head.rows))]
        (self.dates_as_columns, score), head, row = max(scored, key=lambda candidate: candidate[0])
        if score < 1.5:
            raise DataError(
                f"{self.delivery.name} has no row of column names near its top. Add one, such as: date,store,item,units"
            )
        cells = [tidy(cell) for cell in name_the_corner(head.rows[row])]
        alike = sheets_like(head, row, heads)
        self.rival_sheets = [str(head.sheet), *alike] if alike else []
        positions = {name: position for position, name in reversed(list(enumerate(cells))) if name}
        self.header = Header(head, row, dict(reversed(positions.items())))
        return self.header

    def _score(self, rows: list[list[str]]) -> tuple[bool, float]:
        cells = [tidy(cell) for cell in rows[0][:_CELLS_JUDGED]]
        below = [row for row in rows[1:] if any(map(str.strip, row))]
        filled = set(cells) - {""}
        dates = _date_positions(cells)
        beneath = [row[position] for row in below[:5] for position in dates if position < len(row)]
        dates_as_columns = len(dates) > 1 and sum(map(is_number, beneath)) > len(beneath) * 0.7
        if dates and not dates_as_columns:
            return False, 0.0
        size = sum(0.9 if is_number(cell) else 1.0 for cell in filled)
        # Commas in a description can split one line of a file that has another separator.
        size = min(size, median(map(len, below))) if below else size
        if size < 1.5:
            return False, 0.0
        familiar = sum(10 if fold(cell) in self.named else names.is_familiar(cell) for cell in filled)
        return dates_as_columns and len(dates) * 2 >= size - 4, size + familiar


def _date_positions(cells: list[str]) -> list[int]:
    spelled = [position for position, cell in enumerate(cells) if is_spelled_date(cell)]
    days = {position: day for position, cell in enumerate(cells) if not np.isnat(day := DateStyle().parse(cell))}
    # Numbers such as 45301 are taken for dates only if they count off days or weeks.
    steps = set(np.abs(np.diff(np.array(list(days.values()), dtype="datetime64[D]")).astype(int)))
    return spelled or (list(days) if len(days) > 2 and steps <= {1, 2, 3, 7} else [])
