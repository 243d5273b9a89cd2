"""The basis that a panel shares: its regressors, T_X which forecasts it, and each series' loadings on it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from deepglo_core.data.panel import Panel
from deepglo_core.parts.covariates import DAY, bumps
from deepglo_core.parts.networks import TCN, leveled_init, masked_mean, project
from deepglo_core.parts.numerics import (
    last_steps,
    normal_equations,
    solve_firm_ridge,
    solve_shared_ridge,
    trailing_mean,
)
from deepglo_core.retail.series import PLAN_MARGIN, RetailSchema
from deepglo_core.settings import RetailConfig


def plan_sums(panel: Panel, schema: RetailSchema) -> Tensor:
    """(days, columns), which adds up over partitions: the count of series, of those that can sell, and their plan."""
    selling, labels = torch.from_numpy(panel.can_sell.astype(np.float32)), schema.label_codes(panel)
    columns = [
        torch.full((1, len(panel.dates)), len(panel)),
        selling.sum(0)[None],
        schema.known(panel, labels).mul_(selling[:, None]).sum(0),
    ]
    for codes, names in zip(labels.unbind(1), schema.labels.values(), strict=True):
        counts = torch.zeros(len(names) + 1, len(panel.dates))
        columns.append(counts.scatter_add_(0, codes.long(), torch.ones(()).expand(codes.shape))[1:])
    return torch.cat([column.double() for column in columns]).T


def average_plan(sums: Tensor, schema: RetailSchema) -> Tensor:
    """(days, columns): the share of series that can sell, their known columns' means, and each label's share."""
    count, selling, known, labels = sums.split([1, 1, schema.known_count, sum(map(len, schema.labels.values()))], 1)
    return torch.cat([selling / count.clamp(min=1), known / selling.clamp(min=1), labels / count.clamp(min=1)], 1)


def within_experience(plan: Tensor, history: int, earlier: Tensor | None) -> tuple[Tensor, Tensor]:
    """An average plan whose future is held to the range of its past and of `earlier`, and that range (2, columns).

    Each series answers to its own plan as well. Were a promotion on every item extrapolated from days with one on a
    tenth of them, it would be counted twice.
    """
    past = plan[:history] if earlier is None else torch.cat([plan[:history], earlier])
    past = past[(past[:, 0] > 0) | (past[:, 0].amax() == 0)]  # A day on which nothing sells has no average.
    extremes = torch.stack([past.amin(0), past.amax(0)])
    held = plan.clamp(*extremes).where(plan[:, :1] > 0, plan)
    return torch.cat([plan[:, :1], held[:, 1:]], 1), extremes


def design_matrix(dates: pd.DatetimeIndex, plan: Tensor, schema: RetailSchema) -> Tensor:
    """(days, drivers). Every coefficient has the same prior, so a column's size says how large an effect to expect."""
    trading, known, labels = plan.tensor_split([1, 1 + schema.known_count], 1)
    if schema.price_column is not None:
        known = known.index_fill(1, torch.tensor(schema.price_column), 0)
    columns = [known, labels]
    columns += [2 * _shifted(trading, days) / max(1, abs(days)) for days in range(-PLAN_MARGIN, PLAN_MARGIN + 1)]
    columns += [0.5 * _shifted(torch.cat([known * trading, labels], 1), days) for days in (-1, 1)]
    if schema.step <= DAY:
        weekday = torch.tensor(np.eye(7)[dates.day_of_week])
        columns += [3 * weekday, (weekday[:, :, None] * known[:, None]).flatten(1)]
    year = (dates.day_of_year - 1 - (dates.is_leap_year & (dates.month > 2))) / 365
    if schema.step < DAY:
        time_of_day = bumps((dates - dates.normalize()) / DAY, 48)
        columns += [time_of_day, time_of_day * torch.tensor(dates.day_of_week >= 5)[:, None]]
    else:
        columns += [0.3 * bumps(year, 12), 0.7 * bumps(year, 52)]
    month = (dates.day - 1) / dates.days_in_month
    if schema.weeks_in_month:
        columns += [0.6 * bumps(month, 8)]
    if schema.step == DAY:
        columns += [0.6 * bumps(month, 10), 0.3 * bumps(month, 30), 0.3 * bumps(year, 183)]
    return torch.cat(columns, 1)


def _shifted(values: Tensor, days: int) -> Tensor:
    """Each date's row from `days` later."""
    return values[(torch.arange(len(values)) + days).clamp(0, len(values) - 1)]


class BasisTCN(nn.Module):
    """Forecasts what the linear part will miss from what it has lately missed. One network serves every factor."""

    trust: Tensor
    """(rank,): how much of its forecast is used, from 0 to 1."""
    size: Tensor
    """(rank,): the usual size of a miss."""

    def __init__(self, rank: int, horizon: int, config: RetailConfig) -> None:
        super().__init__()
        channels = [1, *[config.basis_width] * (len(config.basis_kernels) - 1), horizon]
        self.tcn = leveled_init(TCN.without_overlap(channels, config.basis_kernels), signed=True)
        self.register_buffer("trust", torch.zeros(rank))
        self.register_buffer("size", torch.ones(rank))

    @torch.no_grad()
    def ready_to_learn(self) -> BasisTCN:
        """LeveledInit makes a layer's channels alike, and their gradients would keep them so. Its level is also a poor
        forecast of misses, and the quickest way to unlearn it is to switch every ReLU off for good."""
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                parameter.requires_grad_(False)
            else:
                parameter.add_(torch.randn(parameter.shape) / parameter.shape[1] ** 0.5)
        self.tcn.layers[-1].get_parameter("weight").mul_(0.1)
        return self

    def forward(self, misses: Tensor) -> Tensor:
        """(batch, days) to (batch, horizon). A factor's sign is arbitrary, so both signs are tried and averaged."""
        above, below = self.tcn.newest(torch.cat([misses, -misses])[..., None])[-1].chunk(2)
        return (above - below) / 2

    @torch.no_grad()
    def correction(self, misses: Tensor) -> Tensor:
        """(rank, days) to (rank, horizon), in the units of the basis."""
        scaled: Tensor = self(last_steps(misses, self.tcn.receptive_field).float() / self.size[:, None])
        return (scaled * self.size[:, None]).double()

    def corrected(self, linear: Tensor, correction: Tensor) -> Tensor:
        return linear + self.trust[:, None] * correction


@dataclass(frozen=True)
class Days:
    """What the panel says about each date. All of it is in double precision."""

    gram: Tensor
    """(history, rank, rank), and `moment`: the normal equations of each day's sales on the loadings."""
    moment: Tensor
    weight: Tensor
    """(history,): the share of a full day's information that the day holds."""
    design: Tensor
    """(days, drivers)"""
    usual_design: Tensor
    """(history, drivers): its mean over the days that make up the level."""

    @classmethod
    def of(cls, gram: Tensor, moment: Tensor, full_day: float, design: Tensor, level_days: int) -> Days:
        weight = (gram.diagonal(dim1=1, dim2=2).sum(1) / full_day).clamp(max=1)
        return cls(gram, moment, weight, design, trailing_mean(design[: len(gram)].T, weight + 1e-3, level_days).T)


@dataclass(frozen=True)
class BasisState:
    """The basis through some date, and the running ridge regression that is T_X's linear part."""

    basis: Tensor
    """(rank, days)"""
    misses: Tensor
    """(rank, days): the basis less the regression's forecast of it, faded on thin days."""
    coefficients: Tensor
    """(drivers, rank)"""
    covariance: Tensor
    """(drivers, drivers): the inverse of the regression's running Gram matrix."""
    pull: Tensor
    """(rank,): how hard each factor is drawn towards T_X's forecast."""

    @classmethod
    def before_any_day(cls, drivers: int, pull: Tensor) -> BasisState:
        empty = torch.zeros(len(pull), 0).double()
        return cls(empty, empty, torch.zeros(drivers, len(pull)).double(), torch.eye(drivers).double(), pull.double())

    def recent(self, days: int) -> BasisState:
        return replace(self, basis=self.basis[:, -days:], misses=self.misses[:, -days:])


def forecast_basis(state: BasisState, tcn: BasisTCN, days: Days, origin: int) -> tuple[Tensor, Tensor]:
    """From the state before date `origin`: the linear part's forecast, and the TCN's correction. (rank, horizon)."""
    correction = tcn.correction(state.misses)
    drivers = days.design[origin : origin + correction.shape[1]] - days.usual_design[max(0, origin - 1)]
    return (drivers @ state.coefficients).T, correction


def advance(
    state: BasisState, tcn: BasisTCN, days: Days, dates: range
) -> tuple[BasisState, list[Tensor], list[Tensor]]:
    """Take in `dates`, one at a time. Also returns both parts of the forecast made before each."""
    linear, corrections, span = [], [], slice(dates.start, dates.stop)
    # All that does not depend on the day before is worked out for every day at once.
    inverses = torch.linalg.inv(days.gram[span] + state.pull.diag())
    changes, weights = days.design[span] - days.usual_design[span], days.weight[span].tolist()
    state = replace(state, coefficients=state.coefficients.clone(), covariance=state.covariance.clone())
    for date, inverse, drivers, weight in zip(dates, inverses, changes, weights, strict=True):
        forecast, correction = forecast_basis(state, tcn, days, date)
        linear.append(forecast)
        corrections.append(correction)
        column = inverse @ days.moment[date].addcmul(state.pull, tcn.corrected(forecast, correction)[:, 0])
        miss, direction = column - drivers @ state.coefficients, state.covariance @ drivers
        gain = weight / (1 + weight * float(drivers @ direction))
        state.coefficients.addr_(direction, miss, alpha=gain)
        state.covariance.addr_(direction, direction, alpha=-gain)
        state = replace(
            state,
            basis=torch.cat([state.basis, column[:, None]], 1),
            misses=torch.cat([state.misses, (miss * weight)[:, None]], 1),
        )
    return state, linear, corrections


def learn_misses(
    tcn: BasisTCN, state: BasisState, weight: Tensor, linear: Tensor, corrections: Tensor, config: RetailConfig
) -> list[float]:
    """Train the TCN on the days taken in so far, and return its losses.

    Its trust comes from `corrections`, which it made for each day before it had been trained on that day.
    """
    count, rank, horizon = linear.shape

    def ahead(values: Tensor) -> Tensor:
        return nn.functional.pad(values, (0, horizon - 1)).unfold(-1, horizon, 1)

    weights = ahead(weight[:count])[:, None].expand(-1, rank, -1).float()
    targets = (ahead(state.basis).transpose(0, 1) - linear).float()
    agreement = (weights * corrections * targets).sum((0, 2))
    power = (weights * corrections**2).sum((0, 2))
    tcn.trust = (agreement / (power + 0.02 * (weights * targets**2).sum((0, 2)) + 1e-12)).clamp(0, 1).float()
    tcn.size = state.misses.square().mean(1).sqrt().float() + 1e-6

    span = tcn.tcn.receptive_field
    windows = nn.functional.pad(state.misses.float() / tcn.size[:, None], (span, 0)).unfold(1, span, 1)
    optimizer, losses = torch.optim.Adam(tcn.parameters(), 3e-3, fused=True), []
    for _ in range(config.basis_steps):
        date = torch.randint(count, (config.batch,))
        factor = torch.multinomial(tcn.size, config.batch, replacement=True)
        errors = tcn(windows[factor, date]) - targets[date, factor] / tcn.size[factor, None]
        loss = masked_mean(errors**2, weights[date, factor])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


OFFSET_SIZE = 0.03


@dataclass(frozen=True)
class BasisView:
    """The basis as it was known at one origin."""

    past: Tensor
    """(rank, days), ending on the day before the origin."""
    future: Tensor
    """(rank, horizon)"""
    typical_loadings: Tensor
    """(rank,). The basis is scaled so that series' loadings vary round these with unit variance."""

    def to(self, device: torch.device | str) -> BasisView:
        return BasisView(self.past.to(device), self.future.to(device), self.typical_loadings.to(device))


@dataclass(frozen=True)
class Shape:
    """Series' sales as multiples of their trailing level."""

    fit: Tensor
    """(series, days)"""
    forecast: Tensor
    """(series, horizon)"""
    loadings: Tensor
    """(series, rank), less the typical ones."""


def recency(established: Tensor, half_life: int) -> Tensor:
    age = torch.arange(established.shape[-1] - 1, -1, -1, device=established.device)
    return established * 0.5 ** (age / half_life)


def noise_of(deviations: Tensor, weights: Tensor) -> Tensor:
    """(series, 1): their variance, assumed large until there are enough days to tell."""
    return ((deviations * weights).mul_(deviations).sum(-1, keepdim=True) + 1) / (weights.sum(-1, keepdim=True) + 1)


def follow_basis(ratio: Tensor, weights: Tensor, view: BasisView) -> Shape:
    """A ridge solve for each series' loadings, from `ratio` and `weights` (series, days) that end with `view.past`."""
    basis = view.past[:, view.past.shape[1] - ratio.shape[1] :]
    # A last, constant factor takes up a series whose selling days differ from the panel's.
    design = torch.cat([basis, torch.full_like(basis[:1], OFFSET_SIZE)]).T
    unexplained = ratio - view.typical_loadings @ basis
    solution = _solve_loadings(weights, design, unexplained)
    loadings, offset = solution[:, :-1], 1 + OFFSET_SIZE * solution[:, -1:]
    total = loadings + view.typical_loadings
    fit, forecast = (project(total, days.T).add_(offset).clamp_(min=0.05) for days in (basis, view.future))
    return Shape(fit, forecast, loadings)


def _solve_loadings(weights: Tensor, design: Tensor, targets: Tensor) -> Tensor:
    """Series that miss no day have the same weights, so they share one Gram matrix."""
    noise, usual = noise_of(targets, weights), weights.amax(0) if len(weights) else weights.sum(0)
    weighted = design.T * usual
    solution = solve_shared_ridge(weighted @ design, project(targets, weighted), noise)
    gappy = ((usual - weights).amax(1) > 0).nonzero()[:, 0]
    own = normal_equations(weights.index_select(0, gappy), design, targets.index_select(0, gappy))
    return solution.index_copy_(0, gappy, solve_firm_ridge(*own, noise[gappy]))


def follow_plan(targets: Tensor, weights: Tensor, known: Tensor, penalty: Tensor) -> Tensor:
    """(series, targets, known columns): the response of `targets` (series, targets, days) to each series' own plan.

    `known` is (series, known columns, days), and `penalty` the inverse of the variance expected of each response.
    """
    weighted = known * weights[:, None]
    mean = weighted.sum(-1, keepdim=True) / weights.sum(-1)[:, None, None].clamp(min=1e-12)
    weighted.addcmul_(mean, weights[:, None], value=-1)
    gram = (weighted @ known.mT + torch.diag_embed(penalty * noise_of(targets[:, 0], weights))).mT
    responses: Tensor = torch.linalg.solve(gram, weighted @ targets.mT).mT
    return responses
