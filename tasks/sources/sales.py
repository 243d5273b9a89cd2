"""Sales in any layout, as one row for each line, series and date, without totals and the lines that are excluded."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from deepglo.tasks.settings import Settings
from deepglo.tasks.settings.sources import SalesSettings
from deepglo.tasks.sources.cells import BLANKS, Cells, Head, Header, NumberStyle, as_text, distinct, is_text, read_text
from deepglo.tasks.sources.dates import (
    FIRST_DAY,
    LAST_DAY,
    NAMED_MONTH,
    NO_DATE,
    DateStyle,
    Moments,
    business_times,
    join_date_and_time,
    read_stamps,
)
from deepglo.tasks.sources.files import Delivery
from deepglo.tasks.sources.formats import read_cells
from deepglo.tasks.sources.header import WantedColumns, fold
from deepglo.tasks.sources.rows import DATE, DEMAND, MINUTE, ROW, Kind, Mask, RowReader, Rows
from deepglo_core.errors import DataError

# No zone is further than this from the one that a database compares dates in.
_ZONE_MARGIN = timedelta(days=2)
_MEANT_AS_DATE = re.compile(rf"\d+([./-])\w+\1\d+.*|{NAMED_MONTH.pattern}")

_WORD = (
    r"(?:(?:grand|sub)[ -]?)?(?:totals?|totale|totaal|totalt|totaux)(?: général| general)?|sum|summe|suma|somme"
    r"|(?:gesamt|zwischen|end)(?:summe|ergebnis)|gesamt|insgesamt|ergebnis|razem|итого|всего|合计|总计|合計"
)
TOTAL = re.compile(rf"(?:{_WORD}) ?:?", re.IGNORECASE)
_DIGIT = re.compile(r"\d")
_MENTIONS_TOTAL = re.compile(rf"\b(?:{_WORD})\b", re.IGNORECASE)


def read_sales(
    delivery: Delivery,
    settings: Settings,
    kinds: Mapping[str, Kind] | None = None,
    *,
    attributes: pd.DataFrame | None = None,
    since: date | None = None,
) -> Iterator[Rows]:
    """A delivery's sales, in bounded runs.

    `kinds` says which covariates are text. `attributes` is needed where the time zone is one of them.
    `since` is the first business day wanted from a query, and does not apply to files.
    """
    sales = settings.sales
    wanted = wanted_columns(delivery, sales)
    if sales.query and since and not sales.dates_as_columns:
        from deepglo.tasks.sources.formats import database

        runs = database.read(delivery, sales, wanted, (sales.date, since - _ZONE_MARGIN))
    else:
        runs = read_cells(delivery, sales, wanted)
    for cells in fill_orders(runs, sales):
        rows = parse_sales(delivery, cells, settings, kinds or {}, attributes, since if sales.query else None)
        if len(rows.table) or len(rows.unreadable) or rows.excluded:
            yield rows


def wanted_columns(delivery: Delivery, sales: SalesSettings) -> WantedColumns:
    if sales.dates_as_columns:
        style = DateStyle(sales.date_order, sales.date_format)
        return WantedColumns(
            delivery.name,
            (*sales.keys, *sales.excluded_by),
            sales.covariates,
            others=lambda name: bool(_MEANT_AS_DATE.fullmatch(name)) or not np.isnat(style.parse(name)),
            others_are="headed by a date",
        )
    keys, demand = (sales.keys[:-1], sales.products) if sales.products else (sales.keys, [str(sales.demand or "")])
    required = (*keys, sales.date, *filter(None, demand), *sales.excluded_by)
    return WantedColumns(delivery.name, required, (*sales.covariates, *filter(None, [sales.time])))


def parse_sales(
    delivery: Delivery,
    cells: Cells,
    settings: Settings,
    kinds: Mapping[str, Kind],
    attributes: pd.DataFrame | None = None,
    since: date | None = None,
) -> Rows:
    sales = settings.sales
    reader = RowReader(cells, sales, {*sales.keys, sales.date, sales.time, *sales.text, *sales.excluded_by})
    keys = {key: read_text(cells.columns[key]) for key in sales.keys if key in cells.columns}
    _refuse_garbled_ids(delivery, keys, sales.encoding)
    lines = pd.DataFrame({ROW: cells.rows, **keys}, copy=False)
    if not sales.dates_as_columns:
        _add_dates(lines, reader, settings, attributes)
    undated = lines[DATE].isna().to_numpy() if DATE in lines else np.zeros(len(lines), dtype=bool)
    ignored = lines_to_ignore(cells, keys, undated, sales)
    if since and DATE in lines:
        ignored |= lines[DATE].to_numpy() < np.datetime64(since)
    excluded = np.zeros(len(lines), dtype=bool)
    for name, values in (sales.exclude or {}).items():
        excluded |= matching(read_text(cells.columns[name]), values) & ~ignored & ~reader.ragged
    ignored |= excluded
    lines = pd.DataFrame({**lines, **reader.covariates(sales, sales.covariates, kinds)}, copy=False)

    if sales.dates_as_columns:
        headers = [name for name in cells.columns if name not in (*sales.keys, *sales.covariates, *sales.excluded_by)]
        table, column = _melt(lines, reader, headers, ignored)
        table[DATE] = _header_dates(delivery, headers, reader.date_style)[column]
    elif sales.products:
        table, column = _melt(lines, reader, list(sales.products), ignored)
        table[sales.keys[-1]] = pd.Categorical.from_codes(column, pd.Index(sales.products, dtype=str))
    else:
        lines[DEMAND] = reader.numbers(str(sales.demand))[0] if sales.demand else np.where(reader.ragged, np.nan, 1.0)
        table = lines[~ignored].reset_index(drop=True) if ignored.any() else lines
    return replace(reader.finish(table, ignored), excluded=int(excluded.sum()))


def _refuse_garbled_ids(delivery: Delivery, keys: Mapping[str, pd.Categorical], encoding: str) -> None:
    """A one-byte code page decodes UTF-8 without an error, and each id with an accent would become a new series."""
    if encoding.startswith(("cp125", "iso8859")):
        for found in (text for ids in keys.values() for text in ids.categories if not text.isascii()):
            with suppress(UnicodeError):
                meant = found.encode(encoding).decode()
                meant.encode(encoding)  # By chance, "NESCAFÉ®" is UTF-8 too, but for a letter that no export has.
                raise DataError(
                    f'{delivery.name} is UTF-8 text, and `encoding = "{encoding}"` reads "{meant}" as "{found}". '
                    f'Save it as {encoding}, or set `encoding = "utf-8"`.'
                )


def matching(column: pd.Categorical, values: Iterable[str]) -> Mask:
    """The rows that one column of `exclude` leaves out."""
    patterns = [re.sub(r"[?[]", r"[\g<0>]", fold(value)) for value in values]
    return _where(
        column, lambda text: any(fnmatchcase(fold(text), p) for p in patterns if p != "*" or fold(text) not in BLANKS)
    )


def first_lines(orders: pd.Categorical) -> tuple[Mask, NDArray[np.int64]]:
    """Which lines start an order, and where each line's starts. It goes on while its number is repeated or blank."""
    numbered = np.flatnonzero(orders != "")
    first = np.zeros(len(orders), dtype=bool)
    first[numbered] = np.diff(orders.codes[numbered], prepend=-1) != 0
    return first, np.maximum.accumulate(np.where(first, np.arange(len(first)), 0))


def fill_orders(runs: Iterable[Cells], sales: SalesSettings) -> Iterator[Cells]:
    """With `order` set, a blank date, store or status takes its value from the order's first line."""
    if not sales.order:
        yield from runs
        return
    items = [key for key in sales.keys if key != sales.store]
    inherited = {sales.date, sales.time, sales.store, *sales.excluded_by} - {*items, sales.demand, *sales.products}
    above: dict[str, pa.Array] = {}
    for cells in runs:
        # The run is put under the last order's first line, since that order may go on.
        text = {
            name: pa.concat_arrays([above.get(name, pa.array([""])), as_text(column)])
            for name, column in cells.columns.items()
            if name in (*inherited, sales.order)
        }
        _, first = first_lines(read_text(text[sales.order]))
        is_sale = np.logical_or.reduce([read_text(column) != "" for column in cells.columns.values()])
        undated = read_text(cells.columns[sales.date]) == ""
        for key in filter(cells.columns.__contains__, items):
            is_sale &= ~(undated & _where(read_text(cells.columns[key]), _MENTIONS_TOTAL.search))
        filled = {
            name: pc.if_else(pc.and_(pc.equal(column[1:], ""), is_sale), column.take(first[1:]), column[1:])
            for name, column in text.items()
            if name in inherited
        }
        above = {name: column.take(first[-1:]) for name, column in text.items()}
        yield replace(cells, columns=cells.columns | filled)


def _add_dates(lines: pd.DataFrame, reader: RowReader, settings: Settings, attributes: pd.DataFrame | None) -> None:
    sales, columns, style = settings.sales, reader.cells.columns, reader.date_style
    column = columns[sales.date]
    if sales.time and sales.time in columns:
        column = join_date_and_time(column, columns[sales.time], style)
    stamps = read_stamps(column, style)
    implausible = (stamps.written < FIRST_DAY) | (stamps.written > LAST_DAY)
    reader.report(sales.date, stamps.unreadable, style.expected)
    if implausible.any():
        reader.report(sales.date, implausible[stamps.codes], lambda _: "a date between 1970 and 2199")
        stamps.written[implausible] = NO_DATE
    days, minutes = business_times(stamps, lines.drop(columns=ROW), settings, attributes)
    zoneless = np.isnat(days) & ~np.isnat(stamps.written)[stamps.codes]
    reader.report(sales.date, zoneless, lambda _: f"a series with a zone in `{settings.calendar.timezone}`")
    lines[DATE] = days
    if minutes is not None:
        lines[MINUTE] = minutes


def _melt(
    lines: pd.DataFrame, reader: RowReader, headers: list[str], ignored: Mask
) -> tuple[pd.DataFrame, NDArray[np.intp]]:
    """One row for each cell that is not blank, and the index of its header."""
    columns = [reader.numbers(header) for header in headers]
    demand = np.stack([numbers for numbers, _ in columns], axis=1)
    filled = ~np.isnan(demand) | np.stack([unreadable for _, unreadable in columns], axis=1) | reader.ragged[:, None]
    line, column = np.nonzero(filled & ~ignored[:, None])
    table = lines.take(line).reset_index(drop=True)
    table[DEMAND] = demand[line, column]
    return table, column


def _header_dates(delivery: Delivery, headers: list[str], style: DateStyle) -> Moments:
    days = read_stamps(pa.array(headers, pa.string()), style).days
    for header, day in zip(headers, days, strict=True):
        if np.isnat(day) or not FIRST_DAY <= day <= LAST_DAY:
            expected = style.expected(header) if np.isnat(day) else "a date between 1970 and 2199"
            raise DataError(f'{delivery.name}, header: expected {expected}, found "{header}".')
    return days


def lines_to_ignore(cells: Cells, keys: Mapping[str, pd.Categorical], undated: Mask, sales: SalesSettings) -> Mask:
    """A product may be called Total, so the word alone is not enough: the line must also lack its date or a key."""
    blank_keys = [_where(key, lambda text: not text) for key in keys.values()]
    ignored = np.zeros(len(cells.rows), dtype=bool)
    if sales.total_labels:
        for key in keys.values():
            ignored |= _where(key, sales.total_labels.__contains__)
    suspects = np.flatnonzero(np.logical_or.reduce([undated, *blank_keys]))
    if not len(suspects):
        return ignored

    at = pa.array(suspects)
    text = {name: read_text(column.take(at)) for name, column in cells.columns.items()}
    labels = [column for name, column in text.items() if name in keys or name in (sales.date, sales.order)]
    # A row of units under the header has words in it, but no id, date or digit.
    filled = [_where(column, bool) for column in labels] + [_where(column, _DIGIT.search) for column in text.values()]
    empty = ~np.logical_or.reduce(filled)
    total = np.logical_or.reduce([_where(column, TOTAL.fullmatch) for column in labels])
    if sales.date in text:
        total |= _where(text[sales.date], _MENTIONS_TOTAL.search)
        total |= _where(text[sales.date], lambda value: fold(value) == fold(sales.date))
    ignored[suspects] |= total | (empty & ~np.isin(cells.rows[suspects], list(cells.ragged)))
    return ignored


def _where(column: pd.Categorical, test: Callable[[str], object]) -> Mask:
    hits = np.array([bool(test(value)) for value in column.categories.tolist()], dtype=bool)
    return hits[column.codes] if hits.any() else np.zeros(len(column), dtype=bool)


_ENOUGH_VALUES = 200


@dataclass
class DistinctValues:
    """A column's distinct values. Rows are not counted, because a holiday code is "0" on almost all of them."""

    numbers: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)
    typed: bool = False

    def add(self, column: pa.Array) -> None:
        if not is_text(column) and not pa.types.is_dictionary(column.type):
            self.typed |= column.null_count < len(column)
            return
        for value in as_text(distinct(column)[1][: 5 * _ENOUGH_VALUES]).to_pylist():
            readings = [NumberStyle(mark, flags=True).parse(value) for mark in ".,"]
            if all(number is None for number in readings):
                # A spreadsheet's error says nothing about the column that it is in.
                self.words.update([] if value.startswith("#") and value.isupper() else [value])
            elif any(number is not None and not np.isnan(number) for number in readings):
                self.numbers.add(value)

    @property
    def is_enough(self) -> bool:
        return self.typed or len(self.numbers) + len(self.words) >= _ENOUGH_VALUES

    @property
    def kind(self) -> Kind | None:
        if self.typed or len(self.numbers) > len(self.words):
            return "number"
        return "text" if self.words else None


def covariate_kinds(
    deliveries: Iterable[Delivery], settings: Settings, stored: Mapping[str, Kind] | None = None
) -> dict[str, Kind]:
    """The settings decide first, then what is `stored`, then the data. A column that is blank so far is left out."""
    sales = settings.sales
    kinds = {name: kind for name, kind in (stored or {}).items() if name in sales.covariates}
    kinds |= dict.fromkeys(sorted(sales.always_numbers), "number")
    kinds |= dict.fromkeys(sales.text, "text")
    evidence = {name: DistinctValues() for name in sales.known if name not in kinds}
    for delivery in deliveries:
        if undecided := {name: seen for name, seen in evidence.items() if not seen.is_enough}:
            # Reading the delivery for its sales reports what is wrong with it.
            with suppress(DataError):
                _gather(delivery, settings, wanted_columns(delivery, sales), undecided)
    return kinds | {name: seen.kind for name, seen in evidence.items() if seen.kind}


def _gather(delivery: Delivery, settings: Settings, wanted: WantedColumns, evidence: dict[str, DistinctValues]) -> None:
    def only_these(heads: Sequence[Head]) -> Header:
        header = wanted(heads)
        columns = {name: position for name, position in header.columns.items() if name in evidence}
        if not columns:
            raise DataError(f"{delivery.name} has none of these columns.")
        return replace(header, columns=columns)

    for cells in read_cells(delivery, settings.sales, only_these):
        whole = pa.array(~np.isin(cells.rows, list(cells.ragged)))
        for name, column in cells.columns.items():
            evidence[name].add(column.filter(whole) if cells.ragged else column)
            evidence[name].words.discard(name)
        if all(evidence[name].is_enough for name in cells.columns):
            return
