"""Bringing the daily counts up to date with the cells that changed."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from deepglo.tasks.store.grid import Span, block_span, spans_of
from deepglo.tasks.store.partition import Partition
from deepglo.tasks.store.snapshot import Snapshot
from deepglo.tasks.store.tallies import read_tally, write_tally
from deepglo_core.data.cells import DEMAND
from deepglo_core.data.history import Mapper
from deepglo_core.data.tally import MINUTE, WHOLE_SOURCE, Tally, add_tallies, count_cells


def recount(draft: Snapshot, spans: Mapping[int, Span], mapper: Mapper) -> Snapshot:
    """Count some days of some blocks again."""
    if not spans:
        return draft
    tables = mapper(partial(_recount_block, draft), spans.items())
    draft = draft.amended({table: True for written in tables for table in written})
    whole = read_tally(draft, WHOLE_SOURCE)
    return draft.amended(observed=tuple(spans_of(np.flatnonzero(whole["observed"][0]) + whole.start)))


def _recount_block(draft: Snapshot, work: tuple[int, Span]) -> list[str]:
    block, (first, last) = work
    roles, start, stop = draft.commit.rules.roles, block_span(block)[0], block_span(block)[1] + 1
    keys = [key for key in draft.commit.tallied if key != WHOLE_SOURCE]
    columns = list(dict.fromkeys([DEMAND, MINUTE, *roles.known, *filter(None, [roles.open])]))
    totals: dict[str, Tally] = {}
    for number in range(draft.commit.partitions):
        part = Partition.open(draft, number)
        for key, tally in count_cells(part.cells(first, last + 1, columns), part.series, keys, roles).items():
            totals[key] = add_tallies(totals[key], tally) if key in totals else tally
    tables = []
    for key, tally in totals.items():
        others = read_tally(draft, key, [block])
        for counts in others.measures.values():
            counts[:, first - start : last + 1 - start] = 0
        tables.append(write_tally(draft, key, add_tallies(tally.between(start, stop), others)))
    return tables
