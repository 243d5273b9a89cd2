"""The table of series: their keys, first days and attributes."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from deepglo.tasks.errors import Refused
from deepglo.tasks.store.grid import DAY, PARTITION_SERIES, SERIES, series_ids
from deepglo.tasks.store.partition import FIRST, SERIES_TABLE
from deepglo.tasks.store.snapshot import Snapshot, read_layer
from deepglo.tasks.validation.report import Problem
from deepglo_core.data.cells import Ints
from deepglo_core.data.public_holidays import Calendar


def series_in(lines: pd.DataFrame, keys: list[str]) -> tuple[pd.DataFrame, Ints]:
    """The lines' series with their first days, and each line's id. Each series' keys are hashed once."""
    numbers = np.zeros(len(lines), np.int64)
    for key in keys:
        labels = lines[key].cat
        # Numbered afresh, they stay small however many keys there are.
        numbers, distinct = pd.factorize(numbers * len(labels.categories) + labels.codes.to_numpy())
    examples, first = np.empty(len(distinct), np.int64), np.full(len(distinct), np.iinfo(np.int32).max, np.int32)
    examples[numbers] = np.arange(len(lines))
    np.minimum.at(first, numbers, lines[DAY].to_numpy())
    series = lines[keys].take(examples)
    ids = series_ids(series, keys)
    series.insert(0, SERIES, ids)
    return series.assign(**{FIRST: first}), ids[numbers]


def earliest(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Each series once, with its earliest first day and its keys as plain text. No table has a series twice."""
    series, *others = (table for table in tables if len(table))
    series = _as_text(series)
    for table in others:
        rows = pd.Index(series[SERIES]).get_indexer(pd.Index(table[SERIES]))
        first = series[FIRST].to_numpy(copy=True)
        np.minimum.at(first, rows[rows >= 0], table[FIRST].to_numpy()[rows >= 0])
        series = pd.concat([series.assign(**{FIRST: first}), _as_text(table[rows < 0])])
    return series.reset_index(drop=True)


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    return table.astype(dict.fromkeys(table.select_dtypes("category"), "str"))


def too_many_series(subject: str, limit: int) -> Refused:
    return Refused(
        f"{subject} takes the number of series past the limit of {limit:,}. Check that `keys` names no receipt or "
        "line number, or raise [validation] max_series."
    )


def gather_series(stored: pd.DataFrame | None, spills: Iterable[Path]) -> pd.DataFrame | None:
    series = stored
    for path in spills:
        arrived = read_layer(path).to_pandas()
        series = arrived if series is None else earliest([series, arrived]).fillna("")
    return series


def describe(
    series: pd.DataFrame, attributes: pd.DataFrame | None, keys: Iterable[str]
) -> tuple[pd.DataFrame, list[Problem]]:
    """Give the series their attributes. One that has dropped out of the source keeps those that it had."""
    own = series[[SERIES, FIRST, *keys]]
    if attributes is None:
        return own, []
    on = [key for key in keys if key in attributes]
    joined = own.merge(attributes, how="left", on=on)
    columns = [column for column in attributes.columns if column not in on]
    joined[columns] = joined[columns].fillna(series.reindex(columns=columns, fill_value=""))
    bare = joined[(joined[columns] == "").all(axis=1)]
    if bare.empty or not columns:
        return joined, []
    example = ", ".join(f'{key} "{value}"' for key, value in bare.sort_values(on)[on].iloc[0].items())
    found = f"{len(bare):,} of the {len(joined):,} series have no attributes, such as {example}"
    fix = "They are still forecast. Add them to the [attributes] source, with the ids as the sales write them."
    return joined, [Problem(check="attributes", level="note", found=found, fix=fix, count=len(bare))]


def unknown_places(series: pd.DataFrame, calendar: Calendar) -> list[Problem]:
    written = calendar.as_written(series)
    unknown = written[(written != calendar.places(series)).any(axis=1)]
    if unknown.empty:
        return []
    value = " ".join(unknown.iloc[0]).strip()
    found = f'{len(unknown):,} series are in a country or region with no known holidays, such as "{value}"'
    fix = "They get their country's holidays, or none. Write ISO 3166 codes, such as DE and BY."
    return [Problem(check="attributes", level="note", found=found, fix=fix, value=value, count=len(unknown))]


def write_series(draft: Snapshot, stored: pd.DataFrame | None, series: pd.DataFrame) -> Snapshot:
    rules = draft.commit.rules
    changed, whole = series, True
    if stored is not None and list(stored.columns) == list(series.columns):
        differs = (series[: len(stored)] != stored).any(axis=1).reindex(series.index, fill_value=True)
        whole = bool(differs.any()) and draft.is_deep(SERIES_TABLE)
        changed = series if whole else series[differs]
    if len(changed):
        draft.write(
            SERIES_TABLE, pa.Table.from_pandas(changed.sort_values(SERIES), preserve_index=False), PARTITION_SERIES
        )
        draft = draft.amended({SERIES_TABLE: whole})
    places = Calendar(rules.country, rules.region).places(series).drop_duplicates()
    return draft.amended(
        starts=dict(sorted(series[FIRST].value_counts().to_dict().items())),
        places=tuple(sorted(places.itertuples(index=False, name=None))),
    )
