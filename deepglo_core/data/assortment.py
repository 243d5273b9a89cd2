"""The items that have sold and the stores that sell them, and so where a new item belongs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from deepglo_core.data.cells import Ints
from deepglo_core.data.meaning import Meaning
from deepglo_core.data.stores import store_candidates

TRADING_DAYS = 28


@dataclass(frozen=True)
class Assortment:
    series: pd.DataFrame
    first: Ints
    meaning: Meaning
    attributes: pd.DataFrame | None

    @property
    def keys(self) -> list[str]:
        return list(self.meaning.keys)

    @cached_property
    def store(self) -> str | None:
        """None with a single key. Until a key has proved to be the store, it is the likely one with fewest values."""
        if len(self.keys) == 1 or self.meaning.store:
            return self.meaning.store if len(self.keys) > 1 else None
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
        return self.series[self.first <= self.meaning.started_by]

    @cached_property
    def stores(self) -> pd.Index[str]:
        """Those that still trade."""
        if self.store == self.meaning.store:
            lately = self.meaning.reported[:, -self.meaning.axis.steps(TRADING_DAYS) :]
            return self.meaning.stores[np.flatnonzero(lately.any(axis=1))]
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
