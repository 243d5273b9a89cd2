"""Storing the daily counts, one small table for each block and key."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from deepglo.tasks.store.grid import BLOCK_DAYS, DAY, blocks_between
from deepglo.tasks.store.snapshot import Snapshot
from deepglo_core.data.tally import WHOLE_SOURCE, Tally

_UNIT = "__unit"
_PREFIX = "tallies/"
STRAY_SILENCE, STRAY_DAYS, STRAY_SHARE = 90, 7, 0.2


def tally_table(snapshot: Snapshot, key: str, block: int) -> str:
    # A key's name may not be fit for a file.
    return f"{_PREFIX}{block}-{'all' if key == WHOLE_SOURCE else snapshot.commit.rules.keys.index(key)}"


def tallied_blocks(snapshot: Snapshot) -> list[int]:
    tables = (table.removeprefix(_PREFIX) for table in snapshot.commit.layers if table.startswith(_PREFIX))
    return sorted({int(table.partition("-")[0]) for table in tables})


def write_tally(snapshot: Snapshot, key: str, tally: Tally) -> str:
    """Write a tally that starts on a block's first day, and return the table's name."""
    table = tally_table(snapshot, key, tally.start // BLOCK_DAYS)
    units, days = np.nonzero(tally["rows"])
    columns = {_UNIT: pa.array(tally.units.to_list(), pa.string()).take(units), DAY: days + tally.start}
    snapshot.write(table, pa.table(columns | {name: counts[units, days] for name, counts in tally.measures.items()}))
    return table


def read_tally(snapshot: Snapshot, key: str, blocks: Sequence[int] | None = None) -> Tally:
    """The counts over consecutive blocks, by default all."""
    if blocks is None:
        blocks = tallied_blocks(snapshot) or [0]
    start, days = blocks[0] * BLOCK_DAYS, (blocks[-1] - blocks[0] + 1) * BLOCK_DAYS
    layers = [layer for block in blocks for layer in snapshot.layers(tally_table(snapshot, key, block))]
    empty = pa.schema({_UNIT: pa.string(), DAY: pa.int64(), "rows": pa.float64()}).empty_table()
    rows = pa.concat_tables([empty, *layers], promote_options="default").to_pandas(use_threads=False)
    codes, names = pd.factorize(rows.pop(_UNIT), sort=True)
    units = pd.Index([WHOLE_SOURCE] if key == WHOLE_SOURCE else list(names), dtype=str)
    columns = rows.pop(DAY).to_numpy() - start
    measures = {name: np.zeros((len(units), days)) for name in rows.columns}
    for name, counts in measures.items():
        counts[codes, columns] = rows[name].fillna(0)
    return Tally(units, start, measures)


def read_tallies(snapshot: Snapshot, first: int, last: int) -> dict[str, Tally]:
    return {key: read_tally(snapshot, key, blocks_between(first, last)) for key in snapshot.commit.tallied}


def sales_days(whole: Tally, through: int) -> list[int]:
    """The days with a demand, less a few rows that a mistyped year has put long before or after the rest."""
    observed = whole.between(whole.start, max(through + 1, whole.start))["observed"][0]
    days = np.flatnonzero(observed)
    runs = np.split(days, np.flatnonzero(np.diff(days) > STRAY_SILENCE) + 1)
    longest = max(runs, key=len)
    kept = [
        run
        for run in runs
        if run is longest
        or len(run) > STRAY_DAYS
        or observed[run].max() > max(1, STRAY_SHARE * np.median(observed[longest]))
    ]
    return [int(day) + whole.start for day in np.concatenate(kept)]
