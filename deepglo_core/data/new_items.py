"""Series with no sales row: which to forecast, in which stores, and how they join the others. See docs/data.md."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from deepglo_core.data.cells import GAP, NEVER, CellGrid, Ints
from deepglo_core.data.panel import Flags, History
from deepglo_core.data.plan import COMPLETE, FROM, TO, among, is_in, match_nothing, scopes_named
from deepglo_core.data.source_profile import SourceProfile, Tally, store_candidates, with_switches
from deepglo_core.settings import Roles

if TYPE_CHECKING:
    from deepglo_core.data.assemble import Delivered

OFFERED, UNLISTED, UNPRICED = "__offered", "__unlisted", "__unpriced"
"""Whether the rows give a price or list the item, whether they unlist it, and whether they leave its price blank."""
LATEST = "__latest"
"""The day on which the last of them begins."""


def plan_mentions(
    plan: pd.DataFrame, sold: pd.DataFrame, scopes: Sequence[str], roles: Roles, extra: Mapping[str, str] | None = None
) -> pd.DataFrame:
    """For each scope and kind of row: those, the first and last day, and the `extra` columns, reduced as given."""
    plan, roles = plan[match_nothing(plan[list(scopes)], sold)], with_switches(roles, set(plan.columns) - set(scopes))
    price, listed = (plan[c] if c in plan else pd.Series(np.inf, plan.index) for c in (roles.price, roles.listed))
    kinds = {
        OFFERED: np.isfinite(price) & (price >= 0) | np.isfinite(listed),
        UNLISTED: listed == 0,
        UNPRICED: price.isna(),
    }
    groups = plan.assign(**kinds, **{LATEST: plan[FROM]}).groupby(
        [*scopes, *kinds], observed=True, sort=False, as_index=False
    )
    return groups.agg({FROM: "min", LATEST: "max", TO: "max", **(extra or {})}).astype(dict.fromkeys(scopes, "str"))


TRADING_DAYS = 28


@dataclass(frozen=True)
class Assortment:
    series: pd.DataFrame
    first: Ints
    profile: SourceProfile
    attributes: pd.DataFrame | None

    @property
    def keys(self) -> list[str]:
        return list(self.profile.keys)

    @cached_property
    def store(self) -> str | None:
        """None with a single key. Until a key has proved to be the store, it is the likely one with fewest values."""
        if len(self.keys) == 1 or self.profile.store:
            return self.profile.store if len(self.keys) > 1 else None
        counts = {key: self.series[key].nunique() for key in self.keys}
        return min(store_candidates(counts, None), key=counts.__getitem__, default=None)

    @property
    def item_keys(self) -> list[str]:
        return [key for key in self.keys if key != self.store]

    @property
    def described_keys(self) -> list[str]:
        return [key for key in self.keys if self.attributes is not None and key in self.attributes]

    @cached_property
    def sold(self) -> pd.DataFrame:
        return self.series[self.first <= self.profile.started_by]

    @cached_property
    def stores(self) -> pd.Index[str]:
        """Those that still trade."""
        if self.store == self.profile.store:
            lately = self.profile.reported[:, -self.profile.axis.steps(TRADING_DAYS) :]
            return self.profile.stores[np.flatnonzero(lately.any(axis=1))]
        stores: pd.Index[str] = pd.Index(self.sold[self.store].unique() if self.store else [], dtype=str)
        return stores

    def known_ids(self, key: str) -> pd.Series[str]:
        tables = [table for table in (self.series, self.attributes) if table is not None and key in table]
        ids: pd.Series[str] = pd.concat([table[key].drop_duplicates() for table in tables])
        return ids

    def placed(self, items: pd.DataFrame) -> pd.DataFrame:
        """Each item in the stores that already sell the most of its kinds, such as its department and its brand."""
        if self.store is None or items.empty or self.stores.empty:
            return self.series[self.keys][:0]
        described = self.with_attributes(items) if self.described_keys == self.item_keys else items
        sold, shared = self.sold, np.zeros((len(items), len(self.stores)), np.int16)
        count = len(sold[self.item_keys].drop_duplicates())
        for kind in (column for column in described.columns if column not in self.keys):
            pairs = sold.loc[sold[kind] != "", [kind, self.store]].drop_duplicates()
            # A column with another value for nearly every item, such as its name, is no kind.
            if 2 * pairs[kind].nunique() <= count:
                found = described[[kind]].reset_index(drop=True).reset_index(names="__item").merge(pairs)
                stores = self.stores.get_indexer(pd.Index(found[self.store]))
                shared[found["__item"].to_numpy()[stores >= 0], stores[stores >= 0]] += 1
        rows, stores = np.nonzero(shared == shared.max(axis=1, keepdims=True))
        return items.iloc[rows].assign(**{self.store: self.stores[stores].to_numpy()})[self.keys]

    def with_attributes(self, table: pd.DataFrame) -> pd.DataFrame:
        if self.attributes is not None:
            table = table.merge(self.attributes.drop_duplicates(self.described_keys), how="left")
        return table.reindex(columns=self.series.columns, fill_value="").fillna("").astype("str")


START = "__start"
"""The day before which a new series is not on sale."""


@runtime_checkable
class Announcing(Protocol):
    def established(self) -> History:
        """Only the series that the sales have a row for."""


def without_new_items(history: History) -> History:
    """For training, which an item that has not sold must not change."""
    return history.established() if isinstance(history, Announcing) else history


@dataclass(frozen=True)
class WithNewItems:
    """A `Delivered` with more series. All their cells are gaps, but for `open`, which they take from their store."""

    delivered: Delivered
    series: pd.DataFrame
    first: Ints
    old: Ints
    """Where the series of `delivered` now stand."""
    new: Ints
    profile: SourceProfile
    opening: Tally | None

    @classmethod
    def of(cls, delivered: Delivered, new: pd.DataFrame, profile: SourceProfile, opening: Tally | None) -> WithNewItems:
        """`new` holds keys, attributes and START. `opening` is the stores' tally, where there is an `open` role."""
        series = pd.concat([delivered.series, new[delivered.series.columns]], ignore_index=True)
        first = np.append(delivered.first, np.maximum(new[START].to_numpy(np.int64), profile.as_of + 1))
        order = series.sort_values(list(profile.keys)).index.to_numpy()
        old, added = np.split(np.argsort(order), [len(delivered.series)])
        return cls(delivered, series.iloc[order].reset_index(drop=True), first[order], old, added, profile, opening)

    def cells(self, start: int, stop: int, columns: Sequence[str]) -> CellGrid:
        held = self.delivered.cells(start, stop, columns)
        cells = CellGrid.empty(len(self.series), start, stop, {column: column in held.names for column in held.values})
        cells.names = held.names
        for column, values in held.values.items():
            cells.values[column][self.old] = values
        if self.opening is not None and (column := self.profile.roles.open or "") in cells.values:
            days = self.opening.between(start, stop)
            stated = np.select([days["opened"] > 0, days["shut"] > 0], [1, 0], GAP)
            names = self.series[self.profile.store].iloc[self.new] if self.profile.store else [""] * len(self.new)
            stores = days.units.get_indexer(pd.Index(names, dtype=str))
            cells.values[column][self.new[stores >= 0]] = stated[stores[stores >= 0]]
        return cells

    def plan(self, start: int, stop: int) -> pd.DataFrame | None:
        return self.delivered.plan(start, stop)


NewItemPolicy = Literal["all", "none"]
"""Whether a row of the attributes makes an item new by itself, with no launch date and no plan."""

LAUNCH = "launch_date"
"""The attribute that says when an item goes on sale."""
LAPSE_DAYS = 90
"""How long a launch date, or a row of the plan, keeps an item that does not sell."""
LINGER_DAYS = 14
"""Where only sales have rows, one store's first sale does not show that the others lack the item."""
SPREAD_LIMIT = 10_000
"""New items go to stores on a guess only while that adds no more series than this, or than there are."""


@dataclass(frozen=True)
class NewItems:
    series: pd.DataFrame
    """The keys and attributes, sorted by key, and START."""
    dormant: pd.DataFrame
    """The keys of the attributes' rows that have no sales and are not forecast."""
    unplaced: pd.DataFrame
    """The new items that were too many to give to every store."""


@dataclass(frozen=True)
class Announcements(Assortment):
    """What sells, and what the attributes and the plan name besides."""

    mentions: pd.DataFrame | None
    """`plan_mentions`, with COMPLETE."""

    def new_items(self, policy: NewItemPolicy = "none") -> NewItems:
        keys, item = self.keys, self.item_keys
        unsold, launched = self._described(policy)
        named = pd.concat([self._planned(unsold), launched], ignore_index=True)
        whole = (named[keys] != "").all(axis=1)
        # Where the plan names an item's stores, it has settled them.
        items = named.loc[~whole & ~among(named, named[whole], item), item].drop_duplicates()
        fits = len(items) * len(self.stores) <= max(SPREAD_LIMIT, len(self.series))
        new = pd.concat([named.loc[whole, keys], self.placed(items if fits else items[:0])])
        new = new[~among(new, self.sold, keys)].drop_duplicates().sort_values(keys, ignore_index=True)
        rows = pd.concat([named[whole], new.merge(named.loc[~whole, [*item, FROM, OFFERED, START]])])
        # A day on which it goes on sale says more than one on which it is only named.
        starts = rows.sort_values([OFFERED, FROM], ascending=[False, True]).drop_duplicates(keys)
        launches = rows.groupby(keys, as_index=False)[START].max()
        start = new.merge(starts[[*keys, FROM]]).merge(launches)[[FROM, START]].max(axis=1).astype(np.int64)
        unsold = unsold[~among(unsold, self.sold, list(unsold.columns)) & ~among(unsold, new, list(unsold.columns))]
        return NewItems(self.with_attributes(new).assign(**{START: start}), unsold, items[: 0 if fits else None])

    @cached_property
    def _lapsed(self) -> int:
        return self.profile.as_of - self.profile.axis.steps(LAPSE_DAYS)

    def _settled(self, on: Sequence[str]) -> pd.DataFrame:
        """The series that show an id to be new no more. A new item may yet sell in its other stores."""
        linger, profile = self.profile.axis.steps(LINGER_DAYS), self.profile
        if list(on) == self.keys or not profile.sparse:
            return self.sold
        return self.series[self.first <= min(max(profile.as_of - linger, profile.first + linger), profile.as_of)]

    def _described(self, policy: NewItemPolicy) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The keys of the attributes' rows that have not sold, and the new ones among them, with START if given."""
        on, rows = self.described_keys, self.attributes
        if rows is None or on not in (self.keys, self.item_keys):
            on, rows = self.keys, self.series[:0]
        rows = rows[~among(rows, self._settled(on), on) & (rows[on] != "").all(axis=1)].drop_duplicates(on)
        dates = pd.to_datetime(rows.get(LAUNCH, pd.Series("", rows.index)), format="ISO8601", errors="coerce")
        axis = self.profile.axis
        recent = dates[dates > axis.date(self._lapsed)]
        days = dates.map({date: axis.holding(date) for date in recent.unique()}).astype(float)
        launched = rows.reindex(columns=self.keys, fill_value="")
        launched[FROM], launched[OFFERED], launched[START] = days.fillna(-NEVER), False, days
        return rows[on], launched[days.notna() | (policy == "all")]

    def _planned(self, unsold: pd.DataFrame) -> pd.DataFrame:
        """The plan's rows that put something with no sales on sale, less the likely slips."""
        keys, rows = self.keys, self.mentions
        if rows is None or rows.empty:
            return self.series[keys][:0].assign(**{FROM: 0, OFFERED: False})
        rows = rows[(rows[TO] > self.profile.as_of) & (rows[LATEST] > self._lapsed)]
        rows = rows[~rows[UNLISTED] & ~(rows[COMPLETE] & rows[UNPRICED])]
        rows = rows.reindex(columns=[*self.series.columns, FROM, OFFERED, COMPLETE], fill_value="")
        found = [rows[:0]]
        for on, chosen in scopes_named(rows[list(self.series.columns)], self.series):
            scoped = rows[chosen]
            if set(keys) <= set(on):
                found.append(self._no_slips(scoped))
            elif on and set(on) <= set(keys):
                scoped = scoped[~among(scoped, self._settled(on), on)]
                if list(unsold.columns) == keys:
                    # The attributes say which series a new item or a new store has.
                    found.append(unsold.merge(scoped[[*on, FROM, OFFERED]]))
                if on == self.item_keys:
                    found.append(self._no_slips(scoped))
        return pd.concat([table[[*keys, FROM, OFFERED]] for table in found])

    def _no_slips(self, rows: pd.DataFrame) -> pd.DataFrame:
        """An unknown id needs a price, a listing or a complete plan, and must look like no known one."""
        kept, all_known = np.ones((2, len(rows)), bool)
        for key in self.keys:
            known = self.known_ids(key)
            unknown = (rows[key] != "") & ~is_in(rows[key], known)
            may_be_added = rows[COMPLETE] | (rows[OFFERED] & (key not in (self.store, *self.described_keys)))
            kept &= (~unknown | (may_be_added & ~is_in(_loosely(rows[key]), _loosely(known)))).to_numpy(bool)
            all_known &= ~unknown.to_numpy(bool)
        # A complete plan may cross every store with every item, so there only a price or a listing puts one on sale.
        sound: Flags = kept & ~(all_known & (rows[COMPLETE] & ~rows[OFFERED]).to_numpy(bool))
        return rows[sound]


def _loosely(ids: pd.Series[str]) -> pd.Series[str]:
    """As alike as a spreadsheet or a typist makes them."""
    return ids.str.lstrip("0").str.lower()
