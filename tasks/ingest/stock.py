"""Committing the stock counts and open orders. No fault in them refuses a night: it costs only some orders."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import pandas as pd

from deepglo.tasks.project import Project
from deepglo.tasks.settings.secrets import redact
from deepglo.tasks.settings.sources import SourceSettings
from deepglo.tasks.sources import Delivery, list_deliveries
from deepglo.tasks.sources.rows import ROW
from deepglo.tasks.sources.tables import read_amounts
from deepglo.tasks.store.commit import OPEN_ORDERS_TABLE, STOCK_TABLE, Snapshot
from deepglo.tasks.store.grid import SERIES, series_ids
from deepglo.tasks.store.row_groups import in_series_order
from deepglo.tasks.validation.report import Problem
from deepglo_core.errors import DataError
from deepglo_core.ordering.stock import ARRIVES, DATE, ON_HAND, QUANTITY, RECEIVED, STEPS_BACK

MOST_COUNTS = 4_000_000
"""Beyond so many, older files are left unread and each series keeps only its last two counts."""
_ORDER, _FILE = "order", "__file"
_DATE_IN_NAME = re.compile(r"(?<!\d)20\d\d([-_./]?)(0[1-9]|1[0-2])\1[0-3]\d([T_ -]?\d\d([-_.:]?\d\d){1,2})?(?!\d)")


def take_in_stock(project: Project, draft: Snapshot, series: pd.DataFrame) -> tuple[Snapshot, list[Problem]]:
    """`series` holds the keys of all that are forecast."""
    settings, problems = project.settings, list[Problem]()
    counts = orders = None
    if settings.stock:
        reader = _Reader(project, series, problems)
        counts = reader.table(STOCK_TABLE, settings.stock, reader.counts, draft)
        if settings.open_orders:
            step = draft.commit.observed[-1][1] if draft.commit.observed else 0
            first, last = (pd.Timestamp(draft.commit.grid.last_day(one)) for one in (step - STEPS_BACK, step))
            orders = reader.table(OPEN_ORDERS_TABLE, settings.open_orders, partial(reader.orders, last), draft)
            if orders is None:
                counts = None  # Ordering without them would order them again.
            else:
                orders = _with_received(orders, reader.stored(OPEN_ORDERS_TABLE, draft), first, last)
        counts = reader.nothing(DATE, ON_HAND) if counts is None else counts
    return draft.with_table(STOCK_TABLE, counts).with_table(OPEN_ORDERS_TABLE, orders), problems


def _with_received(
    orders: pd.DataFrame, before: pd.DataFrame | None, first: pd.Timestamp, last: pd.Timestamp
) -> pd.DataFrame:
    """An order that leaves the list once its date has passed has arrived, which an old count must still know of."""
    tables = [orders if RECEIVED in orders else orders.assign(**{RECEIVED: False})]
    if before is not None:
        passed = before[before[ARRIVES].between(first, last) & (before[QUANTITY] > 0)]
        tables.append(passed.assign(**{RECEIVED: True}))
    return _newest(tables, ARRIVES)


def _newest(tables: list[pd.DataFrame], dated: str) -> pd.DataFrame:
    """One row for each series and date, from the first table that has it."""
    rows = pd.concat(tables).drop_duplicates([SERIES, dated])
    return rows.sort_values([SERIES, dated], ignore_index=True)


def _versions(deliveries: list[Delivery]) -> list[list[Delivery]]:
    """Files whose paths differ only in a date are versions of one list, oldest first."""
    lists = defaultdict(list)
    for delivery in sorted(deliveries, key=lambda delivery: delivery.name):
        lists[_DATE_IN_NAME.sub("*", delivery.name)].append(delivery)
    return list(lists.values())


class _Reader:
    def __init__(self, project: Project, series: pd.DataFrame, problems: list[Problem]) -> None:
        self._root, self._keys, self._problems = project.root, list(project.settings.sales.keys), problems
        self._known, self._date = series_ids(series, self._keys), project.settings.sales.date

    def nothing(self, dated: str, amount: str) -> pd.DataFrame:
        types = {**dict.fromkeys(self._keys, "str"), dated: "datetime64[ms]", amount: "float64", SERIES: "int64"}
        return pd.DataFrame(columns=list(types)).astype(types)

    def stored(self, name: str, draft: Snapshot) -> pd.DataFrame | None:
        table = draft.table(name)
        return table if table is not None and list(table.columns[: len(self._keys)]) == self._keys else None

    def table(
        self, name: str, source: SourceSettings, read: Callable[..., pd.DataFrame], draft: Snapshot
    ) -> pd.DataFrame | None:
        """What was last committed stands in for a source that cannot be read."""
        try:
            if not (deliveries := list_deliveries(source, self._root)):
                raise DataError(f"There is no file at {redact(source.source)}. Restore it, or correct [{name}] source.")
            return read(source, deliveries)
        except DataError as error:
            stored = self.stored(name, draft)
            fix = "Until then, " + ("nothing is ordered." if stored is None else "orders rest on what was last read.")
            self._problems.append(Problem(check=name, level="quarantine", found=str(error), fix=fix))
            return stored

    def counts(self, source: SourceSettings, deliveries: list[Delivery]) -> pd.DataFrame:
        files = [self.nothing(DATE, ON_HAND)]
        for delivery in reversed(deliveries):
            runs = [files[0]]
            for rows in read_amounts(delivery, source, self._keys, tuple(dict.fromkeys([DATE, self._date])), ON_HAND):
                table = in_series_order(rows.table, self._keys)
                self._problems += self._faults(STOCK_TABLE, delivery.name, table, rows.unreadable, ON_HAND)
                runs.append(table[files[0].columns])
                if sum(map(len, runs)) > MOST_COUNTS:
                    runs = [_last_two(pd.concat(runs))]
            files.append(_added_up(pd.concat(runs, ignore_index=True), DATE, ON_HAND))
            if sum(map(len, files)) > MOST_COUNTS:
                return _last_two(_newest(files, DATE))
        return _newest(files, DATE)

    def orders(self, as_of: pd.Timestamp, source: SourceSettings, deliveries: list[Delivery]) -> pd.DataFrame:
        """An order that is due after `as_of` cannot have left its list by arriving."""
        nothing = self.nothing(ARRIVES, QUANTITY)

        def read(delivery: Delivery, problems: list[Problem]) -> pd.DataFrame:
            runs = [nothing.assign(**{_ORDER: ""})]
            for rows in read_amounts(delivery, source, self._keys, (ARRIVES,), QUANTITY, labels=[_ORDER]):
                runs.append(in_series_order(rows.table, self._keys))
                problems += self._faults(OPEN_ORDERS_TABLE, delivery.name, runs[-1], rows.unreadable, QUANTITY)
            return pd.concat(runs, ignore_index=True).assign(**{_FILE: delivery.name})

        lists, doubtful = [], []
        for *earlier, last in _versions(deliveries):
            lists.append(read(last, self._problems))
            to_come = (rows[rows[ARRIVES] > as_of] for rows in (read(one, []) for one in reversed(earlier)))
            if earlier and self._may_be_separate(before := next(to_come), lists[-1]):
                doubtful += [rows.assign(**{QUANTITY: float("nan")}) for rows in (before, *to_come)]
        orders = pd.concat([self._unless_repeated(pd.concat(lists, ignore_index=True)), *doubtful], ignore_index=True)
        return _newest([nothing, _added_up(orders[nothing.columns], ARRIVES, QUANTITY)], ARRIVES)

    def _may_be_separate(self, before: pd.DataFrame, last: pd.DataFrame) -> bool:
        """A version that repeats few of the orders still to come may be a purchase order of its own."""
        same = [SERIES, _ORDER] if (last[_ORDER] != "").all() else [SERIES, ARRIVES, QUANTITY]
        if last.empty or 2 * len(before[same].merge(last[same].drop_duplicates())) >= len(before):
            return False
        found = f"{last[_FILE].iloc[0]} lacks most of the orders in {before[_FILE].iloc[0]} that are still to come"
        fix = (
            "Series that earlier files have on order get no more. If it replaces them, delete them. If they add "
            "up, name them by their order numbers, and put those in a column `order`."
        )
        self._problems.append(Problem(check=OPEN_ORDERS_TABLE, level="quarantine", found=found, fix=fix))
        return True

    def _unless_repeated(self, rows: pd.DataFrame) -> pd.DataFrame:
        """A series in two lists may have two orders, or one that has moved. Only their numbers can tell."""
        of_series, of_order = (rows.groupby(by)[_FILE].transform("nunique") for by in ([SERIES], [SERIES, _ORDER]))
        repeated = of_order.where(rows[_ORDER] != "", of_series) > 1
        if repeated.any():
            same = rows[rows[SERIES] == rows[SERIES][repeated].iloc[0]].drop_duplicates(_FILE)
            found = f"{' and '.join(same[_FILE][:2])} both list {self._ids(same)}, and it may be the same order"
            fix = (
                "Such a series gets no order. If one file replaces the other, delete the old one, or name "
                "them alike but for a date such as 2025-03-31. If they add up, put order numbers in a column `order`."
            )
            self._problems.append(Problem(check=OPEN_ORDERS_TABLE, level="quarantine", found=found, fix=fix))
        return rows.assign(**{QUANTITY: rows[QUANTITY].mask(repeated)})

    def _ids(self, rows: pd.DataFrame) -> str:
        return ", ".join(f'{key} "{rows[key].iloc[0]}"' for key in self._keys)

    def _faults(
        self, name: str, file: str, table: pd.DataFrame, unreadable: pd.DataFrame, amount: str
    ) -> Iterator[Problem]:
        fix = "Its series gets no order until that is corrected."
        for (column, expected), faults in unreadable.groupby(["column", "expected"], sort=False):
            row, value = faults.iloc[0][[ROW, "value"]]
            found = f"expected {expected}, found " + (f'"{value}"' if value else "a blank")
            place = {"file": file, "column": str(column) or None, "row": int(row), "count": len(faults)}
            yield Problem(check=name, level="quarantine", found=found, fix=fix, value=value, **place)
        if len(negative := table[table[amount] < 0].sort_values(ROW)):
            place = {"file": file, "column": amount, "row": int(negative[ROW].iloc[0]), "count": len(negative)}
            found, fix = f"{negative[amount].iloc[0]:g} is negative", "Its series gets no order while it stands."
            yield Problem(check=name, level="quarantine", found=found, fix=fix, **place)
        if len(strangers := table[~table[SERIES].isin(self._known)].sort_values(ROW)):
            place = {"file": file, "row": int(strangers[ROW].iloc[0]), "count": len(strangers)}
            found, fix = f"no series has {self._ids(strangers)}", "Write ids as the sales do."
            yield Problem(check=name, level="note", found=found, fix=fix, **place)


def _added_up(rows: pd.DataFrame, dated: str, amount: str) -> pd.DataFrame:
    """Bins or lots of one series and date add up, unless one of them is unreadable or negative."""
    cell = [SERIES, dated]
    if not rows.duplicated(cell).any():
        return rows
    amounts = rows.groupby(cell, dropna=False)[amount]
    total, least = amounts.transform("sum", skipna=False), amounts.transform("min")
    return rows.assign(**{amount: total.mask(least < 0, least)}).drop_duplicates(cell)


def _last_two(counts: pd.DataFrame) -> pd.DataFrame:
    counts = counts.reset_index(drop=True)
    return counts[counts.groupby(SERIES)[DATE].rank("dense", ascending=False, na_option="top") <= 2]
