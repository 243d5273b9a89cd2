"""A plan's rows as the store keeps them, and what is wrong with them."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from deepglo.tasks.sources import Rows
from deepglo.tasks.sources.rows import DATE, ROW, UNTIL
from deepglo.tasks.store.cell_rows import DELIVERY, with_blanks
from deepglo.tasks.store.commit import Rules
from deepglo.tasks.store.grid import SERIES, days_of, series_ids
from deepglo.tasks.validation.report import Problem
from deepglo.tasks.validation.unreadable import unreadable_problems
from deepglo_core.data.cells import GAP
from deepglo_core.data.plan import FROM, TO


def plan_table(rows: Rows, rules: Rules) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """The dated rows, with FROM, TO and SERIES (-1 unless all keys are named), and the known columns among them."""
    table = rows.table[rows.table[DATE].notna()]
    columns = tuple(column for column in rules.roles.known if column in table)
    for column in columns:
        values = table[column]
        if isinstance(values.dtype, pd.CategoricalDtype):
            table[column] = with_blanks(values)
        else:
            faults = rows.unreadable.loc[rows.unreadable["column"].isin([column, ""]), ROW]
            unusable = table[ROW].isin(faults) | ((values < 0) & (column == rules.roles.price))
            table[column] = values.mask(unusable, GAP).astype(np.float32)
    table[SERIES] = -1
    if all(key in table for key in rules.keys):
        named = (table[list(rules.keys)] != "").all(axis=1)
        table[SERIES] = np.where(named, series_ids(table, rules.keys), -1)
    days = {FROM: days_of(table[DATE]), TO: days_of(table[UNTIL])}
    return table.assign(**days).drop(columns=[DATE, UNTIL]), columns


def plan_faults(file: str, rows: Rows, price: str | None) -> Iterator[Problem]:
    """The cells and rows that `plan_table` leaves out."""
    for problem in unreadable_problems(rows.unreadable.assign(**{DELIVERY: 0}), {0: file}):
        yield problem.model_copy(update={"level": "quarantine"})
    if price in rows.table and len(negative := rows.table[rows.table[price] < 0]):
        value = f"{negative[price].iloc[0]:g}"
        found, row = f'expected a price of 0 or more, found "{value}"', int(negative[ROW].iloc[0])
        place = {"file": file, "column": price, "row": row, "value": value, "count": len(negative)}
        yield Problem(check="range", level="quarantine", found=found, fix="Correct it.", **place)
    if undated := sorted(set(rows.table.loc[rows.table[DATE].isna(), ROW]) - set(rows.unreadable[ROW])):
        place = {"file": file, "row": undated[0], "count": len(undated)}
        found = "expected a date, found a blank"
        yield Problem(check="dates", level="quarantine", found=found, fix="Fill it in.", **place)
