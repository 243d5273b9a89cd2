"""Shocks that a whole panel shares, and how a network is kept from learning them by heart.

A panel has millions of cells but only a few hundred dates. A network can tell the date from its inputs, so it learns
each date's shock as if it had been foreseeable, and then forecasts with false effects and narrow intervals. Swapping
each example's shock for another date's leaves nothing to memorise, and keeps the spread that shocks really have.
"""

import torch
from torch import Tensor

from deepglo_core.retail.config import RetailConfig
from deepglo_core.retail.inputs import Inputs

EARLY_SHARE = 0.4
"""No shock is borrowed from this share of the origins, at which T_X had seen little."""
LIMIT = 4
"""In median absolute deviations. A first Christmas says little about next week."""


def shared_shock(inputs: Inputs, actual: Tensor, counted: Tensor, config: RetailConfig) -> Tensor:
    """(steps,), for examples of one origin: the log of their sales over the global forecast. NaN if few can tell."""
    # Without the unit's share of the variance, one sale of a dormant item would pass for a shock.
    weight = (
        counted * (inputs.observed[:, None] >= config.week) / (inputs.noise[:, None] ** 2 + inputs.unit[:, None] + 0.02)
    )
    expected = (inputs.shared * weight).sum(0) + 1e-6
    miss = (actual.minimum(config.max_ratio * (inputs.shared + inputs.unit[:, None])) - inputs.shared) * weight
    shock, chance = miss.sum(0) / expected, miss.square().sum(0) / expected**2
    shock = (shock * shock**2 / (shock**2 + chance + 1e-9)).clamp(-0.8, 3).log1p()
    return shock.where((weight > 0).sum(0) > len(weight) // 8, torch.nan)


def swap_shocks(shocks: Tensor) -> Tensor:
    """For examples in order of origin: the log of the factor that takes a forecast from another's shock to its own."""
    lenders = shocks[int(len(shocks) * EARLY_SHARE) :]
    middle = lenders.nanmedian()
    limit = LIMIT * (lenders - middle).abs().nanmedian()
    lenders = (lenders - middle).clamp(-limit, limit)
    first, second = lenders[torch.randint(len(lenders), (2, len(shocks))).to(shocks.device)]
    signs = (2 * torch.randint(2, (len(shocks), 1)) - 1).to(shocks.device)
    borrowed = signs * first.where(first.isfinite(), second).nan_to_num()
    # Centred, so that the swap moves no average.
    centre = (middle + lenders.exp().nanmean().log() + borrowed.exp().mean().log()).nan_to_num()
    return torch.nan_to_num(shocks - centre - borrowed)
