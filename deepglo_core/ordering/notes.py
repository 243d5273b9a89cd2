"""What an order's `note` can say."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from deepglo_core.data.panel import Flags
from deepglo_core.ordering.terms import OrderSettings

NO_ORDER = {
    **{
        f"unusable_{name}": f"The attribute for `{name}` is {'blank or ' * (name == 'lead_time')}not a usable value."
        for name in OrderSettings.model_fields
    },
    "short_horizon": "The horizon is shorter than the lead time and review together. Raise `horizon`.",
    "uncounted": "The stock is unknown: there is no count.",
    "counted_later": "The stock is unknown: its only count is dated after `as_of`.",
    "unreadable_count": "The stock is unknown: its count is unreadable.",
    "negative_count": "The stock is unknown: its count is negative.",
    "old_count": "The stock is unknown: its count is too old to roll forward.",
    "oversold": "The stock is unknown: more has sold since the count than was counted or is known to have arrived.",
    "unreadable_order": "The stock is unknown: an open order has no usable date or quantity.",
}
"""Why a series has no quantity."""
REMARKS = {
    "unlisted": "It is delisted, or not yet listed, so nothing is ordered.",
    "rolled": "The stock is an old count, rolled forward by sales and arrivals.",
    "estimated": "Some sales since the count are unknown, and the forecast stands in for them.",
    "overdue": "An open order is overdue, and is not counted on. If it is still coming, correct its date.",
    "no_order_day": "It is not an order day.",
    "no_range": "The forecast has no range, so there is no safety stock.",
    "short_life": "An order expires before the next one arrives.",
}
NOTES = NO_ORDER | REMARKS
ORDINARY = {"unlisted", "no_order_day"}
"""These say nothing against the data."""


def note_column(notes: Mapping[str, Flags], series: int) -> "pd.Categorical[str]":
    """Each series' notes as one text, and missing where it has none."""
    bits = sum((flags.astype(np.int64) << place for place, flags in enumerate(notes.values())), np.zeros(series, int))
    kinds, kind = np.unique(bits, return_inverse=True)
    texts = [" ".join(NOTES[name] for place, name in enumerate(notes) if one >> place & 1) for one in kinds[kinds > 0]]
    return pd.Categorical.from_codes(kind - (0 in kinds), pd.Index(texts, dtype=str))
