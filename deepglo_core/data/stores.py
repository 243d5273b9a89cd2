"""Which key reports as a unit, when the settings do not say."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from deepglo_core.data.tally import WHOLE_SOURCE, Tally

MAX_GUESSED_STORES = 5000
_STORE = re.compile("store|shop|branch|outlet|location|site|warehouse|filiale|markt|magasin|tienda", re.IGNORECASE)
_PRODUCT = re.compile("sku|item|produ[ck]t|arti[ck]|ean|upc|gtin", re.IGNORECASE)


def store_candidates(values: Mapping[str, int], store: str | None) -> list[str]:
    """The keys to keep a tally of, given how many values each has."""
    if store:
        return [store]
    return [
        key
        for key, count in values.items()
        if count <= MAX_GUESSED_STORES and not _PRODUCT.search(key) and (len(values) > 1 or _STORE.search(key))
    ]


def choose_store(tallies: Mapping[str, Tally]) -> str:
    """The key whose series go silent together, and not by chance. Until one does, a key with a store's name."""
    ranks = {}
    for key, tally in tallies.items():
        observed = tally["observed"][tally["observed"].any(axis=1)]
        if key == WHOLE_SOURCE or len(observed) < 2:
            continue
        due = np.maximum.accumulate(observed > 0, axis=1) & observed.any(axis=0)
        series = observed.max(axis=1)
        named = bool(_STORE.search(key))
        # A lone series that is silent leaves no other series to show how often that happens by chance.
        days = np.where(series > 1, (observed > 0).sum(axis=1), due.sum(axis=1))
        by_chance = (1 - observed.sum(axis=1) / (series * days)) ** series
        silences = (due & (observed == 0))[series > 1].sum()
        if pd.Series(by_chance).median() < (0.2 if named and series.max() == 1 else 0.02) and (named or silences):
            ranks[key] = (named, float(np.median(series)), key)
    return max(ranks, key=ranks.__getitem__, default=WHOLE_SOURCE)
