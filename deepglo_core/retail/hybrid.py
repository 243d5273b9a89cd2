"""The retail recipe's forecaster: T_Y, with the global model's inputs (`deepglo`) or without them (`local`)."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from deepglo_core.data.forecast import Forecast, SharedErrors, Spread
from deepglo_core.data.panel import History, Panel
from deepglo_core.forecaster import Abilities, Diagnostics, RolledBasis, Runtime, Stored, require_horizon
from deepglo_core.partitions import add_up, days_since, require_rolled
from deepglo_core.parts.covariates import DAY, YEAR_DAYS
from deepglo_core.retail.basis import BasisView
from deepglo_core.retail.factors import Factors, FactorSums
from deepglo_core.retail.features import Inputs
from deepglo_core.retail.groups import GroupSignals, GroupSums, Profile
from deepglo_core.retail.network import Calibration, Ensemble, HybridNetwork, Sizes, deviation_of, read_off
from deepglo_core.retail.patterns import Patterns
from deepglo_core.retail.residuals import Persistence, traits
from deepglo_core.retail.series import PLAN_MARGIN, RetailSchema, Sales, Series, in_blocks
from deepglo_core.retail.window import Context, Window


def read_groups(
    history: History, schema: RetailSchema, profile: Profile, partition: int, days: int, back: int, ahead: int
) -> tuple[Panel, list[tuple[slice, Panel, Sales]], GroupSums]:
    """A partition, its blocks, and its groups' sums over the last `days` of the `back` that are read."""
    panel = schema.read(history.read(partition, back, ahead))
    blocks = [(block, part, Sales.of(part, schema)) for block, part in in_blocks(panel)]
    sales = (sales for *_, sales in blocks)
    return panel, blocks, GroupSums.of(panel.series, sales, profile.groupings, profile.unit, days)


@dataclass(frozen=True)
class SharedSums:
    groups: GroupSums
    factors: FactorSums | None

    @classmethod
    def of(cls, model: Hybrid, history: History, sampled: bool, partition: int) -> SharedSums:
        """If the model trained on a small sample, most partitions hold none of it, and need no plan nor older days."""
        schema, factors, lookback = model.schema, model.factors, model.schema.config.lookback
        read = partial(read_groups, history, schema, model.profile, partition, lookback)
        # The first partition always gives sums, since the sample may have gone altogether.
        if not factors or (sampled and partition):
            panel, _, groups = read(lookback + schema.warm_up, 0)
            if not factors or (factors.reference.places(panel) < 0).all():
                return cls(groups, None)
        days = factors.days_to_roll(history)
        panel, blocks, groups = read(max(days, lookback) + schema.warm_up, factors.days_ahead)
        places = factors.reference.places(panel)
        sums = [
            factors.reference.sums(part, sales, places[block], schema, days)
            for block, part, sales in blocks
            if (places[block] >= 0).any()
        ]
        nobody = panel.take(slice(0))
        zeros = factors.reference.sums(nobody, Sales.of(nobody, schema), places[:0], schema, days)
        return cls(groups, reduce(add, sums, zeros))

    def __add__(self, other: SharedSums) -> SharedSums:
        both = self.factors and other.factors and self.factors + other.factors
        return SharedSums(self.groups + other.groups, both or self.factors or other.factors)


@dataclass(frozen=True)
class Hybrid(Abilities):
    schema: RetailSchema
    profile: Profile
    horizon: int
    trained_through: pd.Timestamp
    factors: Factors | None
    patterns: Patterns
    ensemble: Ensemble
    persistence: Persistence
    shared_errors: SharedErrors
    curves: dict[str, list[tuple[int, float]]]
    rolled_to: pd.Timestamp | None = None
    signals: GroupSignals | None = None
    muted: tuple[str, ...] = ()
    """Of "season" and "events", those to forecast without, so that an explanation can size them."""

    @property
    def name(self) -> str:
        return "deepglo" if self.factors else "local"

    @property
    def days_back(self) -> int:
        schema, config = self.schema, self.schema.config
        years = config.has("baseline") * (config.season_gap + math.ceil(config.years * YEAR_DAYS * DAY / schema.step))
        return max(schema.long_window, years) + schema.lifting_window

    @property
    def days_ahead(self) -> int:
        return self.horizon + max(PLAN_MARGIN, self.schema.config.run_up * bool(self.patterns.seasons.plan_events))

    def roll(self, history: History, runtime: Runtime) -> Hybrid:
        days_since(self.trained_through, history)
        sampled = self.factors is not None and history.series_count > 3 * len(self.factors.reference.ids)
        sums = add_up(partial(SharedSums.of, self, history, sampled), history, runtime)
        factors = self.factors.rolled(history, sums.factors) if self.factors and sums.factors else None
        return replace(self, factors=factors, rolled_to=history.as_of, signals=sums.groups.signals())

    @torch.inference_mode()
    def predict(self, panel: Panel, horizon: int, levels: Sequence[float], device: str = "cpu") -> Forecast:
        require_horizon(self, horizon)
        require_rolled(self.rolled_to, panel)
        panel = self.schema.read(panel)
        assert self.signals is not None
        mean = np.empty((len(panel), horizon), np.float32)
        quantiles = np.empty((len(panel), horizon, len(levels)), np.float32)
        observed, rise = np.empty(len(panel)), np.ones(len(panel), np.float32)
        spread = replace(Spread.usual(np.zeros_like(mean)), shared=self.shared_errors)
        ensemble, persistence = (_on(device, network) for network in (self.ensemble, self.persistence))
        siblings, attributes = self.signals.of(panel.series, device), self.profile.attribute_codes(panel.series)
        calendar = self.schema.calendar(panel.dates).to(device)
        view = self.factors.view.to(device) if self.factors and self.factors.view else None
        patterns = self.patterns.of(panel, self.schema)
        for block, part in in_blocks(panel):
            series, own = Series.of(part, self.schema), patterns.take(block)
            context = Context(
                series=series.to(device),
                siblings=replace(siblings, groups=siblings.groups[block]),
                profile=self.profile,
                horizon=self.horizon,
                attributes=attributes[block].to(device),
                calendar=calendar,
                shift_trust=self.patterns.shift_trust,
                effects=own.effects.to(device),
                seasons=partial(own.index, series, self.horizon, muted=self.muted),
            )
            window = Window(context, panel.history, None, torch.arange(horizon, device=device), view)
            inputs = Inputs.of(window)
            if window.baseline:
                rise[block] = window.baseline.move.exp().mean(1).cpu()
            outputs = ensemble(inputs)
            scale, unit, (width, terms) = inputs.scale[:, None], inputs.unit[:, None], persistence(traits(inputs))
            units = read_off(outputs.quantiles, scale.new_tensor(levels)).mul_(scale[..., None])
            quantiles[block] = (units.round_() if unit.all() else units.round().where(unit[..., None] > 0, units)).cpu()
            mean[block] = (outputs.mean * scale).cpu()
            spread.deviation[block] = (deviation_of(outputs, unit) * width * scale).cpu()
            spread.persistence[block], spread.whole[block] = terms.cpu(), (inputs.unit > 0).cpu()
            observed[block] = inputs.observed.cpu()
        method = np.select(
            [observed == 0, observed < self.schema.config.short_history], ["no_history", "short_history"], self.name
        )
        return replace(Forecast.of(panel, levels, mean, quantiles, method, spread), seasonal_rise=rise)

    def diagnostics(self) -> Diagnostics:
        shared = self.factors.diagnostics() if self.factors else Diagnostics({})
        return replace(shared, curves=self.curves | shared.curves)

    def trained_schema(self) -> RetailSchema:
        return self.schema

    def rolled_state(self) -> Stored | None:
        if self.rolled_to is None or self.signals is None:
            return None
        state = Stored({"as_of": self.rolled_to.isoformat()}, {}).holding("signals", self.signals.stored())
        view = self.factors and self.factors.view
        return state.holding("view", Stored({}, asdict(view))) if view else state

    def with_rolled_state(self, state: Stored) -> Hybrid:
        as_of, factors = pd.Timestamp(state.values["as_of"]), self.factors
        if factors:
            factors = replace(factors, rolled_to=as_of, view=BasisView(**state.part("view").tensors))
        return replace(self, rolled_to=as_of, signals=GroupSignals.restore(state.part("signals")), factors=factors)

    def shares_plan_of(self, panel: Panel) -> bool:
        return self.factors is not None and self.factors.shares_plan_of(panel)

    def without_own(self, *parts: str) -> Hybrid:
        return replace(self, muted=parts)

    def rolled_basis(self) -> RolledBasis | None:
        return self.factors.rolled_basis() if self.factors else None

    def with_basis_forecast(self, future: Tensor) -> Hybrid:
        return replace(self, factors=self.factors and self.factors.with_basis_forecast(future))

    def stored(self) -> Stored:
        values = {
            "schema": self.schema.model_dump(mode="json"),
            "profile": self.profile.model_dump(mode="json"),
            "horizon": self.horizon,
            "trained_through": self.trained_through.isoformat(),
            "shared_errors": self.shared_errors.model_dump(mode="json"),
            "curves": self.curves,
        }
        ensemble = Stored(self.ensemble.free.sizes.model_dump(), self.ensemble.state_dict())
        stored = Stored(values, {}).holding("ensemble", ensemble).holding("patterns", self.patterns.stored())
        stored = stored.holding("persistence", Stored({}, self.persistence.state_dict()))
        return stored.holding("factors", self.factors.stored()) if self.factors else stored

    @classmethod
    def restore(cls, stored: Stored) -> Hybrid:
        values = stored.values
        schema, sizes = RetailSchema.restore(values["schema"]), Sizes(**values["ensemble"])
        free, tied = (HybridNetwork(sizes, schema.config) for _ in range(2))
        ensemble = Ensemble(free, tied, Calibration(schema.config))
        ensemble.load_state_dict(stored.part("ensemble").tensors)
        persistence = Persistence(sizes.static + sizes.levels)
        persistence.load_state_dict(stored.part("persistence").tensors)
        return cls(
            schema=schema,
            profile=Profile.model_validate(values["profile"]),
            horizon=values["horizon"],
            trained_through=pd.Timestamp(values["trained_through"]),
            factors=Factors.restore(stored.part("factors")) if "factors" in values else None,
            patterns=Patterns.restore(stored.part("patterns")) if "patterns" in values else Patterns.none(),
            ensemble=ensemble.eval().requires_grad_(False),
            persistence=persistence.eval().requires_grad_(False),
            shared_errors=SharedErrors.model_validate(values["shared_errors"]),
            curves={name: [(step, loss) for step, loss in curve] for name, curve in values["curves"].items()},
        )


def _on(device: str, network: nn.Module) -> nn.Module:
    return network if device == "cpu" else copy.deepcopy(network).to(device)
