"""Which series to forecast although the sales have no row for them. docs/data.md states the rules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from deepglo_core.data.announced import START
from deepglo_core.data.assortment import Assortment
from deepglo_core.data.cells import NEVER
from deepglo_core.data.mentions import LATEST, OFFERED, UNLISTED, UNPRICED
from deepglo_core.data.panel import Flags
from deepglo_core.data.plan import COMPLETE, FROM, TO, among, scopes_named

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
        return self.meaning.as_of - self.meaning.axis.steps(LAPSE_DAYS)

    def _settled(self, on: Sequence[str]) -> pd.DataFrame:
        """The series that show an id to be new no more. A new item may yet sell in its other stores."""
        linger, meaning = self.meaning.axis.steps(LINGER_DAYS), self.meaning
        if list(on) == self.keys or not meaning.sparse:
            return self.sold
        return self.series[self.first <= min(max(meaning.as_of - linger, meaning.first + linger), meaning.as_of)]

    def _described(self, policy: NewItemPolicy) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The keys of the attributes' rows that have not sold, and the new ones among them, with START if given."""
        on, rows = self.described_keys, self.attributes
        if rows is None or on not in (self.keys, self.item_keys):
            on, rows = self.keys, self.series[:0]
        rows = rows[~among(rows, self._settled(on), on) & (rows[on] != "").all(axis=1)].drop_duplicates(on)
        dates = pd.to_datetime(rows.get(LAUNCH, pd.Series("", rows.index)), format="ISO8601", errors="coerce")
        axis = self.meaning.axis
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
        rows = rows[(rows[TO] > self.meaning.as_of) & (rows[LATEST] > self._lapsed)]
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
            unknown = (rows[key] != "") & ~rows[key].isin(known)
            may_be_added = rows[COMPLETE] | (rows[OFFERED] & (key not in (self.store, *self.described_keys)))
            kept &= (~unknown | (may_be_added & ~_loosely(rows[key]).isin(_loosely(known)))).to_numpy(bool)
            all_known &= ~unknown.to_numpy(bool)
        # A complete plan may cross every store with every item, so there only a price or a listing puts one on sale.
        sound: Flags = kept & ~(all_known & (rows[COMPLETE] & ~rows[OFFERED]).to_numpy(bool))
        return rows[sound]


def _loosely(ids: pd.Series[str]) -> pd.Series[str]:
    """As alike as a spreadsheet or a typist makes them."""
    return ids.str.lstrip("0").str.lower()
