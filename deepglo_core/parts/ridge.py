"""The ridge solves that give both factors of a panel."""

import torch
from torch import Tensor

from deepglo_core.parts.dense import project


def normal_equations(weights: Tensor, design: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The sums behind one weighted fit for each row of `targets` (fits, points) on `design` (points, rank).

    Returns the Gram matrices (fits, rank, rank) and moments (fits, rank). Both add up over sets of points.
    """
    columns = design.T.contiguous()
    moment = project(weights * targets, columns)
    products = (columns[:, None] * columns).flatten(0, 1)
    return project(weights, products).view(-1, len(columns), len(columns)), moment


def solve_ridge(gram: Tensor, moment: Tensor, penalty: Tensor | float, prior: Tensor | float = 0.0) -> Tensor:
    """Coefficients (..., rank), pulled towards `prior` by `penalty`, which broadcasts against them."""
    pull = torch.as_tensor(penalty, dtype=gram.dtype, device=gram.device).expand_as(moment)
    penalised = gram.clone()
    penalised.diagonal(dim1=-2, dim2=-1).add_(pull)
    solution: Tensor = torch.linalg.solve(penalised.mT, (moment + pull * prior)[..., None])
    return solution[..., 0]


def solve_firm_ridge(gram: Tensor, moment: Tensor, penalty: Tensor) -> Tensor:
    """In half the time, by Cholesky, where `penalty` (fits, 1) is far above the rounding in `gram`. Overwrites it."""
    gram.diagonal(dim1=-2, dim2=-1).add_(penalty)
    return torch.cholesky_solve(moment[..., None], torch.linalg.cholesky_ex(gram.mT).L)[..., 0]


def solve_shared_ridge(gram: Tensor, moment: Tensor, penalty: Tensor) -> Tensor:
    """For fits that have one Gram matrix between them, and each its own `penalty` (fits, 1)."""
    values, axes = (part.to(moment.dtype) for part in torch.linalg.eigh(gram.double()))
    solution: Tensor = (moment @ axes / (values.clamp(min=0) + penalty)) @ axes.T
    return solution
