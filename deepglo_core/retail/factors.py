"""TCN-MF: a few basis series that the whole panel shares, their training, and the forecast that they give alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from deepglo_core.data.forecast import Forecast
from deepglo_core.data.panel import History, Panel
from deepglo_core.forecaster import Abilities, Diagnostics, RolledBasis, Runtime, Stored, require_horizon
from deepglo_core.partitions import add_up, days_since, require_rolled, series_ids
from deepglo_core.parts.networks import seeded
from deepglo_core.parts.numerics import last_steps, normal_equations, solve_ridge, weighted_mean
from deepglo_core.retail.basis import (
    BasisState,
    BasisTCN,
    BasisView,
    Days,
    advance,
    average_plan,
    design_matrix,
    follow_basis,
    forecast_basis,
    learn_misses,
    noise_of,
    plan_sums,
    recency,
    within_experience,
)
from deepglo_core.retail.groups import GroupTable
from deepglo_core.retail.series import PLAN_MARGIN, RetailSchema, Sales, Series
from deepglo_core.settings import RetailConfig


@dataclass(frozen=True)
class Reference:
    """The series that the basis is read from, in order of `ids`. Their loadings stay fixed between trainings."""

    ids: Tensor
    loadings: Tensor
    """(series, rank)"""
    precision: Tensor
    """(series,): the inverse of each one's noise."""

    def places(self, panel: Panel) -> Tensor:
        """(series,): each one's place among the reference series, or -1."""
        ids = torch.from_numpy(series_ids(panel))
        places = torch.searchsorted(self.ids, ids).clamp(max=len(self.ids) - 1)
        return places.where(self.ids[places] == ids, -1)

    def sums(self, panel: Panel, sales: Sales, places: Tensor, schema: RetailSchema, days: int) -> FactorSums:
        """What the reference series in `panel` say about its last `days` days of history, and about its plan."""
        rows = (places >= 0).nonzero()[:, 0]
        weights = last_steps(sales.levelled.established, days)[rows] * self.precision[places[rows], None]
        ratio = last_steps(sales.levelled.ratio, days)[rows]
        gram, moment = normal_equations(weights.T.double(), self.loadings[places[rows]].double(), ratio.T.double())
        planned = panel.take(
            slice(None) if len(rows) == len(panel) else rows.numpy(), slice(max(0, panel.history - days), None)
        )
        plan = last_steps(plan_sums(planned, schema).T, days + len(panel.dates) - panel.history).T
        return FactorSums(gram, moment, plan)


@dataclass(frozen=True)
class FactorSums:
    """All that the basis needs from a partition. Its size does not depend on the number of series."""

    gram: Tensor
    moment: Tensor
    plan: Tensor

    def __add__(self, other: FactorSums) -> FactorSums:
        return FactorSums(self.gram + other.gram, self.moment + other.moment, self.plan + other.plan)

    def days(self, as_of: pd.Timestamp, schema: RetailSchema, full_day: float, plan: Tensor) -> Days:
        """`plan` is the average plan to drive the basis with."""
        dates = pd.date_range(as_of - (len(self.gram) - 1) * schema.step, periods=len(self.plan), freq=schema.step)
        return Days.of(self.gram, self.moment, full_day, design_matrix(dates, plan, schema), schema.level_window)


@dataclass(frozen=True)
class Factors(Abilities):
    """The retail recipe's global model."""

    schema: RetailSchema
    horizon: int
    trained_through: pd.Timestamp
    reference: Reference
    typical_loadings: Tensor
    full_day: float
    plan_range: Tensor
    """(2, columns): the lowest and highest that the average plan was in training."""
    tcn: BasisTCN
    anchor: BasisState
    """The state `unsettled` days before training ended. Rolls start there, so late corrections reach the basis."""
    unsettled: int
    losses: list[float]
    training_basis: Tensor | None = None
    """(rank, history), and `training_forecasts` (history + 1, rank, horizon): T_X's, from the basis before each."""
    training_forecasts: Tensor | None = None
    plan_effects: GroupTable | None = None
    """Like those two, it is kept only for the hybrid's training."""
    rolled_to: pd.Timestamp | None = None
    view: BasisView | None = None

    @property
    def name(self) -> str:
        return "global"

    @property
    def days_back(self) -> int:
        return self.schema.config.loading_window + self.schema.warm_up

    @property
    def days_ahead(self) -> int:
        return self.horizon + PLAN_MARGIN

    def training_view(self, origin: int) -> BasisView:
        assert self.training_basis is not None
        assert self.training_forecasts is not None
        return BasisView(self.training_basis[:, :origin], self.training_forecasts[origin], self.typical_loadings)

    def days_to_roll(self, history: History) -> int:
        """The days since the anchor, and before them those that make up the level."""
        return days_since(self.trained_through, history) + self.unsettled + self.schema.level_window

    def roll(self, history: History, runtime: Runtime) -> Factors:
        return self.rolled(history, add_up(partial(self._partition_sums, history), history, runtime))

    def _partition_sums(self, history: History, partition: int) -> FactorSums:
        days = self.days_to_roll(history)
        panel = history.read(partition, days + self.schema.warm_up, self.days_ahead)
        panel = self.schema.read(panel)
        return self.reference.sums(panel, Sales.of(panel, self.schema), self.reference.places(panel), self.schema, days)

    @torch.inference_mode()
    def rolled(self, history: History, sums: FactorSums) -> Factors:
        end = len(sums.gram)
        plan, _ = within_experience(average_plan(sums.plan, self.schema), end, self.plan_range)
        days = sums.days(history.as_of, self.schema, self.full_day, plan)
        state, _, _ = advance(self.anchor, self.tcn, days, range(self.schema.level_window, end))
        future = self.tcn.corrected(*forecast_basis(state, self.tcn, days, end)).float()
        view = BasisView(
            last_steps(state.basis, self.schema.config.loading_window).float(), future, self.typical_loadings
        )
        return replace(self, rolled_to=history.as_of, view=view, training_basis=None, training_forecasts=None)

    def predict(self, panel: Panel, horizon: int, levels: Sequence[float], device: str = "cpu") -> Forecast:
        require_horizon(self, horizon)
        require_rolled(self.rolled_to, panel)
        assert self.view is not None
        panel = self.schema.read(panel)
        series = Sales.of(panel, self.schema)
        config, levelled = self.schema.config, series.levelled
        ratio, established = (values[:, -config.loading_window :] for values in (levelled.ratio, levelled.established))
        shape = follow_basis(ratio, recency(established, config.loading_half_life), self.view).forecast[:, :horizon]
        level = series.levelled.level[:, -1:].where(
            series.seen[:, -self.schema.level_window :].any(1, keepdim=True), weighted_mean(series.sales, series.seen)
        )
        mean = (shape * level).numpy()
        method = np.where(series.seen.any(1), self.name, "no_history")
        return Forecast.of(panel, levels, mean, np.repeat(mean[..., None], len(levels), -1), method)

    def diagnostics(self) -> Diagnostics:
        curves = {"basis TCN": list(enumerate(self.losses, 1))}
        if self.view is None:
            return Diagnostics(curves)
        return Diagnostics(curves, self.view.past[:, -self.schema.history :], self.view.future)

    def trained_schema(self) -> RetailSchema:
        return self.schema

    def shares_plan_of(self, panel: Panel) -> bool:
        return bool((self.reference.places(panel) >= 0).any())

    def rolled_basis(self) -> RolledBasis | None:
        return RolledBasis(self.view.past, self.view.future, self.schema.price_column is None) if self.view else None

    def with_basis_forecast(self, future: Tensor) -> Factors:
        return replace(self, view=self.view and replace(self.view, future=future.to(self.view.future)))

    def stored(self) -> Stored:
        values = {
            "schema": self.schema.model_dump(mode="json"),
            "horizon": self.horizon,
            "trained_through": self.trained_through.isoformat(),
            "full_day": self.full_day,
            "unsettled": self.unsettled,
            "losses": self.losses,
        }
        tensors = {"typical_loadings": self.typical_loadings, "plan_range": self.plan_range}
        if self.training_basis is not None and self.training_forecasts is not None:
            tensors |= {"training_basis": self.training_basis, "training_forecasts": self.training_forecasts}
        stored = Stored(values, tensors)
        return (
            (stored.holding("plan_effects", self.plan_effects.stored()) if self.plan_effects else stored)
            .holding("reference", Stored({}, asdict(self.reference)))
            .holding("anchor", Stored({}, asdict(self.anchor)))
            .holding("tcn", Stored({}, self.tcn.state_dict()))
        )

    @classmethod
    def restore(cls, stored: Stored) -> Factors:
        values, tensors = stored.values, stored.tensors
        schema = RetailSchema.restore(values["schema"])
        tcn = BasisTCN(len(tensors["typical_loadings"]), values["horizon"], schema.config)
        tcn.load_state_dict(stored.part("tcn").tensors)
        return cls(
            schema=schema,
            horizon=values["horizon"],
            trained_through=pd.Timestamp(values["trained_through"]),
            reference=Reference(**stored.part("reference").tensors),
            typical_loadings=tensors["typical_loadings"],
            full_day=values["full_day"],
            plan_range=tensors["plan_range"],
            tcn=tcn,
            anchor=BasisState(**stored.part("anchor").tensors),
            unsettled=values["unsettled"],
            losses=values["losses"],
            training_basis=tensors.get("training_basis"),
            training_forecasts=tensors.get("training_forecasts"),
            plan_effects=GroupTable.restore(stored.part("plan_effects")) if "plan_effects" in values else None,
        )


def fit_factors(panel: Panel, series: Series, schema: RetailSchema, horizon: int, seed: int) -> Factors:
    config = schema.config
    rank = max(1, min(config.rank, len(panel) // 2, panel.history // 4))
    precision = _usable(series) / noise_of(series.levelled.ratio, series.levelled.established)
    unsettled = min(config.unsettled, panel.history // 4)
    with seeded(seed):
        basis = _alternate_solves(series, precision, rank)
        loadings, typical, basis = _whitened(_loadings(series, basis), basis, precision)
        ids, order = torch.from_numpy(series_ids(panel)).sort()
        reference = Reference(ids, loadings[order], precision[order, 0])
        sums = reference.sums(panel, series, order.argsort(), schema, panel.history)
        information = sums.gram.diagonal(dim1=1, dim2=2).sum(1)
        full_day = max(float(information.median()), float(information.max()) / 4, 1e-9)
        plan, plan_range = within_experience(average_plan(sums.plan, schema), panel.history, None)
        days = sums.days(panel.as_of, schema, full_day, plan)
        start = BasisState.before_any_day(days.design.shape[1], pull=1 / (basis.square().mean(1) + 1e-9))
        tcn = BasisTCN(rank, horizon, config).ready_to_learn()
        anchor, state, forecasts, losses = _walk_forward(start, tcn, days, unsettled, config)
    return Factors(
        schema=schema,
        horizon=horizon,
        trained_through=panel.as_of,
        reference=reference,
        typical_loadings=typical,
        full_day=full_day,
        plan_range=plan_range,
        tcn=tcn,
        anchor=anchor.recent(config.loading_window),
        unsettled=unsettled,
        losses=losses,
        training_basis=state.basis.float(),
        training_forecasts=forecasts,
    )


def _usable(series: Series) -> Tensor:
    """(series, 1): whether it has enough days for its loadings to say anything about the basis."""
    return (
        series.levelled.established.sum(1, keepdim=True) >= min(4 * series.schema.config.week, series.history // 3)
    ).float()


def _loadings(series: Series, basis: Tensor) -> Tensor:
    """(series, rank), under a light penalty whatever the scale of the basis."""
    return solve_ridge(
        *normal_equations(series.levelled.established, basis.T, series.levelled.ratio), basis.square().mean(1) + 1e-9
    )


def _alternate_solves(series: Series, precision: Tensor, rank: int) -> Tensor:
    """A first basis (rank, history), which T_X does not yet regularise."""
    weights = series.levelled.established * precision
    sketch = min(rank + 4, *weights.shape)
    basis = torch.svd_lowrank(series.levelled.ratio * weights.sqrt(), sketch)[2][:, :rank].T
    for _ in range(series.schema.config.solves):
        gram, moment = normal_equations(weights.T, _loadings(series, basis), series.levelled.ratio.T)
        basis = solve_ridge(gram, moment, 0.01 * gram.diagonal(dim1=1, dim2=2).mean(0) + 1e-9).T
    return basis


def _whitened(loadings: Tensor, basis: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The same product, with loadings of unit variance so that one prior fits all. Also returns their mean."""
    loadings, shares = loadings.double(), weights.double() / weights.sum().clamp(min=1e-9)
    mean = (loadings * shares).sum(0)
    # A little of the mean counts as variance: series that all move alike must not make the prior certain.
    covariance = (loadings - mean).T @ ((loadings - mean) * shares) + 0.02 * mean.outer(mean)
    variance, axes = torch.linalg.eigh(covariance)
    spread = (variance.clamp(min=0) + 1e-6 * variance.max().clamp(min=1e-9)).sqrt()
    loadings, mean, basis = loadings @ axes / spread, mean @ axes / spread, (axes * spread).T @ basis.double()
    strongest = (basis.square().mean(1) * (1 + mean**2)).argsort(descending=True, stable=True)
    return loadings[:, strongest].float(), mean[strongest].float(), basis[strongest].float()


def _walk_forward(
    state: BasisState, tcn: BasisTCN, days: Days, unsettled: int, config: RetailConfig
) -> tuple[BasisState, BasisState, Tensor, list[float]]:
    """Take in the days in stages, training the TCN after each, so that no forecast comes from a T_X that saw its days.

    Returns the state `unsettled` days before the end, the last state, every forecast, and the last stage's losses.
    """
    history, anchor = len(days.gram), state
    ends = {(history - unsettled) * stage // config.basis_stages for stage in range(config.basis_stages + 1)} | {
        history
    }
    linear, corrections, forecasts = (list[Tensor]() for _ in range(3))
    for begin, end in pairwise(sorted(ends)):
        state, stage_linear, stage_corrections = advance(state, tcn, days, range(begin, end))
        linear += stage_linear
        corrections += stage_corrections
        forecasts += map(tcn.corrected, stage_linear, stage_corrections)
        losses = learn_misses(tcn, state, days.weight, torch.stack(linear), torch.stack(corrections), config)
        if end == history - unsettled:
            anchor = state
    forecasts.append(tcn.corrected(*forecast_basis(state, tcn, days, history)))
    return anchor, state, torch.stack(forecasts).float(), losses
