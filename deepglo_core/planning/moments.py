"""Quantiles from a mean, a standard deviation and a skew, by the shifted gamma distribution (Pearson's type III)."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from deepglo_core.data.panel import Floats

# The table's skews are evenly spaced in asinh, and pass on either side of 0, where the gamma's shape is infinite.
LOWEST, STEP, ROWS = -1.61, 0.02, 330


def skewed_quantiles(mean: Tensor, deviation: Tensor, skew: Tensor, levels: Sequence[float]) -> Tensor:
    """(..., levels), in order. They may be below 0."""
    table = _standard_quantiles(tuple(levels)).to(mean)
    place = ((skew.asinh() - LOWEST) / STEP).clamp(0, ROWS - 1.001)
    below = place.long()
    standard = table[below].lerp(table[below + 1], (place - below)[..., None])
    return torch.addcmul(mean[..., None], deviation[..., None], standard)


def gamma_skew(mean: Tensor, deviation: Tensor) -> Tensor:
    """The skew at which the distribution starts at 0."""
    return 2 * deviation / mean.clamp(min=1e-30)


def demand_quantiles(mean: ArrayLike, deviation: ArrayLike, whole: ArrayLike, levels: Sequence[float]) -> Floats:
    """(..., levels), for a quantity that is never negative, and is a whole number where `whole`."""
    centre, spread = (torch.tensor(np.asarray(values, np.float64)) for values in (mean, deviation))
    spread = spread * (centre > 0)
    quantiles = skewed_quantiles(centre, spread, gamma_skew(centre, spread), levels).clamp(min=0).numpy()
    return np.where(np.asarray(whole)[..., None], quantiles.round(), quantiles).astype(np.float32)


@lru_cache(maxsize=8)
def _standard_quantiles(levels: tuple[float, ...]) -> Tensor:
    """(ROWS, levels), with mean 0 and variance 1. torch has the gamma's CDF but not its inverse, hence bisection."""
    skew = (LOWEST + STEP * torch.arange(ROWS, dtype=torch.float64)).sinh()[:, None]
    shape, wanted = 4 / skew**2, torch.tensor(levels, dtype=torch.float64)
    wanted = wanted.where(skew > 0, 1 - wanted)
    low, high = torch.zeros_like(wanted), (shape + 12 * shape.sqrt() + 12).expand_as(wanted)
    for _ in range(32):
        middle = (low + high) / 2
        under = torch.special.gammainc(shape, middle) < wanted
        low, high = middle.where(under, low), high.where(under, middle)
    return skew.sign() * (low - shape) / shape.sqrt()
