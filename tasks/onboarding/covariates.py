"""Which further columns help a forecast, and which of them are known ahead."""

import numpy as np
import pandas as pd

from deepglo.tasks.onboarding import names
from deepglo.tasks.onboarding.columns import Column
from deepglo.tasks.settings.sources import SalesSettings
from deepglo.tasks.sources.kinds import Evidence
from deepglo.tasks.sources.rows import DATE, DEMAND, Kind


def candidates(free: list[Column]) -> dict[str, Kind]:
    """The columns named like a covariate. Any other may be derived from the sales, such as their value."""
    kinds: dict[str, Kind] = {}
    for column in free:
        if names.is_covariate(column.name) and not column.holds_dates and not names.TURNOVER.exactly(column.name):
            evidence = Evidence()
            evidence.add(column.cells)
            if evidence.kind == "number" or (evidence.kind and names.PLANNED(column.name)):
                kinds[column.name] = evidence.kind
    return kinds


def place(
    table: pd.DataFrame, sales: SalesSettings, kinds: dict[str, Kind], columns: dict[str, Column]
) -> tuple[dict[str, object], list[str]]:
    """The settings for the covariates, and those that are filled only on days with a sale."""
    observed = [name for name in kinds if names.OBSERVED(name) or names.STOCKOUT(name)]
    flags = [name for name in kinds if kinds[name] == "number" and columns[name].holds_flags]
    opening = next(filter(names.OPEN.exactly, flags), None)
    # A blank on a closed day tells no more than the closure does, which is known ahead.
    trading = table[table[opening] != 0] if opening else table
    unsold_days = _days_without_sales(table, trading, sales)
    telling = [name for name in kinds if name not in observed and _gives_sales_away(trading, name, unsold_days)]
    if opening in telling and len(trading) < len(table):
        telling.remove(opening)
    known = [name for name in kinds if name not in observed and name not in telling]
    past = [name for name in kinds if name not in known and kinds[name] == "number"]
    numbers = [name for name in known if kinds[name] == "number"]
    prices = list(filter(names.PRICE.exactly, numbers))
    settings: dict[str, object] = {
        "known": known or None,
        "past": past or None,
        "text": [name for name in known if kinds[name] == "text"] or None,
        "price": prices[0] if len(prices) == 1 else None,
        "open": opening if opening in known else None,
        "listed": next((name for name in flags if name in known and names.LISTED.exactly(name)), None),
        "stockout": next(filter(names.STOCKOUT.exactly, flags), None),
    }
    return settings, telling


def _days_without_sales(table: pd.DataFrame, trading: pd.DataFrame, sales: SalesSettings) -> int:
    """Rows of zero, or in a source that leaves those out, the days on which a series has no row and its store has."""
    zeros = int((trading[DEMAND] == 0).sum())
    if zeros >= 0.02 * len(table):
        return zeros
    days = table[[*sales.keys, DATE]].dropna().drop_duplicates()
    dates = days.groupby(sales.store)[DATE] if sales.store else days[DATE]
    series = days.assign(**{DATE: dates.rank(method="dense")}).groupby(list(sales.keys))[DATE]
    return zeros + int((series.max() - series.min() + 1 - series.size()).sum())


def _gives_sales_away(table: pd.DataFrame, name: str, unsold_days: int) -> bool:
    if unsold_days < max(3, 0.02 * len(table)):
        return False
    filled = table[name].notna().to_numpy()
    if names.PRICE(name) or names.DISCOUNT(name):
        filled = filled & (table[name] != 0).to_numpy()
    demand = table[DEMAND].to_numpy()
    with_sale = np.count_nonzero(filled & (demand > 0)) / (np.count_nonzero(demand > 0) or 1)
    return bool(np.sum(filled & (demand == 0)) / unsold_days < 0.1 * with_sale)
