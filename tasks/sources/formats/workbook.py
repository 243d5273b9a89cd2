"""Excel workbooks. Cells become text, since one column may mix numbers, dates and words."""

import io
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from deepglo.tasks.settings.messages import nearest
from deepglo.tasks.settings.sources import SourceSettings
from deepglo.tasks.sources import limits
from deepglo.tasks.sources.cells import Cells, FindHeader, Head, Header
from deepglo.tasks.sources.files import damaged, open_unpacked
from deepglo.tasks.sources.formats.workbook_size import check_size
from deepglo.tasks.sources.formats.workbook_styles import percent_signs
from deepglo.tasks.sources.rows import Delivery
from deepglo.tasks.sources.sheets import sheets_like
from deepglo.tasks.sources.text import spell_number
from deepglo_core.errors import DataError

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_CELLS_PER_CHUNK = 1_000_000


def read(delivery: Delivery, source: SourceSettings, find_header: FindHeader) -> Iterator[Cells]:
    if not delivery.location.lower().partition("?")[0].endswith((".xlsx", ".xlsm")):
        raise DataError(f"{delivery.name} is in a spreadsheet format that is not read. Save it as .xlsx or .csv.")
    with open_unpacked(delivery) as file:
        contents = io.BytesIO(file.read(limits.MAX_WORKBOOK_BYTES + 1))
        if not contents.getbuffer().nbytes:
            return
        check_size(delivery.name, contents)
    contents.seek(0)
    try:
        book = CalamineWorkbook.from_filelike(contents)
        wanted = _sheets_to_read(delivery.name, book, source.sheet)
        heads, sheet = [], None
        for name in (one.name for one in book.sheets_metadata if one.typ == SheetTypeEnum.WorkSheet):
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            top = islice(_rows(sheet), limits.HEADER_WITHIN_ROWS)
            heads.append(Head([list(map(_spell, row)) for _, row in top], sheet=name))
        if not (candidates := [head for head in heads if head.rows and head.sheet in wanted]):
            return
        header = find_header(candidates)
        if sheet is None or sheet.name != header.head.sheet:
            sheet = book.get_sheet_by_name(str(header.head.sheet), load_merged_cells=False)
    except CalamineError as error:
        raise damaged(delivery, error) from None
    alike = ", ".join(sheets_like(header.head, header.row, heads))
    left_out = f"only the sheet {sheet.name} is read, and such a table is also on: {alike}" if alike else None
    rows = islice(_rows(sheet), header.row + 1, None)
    while run := list(islice(rows, limits.rows_per_chunk(sheet.width, _CELLS_PER_CHUNK))):
        columns, typed = {}, {}
        for name, position in header.columns.items():
            cells = [row[position] for _, row in run]
            columns[name] = pa.array(map(_spell, cells), pa.string())
            typed[name] = np.array([isinstance(cell, float) for cell in cells])
        numbers = np.array([number for number, _ in run], dtype=np.int64)
        as_shown = partial(_as_shown, delivery, contents, sheet, header, run)
        yield Cells(numbers, columns, typed=typed, left_out=left_out, as_shown=as_shown)
        left_out = None


def _as_shown(
    delivery: Delivery,
    contents: io.BytesIO,
    sheet: CalamineSheet,
    header: Header,
    run: Sequence[tuple[int, Sequence[object]]],
    name: str,
) -> pa.Array:
    position, (_, first_column) = header.columns[name], sheet.start or (0, 0)
    try:
        signs = percent_signs(contents, sheet.name, first_column + position + 1, [number for number, _ in run])
    except Exception as error:  # The library has no error of its own for styles that it cannot read.
        raise damaged(delivery, error) from None
    cells = (row[position] for _, row in run)
    shown = [
        f"{sign * (cell >= 0)}{spell_number(round(100 * cell, 10))}%"
        if sign is not None and isinstance(cell, float)
        else _spell(cell)
        for cell, sign in zip(cells, signs, strict=True)
    ]
    return pa.array(shown, pa.string())


def _sheets_to_read(name: str, book: CalamineWorkbook, chosen: str | None) -> list[str]:
    if chosen is None:
        return [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    if chosen not in book.sheet_names:
        raise DataError(f'{name} has no sheet "{chosen}".{nearest(chosen, book.sheet_names)} Correct `sheet`.')
    return [chosen]


def _rows(sheet: CalamineSheet) -> Iterator[tuple[int, Sequence[object]]]:
    """The rows that hold anything, with their numbers."""
    if sheet.start is not None:
        rows: Iterator[Sequence[object]] = sheet.iter_rows(preserve_errors=True)
        for number, row in enumerate(rows, 1):
            if any(cell != "" for cell in row):
                yield number, row


def _spell(cell: object) -> str:
    if isinstance(cell, float):
        return spell_number(cell)
    if isinstance(cell, timedelta):
        return str(cell).partition(".")[0]
    return cell.value if isinstance(cell, CellError) else str(cell)
