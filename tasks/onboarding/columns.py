"""What the cells of a sample show: what each column holds, and how the columns bear on each other."""

import re
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import get_args

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from deepglo.tasks.onboarding import names
from deepglo.tasks.settings.sources import DateOrder
from deepglo.tasks.sources.cells import BLANKS, NumberStyle, read_numbers, read_text
from deepglo.tasks.sources.dates import DateStyle, Moments, read_stamps
from deepglo.tasks.sources.rows import Mask
from deepglo.tasks.sources.sales import first_lines

# Spellings of a week or a month. In a daily file they would be a date cut short, so they are read only by setting.
PERIOD_FORMATS = ("%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%B %Y", "%b-%y", "%G-W%V")
DATE_STYLES = (
    *(DateStyle(order) for order in get_args(DateOrder)),
    *(DateStyle(format=spelling) for spelling in PERIOD_FORMATS),
)
MOSTLY, NEARLY_ALL = 0.7, 0.98
ENOUGH_ROWS = 20
"""Fewer show no pattern, which leaves only the names to go by."""
_VALUES_TRIED, _ROWS_PRICED, _COLUMNS_PRICED = 100, 20_000, 25
_MAY_BE_A_DATE = re.compile(r"\d\D+\d|^[^\W\d_]{3,}[ -]\d{2,4}$|^\d{5}")

Hashes = NDArray[np.uint64]
"""For each row, a number that stands for its value. Those of several columns add up to one for their combination."""


def is_number(text: str) -> bool:
    return any(NumberStyle(mark).parse(text) is not None for mark in ".,")


@lru_cache(maxsize=10_000)
def is_date(text: str) -> bool:
    return bool(_MAY_BE_A_DATE.search(text)) and any(not np.isnat(style.parse(text)) for style in DATE_STYLES)


def is_spelled_date(text: str) -> bool:
    """A date that could not as well be a product's number or a day's turnover."""
    return not is_number(text) and is_date(text)


def hashed(values: NDArray[np.generic], salt: str) -> Hashes:
    return pd.util.hash_array(pd.factorize(values)[0].astype(np.uint64) + np.uint64(zlib.crc32(salt.encode()) << 32))


def pairs(rows: Hashes) -> float:
    """How many pairs of rows are alike."""
    counts = np.bincount(pd.factorize(rows)[0]).astype(float)
    return float((counts * (counts - 1)).sum() / 2)


def repeats(rows: Hashes) -> int:
    return len(rows) - len(pd.unique(rows))


def agreement(among: Hashes, on: Hashes) -> float:
    """Of the pairs of rows that are alike in one thing, the share that are alike in another. NaN if there are few."""
    return pairs(among + on) / alike if (alike := pairs(among)) >= 5 else np.nan


def explains(cause: Hashes, effect: Hashes) -> bool:
    """Whether rows that are alike in one thing are alike in another far more often than any two rows are."""
    chance = agreement(np.zeros_like(effect), effect)
    return len(effect) >= ENOUGH_ROWS and chance < 0.9 and agreement(cause, effect) > (1 + chance) / 2


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    cells: pa.Array

    @cached_property
    def text(self) -> pd.Categorical:
        return read_text(self.cells).remove_unused_categories()

    @cached_property
    def filled(self) -> Mask:
        return np.asarray(self.text != "")

    @cached_property
    def hashes(self) -> Hashes:
        return hashed(self.text.codes, self.name)

    @cached_property
    def values(self) -> "pd.Series[int]":
        """How many rows hold each value that is not blank."""
        counts = pd.Series(np.bincount(self.text.codes, minlength=len(self.text.categories)), self.text.categories)
        return counts[counts.index != ""]

    @cached_property
    def _tried(self) -> dict[str, int]:
        spread = self.values.iloc[:: 1 + len(self.values) // _VALUES_TRIED]
        return {str(value): count for value, count in spread.items() if str(value).casefold() not in BLANKS}

    def share(self, test: Callable[[str], object]) -> float:
        """Of the rows that are not blank, judged on an even spread of their values."""
        return sum(count for value, count in self._tried.items() if test(value)) / (sum(self._tried.values()) or 1)

    @cached_property
    def days(self) -> Moments:
        """In the style that reads the most of them."""
        style = max(DATE_STYLES, key=lambda style: self.share(lambda text: not np.isnat(style.parse(text))))
        return read_stamps(self.cells, style).days

    @cached_property
    def first_numbers(self) -> NDArray[np.float64]:
        readings = (read_numbers(self.cells[:_ROWS_PRICED], NumberStyle(mark)) for mark in ".,")
        return min(readings, key=lambda reading: reading[1].sum())[0]

    @cached_property
    def holds_numbers(self) -> bool:
        return self.share(is_number) >= MOSTLY

    @cached_property
    def holds_whole_numbers(self) -> bool:
        return self.share(re.compile(r"-?\d+([.,]0+)?").fullmatch) >= NEARLY_ALL

    @cached_property
    def holds_flags(self) -> bool:
        return self.share(lambda text: NumberStyle(flags=True).parse(text) in (0, 1)) >= 0.99

    @cached_property
    def holds_dates(self) -> bool:
        return self.share(is_spelled_date) >= MOSTLY

    @cached_property
    def holds_times(self) -> bool:
        return self.share(re.compile(r"(?i)\d\d?:\d\d(:\d\d(\.\d+)?)? ?([ap]m)?").fullmatch) >= MOSTLY

    @cached_property
    def is_rounded(self) -> bool:
        """A spreadsheet saves long ids as 5.01235E+12, which many products then share."""
        return self.share(re.compile(r"(?i)\d([.,]\d{1,8})?e\+\d\d").fullmatch) > 1 - NEARLY_ALL


@dataclass(frozen=True)
class Pricing:
    """Columns that multiply up, as a quantity and a price do to an amount."""

    quantity: Column
    amount: Column
    price: Column | None
    """None where the price is no column, and shows only in that each product has its own."""


@dataclass(frozen=True)
class Lines:
    """The dated rows of a sample. What stands only on an order's first line is copied to its others."""

    columns: dict[str, Column]
    """Without the date."""
    days: Hashes
    order: str | None = None
    """The column that numbers orders of several lines."""
    orders: NDArray[np.int64] | None = None
    first_line_only: frozenset[str] = frozenset()

    @classmethod
    def of(cls, columns: dict[str, Column], date: Column) -> "Lines":
        days, others = date.days, {name: column for name, column in columns.items() if column is not date}
        order, first_line_only = _find_orders(list(others.values()), date)
        orders = None
        if order:
            _, orders = first_lines(order.text)
            days = days[orders] if date.name in first_line_only else days
            others |= {name: Column(name, others[name].cells.take(orders)) for name in first_line_only - {date.name}}
        order_name = order.name if order else None
        return cls(others, hashed(days, ""), order_name, orders, first_line_only).where(~np.isnat(days))

    def where(self, kept: Mask) -> "Lines":
        if kept.all() or not kept.any():
            return self
        columns = {name: Column(name, column.cells.filter(kept)) for name, column in self.columns.items()}
        orders = None if self.orders is None else self.orders[kept]
        return replace(self, columns=columns, days=self.days[kept], orders=orders)

    def by_day(self, columns: Iterable[Column]) -> Hashes:
        return sum((column.hashes for column in columns), self.days)

    @cached_property
    def shows_recurrence(self) -> bool:
        return len(self.days) >= ENOUGH_ROWS and agreement(np.zeros_like(self.days), self.days) < 0.15

    def recurs(self, *columns: Column) -> bool:
        """Whether the same values come back on other days, as a product does and an order's number does not."""
        values = self.by_day(columns) - self.days
        if not self.shows_recurrence:
            return len(values) < ENOUGH_ROWS or repeats(values) > 0 or not repeats(self.days) < len(values) - 1
        on_days = pd.Series(values)[~pd.Series(values + self.days).duplicated()]
        return bool(on_days.duplicated(keep=False).mean() > 0.3)

    def is_of_the_order(self, column: Column) -> bool:
        """Whether an order's lines all share it, as they do a buyer and not a product."""
        orders = None if self.orders is None else hashed(self.orders, "")
        return orders is not None and explains(orders, column.hashes) and agreement(orders, column.hashes) >= NEARLY_ALL

    def numbers_the_lines(self, column: Column) -> bool:
        """Such as an `Item` that is 10, 20 and 30 in every order."""
        if self.orders is None or not column.holds_whole_numbers or len(column.values) < 2:
            return False
        firsts = column.text.codes[np.unique(self.orders, return_index=True)[1]]
        return bool(np.bincount(firsts).max() > 0.9 * len(firsts) >= 5)

    @cached_property
    def pricings(self) -> list[Pricing]:
        columns = [column for column in self.columns.values() if len(column.values) > 1]
        numeric = [column for column in columns if column.holds_numbers and not names.ID(column.name)]
        # Names that mean nothing are the first to go from a very wide table.
        numeric = sorted(numeric, key=lambda column: not names.is_familiar(column.name))[:_COLUMNS_PRICED]
        labels = [column for column in columns if column not in numeric and not column.holds_dates]
        labels = [column for column in labels if self.recurs(column)][:_COLUMNS_PRICED]
        counts = (column for column in numeric if column.holds_whole_numbers or names.QUANTITY(column.name))
        found = (_pricing(count, amount, numeric, labels) for count in counts for amount in numeric)
        return [pricing for pricing in found if pricing]

    def is_unit_price(self, amount: Column) -> bool:
        """Whether a product has the same amount on each of its lines of a day, so that every line is one unit."""
        recurring = [column for column in self.columns.values() if len(column.values) > 1 and self.recurs(column)]
        return repeats(self.by_day(recurring)) > 0 and any(
            explains(label.hashes, amount.hashes) and agreement(self.by_day([label]), amount.hashes) > 0.95
            for label in recurring
            if not label.holds_numbers
        )

    def unit_prices(self, demand: Column | None) -> Hashes | None:
        """For as many of the first rows as were looked at."""
        for pricing in (pricing for pricing in self.pricings if pricing.quantity is demand):
            return _quotients(pricing.amount, pricing.quantity)
        numeric = [column for column in self.columns.values() if column.holds_numbers and not names.ID(column.name)]
        prices = (one for one in numeric if names.PRICE(one.name) or (not demand and self.is_unit_price(one)))
        return next((column.hashes for column in prices), None)


def _pricing(quantity: Column, amount: Column, numeric: list[Column], labels: list[Column]) -> Pricing | None:
    count, total = np.abs(quantity.first_numbers), np.abs(amount.first_numbers)
    # Anything multiplies by 1, and a quantity is copied under other names.
    telling = (count > 0) & (count != 1) & (total > 0)
    if telling.sum() < 5 or np.mean(total[telling] == count[telling]) > 0.5:
        return None
    for price in (column for column in numeric if column not in (quantity, amount)):
        product = count[telling] * np.abs(price.first_numbers[telling])
        if np.mean(np.abs(product - total[telling]) <= 0.006 + 0.002 * product) > 0.5:
            return Pricing(quantity, amount, price)
    # A product keeps its units for each euro just as it keeps its price, so of two whole numbers the smaller counts.
    if amount.holds_whole_numbers and total[telling].sum() < count[telling].sum():
        return None
    prices, amounts = _quotients(amount, quantity), amount.hashes[: len(total)]
    # Whatever is the same for a product gives the same quotient too, wherever the quantity is the same.
    if not explains(prices, quantity.hashes[: len(total)]) and pairs(prices) > pairs(amounts):
        for label in (column.hashes[: len(total)] for column in labels):
            if explains(label, prices) and agreement(label, prices) > agreement(label, amounts) + 0.05:
                return Pricing(quantity, amount, None)
    return None


def _quotients(amount: Column, quantity: Column) -> Hashes:
    with np.errstate(divide="ignore", invalid="ignore"):
        return hashed(np.abs(amount.first_numbers / quantity.first_numbers).round(2), "price")


def _find_orders(columns: list[Column], date: Column) -> tuple[Column | None, frozenset[str]]:
    """The column that best accounts for the others' blanks, and the columns that only first lines fill."""
    found = []
    for column in (*columns, date):
        is_label = not column.holds_numbers or column.holds_whole_numbers
        if column is not date and (column.holds_dates or column.holds_times or not is_label):
            continue
        starts, first = first_lines(column.text)
        later = ~starts & (np.cumsum(starts) > 0)
        if starts.sum() < 2 or later.mean() < 0.03:
            continue
        is_named = names.RECEIPT(column.name) and names.ID(column.name)
        if column is date:
            fits = np.mean(~date.filled) > 0.2 and date.filled[later].mean() < 1 - NEARLY_ALL
        else:
            within_a_day = np.mean(((date.days == date.days[first]) | ~date.filled)[later]) >= NEARLY_ALL
            fits = within_a_day and (is_named or len(column.values) > 0.8 * starts.sum())
        if fits:
            longer = np.unique(first[later])
            blank_later = [other for other in (*columns, date) if other.filled[later].mean() < 0.002]
            usual = sum(other.filled[longer].mean() > 0.5 for other in blank_later) * (len(longer) >= 3)
            names_of = frozenset(other.name for other in blank_later if usual and other.filled.any())
            rank = usual, column is not date, column.filled.mean(), names.RECEIPT(column.name), starts.sum()
            found.append((rank, column, names_of))
    return max(found, key=lambda candidate: candidate[0])[1:] if found else (None, frozenset())
