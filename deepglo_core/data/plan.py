"""A plan: values of the known columns for some series over some days."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from deepglo_core.data.cells import GAP, CellGrid, Ints
from deepglo_core.data.panel import Flags

FROM, TO = "__from", "__to"
"""A row's first and last day. Its other columns are known columns, or keys and attributes, where "" is any.

A negative price is a change from the price that would otherwise hold: -1.1 is 10% more."""
FACTOR, VALUE, REASON = "__factor", "__value", "__reason"
"""What an override has in place of known columns. One of the two numbers is NaN."""
COMPLETE = "__complete"
"""Whether a row is of a plan that spells out most cells, and not one that lists exceptions."""


def lay_out_plan(plan: pd.DataFrame, series: pd.DataFrame, cells: CellGrid) -> None:
    """Write a plan over `cells`. The narrower scope wins, then the shorter range, then the later row."""
    days = cells.shape[1]
    plan = plan[(plan[TO] >= cells.start) & (plan[FROM] < cells.start + days)]
    plan = plan.iloc[np.argsort((plan[FROM] - plan[TO]).to_numpy(), kind="stable")]
    begin = (plan[FROM].to_numpy(np.int64) - cells.start).clip(min=0)
    length = (plan[TO].to_numpy(np.int64) - cells.start + 1).clip(max=days) - begin
    values = {column: cells.encode(column, plan[column]) for column in cells.values if column in plan}
    for rules, rows in _match(plan.drop(columns=list(values)), series):
        spans = length[rules]
        places = _runs(rows * days + begin[rules], spans)
        for column, planned in values.items():
            repeated = np.repeat(planned[rules], spans)
            cells.values[column].ravel()[places[repeated != GAP]] = repeated[repeated != GAP]


def _match(plan: pd.DataFrame, series: pd.DataFrame) -> Iterator[tuple[Ints, Ints]]:
    """Pairs of positions in `plan` and in `series`, in the plan's order: one batch for each scope, widest first."""
    for on, chosen in scopes_named(plan, series):
        rules = np.flatnonzero(chosen)
        groups, named = _shared_numbers(series, plan[on].iloc[rules], on)
        members = np.argsort(groups, kind="stable")
        sizes = np.bincount(groups, minlength=named.max() + 1)
        yield np.repeat(rules, sizes[named]), members[_runs((sizes.cumsum() - sizes)[named], sizes[named])]


def _runs(starts: Ints, lengths: Ints) -> Ints:
    """The ranges with these starts and lengths, end to end."""
    return np.asarray(np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum()))


def _shared_numbers(one: pd.DataFrame, other: pd.DataFrame, columns: Sequence[str]) -> list[Ints]:
    """For each table, a number for each row that rows with the same text in `columns` share. Only distinct values
    are compared as text, since a plan repeats each id for every date."""
    numbers = np.zeros(len(one) + len(other), np.int64)
    for column in columns:
        (first, names), (second, others) = (pd.factorize(t[column], use_na_sentinel=False) for t in (one, other))
        merged, distinct = pd.factorize(names.astype("str").append(others.astype("str")), use_na_sentinel=False)
        numbers = pd.factorize(numbers * len(distinct) + merged[np.append(first, second + len(names))])[0]
    return np.split(numbers, [len(one)])


def match_nothing(plan: pd.DataFrame, series: pd.DataFrame) -> Flags:
    """The rows of a plan that apply to no series."""
    unmatched = np.zeros(len(plan), dtype=bool)
    for on, chosen in scopes_named(plan, series):
        if on:
            unmatched[chosen] = ~among(plan.loc[chosen, on], series, on)
    return unmatched


def among(table: pd.DataFrame, others: pd.DataFrame, columns: Sequence[str]) -> Flags:
    """The rows of `table` whose values in some text columns a row of `others` has too."""
    own, theirs = _shared_numbers(table, others, columns)
    return np.isin(own, theirs)


def is_in(ids: "pd.Series[str] | pd.Index[str]", others: "pd.Series[str] | pd.Index[str]") -> Flags:
    """`isin` for many ids. pandas would convert `others` one value at a time."""
    return np.asarray(pd.Index(others, dtype=str).unique().get_indexer(pd.Index(ids, dtype=str)) >= 0)


def row_hashes(table: pd.DataFrame, columns: Sequence[str]) -> Ints:
    """Equal for rows with the same text in `columns`, and so for all rows if there are none."""
    if not columns:
        return np.zeros(len(table), np.int64)
    return pd.util.hash_pandas_object(table[list(columns)], index=False).to_numpy().view(np.int64)


def scopes_named(plan: pd.DataFrame, series: pd.DataFrame) -> Iterator[tuple[list[str], Flags]]:
    """Each set of keys and attributes that rows name, fewest first, and the rows that name it."""
    scopes = [column for column in plan.columns if column in series and not pd.api.types.is_numeric_dtype(plan[column])]
    given = (plan[scopes] != "").to_numpy(bool) @ (1 << np.arange(len(scopes)))
    for pattern in sorted(np.unique(given).tolist(), key=int.bit_count):
        yield [column for i, column in enumerate(scopes) if pattern >> i & 1], given == pattern


def spell_scope(row: "pd.Series[str]", columns: Iterable[str]) -> str:
    return ", ".join(f'{column} "{row[column]}"' for column in columns if row.get(column))


def is_complete(rows: int, series: int, days: int) -> bool:
    """Whether a plan spells out most cells. Only there is a blank a statement: among exceptions it is a gap."""
    return days > 1 and 2 * rows > series * days


def levels(plan: pd.DataFrame, columns: Sequence[str]) -> set[str]:
    """The columns that always have some size, as a price ratio does, and do not switch on and off."""
    numbers = plan[list(columns)].select_dtypes("number")
    return {str(column) for column, share in (numbers.fillna(0) != 0).mean().items() if share >= 0.95}


def blanks_to_gaps(
    plan: pd.DataFrame, columns: Sequence[str], price: str | None, unpriced: Collection[int] | None
) -> pd.DataFrame:
    """`unpriced` is None for a plan of exceptions. For a complete one, it lists the days with no price at all."""
    plan = plan.assign(**{COMPLETE: unpriced is not None})
    for column in columns:
        if unpriced is None or column == price:
            values = plan[column]
            if isinstance(values.dtype, pd.CategoricalDtype):
                plan[column] = values.where(values != "")
            else:
                plan[column] = values.mask(values.isna() & (unpriced is None or plan[FROM].isin(unpriced)), GAP)
    return plan


def stack_plans(plans: Sequence[pd.DataFrame], known: Collection[str]) -> pd.DataFrame:
    """Join plans that have different columns. What one of them lacks is any scope, or a gap."""
    columns = {column: plan[column] for plan in plans for column in plan.columns}
    absent = {
        column: "" if column not in known else GAP if pd.api.types.is_numeric_dtype(values) else None
        for column, values in columns.items()
    }
    whole = [plan.assign(**{c: absent[c] for c in columns if c not in plan}) for plan in plans]
    # Categories that differ would be joined as text, row by row.
    coded = [c for c in columns if all(isinstance(plan[c].dtype, pd.CategoricalDtype) for plan in whole)]
    stacked = pd.concat([plan.drop(columns=coded) for plan in whole], ignore_index=True)
    for column in coded:
        # A part with no rows has categories of no type.
        parts = [plan[column].cat for plan in whole]
        stacked[column] = union_categoricals([one.set_categories(one.categories.astype("str")) for one in parts])
    return stacked[list(columns)]
