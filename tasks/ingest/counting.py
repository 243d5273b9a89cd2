"""Bringing the daily counts up to date with the cells that changed."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from deepglo.tasks.store.grid import Span, block_span, in_runs, spans_of
from deepglo.tasks.store.partition import Partition
from deepglo.tasks.store.snapshot import Snapshot
from deepglo.tasks.store.tallies import read_tally, write_tally
from deepglo_core.data.cells import DEMAND
from deepglo_core.data.history import Mapper
from deepglo_core.data.tally import MINUTE, WHOLE_SOURCE, Tally, add_tallies, count_cells

_BLOCKS_AT_ONCE = 4


def recount(draft: Snapshot, spans: Mapping[int, Span], mapper: Mapper) -> Snapshot:
    """Count some days of some blocks again."""
    if not spans:
        return draft
    tables = mapper(partial(_recount_blocks, draft), in_runs(spans, _BLOCKS_AT_ONCE))
    draft = draft.amended({table: True for written in tables for table in written})
    whole = read_tally(draft, WHOLE_SOURCE)
    return draft.amended(observed=tuple(spans_of(np.flatnonzero(whole["observed"][0]) + whole.start)))


def _recount_blocks(draft: Snapshot, spans: Mapping[int, Span]) -> list[str]:
    roles = draft.commit.rules.roles
    keys = [key for key in draft.commit.tallied if key != WHOLE_SOURCE]
    columns = list(dict.fromkeys([DEMAND, MINUTE, *roles.known, *filter(None, [roles.open])]))
    totals: dict[tuple[int, str], Tally] = {}
    for number in range(draft.commit.partitions):
        part = Partition.open(draft, number)
        for block, (first, last) in spans.items():
            for key, tally in count_cells(part.cells(first, last + 1, columns), part.series, keys, roles).items():
                totals[block, key] = add_tallies(totals[block, key], tally) if number else tally
    return [_write_over(draft, key, block, spans[block], tally) for (block, key), tally in totals.items()]


def _write_over(draft: Snapshot, key: str, block: int, span: Span, tally: Tally) -> str:
    """Write a block's tally with new counts for some of its days."""
    start, end = block_span(block)
    others = read_tally(draft, key, [block])
    for counts in others.measures.values():
        counts[:, span[0] - start : span[1] + 1 - start] = 0
    return write_tally(draft, key, add_tallies(tally.between(start, end + 1), others))
