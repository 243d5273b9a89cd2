"""What ordering from each model's forecasts would have cost, as `metrics.json` gives it."""

from collections.abc import Hashable, Mapping

import numpy as np
from pydantic import BaseModel


class Service(BaseModel, frozen=True):
    """At one level of service. Amounts of money are None without the settings that give them."""

    level: float
    """The factor on a lost sale's cost, with 0 for the terms as set. With no range, the safety stock's factor."""
    fill_rate: float | None
    stock: float
    """The mean units at a step's close."""
    stock_value: float | None
    lost: float
    waste: float
    waste_value: float | None
    cost: float | None

    @classmethod
    def of(cls, level: float, sums: Mapping[Hashable, float], steps: int, *, costed: bool) -> "Service":
        valued = not np.isnan(sums["stock_value"])
        return cls(
            level=level,
            fill_rate=1 - sums["lost"] / sums["demand"] if sums["demand"] else None,
            stock=sums["stock"] / steps,
            stock_value=sums["stock_value"] / steps if valued else None,
            lost=sums["lost"],
            waste=sums["waste"],
            waste_value=sums["waste_value"] if valued else None,
            cost=sums["cost"] if costed else None,
        )

    @property
    def held(self) -> float:
        """In money, where that is known."""
        return self.stock if self.stock_value is None else self.stock_value


class OrdersResult(BaseModel, frozen=True):
    as_set: Service
    """With the `[orders]` settings. A model with no range has the safety stock that met them on earlier days."""
    safety_stock: bool
    curve: list[Service]

    def at(self, fill_rate: float, amount: str = "held") -> float | None:
        """Read off the curve, along which stock grows about as the log of lost sales falls. None beyond its ends."""
        points = sorted((one.fill_rate, getattr(one, amount)) for one in self.curve if one.fill_rate is not None)
        wanted, *known = (-np.log(max(1 - share, 1e-6)) for share in (fill_rate, *(share for share, _ in points)))
        within = known and known[0] <= wanted <= known[-1]
        return float(np.interp(wanted, known, [value for _, value in points])) if within else None
