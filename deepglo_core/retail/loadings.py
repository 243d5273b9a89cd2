"""How one series follows the basis and its own plan, judged from its own past."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from deepglo_core.parts.ridge import normal_equations, solve_ridge
from deepglo_core.parts.windows import weighted_mean

LOADING_DAYS, HALF_LIFE = 364, 300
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


def recency(established: Tensor) -> Tensor:
    age = torch.arange(established.shape[-1] - 1, -1, -1, device=established.device)
    return established * 0.5 ** (age / HALF_LIFE)


def noise_of(deviations: Tensor, weights: Tensor) -> Tensor:
    """(series, 1): their variance, assumed large until there are enough days to tell."""
    return ((deviations**2 * weights).sum(-1, keepdim=True) + 1) / (weights.sum(-1, keepdim=True) + 1)


def follow_basis(ratio: Tensor, weights: Tensor, view: BasisView) -> Shape:
    """A ridge solve for each series' loadings, from `ratio` and `weights` (series, days) that end with `view.past`."""
    basis = view.past[:, view.past.shape[1] - ratio.shape[1] :]
    # A last, constant factor takes up a series whose selling days differ from the panel's.
    design = torch.cat([basis, torch.full_like(basis[:1], OFFSET_SIZE)]).T
    unexplained = ratio - view.typical_loadings @ basis
    gram, moment = normal_equations(weights, design, unexplained)
    solution = solve_ridge(gram, moment, noise_of(unexplained, weights))
    loadings, offset = solution[:, :-1], 1 + OFFSET_SIZE * solution[:, -1:]
    total = loadings + view.typical_loadings
    return Shape((offset + total @ basis).clamp(min=0.05), (offset + total @ view.future).clamp(min=0.05), loadings)


def follow_plan(unexplained: Tensor, weights: Tensor, known: Tensor) -> Tensor:
    """(series, known columns): each series' own response to its plan `known` (series, known columns, days)."""
    change = known - weighted_mean(known, weights[:, None])
    weighted = change * weights[:, None]
    return solve_ridge(
        weighted @ change.mT, (weighted * unexplained[:, None]).sum(-1), 30 * noise_of(unexplained, weights)
    )
