"""Reading a distribution off the network's quantiles, along straight lines between their log-odds."""

import torch
from torch import Tensor

from deepglo_core.retail.network import LEVELS, Outputs


def read_off(quantiles: Tensor, levels: Tensor) -> Tensor:
    """The quantiles at `levels` (count,), from `quantiles` (..., LEVELS)."""
    knots, wanted = quantiles.new_tensor(LEVELS).logit(), levels.logit(1e-6)
    upper = torch.searchsorted(knots, wanted.contiguous()).clamp(1, len(LEVELS) - 1)
    share = (wanted - knots[upper - 1]) / (knots[upper] - knots[upper - 1])
    columns = torch.arange(len(LEVELS), device=quantiles.device)[:, None]
    weights = (columns == upper - 1) * (1 - share) + (columns == upper) * share
    return (quantiles.movedim(-1, 0).flatten(1).T @ weights).view(*quantiles.shape[:-1], -1)


def deviation_of(outputs: Outputs, unit: Tensor) -> Tensor:
    """(series, steps): the standard deviation. Each quantile stands for the levels that are nearest to it."""
    levels = outputs.mean.new_tensor(LEVELS)
    shares = torch.cat([levels[:1] * 0, (levels[1:] + levels[:-1]) / 2, levels[:1] * 0 + 1]).diff()
    variance = torch.tensordot(shares, (outputs.quantiles.permute(2, 0, 1) - outputs.mean).square_(), 1)
    # Whole units were blurred, and a slow seller's sales lie beyond the last quantile.
    return torch.maximum(variance - unit**2 / 12, unit * outputs.mean / (1 + outputs.mean / (unit + 1e-9))).sqrt_()
