"""The retail recipe's forecaster: T_Y, with the global model's inputs (`deepglo`) or without them (`local`)."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import torch

from deepglo_core.data.forecast import Forecast
from deepglo_core.data.history import History
from deepglo_core.data.panel import Panel
from deepglo_core.data.spread import Spread
from deepglo_core.forecaster import Diagnostics, Runtime, Stored, require_horizon
from deepglo_core.parts.rolling import add_up, days_since, require_rolled
from deepglo_core.parts.schema import Schema
from deepglo_core.retail.ensemble import Calibration, Ensemble
from deepglo_core.retail.factors import Factors, FactorSums
from deepglo_core.retail.features import Features
from deepglo_core.retail.network import HybridNetwork, Sizes
from deepglo_core.retail.profile import Profile
from deepglo_core.retail.quantiles import read_off
from deepglo_core.retail.series import PLAN_MARGIN, Series, level_days, warm_up_days
from deepglo_core.retail.siblings import GroupSignals, GroupSums
from deepglo_core.retail.window import LOOKBACK, long_days

BLOCK = 1024
SHORT_HISTORY = 14


@dataclass(frozen=True)
class SharedSums:
    groups: GroupSums
    factors: FactorSums | None

    def __add__(self, other: SharedSums) -> SharedSums:
        return SharedSums(self.groups + other.groups, self.factors and other.factors and self.factors + other.factors)


@dataclass(frozen=True)
class Hybrid:
    schema: Schema
    profile: Profile
    horizon: int
    trained_through: pd.Timestamp
    factors: Factors | None
    ensemble: Ensemble
    curves: dict[str, list[tuple[int, float]]]
    rolled_to: pd.Timestamp | None = None
    signals: GroupSignals | None = None

    @property
    def name(self) -> str:
        return "deepglo" if self.factors else "local"

    @property
    def days_back(self) -> int:
        return long_days(self.schema) + level_days(self.schema)

    @property
    def days_ahead(self) -> int:
        return self.horizon + PLAN_MARGIN

    def roll(self, history: History, runtime: Runtime) -> Hybrid:
        days_since(self.trained_through, history)
        sums = add_up(partial(self._partition_sums, history), history, runtime)
        factors = self.factors.rolled(history, sums.factors) if self.factors and sums.factors else None
        return replace(self, factors=factors, rolled_to=history.as_of, signals=sums.groups.signals())

    def _partition_sums(self, history: History, partition: int) -> SharedSums:
        days = self.factors.days_to_roll(history) if self.factors else 0
        panel = history.read(partition, max(days, LOOKBACK) + warm_up_days(self.schema), self.days_ahead)
        series = Series.of(panel, self.schema)
        return SharedSums(
            GroupSums.of(panel.series, series, self.profile.groupings, self.profile.unit, LOOKBACK),
            self.factors.reference.sums(panel, series, self.schema, days) if self.factors else None,
        )

    @torch.no_grad()
    def predict(self, panel: Panel, horizon: int, levels: Sequence[float], device: str = "cpu") -> Forecast:
        require_horizon(self, horizon)
        require_rolled(self.rolled_to, panel)
        assert self.signals is not None
        mean = np.empty((len(panel), horizon), np.float32)
        quantiles = np.empty((len(panel), horizon, len(levels)), np.float32)
        observed = np.empty(len(panel))
        ensemble = copy.deepcopy(self.ensemble).to(device)
        siblings, attributes = self.signals.of(panel.series, device), self.profile.attribute_codes(panel.series)
        series = Series.of(panel, self.schema).to(device)
        features = Features(series, siblings, attributes.to(device), self.schema, self.profile, self.horizon)
        view = self.factors.view.to(device) if self.factors and self.factors.view else None
        for first in range(0, len(panel), BLOCK):
            block = slice(first, first + BLOCK)
            rows = torch.arange(len(panel), device=device)[block]
            inputs = features.at(panel.history, rows, torch.arange(horizon, device=device), view)
            outputs = ensemble(inputs)
            units = read_off(outputs.quantiles, inputs.scale.new_tensor(levels)) * inputs.scale[:, None, None]
            quantiles[block] = units.round().where(inputs.unit[:, None, None] > 0, units).cpu()
            mean[block] = (outputs.mean * inputs.scale[:, None]).cpu()
            observed[block] = inputs.observed.cpu()
        method = np.select([observed == 0, observed < SHORT_HISTORY], ["no_history", "short_history"], self.name)
        return Forecast.of(panel, levels, mean, quantiles, method, Spread.usual(np.sqrt(mean + (0.2 * mean) ** 2)))

    def diagnostics(self) -> Diagnostics:
        shared = self.factors.diagnostics() if self.factors else Diagnostics({})
        return replace(shared, curves=self.curves | shared.curves)

    def stored(self) -> Stored:
        values = {
            "schema": self.schema.model_dump(mode="json"),
            "profile": self.profile.model_dump(mode="json"),
            "horizon": self.horizon,
            "trained_through": self.trained_through.isoformat(),
            "curves": self.curves,
        }
        ensemble = Stored(self.ensemble.free.sizes.model_dump(), self.ensemble.state_dict())
        stored = Stored(values, {}).holding("ensemble", ensemble)
        return stored.holding("factors", self.factors.stored()) if self.factors else stored

    @classmethod
    def restore(cls, stored: Stored) -> Hybrid:
        values = stored.values
        sizes = Sizes(**values["ensemble"])
        ensemble = Ensemble(HybridNetwork(sizes), HybridNetwork(sizes), Calibration())
        ensemble.load_state_dict(stored.part("ensemble").tensors)
        return cls(
            schema=Schema.model_validate(values["schema"]),
            profile=Profile.model_validate(values["profile"]),
            horizon=values["horizon"],
            trained_through=pd.Timestamp(values["trained_through"]),
            factors=Factors.restore(stored.part("factors")) if "factors" in values else None,
            ensemble=ensemble.eval().requires_grad_(False),
            curves={name: [(step, loss) for step, loss in curve] for name, curve in values["curves"].items()},
        )
