"""Which columns are the date, the demand and the keys. Where the sample cannot tell, the error names the flag."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from deepglo.tasks.errors import SettingsError
from deepglo.tasks.onboarding import names
from deepglo.tasks.onboarding.columns import MOSTLY, Column, is_date
from deepglo.tasks.onboarding.keys import find_keys, share_repeated
from deepglo.tasks.onboarding.sample import Sample
from deepglo.tasks.settings.messages import nearest
from deepglo.tasks.sources.header import fold

PRODUCT_KEY = "product"


@dataclass(frozen=True)
class Hints:
    """What the user has settled on the command line."""

    keys: Sequence[str] = ()
    date: str | None = None
    demand: Sequence[str] = ()
    count_rows: bool = False

    @property
    def named(self) -> list[str]:
        return [*self.keys, *self.demand, *filter(None, [self.date])]


def find_layout(sample: Sample, hints: Hints) -> dict[str, object]:
    """The settings of [sales] that say what each column is."""
    if hints.demand and hints.count_rows:
        raise SettingsError("Pass either --demand or --count-rows, not both.")
    if sample.date_headers:
        if hints.date or hints.demand or hints.count_rows:
            raise SettingsError(f"{sample.delivery.name} has dates as columns, so of the flags only --key applies.")
        keys = _named(sample, hints.keys) or find_keys(list(sample.columns.values()), None)
        return {"keys": _or_ask(sample, keys), "dates_as_columns": True, "store": _store(keys)}

    date = _named(sample, [hints.date])[0] if hints.date else _date(sample, hints)
    free = [column for name, column in sample.columns.items() if name != date]
    times = [column.name for column in free if column.holds_times]
    has_own_times = sample.columns[date].share(re.compile(r":(?!00:00|00$)").search) > 0
    free = [column for column in free if not column.holds_times and not column.holds_dates]
    # With products as columns, a key that is no column names the key that the products go under.
    new_keys = [key for key in hints.keys if len(hints.demand) > 1 and not _matches(sample, key)][:1]
    keys = _named(sample, [key for key in hints.keys if key not in new_keys])
    demand = _named(sample, hints.demand)
    if not demand and not hints.count_rows:
        demand = [_demand(sample, [column for column in free if column.name not in keys])]
    if not hints.keys:
        keys = find_keys([column for column in free if column.name not in demand], sample.columns[date])
    store = _store(keys)
    as_columns = len(demand) > 1 or (bool(demand) and not keys and not share_repeated(sample.columns[date], []))
    if as_columns:
        keys += new_keys or [PRODUCT_KEY if not _matches(sample, PRODUCT_KEY) else f"{PRODUCT_KEY}_column"]
    return {
        "keys": _or_ask(sample, keys),
        "date": date,
        "time": times[0] if len(times) == 1 and not has_own_times else None,
        "demand": demand if as_columns else next(iter(demand), None),
        "count_rows": hints.count_rows or None,
        "store": store,
    }


def _matches(sample: Sample, name: str) -> list[str]:
    return [name] if name in sample.columns else [column for column in sample.columns if fold(column) == fold(name)]


def _named(sample: Sample, given: Iterable[str]) -> list[str]:
    for name in given:
        if not _matches(sample, name):
            raise SettingsError(
                f"{sample.delivery.name} has no column `{name}`.{nearest(name, sample.columns)} {_listing(sample)}"
            )
    return list(dict.fromkeys(_matches(sample, name)[0] for name in given))


def _date(sample: Sample, hints: Hints) -> str:
    taken = set(map(fold, hints.named))
    free = [column for column in sample.columns.values() if fold(column.name) not in taken]
    dated = [column.name for column in free if column.holds_dates] or [
        column.name for column in free if names.DATE(column.name) and column.share(is_date) >= MOSTLY
    ]
    best = [name for name in dated if names.words(name) == ["date"]] or list(filter(names.DATE.exactly, dated)) or dated
    if len(best) == 1:
        return best[0]
    if best:
        raise _ask(sample, f"which of {_quoted(best)} is the day of the sale", "Pass --date COLUMN.")
    raise _ask(sample, "which column holds dates such as 2025-03-31", f"Pass --date COLUMN. {_listing(sample)}")


def _demand(sample: Sample, free: list[Column]) -> str:
    exact_others = (meaning.exactly for meaning in (names.STORE, names.ITEM, names.RECEIPT, names.CALENDAR))
    others: list[Callable[[str], bool]] = [names.ID, names.NOT_DEMAND, names.is_covariate, *exact_others]
    possible = [column for column in free if not any(meaning(column.name) for meaning in others)]
    numeric = [column.name for column in possible if column.holds_numbers]
    # A quantity column whose cells cannot be read must be reported, not passed over for the turnover beside it.
    exact = [column.name for column in possible if names.QUANTITY.exactly(column.name)]
    best = exact or list(filter(names.QUANTITY, numeric)) or list(filter(names.TURNOVER, numeric)) or numeric
    if len(best) == 1:
        return best[0]
    fix = "Pass --demand COLUMN, once for each if products are columns, or --count-rows if each row is one unit sold."
    raise _ask(sample, "which column is the quantity sold", f"{fix} {_listing(sample)}")


def _store(keys: list[str]) -> str | None:
    return next(filter(names.STORE, keys), None)


def _or_ask(sample: Sample, keys: list[str]) -> list[str]:
    if not keys:
        fix = f"Pass --key COLUMN for each, such as the store and the item. {_listing(sample)}"
        raise _ask(sample, "which columns identify a series", fix)
    return keys


def _ask(sample: Sample, what: str, fix: str) -> SettingsError:
    return SettingsError(f"{sample.delivery.name}: cannot tell {what}. {fix}")


def _listing(sample: Sample) -> str:
    return f"Its columns are {_quoted(list(sample.columns))}." if sample.columns else "It has no column of ids."


def _quoted(columns: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in columns[:40]) + (", ..." if len(columns) > 40 else "")
