"""Reading a distribution off the network's quantiles, along straight lines between their log-odds."""

import torch
from torch import Tensor

from deepglo_core.retail.network import LEVELS


def read_off(quantiles: Tensor, levels: Tensor) -> Tensor:
    """The quantiles at `levels`, which is (count,) or (..., count), from `quantiles` (..., LEVELS)."""
    knots, wanted = quantiles.new_tensor(LEVELS).logit(), levels.logit(1e-6)
    upper = torch.searchsorted(knots, wanted.contiguous()).clamp(1, len(LEVELS) - 1)
    share = (wanted - knots[upper - 1]) / (knots[upper] - knots[upper - 1])
    if levels.dim() == 1:
        columns = torch.arange(len(LEVELS), device=quantiles.device)[:, None]
        return quantiles @ ((columns == upper - 1) * (1 - share) + (columns == upper) * share)
    return quantiles.gather(-1, upper - 1).lerp(quantiles.gather(-1, upper), share)


def level_of(quantiles: Tensor, values: Tensor) -> Tensor:
    """The chance of falling below each of `values` (...)."""
    knots = quantiles.new_tensor(LEVELS).logit()
    upper = (quantiles < values[..., None]).sum(-1, keepdim=True).clamp(1, len(LEVELS) - 1)
    low, high = quantiles.gather(-1, upper - 1)[..., 0], quantiles.gather(-1, upper)[..., 0]
    share = (values - low) / (high - low).clamp(min=1e-9)
    return knots[upper[..., 0] - 1].lerp(knots[upper[..., 0]], share).sigmoid()
