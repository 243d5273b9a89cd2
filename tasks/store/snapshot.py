"""The store's tables as of one commit. A table is a stack of Parquet layers, and a later layer's rows win."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from deepglo.tasks.store.commit import Commit
from deepglo_core.errors import DeepGLOError

MAX_LAYERS = 16
"""A table with this many layers is next written whole, so that reading it never slows down."""
TEXT = pa.dictionary(pa.int32(), pa.string())

Written = dict[str, bool]
"""The tables that were given a layer, and whether it is the whole table."""


def commit_folder(root: Path, number: int) -> Path:
    return root / "commits" / f"{number:06d}"


@dataclass(frozen=True)
class Snapshot:
    root: Path
    commit: Commit
    draft: Path | None = None
    """Where this commit's own files are until it is committed."""

    def path(self, table: str, number: int) -> Path:
        own = self.draft if number == self.commit.number else None
        return (own or commit_folder(self.root, number)) / f"{table}.parquet"

    def layers(
        self, table: str, where: pc.Expression | None = None, columns: Sequence[str] | None = None
    ) -> Iterator[pa.Table]:
        """Oldest first. A layer may lack columns that were added later."""
        for number in self.commit.layers.get(table, ()):
            yield read_layer(self.path(table, number), where, columns)

    def latest(self, table: str, key: str, where: pc.Expression | None = None) -> pd.DataFrame | None:
        """A table that has one row for each value of `key`."""
        layers: list[pd.DataFrame] = [layer.to_pandas(use_threads=False) for layer in self.layers(table, where)]
        if len(layers) > 1:
            return pd.concat(layers).drop_duplicates(key, keep="last", ignore_index=True)
        return layers[0] if layers else None

    def is_deep(self, table: str) -> bool:
        return len(self.commit.layers.get(table, ())) >= MAX_LAYERS

    def write(self, table: str, rows: pa.Table, row_group: int | None = None) -> None:
        write_layer(self.path(table, self.commit.number), rows, row_group)

    def amended(self, written: Written | None = None, **fields: object) -> "Snapshot":
        """This draft with more layers and other fields."""
        layers, number = self.commit.layers, self.commit.number
        added = {table: (*(() if whole else layers.get(table, ())), number) for table, whole in (written or {}).items()}
        return Snapshot(self.root, self.commit.model_copy(update={"layers": layers | added, **fields}), self.draft)


def write_layer(path: Path, rows: pa.Table, row_group: int | None = None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = rows.replace_schema_metadata()
    # Plain numbers under LZ4 take three times the space of dictionaries under Zstandard, and a third of the time.
    pq.write_table(
        rows,
        path,
        row_group_size=row_group,
        compression="lz4",
        use_dictionary=[field.name for field in rows.schema if not pa.types.is_primitive(field.type)],
        write_statistics=[field.name for field in rows.schema if pa.types.is_integer(field.type)],
        write_page_checksum=True,
    )


def read_layer(path: Path, where: pc.Expression | None = None, columns: Sequence[str] | None = None) -> pa.Table:
    try:
        if where is None:
            # Without a filter to plan, this opens a file in a fraction of the time.
            with pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False) as file:
                return file.read(columns, use_threads=False)
        layer = ds.dataset(path, format=ds.ParquetFileFormat(page_checksum_verification=True))
        present = None if columns is None else [column for column in columns if column in layer.schema.names]
        return layer.to_table(columns=present, filter=where, use_threads=False)
    except (OSError, pa.ArrowInvalid) as error:
        # Arrow reports damage as an OSError with no number. One with a number is the file system's own.
        if getattr(error, "errno", None) and not isinstance(error, FileNotFoundError):
            raise
        raise DeepGLOError(
            f"{path} is missing or damaged. Restore it from a backup, or move the sales store away to rebuild it "
            "from the source's present files."
        ) from error
