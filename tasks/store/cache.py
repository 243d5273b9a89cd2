"""The current sales and series, kept under a digest of what they are made from. What is missing is made again."""

from __future__ import annotations

import json
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial, reduce
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from deepglo.tasks.disk import remove
from deepglo.tasks.store.commit import (
    ATTRIBUTES,
    LINKS,
    MIGRATED_SERIES,
    Block,
    DamagedTable,
    Snapshot,
    as_table,
    digest_of,
    parquet_options,
    read_table,
)
from deepglo.tasks.store.derive import Source, claims_of, derive, speaking
from deepglo.tasks.store.grid import BLOCK, FIRST, PARTITION_SERIES, SERIES, partition_of, series_ids
from deepglo.tasks.store.ledger import Ledger, Piece
from deepglo_core.data.cells import DEMAND, GAP, NEVER, CellGrid
from deepglo_core.data.links import DONOR, find_heirs, with_lending_ends
from deepglo_core.data.panel import Mapper, in_turn
from deepglo_core.data.source_profile import WHOLE_SOURCE, Tally, add_tallies, count_cells

CACHE_FOLDER = "sales-1"
"""Renamed whenever other code would make other files from the same log."""
SHARD_PARTITIONS = 8
_UNIT, _STEP = "__unit", "__step"


def write_cached(path: Path, table: pa.Table, row_group: int | None = None) -> None:
    """Two runs may write the same file at once. It is not flushed: after a power cut, its checksums speak."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}")
    try:
        pq.write_table(table, draft, row_group_size=row_group, **parquet_options(table.schema))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_cached(
    path: Path, make: Callable[[], object], where: pc.Expression | None = None, columns: Sequence[str] | None = None
) -> pa.Table:
    with suppress(DamagedTable):
        return read_table(path, where, columns)
    make()
    return read_table(path, where, columns)


def fill(
    snapshot: Snapshot,
    mapper: Mapper = in_turn,
    ledger: Ledger | None = None,
    pieces: Mapping[int, list[Piece]] | None = None,
    damaged: Block | None = None,
) -> None:
    """Derive the blocks that the cache lacks."""
    commit, groups = snapshot.commit, defaultdict(list)
    for block in commit.blocks:
        if block == damaged or not _tally_path(snapshot, block, WHOLE_SOURCE).exists():
            groups[block.start // BLOCK].append(block)
    if not groups:
        return
    ledger = ledger or Ledger.read(snapshot)
    pieces, claims = pieces or ledger.pieces(commit.rules), []
    for blocks in groups.values():
        steps = {step for block in blocks for step in range(block.start, block.stop)}
        own = {day: given for day, given in pieces.items() if commit.grid.holding(day) in steps}
        claims.append(claims_of(own, ledger.versions))
    sources = mapper(partial(speaking, snapshot), claims)
    shards = max(commit.partitions // SHARD_PARTITIONS, 1)
    work = [(*group, shard) for group in zip(groups.values(), sources, strict=True) for shard in range(shards)]
    counted = mapper(partial(_fill_shard, snapshot, shards), work)
    for at, blocks in enumerate(groups.values()):
        # The whole source's tally comes last, and shows that the block is complete.
        for key in (*commit.tallied, WHOLE_SOURCE):
            tally = reduce(add_tallies, (tallies[key] for tallies in counted[at * shards : (at + 1) * shards]))
            for block in blocks:
                _write_tally(_tally_path(snapshot, block, key), tally.between(block.start, block.stop))


def _fill_shard(snapshot: Snapshot, shards: int, work: tuple[list[Block], list[Source], int]) -> dict[str, Tally]:
    (blocks, sources, shard), commit = work, snapshot.commit
    series, cells, measures = derive(commit, sources, blocks[0].start, blocks[-1].stop, shard, shards)
    series = series.astype(dict.fromkeys(commit.rules.keys, "str"))
    keys = as_table(series)
    partitions, each = partition_of(series[SERIES].to_numpy(), commit.partitions), commit.partitions // shards
    for block in blocks:
        given = cells.values[DEMAND][:, block.start - cells.start : block.stop - cells.start] != GAP
        table, has_rows = keys.append_column(FIRST, pa.array(given.argmax(axis=1) + block.start)), given.any(axis=1)
        for partition in range(shard * each, (shard + 1) * each):
            rows = np.flatnonzero(has_rows & (partitions == partition))
            own = cells.window(rows, block.start, block.stop, [DEMAND, *commit.text])
            write_cells(snapshot.cache / block.key / f"{partition}.parquet", table.take(rows), own)
    tallies = count_cells(cells, series, commit.tallied, commit.rules.roles)
    tallies[WHOLE_SOURCE].measures.update(measures)
    return tallies


def write_cells(path: Path, series: pa.Table, cells: CellGrid) -> None:
    """A row for each series, with each column's steps as one run of bytes, which is the quickest to read."""
    for column, values in cells.values.items():
        kind, buffer = pa.binary(4 * cells.shape[1]), pa.py_buffer(np.ascontiguousarray(values))
        series = series.append_column(column, pa.Array.from_buffers(kind, len(values), [None, buffer]))
    write_cached(path, series.replace_schema_metadata({"names": json.dumps(cells.names)}))


def read_block(snapshot: Snapshot, block: Block, partition: int, columns: Sequence[str]) -> pa.Table:
    path = snapshot.cache / block.key / f"{partition}.parquet"
    return read_cached(path, lambda: fill(snapshot, damaged=block), columns=[SERIES, *columns])


def lay_out(table: pa.Table, block: Block, cells: CellGrid, ids: pd.Index[int]) -> None:
    """Copy what `write_cells` wrote into the rows of `cells` that have the same ids."""
    rows = ids.get_indexer(pd.Index(table[SERIES].to_numpy()))
    wanted, low, high = rows >= 0, max(block.start, cells.start), min(block.stop, cells.stop)
    if not wanted.any():
        return
    chosen, names = slice(None) if wanted.all() else wanted, json.loads(table.schema.metadata[b"names"])
    # NumPy moves a series' steps twice as fast if it takes them for one value.
    run = f"V{4 * (high - low)}"
    for column in cells.values.keys() & table.column_names:
        stored = table[column].chunk(0) if table[column].num_chunks == 1 else table[column].combine_chunks()
        values = np.frombuffer(stored.buffers()[1], np.float32, len(rows) * (block.stop - block.start))
        values = values.reshape(len(rows), -1)[chosen, low - block.start : high - block.start]
        if names.get(column):
            values, labelled = values.copy(), np.isfinite(values)
            values[labelled] = cells.places(column, names[column])[values[labelled].astype(np.intp)]
        cells.values[column][:, low - cells.start : high - cells.start].view(run)[rows[chosen], 0] = values.view(run)[
            :, 0
        ]


def blocks_between(snapshot: Snapshot, start: int, stop: int) -> list[Block]:
    return [block for block in snapshot.commit.blocks if block.start < stop and block.stop > start]


def read_cells(
    snapshot: Snapshot, partition: int, ids: pd.Index[int], start: int, stop: int, columns: Iterable[str]
) -> CellGrid:
    text = {DEMAND: False} | snapshot.commit.text
    cells = CellGrid.empty(len(ids), start, stop, {column: text.get(column, False) for column in columns})
    if stored := [column for column in cells.values if column in text]:
        for block in blocks_between(snapshot, start, stop):
            lay_out(read_block(snapshot, block, partition, stored), block, cells, ids)
    return cells


def _tally_path(snapshot: Snapshot, block: Block, key: str) -> Path:
    # A key's name may not be fit for a file.
    name = "all" if key == WHOLE_SOURCE else snapshot.commit.rules.keys.index(key)
    return snapshot.cache / block.key / f"tally-{name}.parquet"


def _write_tally(path: Path, tally: Tally) -> None:
    units, steps = np.nonzero(tally["rows"])
    columns = {_UNIT: pa.array(tally.units.to_list(), pa.string()).take(units), _STEP: steps + tally.start}
    write_cached(path, pa.table(columns | {name: counts[units, steps] for name, counts in tally.measures.items()}))


SMALL_BYTES = 32_000


@lru_cache(maxsize=512)
def read_small(path: Path, modified: int) -> pa.Table:
    """A night asks for the same counts a dozen times, and opening a small file is most of the work."""
    return read_table(path)


def _read_counts(snapshot: Snapshot, block: Block, key: str) -> pa.Table:
    path = _tally_path(snapshot, block, key)
    with suppress(FileNotFoundError, DamagedTable):
        if (status := path.stat()).st_size < SMALL_BYTES:
            return read_small(path, status.st_mtime_ns)
    return read_cached(path, partial(fill, snapshot, damaged=block))


def read_tally(snapshot: Snapshot, key: str, start: int | None = None, stop: int | None = None) -> Tally:
    """The counts of some steps, by default all."""
    if start is None or stop is None:
        blocks = snapshot.commit.blocks
        start, stop = (blocks[0].start, blocks[-1].stop) if blocks else (0, 1)
    tables = [_read_counts(snapshot, block, key) for block in blocks_between(snapshot, start, stop)]
    empty = pa.schema({_UNIT: pa.string(), _STEP: pa.int64(), "rows": pa.float64()}).empty_table()
    rows = pa.concat_tables([empty, *tables], promote_options="default").to_pandas(use_threads=False)
    rows = rows[rows[_STEP].between(start, stop - 1)]
    codes, names = pd.factorize(rows.pop(_UNIT), sort=True)
    units = pd.Index([WHOLE_SOURCE] if key == WHOLE_SOURCE else list(names), dtype=str)
    steps = rows.pop(_STEP).to_numpy() - start
    measures = {name: np.zeros((len(units), stop - start)) for name in rows.columns}
    for name, counts in measures.items():
        counts[codes, steps] = rows[name]
    return Tally(units, start, measures)


def read_tallies(snapshot: Snapshot, start: int, stop: int) -> dict[str, Tally]:
    return {key: read_tally(snapshot, key, start, stop) for key in snapshot.commit.tallied}


KEPT_SECONDS = 3600


def _path(snapshot: Snapshot, name: str, *tables: str) -> Path:
    commit, tables = snapshot.commit, (ATTRIBUTES, MIGRATED_SERIES, *tables)
    digests = [commit.tables[table].digest for table in tables if table in commit.tables]
    return snapshot.cache / f"{name}-{digest_of([block.key for block in commit.blocks], digests)}.parquet"


def read_series(
    snapshot: Snapshot, where: pc.Expression | None = None, columns: Sequence[str] | None = None
) -> pd.DataFrame:
    """SERIES, FIRST (the step of its first row), the keys and the attributes."""
    table = read_cached(_path(snapshot, "series"), partial(fill_series, snapshot), where, columns)
    series: pd.DataFrame = table.to_pandas(use_threads=False)
    return series


def fill_series(snapshot: Snapshot, mapper: Mapper = in_turn, before: Snapshot | None = None) -> pd.DataFrame:
    """`before` is an earlier commit with the same keys and steps, whose blocks need not be looked at again."""
    keys, series = list(snapshot.commit.rules.keys), snapshot.table(MIGRATED_SERIES)
    if series is None:
        series = _with_attributes(snapshot, _gather(snapshot, mapper, before))
    else:
        series.insert(0, SERIES, series_ids(series, keys))
    series = series.sort_values(SERIES, ignore_index=True)
    write_cached(_path(snapshot, "series"), as_table(series), PARTITION_SERIES)
    return series


def _with_attributes(snapshot: Snapshot, series: pd.DataFrame) -> pd.DataFrame:
    attributes = snapshot.table(ATTRIBUTES)
    return series if attributes is None else series.merge(attributes, how="left").fillna("")


def _gather(snapshot: Snapshot, mapper: Mapper, before: Snapshot | None) -> pd.DataFrame:
    commit = snapshot.commit
    known = set(before.commit.blocks) if before and MIGRATED_SERIES not in before.commit.tables else set()
    new = [block for block in commit.blocks if block not in known]
    found = pd.concat(mapper(partial(_first_rows, snapshot, new), range(commit.partitions)), ignore_index=True)
    if before is None or not known:
        return found
    old = read_series(before, columns=list(found.columns))
    at = pd.Index(found[SERIES]).get_indexer(pd.Index(old[SERIES]))
    first = np.append(found[FIRST].to_numpy(), NEVER)[at]
    # Where a series' first row has gone, its next one may be in any block.
    if any((old[FIRST].between(b.start, b.stop - 1) & (first > old[FIRST])).any() for b in known - set(commit.blocks)):
        return _gather(snapshot, mapper, None)
    return pd.concat([old.assign(**{FIRST: np.minimum(old[FIRST], first)}), found.drop(index=at[at >= 0])])


def _first_rows(snapshot: Snapshot, blocks: Sequence[Block], partition: int) -> pd.DataFrame:
    keys = snapshot.commit.rules.keys
    tables = [pa.schema({SERIES: pa.int64(), FIRST: pa.int64()} | dict.fromkeys(keys, pa.large_string())).empty_table()]
    seen = pa.array([], pa.int64())
    for block in blocks:
        table = read_block(snapshot, block, partition, [FIRST, *keys])
        tables.append(
            table.filter(pc.invert(pc.is_in(table[SERIES], seen))).select(tables[0].column_names).cast(tables[0].schema)
        )
        seen = pa.concat_arrays([seen, *tables[-1][SERIES].chunks])
    rows: pd.DataFrame = pa.concat_tables(tables).to_pandas(use_threads=False)
    return rows


def read_links(snapshot: Snapshot) -> pd.DataFrame:
    """Of a commit that has links: those, with LENT_UNTIL."""
    links: pd.DataFrame = read_cached(_path(snapshot, "links", LINKS), partial(_fill_links, snapshot)).to_pandas()
    return links


def read_heirs(snapshot: Snapshot, where: pc.Expression | None = None) -> pd.DataFrame:
    """Of a commit that has links: `find_heirs`, with SERIES, the attributes, and the DONOR's id and FIRST."""
    heirs: pd.DataFrame = read_cached(
        _path(snapshot, "heirs", LINKS), partial(_fill_links, snapshot), where
    ).to_pandas()
    return heirs


def _fill_links(snapshot: Snapshot) -> None:
    keys, series, links = list(snapshot.commit.rules.keys), read_series(snapshot), snapshot.table(LINKS)
    assert links is not None
    links = with_lending_ends(links, series, series[FIRST].to_numpy())
    heirs = find_heirs(links, series, keys)
    donors = series.iloc[heirs[DONOR]].reset_index(drop=True)
    heirs[SERIES], heirs[DONOR], heirs[FIRST] = series_ids(heirs, keys), donors[SERIES], donors[FIRST]
    own = _with_attributes(snapshot, heirs[keys])
    for attribute in own.columns.difference(keys):
        heirs[attribute] = own[attribute].mask(own[attribute] == "", donors[attribute])
    write_cached(_path(snapshot, "links", LINKS), as_table(links))
    write_cached(_path(snapshot, "heirs", LINKS), as_table(heirs.sort_values([SERIES, FIRST, DONOR])), PARTITION_SERIES)


def donors_key(snapshot: Snapshot) -> str:
    """A digest of which partitions need whose cells."""
    pairs = _donors(snapshot)
    return str(pd.util.hash_pandas_object(pairs, index=False).to_numpy().sum())


def _donors(snapshot: Snapshot) -> pd.DataFrame:
    heirs = read_heirs(snapshot, pc.field(SERIES) != pc.field(DONOR))
    partitions = partition_of(heirs[SERIES].to_numpy(), snapshot.commit.partitions)
    return pd.DataFrame({"partition": partitions, DONOR: heirs[DONOR]}).drop_duplicates()


def read_donors(snapshot: Snapshot, key: str, block: Block, partition: int, columns: Sequence[str]) -> pa.Table:
    """The cells that a partition's heirs inherit, in one file, although the donors lie in every partition."""
    path = snapshot.cache / f"{block.key}-{key}" / f"{partition}.parquet"
    return read_cached(path, partial(_fill_donors, snapshot, key, block), columns=[SERIES, *columns])


def _fill_donors(snapshot: Snapshot, key: str, block: Block) -> None:
    pairs, text = _donors(snapshot), {DEMAND: False} | snapshot.commit.text
    ids = pd.Index(pairs[DONOR].unique())
    cells = CellGrid.empty(len(ids), block.start, block.stop, text)
    for partition in np.unique(partition_of(ids.to_numpy(), snapshot.commit.partitions)):
        lay_out(read_block(snapshot, block, partition, list(text)), block, cells, ids)
    for partition, donors in pairs.groupby("partition")[DONOR]:
        own = cells.window(ids.get_indexer(pd.Index(donors)), block.start, block.stop, list(text))
        write_cells(snapshot.cache / f"{block.key}-{key}" / f"{partition!s}.parquet", pa.table({SERIES: donors}), own)


def fill_links(snapshot: Snapshot, mapper: Mapper) -> None:
    """Ahead of need, so that the partitions do not each set about it."""
    if LINKS in snapshot.commit.tables and len(_donors(snapshot)):
        key = donors_key(snapshot)
        missing = [block for block in snapshot.commit.blocks if not (snapshot.cache / f"{block.key}-{key}").exists()]
        mapper(partial(_fill_donors, snapshot, key), missing)


def evict_all_but(snapshot: Snapshot) -> None:
    """Remove from the cache what the newest commit does not need, unless another run may just have made it."""
    endings = ["", f"-{donors_key(snapshot)}"] if LINKS in snapshot.commit.tables else [""]
    wanted = {snapshot.cache / f"{block.key}{ending}" for block in snapshot.commit.blocks for ending in endings}
    wanted |= {_path(snapshot, "series"), _path(snapshot, "links", LINKS), _path(snapshot, "heirs", LINKS)}
    for path in set(snapshot.cache.glob("*")) - wanted:
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > KEPT_SECONDS:
                remove(path)
