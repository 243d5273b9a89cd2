"""Recover the simulator's planted promotion lift and elasticity through `what-if`, and put them in docs/explain.md.

python benchmarks/what_if.py

The live plan has no promotions. Each what-if promotes, or reprices, some items for the horizon's second week.
"""

import argparse
import math
import tempfile
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import pandas as pd
import tomli_w
from results_doc import DOCS, rewrite, table

from deepglo.tasks.compute import open_runtime
from deepglo.tasks.demo.simulator import SALES_COLUMNS, Retailer
from deepglo.tasks.forecasts.manifest import Inputs
from deepglo.tasks.forecasts.published import Draft, Published
from deepglo.tasks.forecasts.tables import write_forecast
from deepglo.tasks.ingest import take_in
from deepglo.tasks.models.registry import GateResult
from deepglo.tasks.project import Project
from deepglo.tasks.questions.what_if import what_if
from deepglo.tasks.reports.wording import number
from deepglo.tasks.store import SalesStore
from deepglo.tasks.training import register, train_factors, train_hybrid
from deepglo_core.models import load_forecaster

PLANTED = ((1.5, -1.5), (2.0, -0.8))
"""Promotion lifts and elasticities."""
SCOPES = {"A tenth of the items": 10, "Every item": 1}
CUT, RISE = 0.8, 1.1


@dataclass(frozen=True)
class Recovered:
    effect: str
    scope: str
    planted: float
    found: float

    @property
    def error(self) -> float:
        return self.found / self.planted - 1


def publish_one_night(retailer: Retailer, root: Path) -> Project:
    """A night with the default settings, less the gate, which would only train the same model a second time."""
    simulation = retailer.simulate()
    simulation.sales().to_parquet(root / "sales.parquet")
    simulation.attributes.to_parquet(root / "items.parquet")
    settings = {"sales": {"source": "sales.parquet", **SALES_COLUMNS}, "attributes": {"source": "items.parquet"}}
    (root / "deepglo.toml").write_text(tomli_w.dumps(settings))
    project = Project.open(root)
    take_in(project)
    history, published = SalesStore(project).history(retailer.last_day), Published(project)
    with open_runtime(project) as runtime, published.scratch() as folder:
        trained = train_hybrid(project, history, train_factors(project, history, runtime, root), runtime, root)
        card = register(
            project, history, history.commit, trained, GateResult(outcome="skipped", reason=""), root / "gate"
        )
        model = load_forecaster(trained.folder)
        summary = write_forecast(model, history, project.settings.forecast, runtime, card.id, folder)
        published.publish(
            Draft(folder, Inputs.of(project, retailer.last_day, history.commit, card.id), "night", summary)
        )
    return project


def recover(retailer: Retailer, project: Project) -> list[Recovered]:
    """A promotion's effect is its uplift, such as 0.5 for a lift of 1.5: the stricter thing to get right."""
    first, last = (retailer.last_day + timedelta(days) for days in (7, 13))
    week, plan, out = {"from": first, "to": last}, project.root / "trial.csv", project.root / "compared.parquet"
    items = retailer.simulate().attributes["sku"].drop_duplicates()

    def lift(rows: pd.DataFrame) -> float:
        rows.assign(**week).to_csv(plan, index=False)
        days = [day for day in what_if(project, plan, out).by_date if first <= day.date <= last]
        return sum(day.units for day in days) / sum(day.live_units for day in days)

    found = []
    for scope, stride in SCOPES.items():
        uplift = lift(items[::stride].to_frame().assign(promo=1)) - 1
        found.append(Recovered("Promotion uplift", scope, retailer.promotion_lift - 1, uplift))
        live = pd.read_parquet(out).groupby(["store", "sku"], as_index=False)["live_price"].first()
        for name, ratio in (("a 20% cut", CUT), ("a 10% rise", RISE)):
            change = lift(live[["store", "sku"]].assign(price=live["live_price"] * ratio))
            found.append(Recovered(f"Elasticity, from {name}", scope, retailer.elasticity, math.log(change, ratio)))
    return found


def measure(series: int = 2000, seed: int = 0) -> list[Recovered]:
    found = []
    for lift, elasticity in PLANTED:
        retailer = Retailer(series=series, seed=seed, promotion_lift=lift, elasticity=elasticity)
        with tempfile.TemporaryDirectory() as folder:
            found += recover(retailer, publish_one_night(retailer, Path(folder)))
    return found


def results_table(found: list[Recovered]) -> str:
    rows = [
        {
            "Effect": one.effect,
            "On": one.scope,
            "Planted": number(one.planted, ".2f"),
            "Recovered": number(one.found, ".2f"),
            "Error": number(one.error, "+z.0%"),
        }
        for one in found
    ]
    return table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--series", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    found = measure(**vars(parser.parse_args()))
    print(text := results_table(found))
    rewrite(DOCS / "explain.md", text)


if __name__ == "__main__":
    main()
