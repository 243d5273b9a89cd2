"""The ridge solves that give both factors of a panel."""

import torch
from torch import Tensor


def normal_equations(weights: Tensor, design: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The sums behind one weighted fit for each row of `targets` (fits, points) on `design` (points, rank).

    Returns the Gram matrices (fits, rank, rank) and moments (fits, rank). Both add up over sets of points.
    """
    rank = design.shape[1]
    products = (design[:, :, None] * design[:, None, :]).flatten(1)
    return (weights @ products).view(-1, rank, rank), (weights * targets) @ design


def solve_ridge(gram: Tensor, moment: Tensor, penalty: Tensor | float, prior: Tensor | float = 0.0) -> Tensor:
    """Coefficients (..., rank), pulled towards `prior` by `penalty`, which broadcasts against them."""
    pull = torch.as_tensor(penalty, dtype=gram.dtype, device=gram.device).expand_as(moment)
    solution: Tensor = torch.linalg.solve(gram + torch.diag_embed(pull), (moment + pull * prior)[..., None])
    return solution[..., 0]
