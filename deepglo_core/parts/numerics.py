"""Weighted arithmetic on tensors: trailing averages along the last axis, and the ridge solves of a factorisation."""

import torch
from torch import Tensor
from torch.nn import functional

from deepglo_core.parts.networks import project


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Keeps the last axis, with length 1. Is 0 where there is no weight."""
    return (values * weights).sum(-1, keepdim=True) / weights.sum(-1, keepdim=True).clamp(min=1e-12)


def trailing_sum(values: Tensor, width: int) -> Tensor:
    """At each step, the sum of the last `width` steps, that one included."""
    # In single precision, a running sum loses a small value that follows a large one.
    running = values.cumsum(-1, dtype=torch.float64)
    sums = running.to(values.dtype, copy=True)
    sums[..., width:] = running[..., width:] - running[..., :-width]
    return sums


def trailing_count(flags: Tensor, width: int) -> Tensor:
    """`trailing_sum` for zeros and ones, which need no extra precision."""
    changes = flags.clone()
    changes[..., width:] -= flags[..., :-width]
    return changes.cumsum_(-1)


def trailing_mean(values: Tensor, weights: Tensor, width: int) -> Tensor:
    return trailing_sum(values * weights, width) / trailing_sum(weights, width).clamp(min=1e-6)


def last_steps(values: Tensor, width: int) -> Tensor:
    """The last `width` steps, with zeros in front if there are fewer."""
    missing = width - values.shape[-1]
    return functional.pad(values, (missing, 0)) if missing > 0 else values[..., -missing:]


def bin_sums(bins: Tensor) -> Tensor:
    """Over the last axis. Where that is short, a product is several times quicker than a sum."""
    return bins @ bins.new_ones(bins.shape[-1])


def in_bins(values: Tensor, width: int) -> Tensor:
    """(..., steps) to (..., bins, width), with zeros in front of a first bin that is short."""
    bins = -(-values.shape[-1] // width)
    return torch.unflatten(last_steps(values, bins * width), -1, (bins, width))


def normal_equations(weights: Tensor, design: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The sums behind one weighted fit for each row of `targets` (fits, points) on `design` (points, rank).

    Returns the Gram matrices (fits, rank, rank) and moments (fits, rank). Both add up over sets of points.
    """
    columns = design.T.contiguous()
    moment = project(weights * targets, columns)
    # The matrices are symmetric, so only a triangle is summed.
    one, other = torch.triu_indices(len(columns), len(columns), device=columns.device)
    places = one.new_empty(len(columns), len(columns))
    places[one, other] = places[other, one] = torch.arange(len(one), device=one.device)
    triangle = project(weights, columns[one] * columns[other])
    return triangle.gather(1, places.view(1, -1).expand(len(triangle), -1)).unflatten(1, places.shape), moment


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
