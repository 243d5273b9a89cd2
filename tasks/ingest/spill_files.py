"""The files that rows wait in between reading and merging. A partition reads its own rows and few others."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from deepglo.tasks.store.grid import DAY, SERIES, Span, first_id, in_partition, in_span

_BUCKET_ROWS = 8192


@dataclass(frozen=True)
class SpillFile:
    path: Path
    span: Span
    buckets: int
    """Its record batches, which divide the series as so many partitions would. A power of two, as they are."""

    @classmethod
    def write(cls, path: Path, rows: pa.Table) -> "SpillFile":
        """`rows` are in series order, and there is at least one."""
        [batch] = rows.combine_chunks().to_batches()
        buckets = 1 << (len(batch) // (2 * _BUCKET_ROWS)).bit_length()
        starts = np.searchsorted(batch[SERIES].to_numpy(), [first_id(bucket, buckets) for bucket in range(buckets)])
        path.parent.mkdir(parents=True, exist_ok=True)
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_file(path, batch.schema, options=options) as file:
            for start, stop in pairwise([*starts.tolist(), len(batch)]):
                file.write_batch(batch.slice(start, stop - start))
        days = batch[DAY].to_numpy()
        return cls(path, (int(days.min()), int(days.max())), buckets)

    def touches(self, span: Span) -> bool:
        return self.span[0] <= span[1] and self.span[1] >= span[0]

    def read(self, partition: int, partitions: int, span: Span) -> pa.Table:
        first = partition * self.buckets // partitions
        buckets = range(first, first + max(self.buckets // partitions, 1))
        with pa.OSFile(str(self.path)) as source:
            file = pa.ipc.open_file(source, options=pa.ipc.IpcReadOptions(use_threads=False))
            rows = pa.Table.from_batches([file.get_batch(bucket) for bucket in buckets])
        if partitions <= self.buckets and span[0] <= self.span[0] and self.span[1] <= span[1]:
            return rows
        return rows.filter(in_partition(partition, partitions) & in_span(span))
