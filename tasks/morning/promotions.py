"""The days that a chart shades as promoted."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from deepglo.tasks.settings import Settings
from deepglo_core.data.panel import Flags, Panel

CALLED_ONE = re.compile("promo|discount|deal|offer|campaign|coupon|markdown|aktion|rabatt|oferta", re.IGNORECASE)
PRICE_CUT = 0.95


def promotion_columns(settings: Settings) -> tuple[str, ...]:
    if settings.output.promotions is not None:
        return settings.output.promotions
    return tuple(name for name in settings.sales.known if CALLED_ONE.search(name) and name != settings.sales.price)


def promotion_marks(panel: Panel, columns: Collection[str]) -> dict[str, Flags]:
    """By the chart's name for them. Without a promotion column, a low price is marked as no more than that."""
    flags = [labels.codes > 0 for name, labels in panel.labels.items() if name in columns]
    for name, values in panel.numbers.items():
        if name in columns:
            # A column without zeros is a multiplier of the price, where 1 is none.
            flags.append(values > 0 if (values == 0).any() else values < 1)
    if flags:
        return {"promotion": np.asarray(np.any(flags, axis=0) & panel.can_sell)}
    if panel.price:
        price = panel.numbers[panel.price]
        return {"cut": (price < PRICE_CUT * pd.DataFrame(price).median(axis=1).to_numpy()[:, None]) & panel.can_sell}
    return {}
