"""Which columns identify a series."""

import pandas as pd

from deepglo.tasks.onboarding import names
from deepglo.tasks.onboarding.columns import Column

_FEW, _MANY = 0.01, 0.2


def find_keys(free: list[Column], date: Column | None) -> list[str]:
    """Those named like a store and an item, and any more that it takes to tell one day's rows apart. [] if unclear."""
    labels = [column for column in free if _may_be_a_key(column, date)]
    items = _best(labels, names.ITEM) or _best(labels, names.SERIES)
    named = list(dict.fromkeys([*_best(labels, names.STORE), *items]))
    rest = [column for column in labels if column not in named]
    completed = _complete(named, rest, date)
    before, after = share_repeated(date, named), share_repeated(date, completed)
    if (after == 0 and before > 0) or (after < _FEW and before > _MANY):
        keys = completed
    elif items or (named and before <= _MANY):
        keys = named
    else:
        # Transaction lines, with no column named like an item: only a sole candidate is safe to take.
        keys = labels if len(rest) <= 1 else []
    return [column.name for column in free if column in keys]


def share_repeated(date: Column | None, keys: list[Column]) -> float:
    """The share of rows that have the date and keys of an earlier row."""
    columns = [*keys, *([date] if date else [])]
    if not columns:
        return 1.0
    codes = pd.DataFrame({column.name: column.text.codes for column in columns})
    return float(codes[columns[-1].text != ""].duplicated().mean())


def _may_be_a_key(column: Column, date: Column | None) -> bool:
    others = (names.is_covariate, names.RECEIPT, names.CALENDAR, names.TURNOVER.exactly, names.QUANTITY.exactly)
    if column.values.empty or any(meaning(column.name) for meaning in others):
        return False
    numbers_the_rows = date is not None and len(date.values) > 1 and len(column.values) == len(column.text) > 20
    return not numbers_the_rows and (
        not column.holds_numbers or names.ID(column.name) or names.is_familiar(column.name)
    )


def _best(columns: list[Column], meaning: names.Meaning) -> list[Column]:
    """A code before a name, since names get edited."""
    matching = [column for column in columns if meaning.exactly(column.name)] or [
        column for column in columns if meaning is not names.SERIES and meaning(column.name)
    ]
    return sorted(matching, key=lambda column: (names.ID(column.name), len(column.values)), reverse=True)[:1]


def _complete(keys: list[Column], rest: list[Column], date: Column | None) -> list[Column]:
    """The keys, with the columns that most reduce repeated rows added one at a time."""
    if not rest or not (repeated := share_repeated(date, keys)):
        return keys
    best = min(rest, key=lambda column: (share_repeated(date, [*keys, column]), names.DESCRIPTIVE(column.name)))
    if share_repeated(date, [*keys, best]) > repeated * 0.9:
        return keys
    return _complete([*keys, best], [column for column in rest if column is not best], date)
