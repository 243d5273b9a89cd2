"""The forecasts that every model has to beat. An entry in `BASELINES` is all that a new one needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import NormalDist
from typing import Protocol, Self

import numpy as np

from deepglo_core.data.forecast import Forecast
from deepglo_core.data.history import History
from deepglo_core.data.panel import Panel
from deepglo_core.data.spread import Spread
from deepglo_core.forecaster import Diagnostics, Forecaster, Runtime, Stored, require_horizon
from deepglo_core.parts.calendar import season_length
from deepglo_core.parts.rolling import add_up
from deepglo_core.parts.sibling_levels import SiblingLevels

SEASONS_READ = 8
BORROWED_ERROR = 0.5
"""The standard deviation given to a level that is borrowed from other series, as a share of it."""


class Baseline(Forecaster, Protocol):
    """A forecaster with no settings."""

    @classmethod
    def fit(cls, history: History, horizon: int) -> Self: ...


@dataclass(frozen=True)
class SeasonalNaive:
    """Repeats the last selling day of the same weekday, with normal intervals from its own past errors.

    A day that was wholly out of stock is passed over. A series with no day to repeat takes its siblings' level.
    """

    horizon: int
    season: int
    siblings: SiblingLevels | None = field(default=None, kw_only=True, compare=False)
    """Set by `roll`."""

    @classmethod
    def fit(cls, history: History, horizon: int) -> SeasonalNaive:
        return cls(horizon, season_length(history.step))

    @property
    def name(self) -> str:
        return "seasonal_naive"

    @property
    def days_back(self) -> int:
        return SEASONS_READ * self.season

    @property
    def days_ahead(self) -> int:
        return self.horizon

    def roll(self, history: History, runtime: Runtime) -> SeasonalNaive:
        return replace(self, siblings=add_up(partial(self._sibling_levels, history), history, runtime))

    def _sibling_levels(self, history: History, partition: int) -> SiblingLevels:
        panel = history.read(partition, self.days_back, 0)
        return SiblingLevels.of(panel.series, _observed_mean(self._newest_first(panel))[:, 0])

    def _newest_first(self, panel: Panel) -> np.ndarray:
        """(series, seasons, season): recent demand, and NaN where sales say nothing of it."""
        recent = np.where(panel.can_sell[:, : panel.history], panel.demand, np.nan)[:, -self.days_back :]
        if panel.stockout is not None:
            out = panel.stockout[:, -self.days_back :] >= 1
            has_better = (np.isfinite(recent) & ~out).any(1, keepdims=True)
            recent[out & (has_better | ~(recent > 0).any(1, keepdims=True))] = np.nan
        padded = np.pad(recent.astype(float), [(0, 0), (self.days_back - recent.shape[1], 0)], constant_values=np.nan)
        return padded.reshape(len(panel), SEASONS_READ, self.season)[:, ::-1]

    def predict(self, panel: Panel, horizon: int, levels: Sequence[float], device: str = "cpu") -> Forecast:
        require_horizon(self, horizon)
        newest_first = self._newest_first(panel)
        last = np.take_along_axis(newest_first, np.isnan(newest_first).argmin(1)[:, None], 1)[:, 0]
        level = _observed_mean(newest_first)
        steps = np.arange(horizon)
        mean = np.where(np.isnan(last), level, last)[:, steps % self.season]
        spread = np.sqrt(_observed_mean(np.diff(newest_first, axis=1) ** 2) * (steps // self.season + 1))
        unseen = np.isnan(newest_first).all((1, 2))
        if self.siblings and unseen.any():
            mean[unseen] = self.siblings.level_for(panel.series[unseen])[:, None]
            spread[unseen] = BORROWED_ERROR * mean[unseen]
        quantiles = mean[..., None] + spread[..., None] * np.array([NormalDist().inv_cdf(level) for level in levels])
        method = np.where(unseen, "no_history", self.name)
        return Forecast.of(panel, levels, mean, quantiles, method, Spread.usual(spread))

    def diagnostics(self) -> Diagnostics:
        return Diagnostics(curves={})

    def stored(self) -> Stored:
        return Stored({"horizon": self.horizon, "season": self.season}, {})

    @classmethod
    def restore(cls, stored: Stored) -> SeasonalNaive:
        return cls(**stored.values)


BASELINES: dict[str, type[Baseline]] = {"seasonal_naive": SeasonalNaive}


def _observed_mean(values: np.ndarray) -> np.ndarray:
    """(series, seasons, season) to (series, 1); 0 for a series with no values."""
    mean: np.ndarray = np.nansum(values, (1, 2)) / np.isfinite(values).sum((1, 2)).clip(min=1)
    return mean[:, None]
