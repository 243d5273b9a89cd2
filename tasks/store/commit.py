"""What a commit records, and its tables: all that is needed to read the store as it then stood."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from glob import glob
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pydantic import BaseModel, Field

from deepglo.tasks.disk import Record
from deepglo.tasks.store.grid import PARTITION_SERIES, Grid, Span
from deepglo_core.data.plan import TO
from deepglo_core.data.source_profile import switches
from deepglo_core.errors import DeepGLOError
from deepglo_core.settings import Roles

COMMIT_FILE = "commit.json"
ATTRIBUTES, LINKS, NEW_SERIES = "attributes", "links", "new_series"
STOCK_TABLE, OPEN_ORDERS_TABLE = "stock", "open_orders"
MIGRATED_SERIES = "series"
"""A commit from release 0.1.0 lists its series, since that release kept one whose rows had all gone."""


class Rules(BaseModel, frozen=True):
    """The settings that give the cells their meaning."""

    keys: tuple[str, ...]
    demand: str | None
    roles: Roles
    store: str | None
    country: str | None
    region: str | None
    outlier_ratio: float
    overlap: str = "latest"
    closed_after_days: int | None = None

    @property
    def shape(self) -> str:
        """Rows that were read under another shape are of other series, or in other units."""
        return digest_of(self.keys, self.demand)[:8]


class Block(BaseModel, frozen=True):
    """Some steps of the current sales. `key` is a digest of all that they are made from, and names their cache."""

    start: int
    stop: int
    key: str


class Table(BaseModel, frozen=True):
    commit: int
    """The one whose folder holds it."""
    digest: str


class PlanPart(BaseModel, frozen=True):
    """One version of one plan file, and the steps on which it still counts."""

    table: str
    commit: int
    name: str
    span: Span
    scopes: tuple[str, ...]
    columns: tuple[str, ...]
    complete: bool = False
    unpriced: tuple[int, ...] = ()
    levels: tuple[str, ...] = ()
    mentions: str | None = None
    """The table that sums up its rows for series that have not sold, if it has any."""


class Acceptance(BaseModel, frozen=True):
    check: str
    as_of: date


class Commit(Record, frozen=True):
    FORMAT = 2

    number: int
    identity: str = ""
    """Drawn at the first commit. A rebuilt store numbers its commits from 1 again, so a number alone names none."""
    digest: str | None = None
    """Of all that a forecast can depend on. None in a commit from release 0.1.0, whose forecasts record none."""
    contents: int = 0
    """The first of the commits in a row that have this digest. A file that is only sent again changes nothing else."""
    rules: Rules
    reading: str
    """A digest of the settings that the deliveries were read with."""
    grid: Grid = Grid()
    kinds: dict[str, str] = Field(default_factory=dict)
    delivered: tuple[str, ...] = ()
    """The covariates that some sales delivery has."""
    covering: str | None = None
    """The key of the stores whose days a new version of a file takes over. None takes over whole days."""
    partitions: int = 1
    tallied: tuple[str, ...] = ()
    """The keys that may be the store."""
    blocks: tuple[Block, ...] = ()
    tables: dict[str, Table] = Field(default_factory=dict)
    places: tuple[tuple[str, str], ...] = ()
    """The countries and regions that the series are in."""
    observed: tuple[Span, ...] = ()
    """The steps that have a demand."""
    unfinished: tuple[int, ...] = ()
    """The weeks whose sales last arrived before they had ended."""
    lost: tuple[Span, ...] = ()
    """The steps that a row with no usable key or date may belong to."""
    held_back: tuple[int, ...] = ()
    """The versions that wait for someone to decide. They are here so that a forecast's report names them."""
    plans: tuple[PlanPart, ...] = ()
    plan_stamps: dict[str, str | None] = Field(default_factory=dict)
    plan_digests: dict[str, str] = Field(default_factory=dict)
    accepted: tuple[Acceptance, ...] = ()

    @property
    def text(self) -> dict[str, bool]:
        """Whether each covariate is text."""
        roles = self.rules.roles
        return {column: self.kinds.get(column) == "text" for column in (*roles.known, *roles.past)}

    @property
    def plannable(self) -> dict[str, bool]:
        """The same, with the switches that a plan may have besides."""
        return self.text | {column: False for column in switches(self.rules.roles) if column in self.planned}

    @property
    def planned(self) -> dict[str, bool]:
        """Whether each column of the plan is a level."""
        return {column: column in part.levels for part in self.plans for column in part.columns}

    def holds(self, step: int) -> bool:
        return any(first <= step <= last for first, last in self.observed)

    def sealed(self, head: Commit | None) -> Commit:
        """With its `digest` and `contents`."""
        digest = self._digest()
        return self.model_copy(
            update={"digest": head.digest, "contents": head.contents}
            if head and head._digest() == digest
            else {"digest": digest, "contents": self.number}
        )

    def _digest(self) -> str:
        bookkeeping = {"number", "digest", "contents", "reading", "covering", "tables", "plan_stamps"}
        tables = {name: table.digest for name, table in self.tables.items()}
        return digest_of(self.model_dump(mode="json", exclude=bookkeeping), tables)


def digest_of(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def commit_folder(root: Path, number: int) -> Path:
    return root / f"commits/{number:06d}"


def commit_numbers(root: Path) -> list[int]:
    return sorted(map(int, glob("[0-9]" * 6, root_dir=root / "commits")))  # noqa: PTH207 - a Path for each costs more


@dataclass(frozen=True)
class Snapshot:
    """The store as of one commit."""

    root: Path
    cache: Path
    commit: Commit
    draft: Path | None = None
    """Where this commit's own files are until it is committed."""

    def folder(self, number: int) -> Path:
        return self.draft if self.draft and number == self.commit.number else commit_folder(self.root, number)

    def path(self, table: str, number: int | None = None) -> Path:
        return self.folder(number or self.commit.number) / f"{table}.parquet"

    def amended(self, **fields: object) -> Snapshot:
        return replace(self, commit=self.commit.model_copy(update=fields))

    def table_path(self, name: str) -> Path | None:
        return self.path(name, self.commit.tables[name].commit) if name in self.commit.tables else None

    def table(self, name: str, where: pc.Expression | None = None) -> pd.DataFrame | None:
        path = self.table_path(name)
        return None if path is None else read_table(path, where).to_pandas(use_threads=False)

    def with_table(self, name: str, rows: pd.DataFrame | None) -> Snapshot:
        """This draft with a table, which is written only if it has changed, or without it."""
        tables = {other: table for other, table in self.commit.tables.items() if other != name}
        if rows is None:
            return self.amended(tables=tables)
        hashes = pd.util.hash_pandas_object(rows, index=False).to_numpy()
        digest = digest_of(list(rows.columns), hashlib.sha256(hashes.tobytes()).hexdigest())
        if name in self.commit.tables and self.commit.tables[name].digest == digest:
            return self
        write_table(self.path(name), as_table(rows), PARTITION_SERIES)
        return self.amended(tables=tables | {name: Table(commit=self.commit.number, digest=digest)})


def as_table(rows: pd.DataFrame) -> pa.Table:
    return pa.Table.from_pandas(rows, preserve_index=False).replace_schema_metadata()


def write_table(path: Path, rows: pa.Table, row_group: int | None = None) -> None:
    size = row_group or max(len(rows), 1)
    write_groups(path, [rows[first : first + size] for first in range(0, max(len(rows), 1), size)])


def write_groups(path: Path, groups: Sequence[pa.Table], *, store_schema: bool = True) -> None:
    """Each table is a row group, even an empty one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    schema = groups[0].schema.remove_metadata()
    with pq.ParquetWriter(path, schema, store_schema=store_schema, **parquet_options(schema)) as writer:
        for group in groups:
            columns = [_own_labels(one) if pa.types.is_dictionary(one.type) else one for one in group.columns]
            writer.write_table(pa.table(columns, schema=schema), row_group_size=max(len(group), 1))


def _own_labels(column: pa.ChunkedArray) -> pa.Array:
    """Parquet would repeat the whole dictionary in each row group."""
    labels = column.combine_chunks()
    used = labels.indices.dictionary_encode()
    return pa.DictionaryArray.from_arrays(used.indices, labels.dictionary.take(used.dictionary)).cast(column.type)


def parquet_options(schema: pa.Schema) -> dict[str, object]:
    # Plain numbers under LZ4 take three times the space of dictionaries under Zstandard, and a third of the time.
    coded = (pa.types.is_dictionary, pa.types.is_string, pa.types.is_large_string, pa.types.is_date)
    return {
        "compression": "lz4",
        "use_dictionary": [field.name for field in schema if any(is_kind(field.type) for is_kind in coded)],
        "write_statistics": [f.name for f in schema if pa.types.is_integer(f.type) or pa.types.is_date(f.type)],
        "write_page_checksum": True,
    }


class DamagedTable(DeepGLOError):
    """A Parquet file is missing, or is not what was written."""


@contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowInvalid) as error:
        # Arrow reports damage as an OSError with no number. One with a number is the file system's own.
        if getattr(error, "errno", None) and not isinstance(error, FileNotFoundError):
            raise
        raise DamagedTable(
            f"{path} is missing or damaged. Restore it from a backup, or move the sales store away to rebuild it "
            "from the source's present files."
        ) from error


def read_table(path: Path, where: pc.Expression | None = None, columns: Sequence[str] | None = None) -> pa.Table:
    with naming_damage(path):
        if where is None:
            # Without a filter to plan, this opens a file in a fraction of the time.
            with pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False) as file:
                return file.read(columns, use_threads=False)
        table = ds.dataset(path, format=ds.ParquetFileFormat(page_checksum_verification=True))
        return table.to_table(columns=columns, filter=where, use_threads=False)


OVERRIDES, FILE = "overrides", "__file"


def read_overrides(snapshot: Snapshot, as_of: date) -> pd.DataFrame | None:
    """The rules that reach past `as_of`, as `apply_overrides` takes them. None without `[overrides]`."""
    rules = snapshot.table(OVERRIDES)
    return None if rules is None else rules[rules[TO] > pd.Timestamp(as_of)].drop(columns=FILE).reset_index(drop=True)
