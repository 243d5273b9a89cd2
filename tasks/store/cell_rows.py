"""The rows of the sales tables.

A cell that one delivery gives is one row. A cell that several give has a hidden row for each, and a shown row that
settles them. A layer replaces all the rows of each cell that it has, and a cell that vanished is a row of gaps.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from deepglo.tasks.store.grid import DAY, SERIES
from deepglo.tasks.store.snapshot import TEXT
from deepglo_core.data.cells import DEMAND, GAP
from deepglo_core.data.tally import MINUTE

DELIVERY, SHOWN = "__delivery", "__shown"
SETTLED = -1
"""The delivery of a row that was worked out, not delivered."""
QUARANTINED = -np.inf
"""A demand that arrived unusable. Unlike a blank, it spoils any sum that it is part of."""


def sales_table(block: int, partition: int) -> str:
    return f"sales/{block}-{partition}"


def cell_schema(text: Mapping[str, bool]) -> pa.Schema:
    own = {SERIES: pa.int64(), DAY: pa.int32(), DELIVERY: pa.int32(), SHOWN: pa.bool_(), DEMAND: pa.float64()}
    return pa.schema(own | {MINUTE: pa.float32()} | {column: TEXT if text[column] else pa.float32() for column in text})


def conform(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Give rows the schema's columns. One that they lack, or hold as the other kind, is all gaps."""
    if rows.schema == schema:
        return rows

    def column(field: pa.Field) -> pa.Array:
        if field.name in rows.column_names:
            values = rows[field.name]
            if values.type == field.type:
                return values
            if pa.types.is_dictionary(values.type) == (field.type == TEXT):
                return values.cast(field.type)
        return pa.nulls(len(rows), TEXT) if field.type == TEXT else pa.array(np.full(len(rows), GAP)).cast(field.type)

    return pa.table([column(field) for field in schema], schema=schema)


def with_blanks(labels: "pd.Series[str]") -> "pd.Series[pd.CategoricalDtype[str]]":
    """A delivered text column, with "" where it is empty. As a missing value, that would be stored as a gap."""
    return labels.cat.add_categories(list({""} - set(labels.cat.categories))).fillna("")


def to_table(rows: pd.DataFrame, schema: pa.Schema) -> pa.Table:
    return conform(pa.table({column: _to_array(rows[column]) for column in schema.names if column in rows}), schema)


def _to_array(values: "pd.Series[float]") -> pa.Array:
    if not isinstance(values.dtype, pd.CategoricalDtype):
        return pa.array(values.to_numpy())
    codes = values.cat.codes.to_numpy(np.int32)
    return pa.DictionaryArray.from_arrays(codes, pa.array(values.cat.categories.to_list(), pa.string()), mask=codes < 0)


def to_frame(tables: Iterable[pa.Table], schema: pa.Schema) -> pd.DataFrame:
    """One frame, whose text columns are categorical in alphabetical order."""
    joined = pa.concat_tables([schema.empty_table(), *(conform(table, schema) for table in tables)])
    rows: pd.DataFrame = joined.to_pandas(use_threads=False)
    for column in (field.name for field in schema if field.type == TEXT):
        rows[column] = rows[column].cat.reorder_categories(rows[column].cat.categories.sort_values())
    return rows
