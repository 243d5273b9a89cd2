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
from deepglo_core.data.mentions import LATEST, OFFERED, UNLISTED, UNPRICED
from deepglo_core.data.panel import Flags
from deepglo_core.data.plan import COMPLETE, FROM, TO, among, row_hashes

NewItemPolicy = Literal["few", "all", "none"]

LAPSE_DAYS = 90
"""How long a row of the attributes, or one of the plan, keeps an item that does not sell."""
LINGER_DAYS = 14
"""Where only sales have rows, one store's first sale does not show that the others lack the item."""
SPREAD_LIMIT = 10_000
"""New items go to stores on a guess only while that adds no more series than this, or than there are."""
_LONG_AGO = -(10**9)


@dataclass(frozen=True)
class NewItems:
    series: pd.DataFrame
    """The keys and attributes, sorted by key, and START."""
    seen: pd.Series[int]
    """By a hash of their keys, the day on which the attributes' unsold entries turned up. For the next call."""
    dormant: pd.DataFrame
    """The keys of those entries that are not forecast."""
    unplaced: pd.DataFrame
    """The new items that were too many to give to every store."""


@dataclass(frozen=True)
class Announcements(Assortment):
    """What sells, and what the attributes and the plan name besides."""

    mentions: pd.DataFrame | None
    """`plan_mentions`, with COMPLETE."""

    def new_items(
        self, policy: NewItemPolicy = "few", seen: pd.Series[int] | None = None, before: pd.DataFrame | None = None
    ) -> NewItems:
        """`seen` and `before`, the series, are those of the last call."""
        keys, item = self.keys, self.item_keys
        described, dormant, seen = self._described(policy, pd.Series(dtype=np.int64) if seen is None else seen)
        named = pd.concat(
            [self._planned(policy), described.assign(**{FROM: _LONG_AGO, OFFERED: False})], ignore_index=True
        )
        whole = (named[keys] != "").all(axis=1)
        # Where the plan names an item's stores, it has settled them.
        items = named.loc[~whole & ~among(named, named[whole], item), item].drop_duplicates()
        fits = len(items) * len(self.stores) <= max(SPREAD_LIMIT, len(self.series))
        new = pd.concat([named.loc[whole, keys], self.placed(items if fits else items[:0]), self._lingering(before)])
        new = new[~among(new, self.sold, keys)].drop_duplicates().sort_values(keys, ignore_index=True)
        own = _starts(new, named[whole], keys)
        start = own.fillna(_starts(new, named[~whole], item)).fillna(_LONG_AGO).astype(np.int64)
        dormant = dormant[~among(dormant, new, list(dormant.columns))]
        return NewItems(self.with_attributes(new).assign(**{START: start}), seen, dormant, items[: 0 if fits else None])

    def _described(
        self, policy: NewItemPolicy, seen: pd.Series[int]
    ) -> tuple[pd.DataFrame, pd.DataFrame, pd.Series[int]]:
        """Of the attributes' unsold entries, the new and the dormant ones, and when each was first seen."""
        on, today = self.described_keys, self.meaning.as_of
        if self.attributes is None or on not in (self.keys, self.item_keys):
            return self.series[self.keys][:0], self.series[self.keys][:0], seen
        entries = self.attributes.loc[~among(self.attributes, self.sold, on), on]
        entries = entries[(entries != "").all(axis=1)].drop_duplicates()
        since = seen.reindex(row_hashes(entries, on))
        arrival = today if self.are_few(entries[since.isna().to_numpy()]) else _LONG_AGO
        since = since.fillna(arrival).astype(np.int64)
        fresh = since.to_numpy() > today - LAPSE_DAYS if policy == "few" else np.full(len(since), policy == "all")
        # A dormant entry is remembered, or it would come back as new after one export that lacked it.
        seen = pd.concat([since, seen[(seen <= today - LAPSE_DAYS) & ~seen.index.isin(since.index)]]).sort_index()
        return entries[fresh].reindex(columns=self.keys, fill_value=""), entries[~fresh], seen

    @cached_property
    def _mentioned(self) -> pd.DataFrame:
        """The rows that put one series, or one item wherever it is sold, on sale after `as_of`."""
        keys, rows = self.keys, self.mentions
        if rows is None or rows.empty:
            return self.series[keys][:0].assign(**{FROM: 0, OFFERED: False, COMPLETE: False})
        current = (rows[TO] > self.meaning.as_of) & (rows[LATEST] > self.meaning.as_of - LAPSE_DAYS)
        rows = rows[current & ~rows[UNLISTED] & ~(rows[COMPLETE] & rows[UNPRICED])]
        given = rows.reindex(columns=self.series.columns, fill_value="") != ""
        alone = given[self.item_keys].all(axis=1) & ~given.drop(columns=keys).any(axis=1)
        return rows.reindex(columns=[*keys, FROM, OFFERED, COMPLETE], fill_value="")[given[keys].all(axis=1) | alone]

    def _planned(self, policy: NewItemPolicy) -> pd.DataFrame:
        """Those that have not sold, less the likely slips and what looks like a price list of everything."""
        rows, keys = self._mentioned, self.keys
        if rows.empty:
            return rows[[*keys, FROM, OFFERED]]
        sells = among(rows, self.sold, self.item_keys)
        kept = ~np.where((rows[keys] != "").all(axis=1), among(rows, self.sold, keys), sells)
        strange, new_store = np.zeros((2, len(rows)), bool)
        for key in keys:
            known = self.known_ids(key)
            unknown = (rows[key] != "") & ~rows[key].isin(known)
            may_be_added = rows[COMPLETE] | (rows[OFFERED] & (key not in (self.store, *self.described_keys)))
            kept &= (~unknown | (may_be_added & ~_loosely(rows[key]).isin(_loosely(known)))).to_numpy()
            if key == self.store:
                new_store = ~rows[key].isin(self.sold[key].unique()).to_numpy()
            else:
                strange |= unknown.to_numpy()
        wholesale = rows[COMPLETE].to_numpy(bool)
        for doubtful in () if policy == "all" else ((strange | wholesale) & ~sells, wholesale & sells & ~new_store):
            if not self.are_few(rows[kept & doubtful]):
                kept &= ~doubtful
        return rows.loc[kept, [*keys, FROM, OFFERED]]

    def _lingering(self, before: pd.DataFrame | None) -> pd.DataFrame:
        """The last call's series whose item has only just begun to sell elsewhere, and is still named."""
        item = self.item_keys
        if before is None or not self.meaning.sparse:
            return self.series[self.keys][:0]
        established = self.series[self.first <= self.meaning.as_of - LINGER_DAYS]
        named: Flags = among(before, self._mentioned[self._mentioned[self.store or item[0]] == ""], item)
        if self.attributes is not None and self.described_keys == item:
            named |= among(before, self.attributes, item)
        return before.loc[named & among(before, self.sold, item) & ~among(before, established, item), self.keys]


def _starts(new: pd.DataFrame, named: pd.DataFrame, on: Sequence[str]) -> pd.Series[float]:
    """The first day with a price or a listing, else the first day named. NaN for a series that is not named."""
    earliest = named.sort_values([OFFERED, FROM], ascending=[False, True]).drop_duplicates(list(on))
    return new[list(on)].merge(earliest[[*on, FROM]], how="left")[FROM].astype(float)


def _loosely(ids: pd.Series[str]) -> pd.Series[str]:
    """As alike as a spreadsheet or a typist makes them."""
    return ids.str.lstrip("0").str.lower()
