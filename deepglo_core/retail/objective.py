"""The hybrid's loss."""

import torch
from torch import Tensor

from deepglo_core.parts.losses import masked_mean, pinball, poisson
from deepglo_core.retail.examples import Examples
from deepglo_core.retail.network import LEVELS, Outputs
from deepglo_core.retail.quantiles import level_of, read_off

LARGEST_SURPRISE = 50
"""For the mean, no day counts as more than this many times the level: one freak day would swamp a batch."""


def hybrid_loss(outputs: Outputs, examples: Examples) -> Tensor:
    actual, unit = demand(outputs, examples), examples.inputs.unit[:, None]
    quantiles = pinball(outputs.quantiles, actual, actual.new_tensor(LEVELS), unit).mean(-1)
    mean = poisson(outputs.mean, actual.minimum(LARGEST_SURPRISE * (1 + unit)))
    return masked_mean(quantiles + 0.3 * mean, examples.weight)


@torch.no_grad()
def demand(outputs: Outputs, examples: Examples) -> Tensor:
    """Sales; or where stock ran out, a draw from the part of the forecast that lies at or above them."""
    cut = examples.censored
    if not cut.any():
        return examples.actual
    quantiles, sold = outputs.quantiles[cut], examples.actual[cut]
    unit = examples.inputs.unit[:, None].expand_as(cut)[cut]
    reached = level_of(quantiles, sold - unit / 2)
    drawn = read_off(quantiles, (reached + (1 - reached) * torch.rand_like(reached))[:, None])[:, 0]
    whole = (drawn / unit.clamp(min=1e-9)).round() * unit
    return examples.actual.masked_scatter(cut, whole.where(unit > 0, drawn).maximum(sold))
