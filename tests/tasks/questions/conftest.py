"""A small simulated retailer in two partitions, with a plan, an override and one night published without a server."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
import tomli_w

from deepglo.tasks.demo.simulator import SALES_COLUMNS, Retailer
from deepglo.tasks.disk import scratch_folder
from deepglo.tasks.forecasts.manifest import Inputs
from deepglo.tasks.forecasts.partition import Forecasting
from deepglo.tasks.forecasts.published import Draft, Published
from deepglo.tasks.forecasts.rolled import keep_rolled
from deepglo.tasks.forecasts.tables import write_tables
from deepglo.tasks.ingest import take_in
from deepglo.tasks.models.registry import Registry
from deepglo.tasks.project import Project
from deepglo.tasks.store import SalesStore
from deepglo.tasks.training import register, train_factors, train_hybrid, train_stand_in
from deepglo_core.forecaster import Runtime
from deepglo_core.models import load_forecaster
from tests.publishing import UNGATED

RETAILER = Retailer(series=24, days=150)
RENAMED = {"SIM000001": "007", "SIM000002": "=[red]x"}
PLAN = "store,sku,category,from,to,price,promo\nS001,007,,2025-07-02,2025-07-03,,1\n"
OVERRIDES = "store,sku,date,factor,value,reason\nS001,007,2025-07-04,2,,[bold]fair\nS003,007,2025-07-08,,40,order\n"
SETTINGS = {
    "sales": {"source": "sales.parquet", **SALES_COLUMNS},
    "attributes": {"source": "items.csv"},
    "plan": {"source": "plan.csv"},
    "overrides": {"source": "overrides.csv"},
    "forecast": {"horizon": 14, "quantiles": [0.1, 0.5, 0.9]},
    "model": {"steps": 30, "rank": 4, "width": 16},
}


@dataclass(frozen=True)
class Business:
    root: Path

    @property
    def project(self):
        return Project.open(self.root)

    def write(self, name, text):
        (self.root / name).write_text(text)
        return self.root / name

    def daily(self):
        table = pd.read_parquet(self.root / "forecasts/latest/daily.parquet")
        return table.astype({"store": str, "sku": str}).set_index(["store", "sku", "date"]).sort_index()

    def train(self, *, naive=False):
        project, runtime = self.project, Runtime()
        history = SalesStore(project).history(RETAILER.last_day)
        with scratch_folder(project.models) as scratch:
            if naive:
                trained = train_stand_in(project, history, runtime, scratch)
            else:
                factors = train_factors(project, history, runtime, scratch)
                trained = train_hybrid(project, history, factors, runtime, scratch)
            Registry(project).promote(register(project, history, history.commit, trained, UNGATED, scratch / "no").id)

    def publish(self):
        project, as_of = self.project, RETAILER.last_day
        store, registry, published = SalesStore(project), Registry(project), Published(project)
        history, model_id = store.history(as_of), registry.live_id()
        inputs = Inputs.of(project, as_of, history.commit, model_id)
        rolled = load_forecaster(registry.folder(model_id)).roll(history, Runtime())
        keep_rolled(project, inputs, rolled)
        job = Forecasting(rolled, history, project.settings.forecast, model_id, "cpu", store.overrides(None, as_of))
        with published.scratch() as folder:
            published.publish(Draft(folder, inputs, "night", write_tables(job, Runtime().map, folder)))


@pytest.fixture(scope="session")
def first_business(tmp_path_factory):
    business, simulation = Business(tmp_path_factory.mktemp("business")), RETAILER.simulate()
    simulation.sales().replace({"sku": RENAMED}).to_parquet(business.root / "sales.parquet")
    items = simulation.attributes[["sku", "category"]].drop_duplicates().replace({"sku": RENAMED})
    business.write("items.csv", items.assign(launch_date="").to_csv(index=False) + "unsold,bakery,2025-06-01\n")
    for name, text in {"plan.csv": PLAN, "overrides.csv": OVERRIDES, "deepglo.toml": tomli_w.dumps(SETTINGS)}.items():
        business.write(name, text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("deepglo.tasks.store.grid.PARTITION_SERIES", 16)
        take_in(business.project)
    business.train()
    business.publish()
    return business


@pytest.fixture
def business(first_business, tmp_path):
    """A copy, to change at will."""
    return Business(shutil.copytree(first_business.root, tmp_path / "business", symlinks=True))
