"""The tables beside the sales: attributes and links, which are text, and dated amounts such as stock counts."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from deepglo.tasks.errors import SettingsError
from deepglo.tasks.settings import Settings
from deepglo.tasks.settings.secrets import redact
from deepglo.tasks.settings.sources import SourceSettings, TableSettings, zone_names
from deepglo.tasks.sources.cells import read_text
from deepglo.tasks.sources.dates import FIRST_DAY, LAST_DAY, named_zone, read_stamps
from deepglo.tasks.sources.deliveries import list_deliveries
from deepglo.tasks.sources.files import Delivery
from deepglo.tasks.sources.formats import read_cells
from deepglo.tasks.sources.header import WantedColumns
from deepglo.tasks.sources.limits import MAX_TABLE_ROWS
from deepglo.tasks.sources.rows import ROW, RowReader, Rows
from deepglo_core.errors import DataError


def read_attributes(settings: Settings, root: Path) -> pd.DataFrame | None:
    """The keys that the source has, then the attributes, sorted by key. All text; "" is blank.

    Where several files describe the same series, the newest wins.
    """
    source, all_keys = settings.attributes, settings.sales.keys
    if source is None:
        return None
    tables = [_read_one(delivery, source, all_keys) for delivery in list_deliveries(source, root)]
    tables = [table for table in tables if len(table)]
    if not tables:
        raise DataError(f"[attributes] source: there are no rows in {redact(source.source)}. Restore or correct it.")
    if len({tuple(key for key in all_keys if key in table) for table in tables}) > 1:
        raise DataError(f"The files of {redact(source.source)} have different key columns. Give them all the same.")
    keys = [key for key in all_keys if key in tables[0]]
    table = pd.concat(tables).fillna("").drop_duplicates(keys, keep="last").sort_values(keys, ignore_index=True)
    for setting, name in settings.calendar.attribute_names.items():
        if name not in (*all_keys, *table):
            raise SettingsError(settings.calendar.complaint(setting, tuple(table.columns)))
    if complaint := settings.unknown_name(dict.fromkeys([*all_keys, *table.columns])):
        raise SettingsError(complaint)
    return table[[*keys, *sorted(name for name in table.columns if name not in keys)]]


def business_zone(settings: Settings, root: Path) -> ZoneInfo:
    """The business's zone. Where stores have zones of their own, the one whose day ends last."""
    name = settings.calendar.timezone
    if name in zone_names():
        return ZoneInfo(name)
    attributes = read_attributes(settings, root)
    if attributes is None or name not in attributes:
        raise DataError(f'[calendar] timezone = "{name}" must name a column of the [attributes] source.')
    zones = [named_zone(value, name) for value in sorted(set(attributes[name]) - {""})]
    midwinter = datetime(2025, 1, 15, tzinfo=UTC)
    return min(zones, key=lambda zone: midwinter.astimezone(zone).replace(tzinfo=None), default=ZoneInfo("UTC"))


def _read_one(delivery: Delivery, source: TableSettings, all_keys: tuple[str, ...]) -> pd.DataFrame:
    if source.columns is None:
        wanted = WantedColumns(delivery.name, any_of=all_keys, others=bool, others_are="besides the keys")
    else:
        wanted = WantedColumns(delivery.name, source.columns, any_of=all_keys)
    table = read_text_table(delivery, source, wanted)
    if table.empty:
        return table
    keys = [key for key in all_keys if key in table]
    table = table[(table[keys] != "").all(axis=1)].drop_duplicates()
    if (repeated := table.duplicated(keys).to_numpy()).any():
        row = table.index[repeated][0]
        series = ", ".join(f'{key} "{table.loc[row, key]}"' for key in keys)
        raise DataError(
            f"{delivery.name}, row {row:,}: {series} is described differently on an earlier row "
            f"({repeated.sum():,} like this). Keep one row for each."
        )
    return table


def read_text_table(delivery: Delivery, source: SourceSettings, wanted: WantedColumns) -> pd.DataFrame:
    """All text, by ROW."""
    runs, count = [], 0
    for cells in read_cells(delivery, source, wanted):
        for row, line in cells.ragged.items():
            raise DataError(
                f'{delivery.name}, row {row:,}: expected as many cells as the header has, found "{line}" '
                f"({len(cells.ragged):,} like this). Put quotes around text that holds the separator."
            )
        if (count := count + len(cells.rows)) > MAX_TABLE_ROWS:
            raise DataError(f"{delivery.name} has over the limit of {MAX_TABLE_ROWS:,} rows. Give one for each series.")
        text = {name: pd.Series(read_text(column)).astype(str) for name, column in cells.columns.items()}
        runs.append(pd.DataFrame({ROW: cells.rows, **text}))
    if not runs:
        return pd.DataFrame(index=pd.Index([], name=ROW))
    return pd.concat(runs, ignore_index=True).set_index(ROW)


def read_amounts(
    delivery: Delivery,
    source: SourceSettings,
    keys: Sequence[str],
    dated: Sequence[str],
    amount: str,
    optional_dates: Sequence[str] = (),
    labels: Sequence[str] = (),
) -> Iterator[Rows]:
    """ROW, the keys, the dates and the amount, which are missing where they are unreadable.

    The date may have any of the names in `dated`, and takes the first. A row with a blank amount says nothing.
    `labels` are optional columns of text.
    """
    wanted = WantedColumns(delivery.name, (*keys, amount), (*optional_dates, *labels), dated)
    for cells in read_cells(delivery, source, wanted):
        reader = RowReader(cells, source, labels={*keys, *dated, *optional_dates, *labels})
        numbers, unreadable = reader.numbers(amount)
        text = {name: read_text(cells.columns[name]) if name in cells.columns else "" for name in (*keys, *labels)}
        table = pd.DataFrame({ROW: cells.rows, **text, amount: numbers})
        silent = np.isnan(numbers) & ~unreadable & ~reader.ragged
        silent |= (table[list(keys)] == "").any(axis=1).to_numpy()
        column = next(name for name in dated if name in cells.columns)
        table[dated[0]] = _dates(reader, column, blank_is_fault=True)
        for name in optional_dates:
            table[name] = _dates(reader, name, blank_is_fault=False) if name in cells.columns else pd.NaT
        yield reader.finish(table[~silent].astype(dict.fromkeys(text, "str")), silent)


def _dates(reader: RowReader, name: str, *, blank_is_fault: bool) -> np.ndarray:
    stamps = read_stamps(reader.cells.columns[name], reader.date_style)
    out_of_range = (stamps.days < FIRST_DAY) | (stamps.days > LAST_DAY)
    reader.report(name, stamps.unreadable, reader.date_style.expected)
    reader.report(
        name, out_of_range | (stamps.blank[stamps.codes] & blank_is_fault), lambda _: "a date from 1970 to 2199"
    )
    return np.where(out_of_range, np.datetime64("NaT"), stamps.days).astype("datetime64[ms]")
