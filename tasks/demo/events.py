"""What happens to the demo's retailer around its last day, so that the morning report has something to tell."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pandas as pd

from deepglo.tasks.demo.simulator import Simulation

# Days count from the last day of sales.
LAUNCH = -4
FESTIVAL, FESTIVAL_STORE, FESTIVAL_LIFT = (-5, -3), "S001", 1.6
OVERRIDES = [
    # The festival happens, the heatwave does not, and the roadworks are still to come.
    (FESTIVAL_STORE, "", FESTIVAL, 1.5, "Street festival"),
    ("", "frozen", (-2, 0), 1.6, "Heatwave expected"),
    ("S003", "", (3, 6), 0.8, "Roadworks at the door"),
]
LATE_PROMOTION = (2, 8)


def with_events(simulation: Simulation) -> Simulation:
    """A good seller is only just launched, and a festival lifts one store's sales."""
    days, cells, series = (
        (simulation.dates - simulation.last_day).days.to_numpy(),
        simulation.cells,
        simulation.attributes,
    )
    unlaunched = np.outer(series["sku"] == _seller(simulation, rank=3), days < LAUNCH)
    festival = np.outer(series["store"] == FESTIVAL_STORE, (FESTIVAL[0] <= days) & (days <= FESTIVAL[1]))
    units = np.where(festival, np.rint(cells.units * FESTIVAL_LIFT), cells.units)
    return replace(simulation, cells=replace(cells, units=units * ~unlaunched, listed=cells.listed & ~unlaunched))


def overrides(last_day: date) -> pd.DataFrame:
    return pd.DataFrame(
        {"store": store, "category": category, **_span(last_day, days), "factor": factor, "reason": reason}
        for store, category, days, factor, reason in OVERRIDES
    )


def late_promotion(simulation: Simulation) -> pd.DataFrame:
    """A change of plan that arrives on the last night."""
    span = _span(simulation.last_day.date(), LATE_PROMOTION)
    return pd.DataFrame([{"sku": _seller(simulation, rank=1), **span, "promo": 1}])


def _seller(simulation: Simulation, rank: int) -> str:
    """The item in this place by its lasting sales, where 0 is the best."""
    lasting = simulation.cells.demand.sum(1) * simulation.cells.listed[:, -1]
    ranked = pd.Series(lasting).groupby(simulation.attributes["sku"]).sum().nlargest(rank + 1)
    return str(ranked.index[-1])


def _span(last_day: date, days: tuple[int, int]) -> dict[str, date]:
    return {"from": last_day + timedelta(days[0]), "to": last_day + timedelta(days[1])}
