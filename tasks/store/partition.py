"""Reading one partition's cells and plan."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from deepglo.tasks.store.cache import blocks_between, lay_out, read_cells
from deepglo.tasks.store.commit import PlanPart, Snapshot, read_table
from deepglo.tasks.store.grid import SERIES, in_partition
from deepglo.tasks.store.series import read_donors
from deepglo_core.data.cells import DEMAND, Cells, Ints
from deepglo_core.data.links import DONOR, inherit
from deepglo_core.data.plan import FROM, TO, blanks_to_gaps, stack_plans


@dataclass(frozen=True)
class Partition:
    snapshot: Snapshot
    number: int
    series: pd.DataFrame
    ids: Ints
    first: Ints
    heirs: pd.DataFrame | None = None
    """Those among its series that take another's history."""
    donors_key: str = ""

    def cells(self, start: int, stop: int, columns: Sequence[str]) -> Cells:
        ids = pd.Index(self.ids)
        if self.heirs is None or self.heirs.empty:
            return read_cells(self.snapshot, self.number, ids, start, stop, columns)
        cells = read_cells(self.snapshot, self.number, ids, start, stop, [DEMAND, *columns])
        donor_ids = pd.Index(self.heirs[DONOR].unique())
        donors = Cells.empty(len(donor_ids), start, stop, {column: column in cells.names for column in cells.values})
        donors.names = cells.names
        stored = [DEMAND, *(column for column in columns if column in self.snapshot.commit.text)]
        for block in blocks_between(self.snapshot, start, stop):
            lay_out(read_donors(self.snapshot, self.donors_key, block, self.number, stored), block, donors, donor_ids)
        for _, heirs in self.heirs.groupby(self.heirs.groupby(SERIES).cumcount()):
            given = donors.window(donor_ids.get_indexer(pd.Index(heirs[DONOR])), start, stop, list(cells.values))
            inherit(cells, np.asarray(ids.get_indexer(pd.Index(heirs[SERIES]))), given, heirs)
        return cells

    def plan(self, start: int, stop: int) -> pd.DataFrame | None:
        parts = [part for part in self.snapshot.commit.plans if part.span[0] < stop and part.span[1] >= start]
        plans = [self._plan_rows(part, start, stop) for part in parts]
        return stack_plans(plans, self.snapshot.commit.plannable) if plans else None

    def _plan_rows(self, part: PlanPart, start: int, stop: int) -> pd.DataFrame:
        commit = self.snapshot.commit
        mine = in_partition(self.number, commit.partitions) | (pc.field(SERIES) < 0)
        where, text = mine & (pc.field(FROM) < stop) & (pc.field(TO) >= start), commit.plannable
        rows: pd.DataFrame = read_plan_part(self.snapshot, part, where).to_pandas(use_threads=False)
        # Since this part was written, a column may have changed its kind, and an attribute may have been dropped.
        values = [c for c in part.columns if text.get(c) == isinstance(rows[c].dtype, pd.CategoricalDtype)]
        rows = rows[(rows[[c for c in part.scopes if c not in self.series]] == "").all(axis=1)]
        rows = rows[[*(c for c in part.scopes if c in self.series), FROM, TO, *values]]
        return blanks_to_gaps(rows, values, commit.rules.roles.price, part.unpriced if part.complete else None)


def read_plan_part(snapshot: Snapshot, part: PlanPart, where: pc.Expression | None = None) -> pa.Table:
    """Its rows, cut off at the last step on which it counts."""
    counts = pc.field(FROM) <= part.span[1]
    rows = read_table(snapshot.path(part.table, part.commit), counts if where is None else counts & where)
    return rows.set_column(rows.column_names.index(TO), TO, pc.min_element_wise(rows[TO], part.span[1]))
