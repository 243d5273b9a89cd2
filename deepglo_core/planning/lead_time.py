"""Demand over the next so many days. Means add up, but quantiles depend on how long an error persists."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from deepglo_core.data.forecast import Forecast
from deepglo_core.data.panel import Floats
from deepglo_core.planning.moments import gamma_skew, skewed_quantiles

P90 = 1.2816
FADE = 0.75
"""What is left, after each further day, of the correlation that near days have."""


@dataclass(frozen=True)
class RunningDemand:
    """The sum from the first day through each later one."""

    mean: NDArray[np.float64]
    """(series, days)"""
    quantiles: Floats
    """(series, days, levels)"""


def running_demand(forecast: Forecast, days: int, start: int = 0) -> RunningDemand:
    """For every sum of up to `days`, from the day at `start`. The first is that day's, and a longer one is no less."""
    spread, span = forecast.spread, np.s_[:, start : start + days]
    daily, mean, deviation = (torch.tensor(one[span]) for one in (forecast.quantiles, forecast.mean, spread.deviation))
    size = torch.maximum(mean, deviation).amax(1, keepdim=True).clamp(min=1e-30)  # so that no square overflows
    quantiles = running_quantiles(mean / size, deviation / size, torch.tensor(spread.persistence), forecast.levels)
    quantiles = torch.from_numpy(np.sort(quantiles.numpy())) * size[..., None]
    quantiles = quantiles.round().where(torch.tensor(spread.whole)[:, None, None], quantiles).maximum(daily)
    first_selling = ((mean > 0).cumsum(1) <= 1)[..., None]
    rising = np.maximum.accumulate(daily.where(first_selling, quantiles).numpy(), 1)
    return RunningDemand(forecast.mean[span].cumsum(1, dtype=np.float64), rising)


def running_quantiles(mean: Tensor, deviation: Tensor, persistence: Tensor, levels: Sequence[float]) -> Tensor:
    """(series, days, levels), from each day's `mean` and `deviation` (series, days)."""
    lasting, passing, tail, lean, peak = persistence.split(1, 1)
    day = torch.arange(mean.shape[1], device=mean.device)
    nearness = (FADE ** (day - day[:, None] - 1).clamp(0, 64)).triu(1)
    with_earlier = lasting * (deviation.cumsum(1) - deviation) + passing * (deviation @ nearness)
    total, variance = mean.cumsum(1), (deviation * (deviation + 2 * with_earlier)).cumsum(1)
    spread = (variance + 1e-20).sqrt() * (total > 0)
    quantiles = skewed_quantiles(total, spread, tail * gamma_skew(total, spread).clamp(max=100) + lean, levels)
    # Most weeks are ordinary and a few are far out: `peak` narrows the middle and lengthens the tails.
    normal = torch.special.ndtri(mean.new_tensor(levels))
    return torch.addcmul(quantiles, (spread * peak)[..., None], normal * (normal.abs() - P90))
