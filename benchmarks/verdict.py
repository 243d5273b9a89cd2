"""Measure how often the morning's verdict warns, and rewrite the tables in docs/report.md.

python benchmarks/verdict.py DATA_FOLDER

Each shop has one model, trained before its first night. A night goes through the code that writes, reviews, judges and
publishes a forecast, with no server. The folders are those of accuracy.py. Forecasts and finished shops are kept in
`--results`: delete it to measure afresh. The limits were chosen on the seeds 0, 1 and 11 to 13, and on `m5_long`.
"""

import pickle
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property, partial
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Row, Task, kept, options_for
from results_doc import DOCS, rewrite, table

from deepglo.tasks.demo.simulator import SALES_COLUMNS, Retailer
from deepglo.tasks.forecasts.live_scores import ACCURACY_FILE
from deepglo.tasks.forecasts.manifest import RECENT_DAYS, Inputs
from deepglo.tasks.forecasts.partition import Forecasting, Part
from deepglo.tasks.forecasts.published import Draft, Published
from deepglo.tasks.forecasts.tables import write_tables
from deepglo.tasks.models.registry import GateResult, ModelCard, Registry
from deepglo.tasks.morning.review import review_draft
from deepglo.tasks.morning.verdict import judge
from deepglo.tasks.project import Project
from deepglo.tasks.settings import parse_settings
from deepglo.tasks.training import register, train_factors, train_hybrid
from deepglo_core.data.frames import history_from_frame
from deepglo_core.data.panel import Floats, History, in_turn
from deepglo_core.forecaster import Forecaster, Runtime
from deepglo_core.models import load_forecaster

STEPS = 300
REAL_NIGHTS, REAL_SERIES = 60, 300
MOVED = 0.1

Fault = Callable[[Part, np.random.Generator], Floats]


@dataclass(frozen=True)
class Shop:
    project: Project
    history: History
    nights: list[pd.Timestamp]
    """Those that are judged."""

    @cached_property
    def published(self) -> list[pd.Timestamp]:
        """With the night and the week before each that is judged."""
        before = {night - lag for night in self.nights for lag in (self.history.step, pd.Timedelta(weeks=1))}
        return sorted({*self.nights, *before})

    @cached_property
    def card(self) -> ModelCard:
        project, past, runtime = self.project, self.history.until(self.published[0]), Runtime()
        if not Registry(project).live_id():
            with tempfile.TemporaryDirectory() as name:
                work, ungated = Path(name), GateResult(outcome="skipped", reason="No gate.")
                trained = train_hybrid(project, past, train_factors(project, past, runtime, work), runtime, work)
                Registry(project).promote(register(project, past, 1, trained, ungated, work / "gate").id)
        return Registry(project).card(str(Registry(project).live_id()))

    @cached_property
    def model(self) -> Forecaster:
        return load_forecaster(Registry(self.project).folder(self.card.id))

    def forecast(self, history: History) -> Part:
        """Of the one partition."""
        path = self.project.root / f"{history.as_of.date()}.pickle"
        if not path.exists():
            rolled = self.model.roll(history, Runtime())
            part = Forecasting(rolled, history, self.project.settings.forecast, self.card.id).part(0)
            lately = part.panel.take(days=slice(max(part.panel.history - RECENT_DAYS, 0), None))
            path.write_bytes(pickle.dumps(replace(part, panel=lately)))
        found: Part = pickle.loads(path.read_bytes())
        return found


def simulated(folder: Path, retailer: Retailer, horizon: int, weekly: bool = False) -> Shop:
    """The last of three years: one night a week, and every night around Christmas."""
    simulation, keys = retailer.simulate(), SALES_COLUMNS["keys"]
    sales = simulation.sales()
    if weekly:
        ways = {"units": "sum", "price": "mean", "promo": "max", "open": "max", "listed": "max", "stockout": "mean"}
        sales = sales.groupby([*keys, sales["date"].dt.to_period("W").dt.start_time]).agg(ways).reset_index()
    settings = {
        "sales": {"source": "simulated", "frequency": "week" if weekly else "day", **SALES_COLUMNS},
        "forecast": {"horizon": horizon},
        "model": {"steps": STEPS},
    }
    project, history = _open(folder, settings, sales, simulation.attributes)
    year = pd.date_range(end=history.as_of - horizon * history.step, periods=52 if weekly else 364, freq=history.step)
    days = year.strftime("%m-%d")
    chosen = (np.arange(len(year)) % 7 == retailer.seed % 7) | (days >= "12-17") | (days <= "01-02") | weekly
    return Shop(project, history, list(year[chosen]))


def real(folder: Path, task: Task) -> Shop:
    """A random sample of its series, on the last nights whose plan is known."""
    sales, attributes = task.frames()
    attributes = attributes.sample(REAL_SERIES, random_state=0)
    settings = task.settings() | {"model": {"steps": STEPS}}
    project, history = _open(folder, settings, sales[sales["id"].isin(attributes["id"])], attributes)
    last = history.as_of - task.spec["horizon"] * history.step
    return Shop(project, history, list(pd.date_range(end=last, periods=REAL_NIGHTS, freq=history.step)))


def _open(folder: Path, settings: Row, sales: pd.DataFrame, attributes: pd.DataFrame) -> tuple[Project, History]:
    folder.mkdir(parents=True, exist_ok=True)
    project = Project(folder.resolve(), parse_settings(settings))
    columns = project.settings.sales
    named = {"keys": columns.keys, "date": columns.date, "demand": columns.demand, "store": columns.store}
    return project, history_from_frame(sales, roles=columns.roles, attributes=attributes, **named)


def _moved(part: Part, random: np.random.Generator, *factors: float) -> Floats:
    """Series are taken in random order, for each factor in turn, until `MOVED` of the units have moved."""
    mean = part.forecast.mean.copy()
    units, order = mean.sum(1), list(random.permutation(len(mean)))
    for factor in factors:
        left = MOVED * units.sum() / len(factors)
        for row in list(order):
            if 0 < (moved := units[row] * abs(factor - 1)) <= left:
                mean[row] *= factor
                left -= moved
                order.remove(row)
    return mean


def _revived(part: Part, random: np.random.Generator) -> Floats:
    """The five series that have sold least lately, of those that still can."""
    mean, selling = part.forecast.mean, part.panel.can_sell[:, part.panel.history :][:, : part.settings.horizon]
    sold = np.where(selling.all(1) & part.panel.observed.any(1), np.nansum(part.panel.demand, 1), np.inf)
    added = np.isin(np.arange(len(mean)), sold.argsort()[:5])[:, None] * selling
    return np.asarray(mean + MOVED * mean.sum() * added / max(added.sum(), 1), np.float32)


def _no_christmas(part: Part, random: np.random.Generator) -> Floats:
    """Taken from the week before it, if the first four weeks hold all of that."""
    mean, dates = part.forecast.mean, part.forecast.dates
    rush = (dates.month == 12) & dates.day.isin(range(18, 25)) & (dates < dates[0] + pd.Timedelta(weeks=4))
    is_whole = rush.sum() * part.step.days == 7
    return np.asarray(mean * (1 - rush * MOVED * mean.sum() / mean[:, rush].sum()), np.float32) if is_whole else mean


def _by(*factors: float) -> Fault:
    return lambda part, random: _moved(part, random, *factors)


OVERRIDES, EVERY_SERIES, CHRISTMAS = "Overrides zero some and double others", "Every series 10% off", "No Christmas"
FAULTS: dict[str, Fault] = {
    "Some series at 0": _by(0),
    "Some at a sixth": _by(1 / 6),
    "Some halved": _by(0.5),
    "Some doubled": _by(2),
    "Some at ten times": _by(10),
    "Dead items sell": _revived,
    OVERRIDES: _by(0, 2),
    EVERY_SERIES: lambda part, random: part.forecast.mean * np.float32(1 + random.choice([-MOVED, MOVED])),
    CHRISTMAS: _no_christmas,
}


def spoilt(part: Part, fault: str, random: np.random.Generator) -> Part | None:
    """None if the fault cannot move enough units tonight."""
    mean, clean = FAULTS[fault](part, random), part.forecast.mean
    if np.abs(mean - clean).sum() < 0.98 * MOVED * clean.sum():
        return None
    forecast = replace(part.forecast, mean=mean)
    if fault != OVERRIDES:
        return replace(part, model=forecast, forecast=forecast)
    return replace(part, forecast=forecast, reasons=pd.Categorical.from_codes((mean != clean).ravel() - 1, ["A slip"]))


@dataclass(frozen=True)
class Ready(Forecasting):
    made: Part | None = None

    def part(self, partition: int) -> Part:
        assert self.made
        return self.made


def night(shop: Shop, project: Project, history: History, part: Part, *, judged: bool, published: bool) -> list[str]:
    """The topics that warn."""
    forecasts, topics = Published(project), []
    with forecasts.scratch() as folder:
        overrides = None if part.reasons is None else pd.DataFrame()
        job = Ready(shop.model, history, part.settings, part.model_id, overrides=overrides, made=part)
        inputs = Inputs.of(project, history.as_of.date(), 1, part.model_id)
        draft = Draft(folder, inputs, "night", write_tables(job, in_turn, folder))
        if judged:
            review = review_draft(project, draft, history, Runtime())
            topics = [one.topic for one in judge(draft, shop.card, review).reasons if one.state == "warning"]
            assert review.accuracy
            review.accuracy.write(folder / ACCURACY_FILE)
        if published:
            forecasts.publish(draft)
    return topics


def measure(make: Callable[[Path], Shop], folder: Path, plant: bool) -> list[Row]:
    """On each night, a fault that is new since yesterday, and the same with no earlier forecast to show it up."""
    shop, random, rows = make(folder), np.random.default_rng(0), []
    shutil.rmtree(shop.project.forecasts, ignore_errors=True)
    first_night, kinds = replace(shop.project, root=shop.project.root / "first"), cycle(list(FAULTS)[:-1])
    for as_of in shop.published:
        history, judged = shop.history.until(as_of), as_of in shop.nights
        part, day = shop.forecast(history), as_of.date().isoformat()
        for fault in (next(kinds), CHRISTMAS) if plant and judged else ():
            for new in (True, False) if (faulty := spoilt(part, fault, random)) else ():
                project = shop.project if new else first_night
                topics = night(shop, project, history, faulty, judged=True, published=False)
                rows.append({"night": day, "fault": fault, "new": new, "topics": topics})
        topics = night(shop, shop.project, history, part, judged=judged, published=True)
        rows += [{"night": day, "fault": None, "topics": topics}] * judged
    return rows


def retailer(seed: int, series: int, stores: int) -> Retailer:
    return Retailer(series, days=7 * 170, last_day=date(2025, 6, 29), plan_days=0, stores=stores, seed=seed)


SIMULATED = {
    "daily": partial(simulated, retailer=retailer(21, 240, 4), horizon=14),
    "small": partial(simulated, retailer=retailer(22, 90, 3), horizon=28),
    "weekly": partial(simulated, retailer=retailer(23, 240, 4), horizon=8, weekly=True),
}
REAL = ("rossmann", "m5_foods")


def _warned(rows: list[Row]) -> str:
    count = sum(bool(row["topics"]) for row in rows)
    return f"{count} of {len(rows)} ({count / len(rows):.0%})"


def tables(results: dict[str, list[Row]]) -> str:
    made = [row for name in SIMULATED for row in results[name]]
    clean, planted = [row for row in made if not row["fault"]], [row for row in made if row["fault"]]
    nights = {
        "Simulated, all year": clean,
        "Simulated, 17 December to 2 January": [row for row in clean if not "01-02" < row["night"][5:] < "12-17"],
        **{f"`{name}`": results[name] for name in REAL},
    }
    by_fault = {fault: [row for row in planted if row["fault"] == fault] for fault in FAULTS} | {"All": planted}
    ways = {"New since yesterday": True, "With no earlier forecast": False}
    warned = [{"Clean nights": name, "Warned": _warned(rows)} for name, rows in nights.items()]
    caught = [
        {"Fault": fault, **{way: _warned([row for row in rows if row["new"] == new]) for way, new in ways.items()}}
        for fault, rows in by_fault.items()
    ]
    return f"{table(warned)}\n\n{table(caught)}"


def main() -> None:
    options, task = options_for(__doc__, "verdict", [*SIMULATED, *REAL])
    shops = SIMULATED | {name: partial(real, task=task(name)) for name in REAL}
    results = {
        name: kept(options.results, name, partial(measure, shops[name], options.results / name, name in SIMULATED))
        for name in options.parts
    }
    if results.keys() == shops.keys():
        rewrite(DOCS / "report.md", tables(results))


if __name__ == "__main__":
    main()
