"""The demo's project folder: its retailer's sales and stock day by day, and the events that its report tells of."""

import re
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w

from deepglo.tasks.demo.simulator import SALES_COLUMNS, Retailer, Simulation
from deepglo.tasks.disk import STAGING_PREFIX, write_text
from deepglo.tasks.errors import SettingsError
from deepglo.tasks.settings import SETTINGS_FILE

# Days count from the last day of sales.
LAUNCH = -4
FESTIVAL, FESTIVAL_STORE, FESTIVAL_LIFT = (-5, -3), "S001", 1.6
ADJUSTMENTS = [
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
        for store, category, days, factor, reason in ADJUSTMENTS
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


HEADER = """\
# A SIMULATED retailer, made by `deepglo demo`. No store, item or sale in this folder is real.
# Its sales end on {last_day}.
# To forecast your own sales, run `deepglo init YOUR_FILE` in another folder.

"""
SALES, PLAN, ITEMS, OVERRIDES = "sales", "plan", "simulated-items.csv", "simulated-overrides.csv"
STOCK, OPEN_ORDERS = "simulated-stock.csv", "simulated-open-orders.csv"


@dataclass(frozen=True)
class Script:
    """What the demo does, sized to take about a minute on two cores."""

    retailer: Retailer = Retailer(series=240, days=800)  # noqa: RUF009 (frozen)
    nights: tuple[int, ...] = (7, 1, 0)
    """In days before the last. The first is a week back, so that there is a live accuracy to judge."""
    horizon: int = 14
    windows: int = 4
    steps: int = 120


SCRIPT = Script()


@dataclass(frozen=True)
class DemoFolder:
    """It replaces only the stock and open orders, so a second run goes on from where the first stopped."""

    root: Path
    script: Script

    @classmethod
    def open(cls, root: Path, script: Script, today: date) -> "DemoFolder":
        """A new demo's sales end yesterday, so that its forecast is fresh. One that has begun keeps its dates."""
        settings = root / SETTINGS_FILE
        begun = settings.is_file() and re.search(rb"sales end on (\d{4}-\d\d-\d\d)\.", settings.read_bytes())
        last_day = date.fromisoformat(begun[1].decode()) if begun else today - timedelta(1)
        return cls(root, replace(script, retailer=replace(script.retailer, last_day=last_day)))

    @property
    def nights(self) -> list[date]:
        return [self.script.retailer.last_day - timedelta(days) for days in self.script.nights]

    def prepare(self) -> None:
        """Write the settings, the attributes, the plan, the overrides, and the sales from before the first night."""
        self._require_own()
        if not (self.root / SETTINGS_FILE).exists():
            write_text(self.root / SETTINGS_FILE, self._settings)
        self._add(self.root / ITEMS, with_terms(self._simulation))
        self._add(self._drop(PLAN, "regular"), self._simulation.plan(first=self.nights[0] + timedelta(1)))
        self._add(self.root / OVERRIDES, overrides(self.nights[-1]))
        self._add(self._drop(SALES, "history"), self._simulation.sales(last=self.nights[0] - timedelta(1)))

    def deliver(self, night: date) -> None:
        """The sales since the night before, the stock, and on the last night a change of plan."""
        first = max((day + timedelta(1) for day in self.nights if day < night), default=night)
        self._add(self._drop(SALES, night), self._simulation.sales(first, night))
        for name, table in zip((STOCK, OPEN_ORDERS), stock_on(self._simulation, night), strict=True):
            write_text(self.root / name, table.to_csv(index=False, lineterminator="\n"))
        if night == self.nights[-1]:
            self._add(self._drop(PLAN, "promotion"), late_promotion(self._simulation))

    def _require_own(self) -> None:
        """Simulated sales must never join real ones, as they would in a demo folder that has been put to use."""
        fix = "Name a new or empty folder: deepglo demo DIR"
        if self.root.exists() and not self.root.is_dir():
            raise SettingsError(f"{self.root} is a file. {fix}")
        settings = self.root / SETTINGS_FILE
        if _contents(self.root) and not (settings.is_file() and settings.read_bytes() == self._settings.encode()):
            raise SettingsError(
                f"{self.root} is not empty, and does not hold the demo's {SETTINGS_FILE} unchanged. {fix}"
            )
        if others := _contents(self.root / SALES) - {self._drop(SALES, name) for name in ("history", *self.nights)}:
            raise SettingsError(f"{min(others)} is not one of the demo's files. {fix}")

    @cached_property
    def _simulation(self) -> Simulation:
        return with_events(self.script.retailer.simulate())

    @property
    def _settings(self) -> str:
        tables = {
            "sales": {"source": f"{SALES}/simulated-*.csv", **SALES_COLUMNS},
            "attributes": {"source": ITEMS},
            "plan": {"source": f"{PLAN}/simulated-*.csv"},
            "overrides": {"source": OVERRIDES},
            "stock": {"source": STOCK},
            "open_orders": {"source": OPEN_ORDERS},
            "orders": ORDERS,
            "forecast": {"horizon": self.script.horizon, "totals": [["category"], ["store"]]},
            "model": {"steps": self.script.steps},
        }
        return HEADER.format(last_day=self.script.retailer.last_day) + tomli_w.dumps(tables)

    def _drop(self, folder: str, name: object) -> Path:
        return self.root / folder / f"simulated-{name}.csv"

    @staticmethod
    def _add(path: Path, table: pd.DataFrame) -> None:
        if not path.exists():
            write_text(path, table.to_csv(index=False, lineterminator="\n"))


def _contents(folder: Path) -> set[Path]:
    """Apart from the drafts that a killed run leaves."""
    return {path for path in folder.glob("*") if not path.name.startswith(STAGING_PREFIX)}
