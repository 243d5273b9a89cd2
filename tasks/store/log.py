"""The log of deliveries: plain Parquet with the keys, `date`, `demand` and the covariates, written once.

A null is a blank, and NaN a number that could not be read. A file holds some rows of up to 32 days. Its row groups
divide the series as so many partitions would, so that a task reads little but its own.

In memory, NaN is a blank. GAP, or a missing label, is a value that the file lacks or that could not be read.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from deepglo.tasks.store.commit import Snapshot, digest_of, naming_damage, write_groups
from deepglo.tasks.store.grid import BLOCK, DAY, SERIES, date_of, equal_runs, number_series, partition_of
from deepglo.tasks.store.ledger import Version
from deepglo_core.data.cells import DEMAND, GAP, Ints
from deepglo_core.data.panel import Flags
from deepglo_core.data.source_profile import MINUTE

DELIVERY = "__delivery"
QUARANTINED = -np.inf
"""A demand that arrived unusable. Unlike a blank, it spoils any sum that it is part of."""
TEXT = pa.dictionary(pa.int32(), pa.string())


def row_schema(keys: Sequence[str], text: Mapping[str, bool]) -> pa.Schema:
    own = {DAY: pa.int32(), DELIVERY: pa.int32(), DEMAND: pa.float64(), MINUTE: pa.float32()}
    return pa.schema(dict.fromkeys(keys, TEXT) | own | {c: TEXT if text[c] else pa.float32() for c in text})


def conform(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Give rows the schema's columns. One that they lack, or hold as the other kind, is all gaps."""
    if rows.schema == schema:
        return rows

    def column(field: pa.Field) -> pa.Array:
        if field.name in rows.column_names:
            values = rows[field.name]
            if values.type == field.type:
                return values
            if pa.types.is_dictionary(values.type) == (field.type == TEXT):
                return values.cast(field.type)
        if field.type == TEXT:
            return pa.nulls(len(rows), TEXT)
        return pa.array(np.full(len(rows), np.float32(np.nan) if field.name == MINUTE else GAP)).cast(field.type)

    return pa.table([column(field) for field in schema], schema=schema)


def with_blanks(labels: "pd.Series[str]") -> "pd.Series[pd.CategoricalDtype[str]]":
    """A delivered text column, with "" where it is empty. As a missing value, that would be stored as a gap."""
    return labels.cat.add_categories(list({""} - set(labels.cat.categories))).fillna("")


def to_table(rows: pd.DataFrame, schema: pa.Schema) -> pa.Table:
    return conform(pa.table({column: _to_array(rows[column]) for column in schema.names if column in rows}), schema)


def _to_array(values: "pd.Series[float]") -> pa.Array:
    if not isinstance(values.dtype, pd.CategoricalDtype):
        return pa.array(values.to_numpy())
    codes, names = values.cat.codes.to_numpy(np.int32), values.cat.categories.to_list()
    return pa.DictionaryArray.from_arrays(codes, pa.array(names, pa.string()), mask=codes < 0)


def to_frame(tables: Iterable[pa.Table], schema: pa.Schema) -> pd.DataFrame:
    """One frame, whose text columns are categorical in alphabetical order."""
    joined = pa.concat_tables([schema.empty_table(), *(conform(table, schema) for table in tables)])
    rows: pd.DataFrame = joined.to_pandas(use_threads=False)
    for column in (one.name for one in schema if one.type == TEXT):
        rows[column] = rows[column].cat.reorder_categories(rows[column].cat.categories.sort_values())
    return rows


def repeated(cells: Ints) -> Flags:
    """Which of some numbers, all at least 0, occur more than once."""
    # Most files have no repeats, which sorting shows in a fraction of the time that hashing takes.
    if np.diff(np.sort(cells)).all():
        return np.zeros(len(cells), bool)
    if cells.max() > 4 * len(cells):
        cells = pd.factorize(cells)[0]
    return np.asarray((np.bincount(cells) > 1)[cells])


def merge_rows(rows: pd.DataFrame, cells: Ints, *, add: bool, latest: bool) -> tuple[pd.DataFrame, Ints]:
    """One row for each of `cells`, and the position in `rows` of each one's first.

    The demand is added up, or else the last that is not blank stands. Of a covariate's values the `latest` that is no
    gap stands, or else the greatest.
    """
    shared = repeated(cells)
    if not shared.any():
        return rows, np.arange(len(rows))
    import polars as pl

    rivals, positions = rows[shared], np.flatnonzero(shared)
    columns = list(rows.loc[:, DEMAND:])
    values, by_position, rules = {}, {}, []
    # Polars reads some names as patterns, so the columns go by their places.
    for place, column in enumerate(columns):
        labels = isinstance(rivals[column].dtype, pd.CategoricalDtype)
        numbers = rivals[column].cat.codes.to_numpy() if labels else rivals[column].to_numpy()
        by_position[column] = not add if column == DEMAND else latest and column != MINUTE
        if by_position[column]:
            stated = numbers >= 0 if labels else ~np.isnan(numbers) if column == DEMAND else numbers != GAP
            numbers = np.where(stated, positions, -1)
        values[str(place)] = pl.Series(numbers, nan_to_null=True)
        given = pl.col(str(place))
        rules.append(pl.when(given.count() > 0).then(given.sum()) if column == DEMAND and add else given.max())
    groups = pl.DataFrame({"cell": cells[shared], "first": positions, **values}).group_by("cell")
    found = groups.agg(pl.col("first").min(), *(rule.alias(str(place)) for place, rule in enumerate(rules)))

    first = found["first"].to_numpy()
    merged = rows.take(first)
    for place, column in enumerate(columns):
        result, dtype = found[str(place)].to_numpy(), rows[column].dtype
        if by_position[column]:
            merged[column] = rows[column].array.take(np.maximum(result, first))
        else:
            merged[column] = (
                pd.Categorical.from_codes(result, dtype=dtype) if isinstance(dtype, pd.CategoricalDtype) else result
            )
    order = np.append(np.flatnonzero(~shared), first)
    back = pl.Series(order).arg_sort().to_numpy()
    return pd.concat([rows[~shared], merged]).take(back).reset_index(drop=True), order[back]


def cell_numbers(series: Ints, steps: Ints, deliveries: Ints | None = None) -> Ints:
    """A number for each row that those of the same series and step, and perhaps delivery, share."""
    cells = series
    for part in (steps, deliveries):
        if part is not None and len(part) and (width := int(part.max()) - int(part.min()) + 1) > 1:
            cells = cells * width + (part - part.min())
    return cells


_MOST_GROUPS, _GROUP_ROWS = 32, 8192
_PLAIN_NAMES = {DAY: "date", DEMAND: "demand"}


@dataclass
class Written:
    """What has gone into the log for one version."""

    parts: list[str] = field(default_factory=list)
    digests: dict[int, int] = field(default_factory=lambda: defaultdict(int))
    """Of each day's rows, in any order."""


def version_folder(snapshot: Snapshot, number: int, commit: int | None = None) -> Path:
    return snapshot.folder(commit or snapshot.commit.number) / "sales" / str(number)


def part_paths(snapshot: Snapshot, version: Version, days: Iterable[int]) -> list[Path]:
    folder, blocks = version_folder(snapshot, version.number, version.commit), set(map(_block_name, days))
    return [folder / part for part in version.parts if part[:10] in blocks]


def _block_name(day: int) -> str:
    return str(date_of(day - day % BLOCK))


def append(
    draft: Snapshot, lines: pd.DataFrame, schema: pa.Schema, written: Mapping[int, Written], has: Mapping[int, set[str]]
) -> pd.DataFrame:
    """Add lines of `row_schema` to the versions that DELIVERY names, and return their series.

    `has` says which covariates each version has. The lines of a cell are added up.
    """
    import polars as pl

    keys = draft.commit.rules.keys
    series, numbers = number_series(lines, keys)
    cells = cell_numbers(numbers, lines[DAY].to_numpy(), lines[DELIVERY].to_numpy())
    rows, kept = merge_rows(lines[schema.names], cells, add=True, latest=False)
    table, ids = to_table(rows, schema), series[SERIES].to_numpy()[numbers[kept]]
    deliveries, days = rows[DELIVERY].to_numpy(np.int64), rows[DAY].to_numpy()

    values = [ids, *(_hashable(table[column]) for column in schema.names[schema.names.index(DEMAND) :])]
    hashes = pl.DataFrame({str(at): column for at, column in enumerate(values)}).hash_rows(
        int(digest_of(str(schema))[:8], 16)
    )
    sums = pl.DataFrame({"delivery": deliveries, "day": days, "hash": hashes}).group_by("delivery", "day").sum()
    for delivery, day, digest in sums.iter_rows():
        written[delivery].digests[day] = (written[delivery].digests[day] + digest) % 2**64

    places = cell_numbers(deliveries - deliveries.min(), days // BLOCK) * _MOST_GROUPS + partition_of(ids, _MOST_GROUPS)
    order = pl.Series(places).arg_sort().to_numpy()
    table, places = _as_written(table).take(order), places[order]
    for run in equal_runs(places // _MOST_GROUPS):
        delivery, day = int(deliveries[order[run.start]]), int(days[order[run.start]])
        lacks = [column for column in draft.commit.text if column not in has[delivery]]
        part = table[run].drop_columns([DELIVERY, *lacks])
        part = part.drop_columns([MINUTE]) if part[MINUTE].null_count == len(part) else part
        part = part.rename_columns(
            {own: plain for own, plain in _PLAIN_NAMES.items() if plain not in part.column_names}
        )
        count = min(1 << (len(part) // (2 * _GROUP_ROWS)).bit_length(), _MOST_GROUPS)
        starts = np.searchsorted(places[run] % _MOST_GROUPS, np.arange(count + 1) * _MOST_GROUPS // count)
        name = f"{_block_name(day)}-{len(written[delivery].parts)}.parquet"
        groups = [part[start:stop] for start, stop in pairwise(starts)]
        write_groups(version_folder(draft, delivery) / name, groups, store_schema=False)
        written[delivery].parts.append(name)
    return series


def _hashable(column: pa.ChunkedArray) -> np.ndarray:
    values = column.combine_chunks()
    if values.type != TEXT:
        return np.asarray(values)
    hashes = pd.util.hash_array(values.dictionary.to_numpy(zero_copy_only=False))
    return np.asarray(np.append(hashes, np.uint64(0))[values.indices.fill_null(-1)])


def _as_written(table: pa.Table) -> pa.Table:
    def column(name: str) -> pa.Array:
        if not pa.types.is_floating(table[name].type):
            return table[name].cast(pa.date32()) if name == DAY else table[name]
        values = table[name].to_numpy()
        if np.isfinite(values).all():
            return table[name]
        return pa.array(np.where(np.isinf(values), np.nan, values), mask=np.isnan(values))

    return pa.table({name: column(name) for name in table.column_names})


def _read_groups(path: Path, shard: int = 0, shards: int = 1) -> list[pa.Table]:
    with naming_damage(path), pa.OSFile(str(path)) as source:
        metadata = pq.read_metadata(source)
        text = [field.name for field in metadata.schema.to_arrow_schema() if pa.types.is_string(field.type)]
        file = pq.ParquetFile(
            source, metadata=metadata, read_dictionary=text, page_checksum_verification=True, pre_buffer=False
        )
        first = shard * file.num_row_groups // shards
        groups = range(first, first + max(file.num_row_groups // shards, 1))
        return [file.read_row_group(group, use_threads=False) for group in groups]


def _named(table: pa.Table, own: str) -> str:
    return own if own in table.column_names else _PLAIN_NAMES[own]


def on_days(table: pa.Table, days: Collection[int]) -> pa.Table:
    wanted = pc.is_in(table[_named(table, DAY)].cast(pa.int32()), pa.array(list(days), pa.int32()))
    return table if pc.all(wanted, min_count=0).as_py() else table.filter(wanted)


def read_part(path: Path, days: Collection[int], shard: int = 0, shards: int = 1) -> pa.Table:
    """A file's rows on some days, as `append` was given them: those of one share of the series, and perhaps others."""
    table = on_days(pa.concat_tables(_read_groups(path, shard, shards)), days)
    table = table.rename_columns({_named(table, own): own for own in _PLAIN_NAMES})

    def column(name: str) -> pa.Array:
        values = table[name]
        if pa.types.is_floating(values.type) and pc.any(unreadable := pc.is_nan(values)).as_py():
            return pc.if_else(unreadable, pa.scalar(QUARANTINED if name == DEMAND else float(GAP), values.type), values)
        return values.cast(pa.int32()) if name == DAY else values

    return pa.table({name: column(name) for name in table.column_names})


def keep_days(folder: Path, written: Written, days: Collection[int]) -> tuple[str, ...]:
    """Remove all other days from a version that is not yet committed, and return the files that are left."""
    kept, dropped = set(map(_block_name, days)), set(map(_block_name, written.digests.keys() - set(days)))
    for part in written.parts:
        if part[:10] not in kept:
            (folder / part).unlink()
        elif part[:10] in dropped:
            write_groups(
                folder / part, [on_days(group, days) for group in _read_groups(folder / part)], store_schema=False
            )
    return tuple(part for part in written.parts if part[:10] in kept)


def store_day_numbers(rows: pa.Table, store: str | None) -> Ints:
    return numbered_store_days(None if store is None else rows[store].to_pandas(), rows[DAY].to_numpy())


def numbered_store_days(stores: "pd.Series[str] | None", days: Ints) -> Ints:
    """A number for each store and day, whose last 20 bits are the day."""
    hashes = 0 if stores is None else pd.util.hash_pandas_object(stores, index=False).to_numpy().view(np.int64)
    return np.asarray(hashes << 20 | days.astype(np.int64))


def store_days(snapshot: Snapshot, holder: Version, days: Collection[int]) -> Ints:
    """The store-days that a version's own files have rows for, among some days."""
    store = snapshot.commit.covering
    if store is None:
        return np.array(list(days), np.int64)
    found = [pd.unique(store_day_numbers(read_part(path, days), store)) for path in part_paths(snapshot, holder, days)]
    return np.unique(np.concatenate([np.empty(0, np.int64), *found]))


def day_in(store_days: Ints) -> Ints:
    return store_days & (2**20 - 1)
