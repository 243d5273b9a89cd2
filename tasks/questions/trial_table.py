"""The file that `what-if --out` writes, one partition at a time."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from deepglo.tasks.disk.atomic import staged
from deepglo.tasks.errors import SettingsError
from deepglo.tasks.forecasts.spreadsheet import write_for_spreadsheet

_OUR_COLUMN = "live_mean"


def require_replaceable(out: Path) -> None:
    """Only an earlier what-if is written over, so that a slip of the hand cannot cost the plan or the sales."""
    if out.suffix.lower() not in (".csv", ".parquet"):
        raise SettingsError(f"--out must name a .csv or a .parquet file, not {out}.")
    if out.exists() and _OUR_COLUMN not in _header(out):
        raise SettingsError(f"{out} holds something other than a what-if. Move it, or give --out another name.")


def write_part(table: pd.DataFrame, folder: Path, partition: int) -> None:
    rows = pa.Table.from_pandas(table, preserve_index=False).replace_schema_metadata()
    types = [
        pa.date32() if pa.types.is_timestamp(kind) else pa.string() if pa.types.is_large_string(kind) else kind
        for kind in rows.schema.types
    ]
    pq.write_table(rows.cast(pa.schema(zip(rows.column_names, types, strict=True))), _part(folder, partition))


def write_table(folder: Path, partitions: Iterable[int], out: Path) -> None:
    parts = [path for partition in partitions if (path := _part(folder, partition)).exists()]
    schema, tables = pq.read_schema(parts[0]), map(pq.read_table, parts)
    with staged(out) as draft:
        if out.suffix.lower() == ".csv":
            batches = (batch for table in tables for batch in table.to_batches())
            write_for_spreadsheet(draft, schema, batches, schema.names)
        else:
            with pq.ParquetWriter(draft, schema) as writer:
                for table in tables:
                    writer.write_table(table)


def _part(folder: Path, partition: int) -> Path:
    return folder / f"compared-{partition}.parquet"


def _header(path: Path) -> str:
    try:
        return ",".join(pq.read_schema(path).names)
    except pa.ArrowInvalid:
        with path.open(errors="replace") as file:
            return file.readline(1 << 16)
