"""One partition's forecast as it is published: the model's, then fallbacks, then overrides."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepglo.tasks.forecasts.summary import RECENT_DAYS
from deepglo.tasks.settings.forecasting import ForecastSettings
from deepglo.tasks.store import StoredHistory
from deepglo_core.data.forecast import Forecast
from deepglo_core.data.history import History
from deepglo_core.data.panel import Flags, Panel
from deepglo_core.fallback import with_fallbacks
from deepglo_core.forecaster import Forecaster, device_here
from deepglo_core.planning.overrides import apply_overrides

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

    def part(self, partition: int) -> Part:
        rolled, settings, device = self.rolled, self.settings, device_here(self.device)
        panel = self.history.read(partition, max(rolled.days_back, RECENT_DAYS), rolled.days_ahead)
        seen = panel.take(days=slice(max(panel.history - rolled.days_back, 0), None))
        model = with_fallbacks(rolled.predict(seen, settings.horizon, settings.quantiles, device), panel)
        last_sales = self._last_sales(partition, panel)
        model = replace(model, method=self._methods(model, panel, last_sales))
        part = Part(settings, self.model_id, panel, last_sales, model, model, None)
        if self.overrides is None:
            return part
        overridden = apply_overrides(model, panel, self.overrides)
        return replace(part, forecast=overridden.forecast, reasons=overridden.reasons())

    def _last_sales(self, partition: int, panel: Panel) -> NDArray[np.datetime64]:
        known = np.isfinite(panel.demand)
        found = known.any(1)
        last = panel.dates.to_numpy().astype("datetime64[D]")[panel.history - 1 - known[:, ::-1].argmax(1)]
        if not found.all() and panel.history < self.history.length and isinstance(self.history, StoredHistory):
            return np.where(found, last, self.history.last_observed(partition))
        return np.where(found, last, np.datetime64("NaT", "D"))

    def _methods(self, model: Forecast, panel: Panel, last_sales: NDArray[np.datetime64]) -> NDArray[np.str_]:
        """A series that cannot sell on any day is 0 whatever the model says, and its method says why."""
        ahead = slice(panel.history, panel.history + len(model.dates))
        listed = np.ones_like(panel.can_sell) if panel.listed is None else panel.listed
        has_unread_past = (panel.history < self.history.length) & ~np.isnat(last_sales)
        was_listed = listed[:, : panel.history].any(1) | has_unread_past
        cases = [panel.can_sell[:, ahead].any(1), listed[:, ahead].any(1), was_listed]
        return np.select(cases, [model.method, CLOSED, DELISTED], NOT_LAUNCHED)
