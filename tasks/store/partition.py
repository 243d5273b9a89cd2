"""Reading one partition's series, cells and plan."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from deepglo.tasks.store.cell_rows import QUARANTINED, SHOWN, cell_schema, conform, sales_table
from deepglo.tasks.store.commit import PlanPart
from deepglo.tasks.store.grid import DAY, SERIES, blocks_between, equal_runs, in_partition
from deepglo.tasks.store.snapshot import TEXT, Snapshot, read_layer
from deepglo_core.data.cells import DEMAND, Cells, Ints
from deepglo_core.data.panel import Flags, Floats
from deepglo_core.data.plan import FROM, TO, blanks_to_gaps, stack_plans

SERIES_TABLE, FIRST = "series", "__first"


@dataclass(frozen=True)
class Partition:
    snapshot: Snapshot
    number: int
    series: pd.DataFrame
    ids: Ints
    first: Ints

    @classmethod
    def open(cls, snapshot: Snapshot, number: int, started_by: int | None = None) -> "Partition":
        """`started_by` leaves out the series whose first row is later."""
        table = snapshot.latest(SERIES_TABLE, SERIES, in_partition(number, snapshot.commit.partitions))
        assert table is not None
        if started_by is not None:
            table = table[table[FIRST] <= started_by]
        # By position, since Arrow reads a name that begins with a dot as a path.
        keys = pa.table({str(at): table[key] for at, key in enumerate(snapshot.commit.rules.keys)})
        order = pc.sort_indices(keys, [(key, "ascending") for key in keys.column_names])
        table = table.take(order.to_numpy()).reset_index(drop=True)
        ids, first = table.pop(SERIES).to_numpy(), table.pop(FIRST).to_numpy(np.int64)
        return cls(snapshot, number, table, ids, first)

    def cells(self, start: int, stop: int, columns: Sequence[str]) -> Cells:
        text = self.snapshot.commit.text
        cells = Cells.empty(len(self.ids), start, stop, {column: text.get(column, False) for column in columns})
        whole = cell_schema(text)
        schema = pa.schema([whole.field(column) for column in (SERIES, DAY, *columns)])
        for block in blocks_between(start, stop - 1):
            for layer in self.snapshot.layers(sales_table(block, self.number), columns=[SHOWN, *schema.names]):
                places, wanted = self._places(layer, start, stop)
                if len(places):
                    layer = conform(layer, schema)
                    for column in columns:
                        cells.put(column, places, _values(layer[column], wanted))
        if DEMAND in columns:
            cells.values[DEMAND][cells.values[DEMAND] == QUARANTINED] = np.nan
        return cells

    @cached_property
    def _index(self) -> "pd.Index[int]":
        return pd.Index(self.ids)

    def _places(self, layer: pa.Table, start: int, stop: int) -> tuple[Ints, Flags | slice]:
        """The flat positions, in cells of these days, of the layer's rows that belong there, and which those are."""
        series, days = layer[SERIES].to_numpy(), layer[DAY].to_numpy()
        # A layer is in series order, so each series is looked up once.
        starts, lengths = equal_runs(series)
        rows = self._index.get_indexer(pd.Index(series[starts]))
        places = np.repeat(rows * (stop - start) - start, lengths) + days
        wanted = layer[SHOWN].to_numpy() & (days >= start) & (days < stop) & (places >= 0)
        return (places, slice(None)) if wanted.all() else (places[wanted], wanted)

    def plan(self, start: int, stop: int) -> pd.DataFrame | None:
        parts = [part for part in self.snapshot.commit.plans if part.span[0] < stop and part.span[1] >= start]
        plans = [self._plan_rows(part, start, stop) for part in parts]
        return stack_plans(plans, self.snapshot.commit.text) if plans else None

    def _plan_rows(self, part: PlanPart, start: int, stop: int) -> pd.DataFrame:
        commit = self.snapshot.commit
        mine = in_partition(self.number, commit.partitions) | (pc.field(SERIES) < 0)
        where = mine & (pc.field(FROM) < stop) & (pc.field(TO) >= start)
        rows: pd.DataFrame = read_plan_part(self.snapshot, part, where).to_pandas(use_threads=False)
        # Since this part was written, a column may have changed its kind, and an attribute may have been dropped.
        values = [c for c in part.columns if commit.text.get(c) == isinstance(rows[c].dtype, pd.CategoricalDtype)]
        rows = rows[(rows[[c for c in part.scopes if c not in self.series]] == "").all(axis=1)]
        rows = rows[[*(c for c in part.scopes if c in self.series), FROM, TO, *values]]
        return blanks_to_gaps(rows, values, commit.rules.roles.price, part.unpriced if part.complete else None)


def _values(column: pa.ChunkedArray, wanted: Flags | slice) -> "Floats | pd.Series[str]":
    if column.type == TEXT:
        labels: pd.Series[str] = column.to_pandas(use_threads=False)[wanted]
        return labels
    return np.asarray(column.to_numpy()[wanted], np.float32)


def read_plan_part(snapshot: Snapshot, part: PlanPart, where: pc.Expression | None = None) -> pa.Table:
    """Its rows, cut off at the last day on which it counts."""
    counts = pc.field(FROM) <= part.span[1]
    rows = read_layer(snapshot.path(part.table, part.commit), counts if where is None else counts & where)
    return rows.set_column(rows.column_names.index(TO), TO, pc.min_element_wise(rows[TO], part.span[1]))
