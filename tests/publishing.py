"""Projects, models and published forecasts that are made without a store or a server."""

from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pandas as pd

from deepglo.tasks.disk import scratch_folder
from deepglo.tasks.forecasts.manifest import Inputs
from deepglo.tasks.forecasts.orders import Ordering
from deepglo.tasks.forecasts.published import Draft, Published
from deepglo.tasks.forecasts.tables import write_forecast
from deepglo.tasks.models.registry import GateResult, Registry
from deepglo.tasks.project import Project
from deepglo.tasks.settings import parse_settings
from deepglo.tasks.store.row_groups import in_series_order
from deepglo.tasks.training import register, train_stand_in
from deepglo_core.baselines import SeasonalNaive
from deepglo_core.data.frames import history_from_frame
from deepglo_core.forecaster import Runtime
from deepglo_core.models import load_forecaster

UNGATED = GateResult(outcome="skipped", reason="No gate.")


def march(day):
    return date(2025, 3, day)


def project_in(folder, **tables):
    defaults = {
        "sales": {"source": "sales.csv", "keys": ["sku"], "date": "date", "demand": "units"},
        "forecast": {"horizon": 7, "quantiles": [0.1, 0.5, 0.9]},
    }
    merged = {name: defaults.get(name, {}) | tables.get(name, {}) for name in defaults | tables}
    return Project(folder, parse_settings(merged))


def poisson_sales(skus=("a", "b", "c"), seed=0):
    """January to March 2025."""
    rows = pd.MultiIndex.from_product([skus, pd.date_range("2025-01-01", "2025-03-31")], names=["sku", "date"])
    return rows.to_frame(index=False).assign(units=np.random.default_rng(seed).poisson(20, len(rows)).astype(float))


def history_of(sales, as_of, partitions=2):
    return history_from_frame(sales, keys=["sku"], date="date", demand="units", as_of=as_of, partitions=partitions)


def add_model(project, through, *, live=True, gate=UNGATED, spare=False):
    """Seasonal naive, registered as if it had been trained through a date."""
    history = history_of(poisson_sales(), through)
    with scratch_folder(project.models) as scratch:
        trained = train_stand_in(project, history, Runtime(), scratch)
        card = register(project, history, 1, trained, gate, scratch / "gate", spare=spare)
    if live:
        Registry(project).promote(card.id)
    return card


def publish(
    project,
    as_of,
    *,
    sales=None,
    commit=1,
    origin="night",
    model=None,
    forecaster=None,
    partitions=2,
    accepted=(),
    overrides=None,
    ordering=None,
):
    registry, published = Registry(project), Published(project)
    model_id = model.id if model else registry.live_id() or add_model(project, date(2025, 2, 1)).id
    history = history_of(poisson_sales() if sales is None else sales, as_of, partitions)
    forecaster = forecaster or load_forecaster(registry.folder(model_id))
    with published.scratch() as folder:
        summary = write_forecast(
            forecaster, history, project.settings.forecast, Runtime(), model_id, folder, overrides, ordering
        )
        return published.publish(
            Draft(folder, Inputs.of(project, as_of, commit, model_id), origin, summary, None, accepted)
        )


def counted_stock(project, as_of, on_hand):
    """Orders on the project's terms, from counts by sku."""
    counts = pd.DataFrame({"sku": list(on_hand), "date": pd.Timestamp(as_of), "on_hand": list(on_hand.values())})
    in_series_order(counts, ["sku"]).to_parquet(project.root / "counts.parquet")
    return Ordering(project.settings.orders, project.root / "counts.parquet", None)


@dataclass(frozen=True)
class Spoilt(SeasonalNaive):
    """Puts `value` on one day of some series, as a mean or as one of its quantiles."""

    skus: tuple[str, ...] = ("a",)
    value: float = np.nan
    quantile: int | None = None

    def predict(self, *args):
        forecast = super().predict(*args)
        mean, quantiles = forecast.mean + 1, forecast.quantiles + 1
        spoilt = mean if self.quantile is None else quantiles[..., self.quantile]
        spoilt[forecast.keys.sku.isin(self.skus).to_numpy(), 3] = self.value
        return replace(forecast, mean=mean, quantiles=quantiles)


def daily(project, name="latest"):
    # Given a path, pyarrow opens it for the footer and again for the rows, and a link may switch in between.
    with (project.forecasts / str(name) / "daily.parquet").open("rb") as file:
        return pd.read_parquet(file)
