"""Sales rows in memory: one schema for all files, and the merging of rows that share a cell.

NaN is a blank. GAP, or a missing label, is a value that the file lacks or that could not be read.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from deepglo.tasks.store.grid import DAY
from deepglo_core.data.cells import DEMAND, GAP, Ints
from deepglo_core.data.panel import Flags
from deepglo_core.data.tally import MINUTE

DELIVERY = "__delivery"
QUARANTINED = -np.inf
"""A demand that arrived unusable. Unlike a blank, it spoils any sum that it is part of."""
TEXT = pa.dictionary(pa.int32(), pa.string())


def row_schema(keys: Sequence[str], text: Mapping[str, bool]) -> pa.Schema:
    own = {DAY: pa.int32(), DELIVERY: pa.int32(), DEMAND: pa.float64(), MINUTE: pa.float32()}
    return pa.schema(dict.fromkeys(keys, TEXT) | own | {c: TEXT if text[c] else pa.float32() for c in text})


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
        if field.type == TEXT:
            return pa.nulls(len(rows), TEXT)
        return pa.array(np.full(len(rows), np.float32(np.nan) if field.name == MINUTE else GAP)).cast(field.type)

    return pa.table([column(field) for field in schema], schema=schema)


def with_blanks(labels: "pd.Series[str]") -> "pd.Series[pd.CategoricalDtype[str]]":
    """A delivered text column, with "" where it is empty. As a missing value, that would be stored as a gap."""
    return labels.cat.add_categories(list({""} - set(labels.cat.categories))).fillna("")


def to_table(rows: pd.DataFrame, schema: pa.Schema) -> pa.Table:
    return conform(pa.table({column: _to_array(rows[column]) for column in schema.names if column in rows}), schema)


def _to_array(values: "pd.Series[float]") -> pa.Array:
    if not isinstance(values.dtype, pd.CategoricalDtype):
        return pa.array(values.to_numpy())
    codes, names = values.cat.codes.to_numpy(np.int32), values.cat.categories.to_list()
    return pa.DictionaryArray.from_arrays(codes, pa.array(names, pa.string()), mask=codes < 0)


def to_frame(tables: Iterable[pa.Table], schema: pa.Schema) -> pd.DataFrame:
    """One frame, whose text columns are categorical in alphabetical order."""
    joined = pa.concat_tables([schema.empty_table(), *(conform(table, schema) for table in tables)])
    rows: pd.DataFrame = joined.to_pandas(use_threads=False)
    for column in (field.name for field in schema if field.type == TEXT):
        rows[column] = rows[column].cat.reorder_categories(rows[column].cat.categories.sort_values())
    return rows


def repeated(cells: Ints) -> Flags:
    """Which of some numbers, all at least 0, occur more than once."""
    if cells.max(initial=0) > 4 * len(cells):
        cells = pd.factorize(cells)[0]
    return np.asarray((np.bincount(cells) > 1)[cells])


def merge_rows(rows: pd.DataFrame, cells: Ints, *, add: bool, latest: bool) -> tuple[pd.DataFrame, Ints]:
    """One row for each of `cells`, and the position in `rows` of each one's first.

    The demand is added up, or else the last that is not blank stands. Of a covariate's values the `latest` that is no
    gap stands, or else the greatest.
    """
    shared = repeated(cells)
    if not shared.any():
        return rows, np.arange(len(rows))
    import polars as pl

    rivals, positions = rows[shared], np.flatnonzero(shared)
    columns = list(rows.loc[:, DEMAND:])
    values, by_position, rules = {}, {}, []
    # Polars reads some names as patterns, so the columns go by their places.
    for place, column in enumerate(columns):
        labels = isinstance(rivals[column].dtype, pd.CategoricalDtype)
        numbers = rivals[column].cat.codes.to_numpy() if labels else rivals[column].to_numpy()
        by_position[column] = not add if column == DEMAND else latest and column != MINUTE
        if by_position[column]:
            stated = numbers >= 0 if labels else ~np.isnan(numbers) if column == DEMAND else numbers != GAP
            numbers = np.where(stated, positions, -1)
        values[str(place)] = pl.Series(numbers, nan_to_null=True)
        given = pl.col(str(place))
        rules.append(pl.when(given.count() > 0).then(given.sum()) if column == DEMAND and add else given.max())
    groups = pl.DataFrame({"cell": cells[shared], "first": positions, **values}).group_by("cell")
    found = groups.agg(pl.col("first").min(), *(rule.alias(str(place)) for place, rule in enumerate(rules)))

    first = found["first"].to_numpy()
    merged = rows.take(first)
    for place, column in enumerate(columns):
        result, dtype = found[str(place)].to_numpy(), rows[column].dtype
        if by_position[column]:
            merged[column] = rows[column].array.take(np.maximum(result, first))
        else:
            merged[column] = (
                pd.Categorical.from_codes(result, dtype=dtype) if isinstance(dtype, pd.CategoricalDtype) else result
            )
    order = np.append(np.flatnonzero(~shared), first)
    back = pl.Series(order).arg_sort().to_numpy()
    return pd.concat([rows[~shared], merged]).take(back).reset_index(drop=True), order[back]


def cell_numbers(series: Ints, steps: Ints, deliveries: Ints | None = None) -> Ints:
    """A number for each row that those of the same series and step, and perhaps delivery, share."""
    cells = series
    for part in (steps, deliveries):
        if part is not None and len(part) and (width := int(part.max()) - int(part.min()) + 1) > 1:
            cells = cells * width + (part - part.min())
    return cells
