"""A plan: values of the known columns for some series over some days."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from deepglo_core.data.cells import GAP, Cells, Ints

FROM, TO = "__from", "__to"
"""A row's first and last day. Its other columns are known columns, or keys and attributes, where "" is any."""


def lay_out_plan(plan: pd.DataFrame, series: pd.DataFrame, cells: Cells) -> None:
    """Write a plan over `cells`. The narrower scope wins, then the shorter range, then the later row."""
    days = cells.shape[1]
    plan = plan[(plan[TO] >= cells.start) & (plan[FROM] < cells.start + days)]
    plan = plan.iloc[np.argsort((plan[FROM] - plan[TO]).to_numpy(), kind="stable")]
    begin = (plan[FROM].to_numpy(np.int64) - cells.start).clip(min=0)
    length = (plan[TO].to_numpy(np.int64) - cells.start + 1).clip(max=days) - begin
    values = {column: cells.encode(column, plan[column]) for column in cells.values if column in plan}
    for rules, rows in match_series(plan, series):
        spans = length[rules]
        offsets = np.arange(spans.sum()) - np.repeat(spans.cumsum() - spans, spans)
        places = np.repeat(rows * days + begin[rules], spans) + offsets
        for column, planned in values.items():
            repeated = np.repeat(planned[rules], spans)
            cells.values[column].ravel()[places[repeated != GAP]] = repeated[repeated != GAP]


def match_series(plan: pd.DataFrame, series: pd.DataFrame) -> Iterator[tuple[Ints, Ints]]:
    """Pairs of positions in `plan` and in `series`, in the plan's order: one batch for each scope, widest first."""
    scopes = [column for column in series if column in plan]
    given = (plan[scopes] != "").to_numpy(bool) @ (1 << np.arange(len(scopes)))
    for pattern in sorted(np.unique(given).tolist(), key=int.bit_count):
        on = [column for i, column in enumerate(scopes) if pattern >> i & 1]
        rules = plan[on].astype(str).assign(__rule=np.arange(len(plan)), __any=0)[given == pattern]
        pairs = rules.merge(series[on].assign(__row=np.arange(len(series)), __any=0), on=[*on, "__any"])
        yield pairs["__rule"].to_numpy(), pairs["__row"].to_numpy()


def is_complete(rows: int, series: int, days: int) -> bool:
    """Whether a plan spells out most cells. Only there is a blank a statement: among exceptions it is a gap."""
    return days > 1 and 2 * rows > series * days
