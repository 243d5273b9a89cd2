"""Which columns are the date, the demand and the keys. Where the sample cannot tell, the user is asked."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from deepglo.tasks.errors import SettingsError
from deepglo.tasks.onboarding import names
from deepglo.tasks.onboarding.columns import (
    ENOUGH_ROWS,
    MOSTLY,
    NEARLY_ALL,
    Column,
    Lines,
    agreement,
    explains,
    is_date,
    is_spelled_date,
    pairs,
    repeats,
)
from deepglo.tasks.onboarding.details import NEGATIVE, Question, doubtful_lines, find_exclusions, shown
from deepglo.tasks.onboarding.sample import Sample
from deepglo.tasks.settings.section import nearest
from deepglo.tasks.sources.header import fold
from deepglo.tasks.sources.sales import matching
from deepglo_core.errors import DataError

PRODUCT_KEY = "product"
COUNT_ROWS, ONE_SERIES = "none: each row is one unit sold", "none: forecast the total as one series"
ALL_SALES = "none: all are sales"
_DIGIT = re.compile(r"\d")


@dataclass(frozen=True)
class Hints:
    """What the user has settled, by a flag or an answer."""

    keys: Sequence[str] = ()
    date: str | None = None
    demand: Sequence[str] = ()
    count_rows: bool = False
    one_series: bool = False
    settings: Mapping[str, str] = field(default_factory=dict)
    exclude: Sequence[str] = ()
    """Each is COLUMN=VALUE."""
    keep: Sequence[str] = ()

    @property
    def named(self) -> list[str]:
        return [*self.keys, *self.demand, *filter(None, [self.date])]

    def answered(self, name: str, chosen: Sequence[str]) -> "Hints":
        if name == "keys":
            return replace(self, one_series=True) if ONE_SERIES in chosen else replace(self, keys=chosen)
        if name == "demand":
            return replace(self, count_rows=True) if COUNT_ROWS in chosen else replace(self, demand=chosen)
        if name == "date":
            return replace(self, date=chosen[0])
        if (column := name.removeprefix("exclude.")) != name:
            left_out = [f"{column}={value}" for value in chosen if value != ALL_SALES]
            return replace(self, exclude=[*self.exclude, *left_out], keep=[*self.keep, column])
        return replace(self, settings={**self.settings, name: chosen[0]})


class NeedsAnswer(SettingsError):
    """Without an answer, no settings are worth writing."""

    def __init__(self, message: str, setting: str, question: Question) -> None:
        super().__init__(message)
        self.setting, self.question = setting, question


@dataclass
class Layout:
    sample: Sample
    hints: Hints
    notes: list[str] = field(default_factory=list)
    """What the user should look at, since it is a guess or an odd choice."""
    covariates: list[str] = field(default_factory=list)
    """The columns that may be covariates."""

    def find(self) -> dict[str, object]:
        """The settings of [sales] that say what each column is."""
        sample, hints = self.sample, self.hints
        if (hints.demand and hints.count_rows) or (hints.one_series and (hints.keys or hints.count_rows)):
            raise SettingsError("Pass --demand or --count-rows, and --key or --one-series, which needs a demand.")
        if sample.date_headers:
            if hints.date or hints.demand or hints.count_rows or hints.one_series or hints.exclude:
                raise SettingsError(f"{sample.delivery.name} has dates as columns, so of those only --key applies.")
            lines = Lines(sample.columns, np.zeros(len(sample.files), np.uint64))
            keys = self._named(hints.keys) or self._keys(lines, None)
            return {"keys": keys, "dates_as_columns": True, "store": next(filter(names.STORE, keys), None)}

        date = sample.columns[self._named([hints.date])[0]] if hints.date else self._date()
        # With products as columns, a key that is no column names the key that the products go under.
        new_keys = [key for key in hints.keys if len(hints.demand) > 1 and not self._matches(key)][:1]
        keys = own_keys = self._named(key for key in hints.keys if key not in new_keys)
        demand = self._named(hints.demand)
        lines = Lines.of(sample.columns, date)
        if not demand and not hints.count_rows:
            demand = self._demand(lines, keys)
        quantity = demand[0] if len(demand) == 1 and demand[0] != date.name else None
        given: dict[str, list[str]] = {}
        for name, equals, value in (pair.partition("=") for pair in hints.exclude):
            if not equals:
                raise SettingsError(f"--exclude {name} needs a value too, as in --exclude Type=R.")
            given.setdefault(self._named([name])[0], []).append(value)
        exclude, kept = find_exclusions(lines, quantity, given)
        sold = lines.where(kept & lines.columns[quantity].filled if quantity else kept)
        if not hints.keys and not hints.one_series:
            keys = self._keys(sold, demand)
        elif keys:
            self._doubt([sold.columns[key] for key in keys if key != date.name], sold)
        # A value that no line has may be mistyped, so it settles nothing.
        met = [name for name, values in given.items() if matching(lines.columns[name].text, values).any()]
        self._ask_of_types(sold, keys, quantity, exclude, {*met, *self._named(hints.keep), *own_keys, *demand})
        store = next((key for key in keys if names.STORE(key) or key in lines.first_line_only), None)
        for key in (key for key in keys if key != store and key in lines.columns):
            # Fees, tips and headings have no product. A stray blank is a fault, which validation reports.
            if np.mean(~lines.columns[key].filled & kept) > 1 - NEARLY_ALL:
                exclude[key] = [*exclude.get(key, []), ""]
        as_columns = len(demand) > 1 or not keys
        if as_columns:
            keys += new_keys or [PRODUCT_KEY if not self._matches(PRODUCT_KEY) else f"{PRODUCT_KEY}_column"]
        self.covariates = _possible_covariates(sold, keys, quantity)
        times = [name for name, column in lines.columns.items() if column.holds_times]
        has_own_times = date.share(re.compile(r":(?!00:00|00$)").search) > 0
        return {
            "keys": keys,
            "date": date.name,
            "time": times[0] if len(times) == 1 and not has_own_times else None,
            "demand": demand if as_columns else next(iter(demand), None),
            "count_rows": not demand or None,
            "store": store,
            "order": self._order(lines, {date.name, *keys}, exclude),
            "exclude": exclude or None,
        }

    def _ask_of_types(
        self, lines: Lines, keys: list[str], quantity: str | None, exclude: dict[str, list[str]], settled: set[str]
    ) -> None:
        lines = lines.where(~matching(lines.columns[quantity].text, NEGATIVE)) if quantity else lines
        has_parents = any(names.PARENT_LINE.exactly(value) for values in exclude.values() for value in values)
        for name in (name for name in lines.columns if name not in settled):
            what, values = doubtful_lines(lines.columns[name], lines, keys, has_parents=has_parents)
            if values:
                listed = " or ".join(f'"{shown(value)}"' for value in values).replace('"*"', "a value")
                doubt = f"lines with {listed} under `{name}` may be {what}"
                flags = f"--exclude '{name}={values[0] if len(values) == 1 else 'VALUE'}' for each value to leave out"
                message = f"{self.sample.delivery.name}: {doubt}. Pass {flags}, or --keep '{name}' if all are sales."
                raise NeedsAnswer(message, f"exclude.{name}", Question(doubt, (*values, ALL_SALES), several=True))

    def _date(self) -> Column:
        taken = set(map(fold, self.hints.named))
        free = [column for column in self.sample.columns.values() if fold(column.name) not in taken]
        named = [column for column in free if names.DATE(column.name) and column.share(is_date) >= MOSTLY]
        compact = [column for column in free if column.share(_is_compact_date) >= NEARLY_ALL]
        spelled = [column for column in free if column.holds_dates or (column in named and column in compact)]
        if not (dated := spelled or named or compact):
            raise self._without_dates()
        best = min(map(_date_rank, dated))
        rivals = [column for column in dated if _date_rank(column) == best]
        # An order's own date is never blank, differs from day to day, and comes before its others.
        fullest = max(column.filled.sum() for column in rivals)
        rivals = [column for column in rivals if column.filled.sum() >= NEARLY_ALL * fullest]
        if len(rivals) > 1 and fullest >= ENOUGH_ROWS:
            most = max(len(np.unique(column.days)) for column in rivals)
            rivals = [column for column in rivals if 2 * len(np.unique(column.days)) >= most]
            first = [one for one in rivals if all(np.mean(one.days > other.days) < 1 - NEARLY_ALL for other in rivals)]
            rivals = sorted(first, key=lambda column: -len(column.values))[:1] or rivals
        if len(rivals) > 1:
            choices = [column.name for column in rivals]
            raise self._ask("date", f"which of {_quoted(choices)} is the day of the sale", choices, "--date COLUMN")
        if others := [column.name for column in dated if column is not rivals[0]]:
            self.notes.append(f"Sales are dated by `{rivals[0].name}`, not {_quoted(others)}. To change, pass --date.")
        return rivals[0]

    def _without_dates(self) -> Exception:
        """Layouts that no flag can make readable are named, with what to export instead."""
        sample, name = self.sample, self.sample.delivery.name
        rows = ([cell.strip() for cell in row if cell.strip()] for row in sample.header.head.rows[sample.header.row :])
        headings = [row[0] for row in rows if len(row) == 1 and is_spelled_date(row[0].rpartition(": ")[2])]
        steps = [column for column in sample.columns if re.fullmatch(r"(?i)(d|day|w|wk|week|t|p)[ _]?\d{1,4}", column)]
        parts = [column for column in sample.columns if re.fullmatch("(?i)year|month|week|day", column)]
        if headings:
            layout, fix = f'dates as headings above their lines, such as "{headings[0]}"', "a date on every line"
        elif len(steps) > 2:
            layout = f"a column for each day or week, numbered {_quoted(steps[:2])} and so on, and no dates"
            fix = "each of those columns headed by its date, such as 2025-03-31"
        elif len(parts) > 1:
            layout, fix = f"its dates split over {_quoted(parts)}", "one column of dates such as 2025-03-31"
        else:
            layout = f"no column of dates such as 2025-03-31, among {_quoted(sample.columns)}"
            fix = "the date on every line, rather than a period's totals"
        return DataError(f"{name} has {layout}. Export it with {fix}.")

    def _demand(self, lines: Lines, keys: list[str]) -> list[str]:
        """Units if there are any, or else money. [] counts the rows."""
        free = [column for column in lines.columns.values() if column.name not in keys and not column.values.empty]
        free = [
            column for column in free if not names.is_not_demand(column.name) and not names.is_covariate(column.name)
        ]
        # An order's total, repeated on each of its lines, would be counted many times.
        free = [column for column in free if not lines.is_of_the_order(column)]
        ids = (names.STORE, names.ITEM, names.RECEIPT, names.CALENDAR)
        numeric = [
            column
            for column in free
            if column.holds_numbers and not names.ID(column.name) and not any(id.exactly(column.name) for id in ids)
        ]
        # A quantity column whose cells cannot be read must be reported, not passed over for the turnover beside it.
        units = [
            column
            for column in free
            if names.QUANTITY(column.name)
            and (column.holds_numbers or (names.QUANTITY.exactly(column.name) and column.share(_DIGIT.search) > 0.5))
            and not (column.holds_numbers and not np.nan_to_num(column.first_numbers).any() and len(numeric) > 1)
        ]
        # Whole numbers may be the price as well, which is then the one that a product keeps, or else the larger.
        counts = [column for column in numeric if any(pricing.quantity is column for pricing in lines.pricings)]
        counts = [column for column in counts if not any(_is_price(column, other, lines) for other in counts)]
        money = [column for column in numeric if names.TURNOVER(column.name)]
        best = units or [column for column in counts if column not in money]
        if not best and not all(map(lines.is_unit_price, money or numeric)):
            best = money or numeric
        for is_likelier in (
            lambda column: not names.OTHER_DATE(column.name),
            lambda column: names.QUANTITY.exactly(column.name) or names.TURNOVER.exactly(column.name),
            lambda column: names.OWN_DATES[1](column.name) or "ordered" in column.name.casefold(),
            counts.__contains__,
            lambda column: column in units and column.holds_whole_numbers,
        ):
            best = [column for column in best if is_likelier(column)] or best
        if len(best) == 1 or (units and len({column.first_numbers.tobytes() for column in best}) == 1):
            if best[0] not in (*units, *counts):
                self.notes.append(
                    f"No column is known to count units, so `{best[0].name}` is forecast, which may be money. "
                    "To change, pass --demand COLUMN, or --count-rows if each row is one unit sold."
                )
            return [best[0].name]
        small = [column for column in numeric if column.holds_whole_numbers and np.nanmedian(column.first_numbers) < 10]
        if not best and not any(column.first_numbers.any() for column in small) and len(lines.days) >= ENOUGH_ROWS:
            self.notes.append("No column holds a quantity, so each row counts as one unit. To change, pass --demand.")
            return []
        choices = [column.name for column in lines.columns.values() if column.holds_numbers]
        flags = "--demand COLUMN, once for each if products are columns, or --count-rows if each row is one unit sold"
        raise self._ask("demand", "which column is the quantity sold", [*choices, COUNT_ROWS], flags)

    def _keys(self, lines: Lines, demand: list[str] | None) -> list[str]:
        """The product, the store, and whatever else gives each series one row a day. [] is a single series."""
        others = [column for column in lines.columns.values() if column.name not in (demand or ())]
        others = [column for column in others if not column.holds_dates and not column.holds_times]
        faults = {column: fault for column in others if (fault := _unfit_as_key(column, lines))}
        usable = [column for column in others if column not in faults]
        labels = [column for column in usable if _is_label(column)]
        stores = [column for column in labels if _is_store(column.name) and column.filled.mean() > 0.9]
        stores = sorted(stores, key=lambda one: (not names.STORE.exactly(one.name), not names.ID(one.name)))[:1]
        rest = [column for column in labels if not _is_store(column.name)]
        quantity = lines.columns.get(demand[0]) if demand else None
        product = _product(rest, lines, quantity) if len(demand or ()) < 2 else None
        keys = [*stores, *filter(None, [product])]
        extra = [column for column in usable if column not in keys and column.filled.mean() >= NEARLY_ALL]
        extra = [column for column in extra if column in labels or (demand is not None and column.holds_whole_numbers)]
        keys += (added := _completion(keys, extra, lines, by_date=demand is not None))

        if not product and not added:
            product = self._last_resort(lines, keys, rest, faults, demand)
            keys += filter(None, [product])
        if product and not (_item_rank(product.name) or names.ITEM(product.name)) and len(product.values) > 1:
            self.notes.append(f"No column is named like a product, so `{product.name}` is. To change, pass --key.")
        for column in (column for column in others if column not in keys and len(column.values) > 0):
            name, fault = column.name, faults.get(column, "is often blank")
            is_unfit_store = _is_store(name) and not stores and (column in faults or column.filled.mean() <= 0.9)
            is_unfit_item = names.ITEM.exactly(name) and column in faults
            if (is_unfit_store or is_unfit_item) and (column.is_rounded or lines.recurs(column)):
                self.notes.append(f"`{name}` is no key, as it {fault}. To change, pass --key for each key.")
            elif product and (names.ITEM.exactly(name) or names.VARIANT(name)) and _splits(product, column, lines):
                self.notes.append(f"Some series hold several values of `{name}`. To change, pass --key for each key.")
        return [column.name for column in others if column in keys]

    def _last_resort(
        self,
        lines: Lines,
        stores: list[Column],
        labels: list[Column],
        faults: dict[Column, str],
        demand: list[str] | None,
    ) -> Column | None:
        """Nothing is named or priced like a product: take the only label, or forecast totals, or else ask."""
        has_lines = repeats(lines.by_day(stores)) > 0
        labels = [one for one in labels if not names.OF_AN_ORDER(one.name)]
        if has_lines:
            labels = [one for one in labels if len(one.values) > 1 and not lines.is_of_the_order(one)]
        else:
            labels = [one for one in labels if len(one.values) == 1 and not stores]
        # Such as `Product category`, where nothing finer is given.
        labels = (
            sorted(filter(lambda one: names.ITEM(one.name), labels), key=lambda one: len(one.values))[-1:] or labels
        )
        unfit = [column for column in faults if _item_rank(column.name) and not column.values.empty]
        if len(labels) == 1 and not unfit:
            return labels[0]
        others = [one for one in lines.columns.values() if one.name not in (demand or ()) and not one.values.empty]
        others = [one for one in others if not one.holds_dates and not one.holds_times]
        has_words = any(not one.holds_numbers and one not in stores for one in others)
        if unfit or (has_lines and has_words) or not (stores or demand):
            why = "".join(f" (`{column.name}` {faults[column]})" for column in unfit[:1])
            flags = "--key COLUMN for each, such as the store and the item" + ", or --one-series" * bool(demand)
            choices = [column.name for column in others] + [ONE_SERIES] * bool(demand)
            raise self._ask("keys", f"which columns identify a series{why}", choices, flags)
        if has_lines:
            self.notes.append("No column names a product, so each day's lines are added up. To change, pass --key.")
        return None

    def _doubt(self, keys: list[Column], lines: Lines) -> None:
        """The user's own keys stand, however odd."""
        for key in keys:
            if key.filled.mean() < 0.5 or key.is_rounded:
                self.notes.append(f"`{key.name}` {_unfit_as_key(key, lines)}, which makes a poor key.")
        if lines.shows_recurrence and not lines.recurs(*keys):
            self.notes.append("With these keys, most series sell on one day only. Is one an order's number or a buyer?")

    def _order(self, lines: Lines, used: set[str], exclude: Mapping[str, object]) -> str | None:
        if not lines.first_line_only:
            return None
        of_a_line = [name for name in exclude if name not in (*used, *lines.first_line_only)]
        if sparse := [name for name in of_a_line if 0 < lines.columns[name].filled.mean() < NEARLY_ALL]:
            if lines.first_line_only.isdisjoint({*used, *exclude}):
                return None
            self.notes.append(f"Where `{sparse[0]}` leaves out an order's first line, `order` leaves out the rest too.")
        return lines.order

    def _matches(self, name: str) -> list[str]:
        columns = self.sample.columns
        return [name] if name in columns else [column for column in columns if fold(column) == fold(name)]

    def _named(self, given: Iterable[str]) -> list[str]:
        found = {name: self._matches(name) for name in given}
        for name in (name for name, matches in found.items() if not matches):
            file, columns = self.sample.delivery.name, self.sample.columns
            raise SettingsError(f"{file} has no column `{name}`.{nearest(name, columns)} It has {_quoted(columns)}.")
        return list(dict.fromkeys(matches[0] for matches in found.values()))

    def _ask(self, setting: str, what: str, choices: list[str], flags: str) -> NeedsAnswer:
        file, columns = self.sample.delivery.name, _quoted(self.sample.columns) or "none"
        question = Question(f"the file does not show {what}", tuple(choices), several=setting != "date")
        return NeedsAnswer(f"{file}: cannot tell {what}. Pass {flags}. Its columns are {columns}.", setting, question)


def _date_rank(column: Column) -> int:
    own = names.OWN_DATES
    if names.OTHER_DATE(column.name) or (names.PERSON(column.name) and not own[3](column.name)):
        return len(own) + 1
    if own[0].exactly(column.name):
        return 0
    return next((rank for rank in range(1, len(own)) if own[rank](column.name)), len(own))


def _is_compact_date(text: str) -> bool:
    return bool(re.fullmatch(r"(19|20)\d{6}", text)) and is_date(text)


def _is_price(column: Column, other: Column, lines: Lines) -> bool:
    if not any(pricing.quantity is other and pricing.price is column for pricing in lines.pricings):
        return False
    labels = [label for label in lines.columns.values() if not label.holds_numbers and lines.recurs(label)]
    kept, kept_too = (any(explains(label.hashes, one.hashes) for label in labels) for one in (column, other))
    return kept if kept != kept_too else bool(np.nanmean(column.first_numbers) > np.nanmean(other.first_numbers))


def _unfit_as_key(column: Column, lines: Lines) -> str | None:
    name = column.name
    if column.filled.mean() < 0.5:
        return "is mostly blank"
    if column.is_rounded:
        return "holds numbers that a spreadsheet has rounded"
    if name in lines.first_line_only:
        return "is filled only on an order's first line"
    if not lines.recurs(column):
        return "seldom has the same value on two days"
    if lines.numbers_the_lines(column):
        return "numbers an order's lines"
    is_measure = names.is_covariate(name) or names.TURNOVER.exactly(name) or names.QUANTITY.exactly(name)
    is_other = names.PERSON(name) or names.RECEIPT(name) or names.CALENDAR(name) or names.VOID(name) or is_measure
    if is_other and not _item_rank(name, strictly=True) and not _is_store(name):
        return "is not named like a product or a store"
    return None


def _is_label(column: Column) -> bool:
    is_named = names.ID(column.name) or names.ITEM.exactly(column.name) or names.STORE.exactly(column.name)
    return not column.holds_numbers or ((is_named or names.SERIES.exactly(column.name)) and not _is_amount(column.name))


def _is_amount(name: str) -> bool:
    return names.QUANTITY(name) or names.TURNOVER(name) or names.PRICE(name)


def _is_store(name: str) -> bool:
    others = (names.PERSON, names.DESCRIPTIVE, names.OF_AN_ORDER, names.ITEM, names.is_covariate, _is_amount)
    return names.STORE(name) and not any(pattern(name) for pattern in others)


def _item_rank(name: str, *, strictly: bool = False) -> int:
    """2 for the usual names of a product, 1 for those that may be one, and else 0."""
    if names.ITEM.exactly(name):
        return 2
    others = (names.VARIANT, names.DESCRIPTIVE, names.OF_AN_ORDER, names.is_covariate, _is_amount)
    if any(pattern(name) for pattern in others):
        return 0
    is_loose = names.NAME.exactly(name) or names.SERIES.exactly(name)
    return int(names.ITEM(name) or (is_loose and not strictly))


def _product(labels: list[Column], lines: Lines, quantity: Column | None) -> Column | None:
    """A code before a name, since names get edited, unless the code is missing or stands for several products."""
    prices = lines.unit_prices(quantity)
    priced = [column for column in labels if prices is not None and explains(column.hashes[: len(prices)], prices)]
    possible = [
        column
        for column in labels
        if _item_rank(column.name, strictly=True)
        or ((_item_rank(column.name) or column in priced) and not lines.is_of_the_order(column))
    ]
    if not possible:
        return None
    best = max(possible, key=lambda one: (_item_rank(one.name), one in priced, names.ID(one.name), len(one.values)))
    for other in sorted(possible, key=lambda column: (not names.ID(column.name), -_item_rank(column.name))):
        both = best.filled & other.filled
        gained = (other.filled.sum() - best.filled.sum()) / len(both)
        is_finer = agreement(other.hashes[both], best.hashes[both]) > 0.9
        is_coarser = agreement(best.hashes[both], other.hashes[both]) > 0.9
        # However few they are, products that sell again and again without a code must not be lost.
        uncoded = other.hashes[other.filled & ~best.filled & ~np.isin(other.hashes, other.hashes[both])]
        is_fuller = gained > 1 - NEARLY_ALL or (gained > 0 and repeats(uncoded) > 1)
        names_the_rest = is_fuller and (is_finer or is_coarser) and _item_rank(other.name)
        if names_the_rest or (gained > NEARLY_ALL - 1 and is_finer and _splits(best, other, lines)):
            best = other
    return best


def _splits(key: Column, other: Column, lines: Lines) -> bool:
    """Whether one series has several values of the other column on one day, which a change of name does not cause."""
    both = key.filled & other.filled
    return len(key.values) == 1 < len(other.values) or agreement(lines.by_day([key])[both], other.hashes[both]) < 0.9


def _completion(keys: list[Column], extra: list[Column], lines: Lines, *, by_date: bool) -> list[Column]:
    """The fewest further keys that leave one row a day. Any column with many values nearly does, so they must do it
    better than chance."""
    before, rows = repeats(lines.by_day(keys)), lines.by_day([*keys, *extra])
    allowed = (1 - NEARLY_ALL) * before
    if not before or repeats(rows) > allowed:
        return []
    needed = []
    for column in sorted(extra, key=lambda one: (_is_label(one), names.ID(one.name), -len(one.values))):
        if repeats(rows - column.hashes) > allowed:
            needed.append(column)
        else:
            rows = rows - column.hashes
    for column in needed if by_date and len(rows) >= ENOUGH_ROWS else ():
        by_chance = pairs(rows - column.hashes) * agreement(np.zeros_like(rows), column.hashes)
        if by_chance < max(4, 10 * pairs(rows)):
            return []
    return needed if len(rows) >= ENOUGH_ROWS or all(map(_is_label, needed)) else []


def _possible_covariates(lines: Lines, keys: list[str], quantity: str | None) -> list[str]:
    """Those named like one. Any other may be derived from the sales, as may most of what an order's line holds."""
    amounts = {pricing.amount for pricing in lines.pricings if pricing.quantity.name == quantity}
    columns = [column for name, column in lines.columns.items() if names.is_covariate(name) and column not in amounts]
    columns = [column for column in columns if not column.holds_dates and column.name not in lines.first_line_only]
    series = [lines.columns[key] for key in keys if key in lines.columns]
    if lines.order or repeats(lines.by_day(series)) > 0.05 * len(lines.days) >= 1:
        flags = [column for column in columns if column.holds_flags and not names.DISCOUNT(column.name)]
        columns = [column for column in columns if names.PRICE.exactly(column.name) or column in flags]
    return [column.name for column in columns]


def _quoted(columns: Iterable[str]) -> str:
    listed = [f"`{name}`" for name in columns]
    return ", ".join(listed[:40]) + (", ..." if len(listed) > 40 else "")
