"""One partition's forecast as it is published: the model's, then fallbacks, then overrides."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepglo.tasks.forecasts.manifest import RECENT_DAYS
from deepglo.tasks.forecasts.orders import Ordering
from deepglo.tasks.settings.forecasting import ForecastSettings
from deepglo.tasks.steps import Step
from deepglo_core.data.forecast import Forecast
from deepglo_core.data.panel import Flags, History, Panel
from deepglo_core.fallback import model_forecast
from deepglo_core.forecaster import Forecaster, device_here
from deepglo_core.ordering.orders import Orders
from deepglo_core.planning.overrides import apply_overrides
from deepglo_core.settings import DEFAULT_QUANTILES

DELISTED, NOT_LAUNCHED, CLOSED = "delisted", "not_launched", "closed"


@dataclass(frozen=True)
class Part:
    """All that one partition's rows of any table are made from."""

    settings: ForecastSettings
    model_id: str
    panel: Panel
    last_sales: NDArray[np.datetime64]
    """(series,): the last date on which demand is known, 0 included. NaT if it never was."""
    model: Forecast
    """Before overrides."""
    forecast: Forecast
    reasons: pd.Categorical | None
    """For each series and date, missing where no override applies. None if the project has no overrides."""
    orders: Orders | None = None

    @property
    def step(self) -> Step:
        return Step.of(self.panel.step)

    @property
    def overridden(self) -> Flags:
        """(series, horizon), in a project that has overrides."""
        assert self.reasons is not None
        return (self.reasons.codes >= 0).reshape(self.model.mean.shape)

    def attributes(self, names: tuple[str, ...]) -> pd.DataFrame:
        """A backfill may read a commit from before an attribute was added. It is blank there."""
        return self.panel.series.reindex(columns=names, fill_value="").astype(str)


@dataclass(frozen=True)
class Forecasting:
    """What a worker needs to forecast any partition."""

    rolled: Forecaster
    history: History
    settings: ForecastSettings
    model_id: str
    device: str = "cpu"
    overrides: pd.DataFrame | None = None
    ordering: Ordering | None = None

    @property
    def step(self) -> Step:
        return Step.of(self.history.step)

    def part(self, partition: int) -> Part:
        rolled, settings = self.rolled, self.settings
        panel = self.history.read(partition, max(rolled.days_back, RECENT_DAYS), rolled.days_ahead)
        # Orders need the whole distribution, however few quantiles are published.
        levels = sorted({*settings.quantiles, *(DEFAULT_QUANTILES if self.ordering else ())})
        model = model_forecast(rolled, panel, settings.horizon, levels, device_here(self.device))
        last_sales = self._last_sales(partition, panel)
        model = replace(model, method=self._methods(model, panel, last_sales))
        forecast, reasons = model, None
        if self.overrides is not None:
            overridden = apply_overrides(model, panel, self.overrides)
            forecast, reasons = overridden.forecast, overridden.reasons()
        orders = self.ordering.plan(_at_levels(forecast, DEFAULT_QUANTILES), panel) if self.ordering else None
        model, forecast = (_at_levels(one, settings.quantiles) for one in (model, forecast))
        return Part(settings, self.model_id, panel, last_sales, model, forecast, reasons, orders)

    def _last_sales(self, partition: int, panel: Panel) -> NDArray[np.datetime64]:
        known = np.isfinite(panel.demand)
        found = known.any(1)
        last = panel.dates.to_numpy().astype("datetime64[D]")[panel.history - 1 - known[:, ::-1].argmax(1)]
        if not found.all() and panel.history < self.history.length and hasattr(self.history, "last_observed"):
            return np.asarray(np.where(found, last, self.history.last_observed(partition)))
        return np.where(found, last, np.datetime64("NaT", "D"))

    def _methods(self, model: Forecast, panel: Panel, last_sales: NDArray[np.datetime64]) -> NDArray[np.str_]:
        """A series that cannot sell on any day is 0 whatever the model says, and its method says why."""
        ahead = slice(panel.history, panel.history + len(model.dates))
        listed = np.ones_like(panel.can_sell) if panel.listed is None else panel.listed
        has_unread_past = (panel.history < self.history.length) & ~np.isnat(last_sales)
        was_listed = listed[:, : panel.history].any(1) | has_unread_past
        cases = [panel.can_sell[:, ahead].any(1), listed[:, ahead].any(1), was_listed]
        return np.select(cases, [model.method, CLOSED, DELISTED], NOT_LAUNCHED)


def _at_levels(forecast: Forecast, levels: tuple[float, ...]) -> Forecast:
    if forecast.levels == levels:
        return forecast
    return replace(forecast, levels=levels, quantiles=forecast.quantiles[..., np.isin(forecast.levels, levels)])
