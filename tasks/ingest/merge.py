"""Merging spilled rows into one partition's blocks, and writing the cells that changed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from deepglo.tasks.ingest.lines import cell_numbers, in_cell_order, settle, store_days, stored_orders, sum_lines
from deepglo.tasks.ingest.spill_files import SpillFile
from deepglo.tasks.store.cell_rows import DELIVERY, SETTLED, SHOWN, cell_schema, sales_table, to_frame, to_table
from deepglo.tasks.store.grid import BLOCK_DAYS, DAY, SERIES, Span, block_span, in_partition, in_span, series_ids
from deepglo.tasks.store.partition import Partition
from deepglo.tasks.store.snapshot import Snapshot, Written, read_layer
from deepglo_core.data.cells import DEMAND, GAP, Ints
from deepglo_core.data.panel import Flags

BLOCKS_AT_ONCE = 12


@dataclass(frozen=True)
class Merging:
    """What every partition is merged with."""

    before: Snapshot
    draft: Snapshot
    """It has the new series and partitions already."""
    files: Sequence[SpillFile]
    covered: Sequence[Path]
    withdrawn: Mapping[int, Span]
    """The days of each delivery that were read under other settings."""
    clipped: Mapping[int, int]
    """The first day of each rolling export that now has only the end of it. That day stays as it is stored."""
    store_keys: tuple[str, ...]
    orders: Ints
    orders_before: Ints
    """Each delivery's order by its id, tonight and at the last commit."""
    read: Sequence[int]
    last_sale: int
    add: bool


@dataclass
class Merged:
    written: Written = field(default_factory=dict)
    changed: list[Span] = field(default_factory=list)
    """Each lies within one block."""
    added_demand: float = 0.0
    restated: int = 0
    overlaps: int = 0
    overlap: tuple[int, list[int]] | None = None
    """An example: its day, and the deliveries that give it."""


def merge(merging: Merging, work: tuple[int, Mapping[int, Span]]) -> Merged:
    """`work` is a partition, and the days to look at in each of a few blocks."""
    partition, spans = work
    draft, merged = merging.draft, Merged()
    schema = cell_schema(draft.commit.text)
    days, partitions = (min(spans.values())[0], max(spans.values())[1]), draft.commit.partitions
    arrived = to_frame((file.read(partition, partitions, days) for file in merging.files if file.touches(days)), schema)
    if merging.clipped:
        arrived = arrived[~_on_days(arrived, merging.clipped)]
    blocks = arrived[DAY].to_numpy() // BLOCK_DAYS
    replaced, split = _Replaced(merging, partition), merging.before.commit.partitions != partitions
    for block, span in spans.items():
        table = sales_table(block, partition)
        whole = split or _is_due(merging, table, block, span)
        new = arrived[blocks == block]
        old = _stored_rows(merging, partition, block, block_span(block) if whole else span)
        if len(old):
            both = to_frame([to_table(old, schema), to_table(new, schema)], schema)
            old, new = both[: len(old)], both[len(old) :]
        given = sum_lines(new)
        orders = merging.orders[given[DELIVERY].to_numpy()]
        if len(old):
            stays = (old[DELIVERY] != SETTLED).to_numpy() & ~replaced(old)
            given = pd.concat([old[stays], given], ignore_index=True)
            orders = np.append(stored_orders(old, merging.orders_before)[stays], orders)
        rows, rivals = settle(given, orders, add=merging.add)
        _count_overlaps(merged, rivals, merging.read)
        changes = _changes(old, rows, schema, merged) if len(old) else rows
        merged.added_demand += _total(rows) - _total(old)
        if len(changes):
            merged.changed.append((int(changes[DAY].min()), int(changes[DAY].max())))
        if len(changes) or (split and len(rows)):
            layer = rows if whole else changes
            draft.write(table, to_table(in_cell_order(layer), schema))
            merged.written[table] = whole
    return merged


def _is_due(merging: Merging, table: str, block: int, span: Span) -> bool:
    """Whether to write a block whole: when it is deep, or its last day has sold and its layers would stay for good."""
    before = merging.before
    closes = span[1] == block_span(block)[1] <= merging.last_sale and not before.commit.holds(span[1])
    return before.is_deep(table) or (closes and table in before.commit.layers)


class _Replaced:
    """Which stored rows the deliveries that were read again have replaced."""

    def __init__(self, merging: Merging, partition: int) -> None:
        self.withdrawn, self.clipped = merging.withdrawn, merging.clipped
        self.covered = [read_layer(path)["covered"].to_numpy() for path in merging.covered]
        if self.covered:
            part = Partition.open(merging.draft, partition)
            self.stores = pd.Series(series_ids(part.series, merging.store_keys), part.ids)

    def __call__(self, rows: pd.DataFrame) -> Flags:
        replaced = np.zeros(len(rows), dtype=bool)
        if self.covered:
            stores = self.stores.reindex(rows[SERIES].to_numpy()).to_numpy()
            replaced |= pd.Index(store_days(stores, rows)).isin(np.concatenate(self.covered))
        if self.withdrawn:
            spans = pd.DataFrame.from_dict(dict(self.withdrawn), orient="index").reindex(rows[DELIVERY]).to_numpy()
            replaced |= (rows[DAY].to_numpy() >= spans[:, 0]) & (rows[DAY].to_numpy() <= spans[:, 1])
        return replaced & ~_on_days(rows, self.clipped) if self.clipped else replaced


def _on_days(rows: pd.DataFrame, days: Mapping[int, int]) -> Flags:
    return (rows[DELIVERY].map(days) == rows[DAY]).to_numpy()


def _stored_rows(merging: Merging, partition: int, block: int, span: Span) -> pd.DataFrame:
    """The rows that stand for each cell: those of the last layer that has it."""
    before, partitions = merging.before, merging.draft.commit.partitions
    table = sales_table(block, partition * before.commit.partitions // partitions)
    layers = list(before.layers(table, in_partition(partition, partitions) & in_span(span)))
    rows = to_frame(layers, cell_schema(merging.draft.commit.text))
    if len(layers) > 1:
        depth = pd.Series(np.repeat(np.arange(len(layers)), [len(layer) for layer in layers]))
        rows = rows[depth == depth.groupby(cell_numbers(rows)).transform("max")]
    return rows[rows[DEMAND] != GAP]


def _changes(old: pd.DataFrame, rows: pd.DataFrame, schema: pa.Schema, merged: Merged) -> pd.DataFrame:
    """All the rows of each cell that differs, and a row of gaps for each cell that has vanished."""
    both = pd.concat([old, rows], ignore_index=True)
    cells = pd.Series(cell_numbers(both))
    differs = cells.isin(cells[~pd.util.hash_pandas_object(both, index=False).duplicated(keep=False)]).to_numpy()
    is_old, shown = np.arange(len(both)) < len(old), both[SHOWN].to_numpy()
    demand = pd.Series(both[DEMAND].to_numpy(), cells)
    was, now = demand[differs & shown & is_old], demand[differs & shown & ~is_old]
    merged.restated += int((was.notna() & (was != now.reindex(was.index))).sum())
    vanished = both.loc[differs & shown & is_old, [SERIES, DAY]][~was.index.isin(now.index)]
    gaps = to_table(vanished.assign(**{DELIVERY: SETTLED, SHOWN: True}), schema)
    return to_frame([to_table(both[differs & ~is_old], schema), gaps], schema)


def _total(rows: pd.DataFrame) -> float:
    demand = rows[DEMAND].to_numpy()
    return float(demand[rows[SHOWN].to_numpy() & np.isfinite(demand)].sum())


def _count_overlaps(merged: Merged, rivals: pd.DataFrame, read: Sequence[int]) -> None:
    cells = cell_numbers(rivals)
    fresh = np.unique(cells[rivals[DELIVERY].isin(read).to_numpy()])
    merged.overlaps += len(fresh)
    if len(fresh) and merged.overlap is None:
        example = rivals[cells == fresh[0]]
        merged.overlap = int(example[DAY].iloc[0]), example[DELIVERY].tolist()
