"""The simulated retailer's terms of supply, and its stock and open orders on each night."""

from datetime import date, timedelta

import numpy as np
import pandas as pd

from deepglo.tasks.demo.simulator import Simulation

ORDERS = {
    "lead_time": 2,
    "review": 3,
    "holding_cost": 0.04,
    "shortage_cost": 1.0,
    "pack": "pack",
    "shelf_life": "shelf_life",
    "unit_cost": "unit_cost",
}
"""The `[orders]` settings."""
PACKS, SHELF_LIVES = {"drinks": 6, "household": 4, "sweets": 10}, {"bakery": "4", "dairy": "7"}
COST_SHARE = 0.6
"""Of the price."""


def with_terms(simulation: Simulation) -> pd.DataFrame:
    """The attributes, with those that `ORDERS` names."""
    category = simulation.attributes["category"]
    return simulation.attributes.assign(
        pack=category.map(PACKS).fillna(1).astype(int),
        shelf_life=category.map(SHELF_LIVES),
        unit_cost=(COST_SHARE * np.nanmedian(simulation.cells.price, axis=1)).round(2),
    )


def stock_on(simulation: Simulation, night: date) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The counts and the open orders, each a few days' demand. They are drawn, and follow from no earlier order."""
    day, random = simulation.dates.searchsorted(pd.Timestamp(night)), np.random.default_rng(night.toordinal())
    series, daily = simulation.attributes[["store", "sku"]], simulation.cells.expected[:, day + 1 : day + 8].mean(1)
    counts = series.assign(date=night, on_hand=random.poisson(daily * random.gamma(3, 0.9, len(series))))
    orders = series.assign(arrives=night + timedelta(1), quantity=random.poisson(2 * daily))
    return counts, orders[(random.random(len(series)) < 0.4) & (orders["quantity"] > 0)]
