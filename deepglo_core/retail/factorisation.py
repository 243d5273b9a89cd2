"""Training TCN-MF: alternating ridge solves for the factors, and T_X learning as the days go by."""

from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor

from deepglo_core.data.panel import Panel
from deepglo_core.forecaster import Progress
from deepglo_core.parts.randomness import seeded
from deepglo_core.parts.ridge import normal_equations, solve_ridge
from deepglo_core.parts.sampling import series_ids
from deepglo_core.parts.schema import Schema
from deepglo_core.retail.basis import BasisState, BasisTCN, Days, advance, learn_misses
from deepglo_core.retail.factors import Factors, Reference
from deepglo_core.retail.loadings import LOADING_DAYS, noise_of
from deepglo_core.retail.series import Series
from deepglo_core.retail.knobs import K
from deepglo_core.settings import ModelSettings

RANK, SOLVES, ALTERNATIONS, TCN_STAGES, UNSETTLED_DAYS = 24, 3, 2, 4, 28


def fit_factors(panel: Panel, series: Series, schema: Schema, horizon: int, settings: ModelSettings, progress: Progress) -> Factors:
    ids, order = torch.from_numpy(series_ids(panel)).sort()
    rank = max(1, min(settings.rank or K('rank', RANK), len(panel) // 2, panel.history // 4))
    noise = noise_of(series.levelled.ratio, series.levelled.established)
    with seeded(settings.seed) as random:
        basis = _alternate_solves(series, noise, rank)
        for alternation in range(K('alt', 1)):
            loadings, typical, basis = _whitened(_loadings(series, basis, noise), basis, _usable(series) / noise)
            reference = Reference(ids, loadings[order], (_usable(series) / noise)[order, 0])
            sums = reference.sums(panel, series, schema, panel.history)
            information = sums.gram.diagonal(dim1=1, dim2=2).sum(1)
            full_day = max(float(information.quantile(K('fullq', 0.5))), float(information.max()) / 4, 1e-9)
            days = sums.days(panel.as_of, schema, full_day)
            start = BasisState.before_any_day(days.design.shape[1], K('pull',1) / (basis.square().mean(1) + 1e-9))
            tcn = BasisTCN(rank, horizon)
            for weight in tcn.parameters():
                if weight.dim() > 1:  # LeveledInit makes the channels alike, and they would stay so.
                    weight.data *= 0.5 + torch.rand(weight.shape)
            unsettled = min(UNSETTLED_DAYS, panel.history // TCN_STAGES)
            anchor, state, forecasts, losses = _walk_forward(start, tcn, days, unsettled, random)
            basis = state.basis.float()
            progress("TCN-MF", alternation + 1, ALTERNATIONS)
    return Factors(
        schema=schema,
        horizon=horizon,
        trained_through=panel.as_of,
        reference=reference,
        typical_loadings=typical,
        full_day=full_day,
        tcn=tcn,
        anchor=anchor.recent(LOADING_DAYS),
        unsettled=unsettled,
        losses=losses,
        training_basis=basis,
        training_forecasts=forecasts,
    )


def _usable(series: Series) -> Tensor:
    """(series, 1): whether it has enough days for its loadings to say anything about the basis."""
    return (series.levelled.established.sum(1, keepdim=True) >= min(28, series.history // 3)).float()


def _loadings(series: Series, basis: Tensor, noise: Tensor) -> Tensor:
    """(series, rank), under a light penalty whatever the scale of the basis."""
    return solve_ridge(*normal_equations(series.levelled.established, basis.T, series.levelled.ratio), basis.square().mean(1) + 1e-9)


def _alternate_solves(series: Series, noise: Tensor, rank: int) -> Tensor:
    """A first basis (rank, history), which T_X does not yet regularise."""
    weights = series.levelled.established * _usable(series) / noise
    sketch = min(rank + 4, *weights.shape)
    basis = torch.svd_lowrank(series.levelled.ratio * weights.sqrt(), sketch)[2][:, :rank].T
    for _ in range(SOLVES):
        gram, moment = normal_equations(weights.T, _loadings(series, basis, noise), series.levelled.ratio.T)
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
    state: BasisState, tcn: BasisTCN, days: Days, unsettled: int, random: torch.Generator
) -> tuple[BasisState, BasisState, Tensor, list[float]]:
    """Take in the days in stages, training the TCN after each, so that no forecast comes from a T_X that saw its days.

    Returns the state `unsettled` days before the end, the last state, every forecast, and the TCN's losses.
    """
    history = len(days.gram)
    ends = {history * stage // TCN_STAGES for stage in range(TCN_STAGES - 1)} | {history - unsettled, history}
    anchor, linear, corrections, forecasts, losses = state, [], [], [], []
    for begin, end in pairwise(sorted(ends | {min(history * (TCN_STAGES - 1) // TCN_STAGES, history - unsettled)})):
        state, stage_linear, stage_corrections = advance(state, tcn, days, range(begin, end))
        linear.append(stage_linear)
        corrections.append(stage_corrections)
        forecasts.append((stage_linear + tcn.trust[:, None] * stage_corrections).float())
        losses += learn_misses(tcn, state, days.weight, torch.cat(linear), torch.cat(corrections), random)
        if end == history - unsettled:
            anchor = state
    return anchor, state, torch.cat(forecasts), losses
