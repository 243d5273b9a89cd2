"""Choosing the ensemble's corrections on the validation tail.

The tail is a few weeks, which share their luck: it may be Christmas. So each choice goes only part of the way from
what is sensible beforehand to what the tail prefers.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from deepglo_core.parts.losses import pinball
from deepglo_core.retail.config import RetailConfig
from deepglo_core.retail.ensemble import Calibration, kinds
from deepglo_core.retail.examples import Examples
from deepglo_core.retail.network import LEVELS, Outputs
from deepglo_core.retail.objective import demand

ENOUGH_CELLS = 1000


@torch.no_grad()
def calibrate(free: Outputs, tied: Outputs, tail: Examples, cells: int, config: RetailConfig) -> Calibration:
    """`cells` counts the tail's series and days."""
    inputs, device = tail.inputs, tail.actual.device
    calibration, has_global = Calibration().to(device), bool(inputs.shared.isfinite().any())
    actual, counted, shares = demand(free, tail), (tail.weight > 0).float(), kinds(inputs)
    blurred = actual + inputs.unit[:, None] * (torch.rand(actual.shape).to(device) - 0.5)

    def by_kind(cells: Tensor) -> Tensor:
        return shares.T @ cells.sum(1)

    def loss(outputs: Outputs) -> Tensor:
        losses = pinball(outputs.quantiles, actual, actual.new_tensor(LEVELS), inputs.unit[:, None])
        return by_kind(losses.mean(-1) * tail.weight)

    def miscoverage(outputs: Outputs) -> Tensor:
        low, high = (outputs.quantiles[..., LEVELS.index(level)] for level in (0.1, 0.9))
        return by_kind((((low <= blurred) & (blurred <= high)).float() - 0.8) * counted).abs()

    def bias(outputs: Outputs) -> Tensor:
        return by_kind((outputs.mean - actual) * tail.weight).abs()

    # A small panel's examples repeat each other.
    distinct = by_kind(counted) * min(1.0, cells / max(1.0, float(counted.sum())))
    belief = distinct / (distinct + ENOUGH_CELLS)

    def choose(value: Tensor, low: float, high: float, score: Callable[[Outputs], Tensor], reach: float) -> None:
        before, choices = value.clone(), torch.linspace(low, high, 15, device=device)
        scores = []
        for choice in choices:
            value.fill_(choice)
            scores.append(score(calibration(free, tied, inputs)))
        value.copy_(before.lerp(choices[torch.stack(scores).argmin(0)], reach * belief))

    if has_global:
        calibration.tied_share.copy_(torch.tensor(config.tied_shares))
        calibration.blend.copy_(torch.tensor(config.blends))
        choose(calibration.tied_share, 0, 1, loss, 0.4)
        choose(calibration.blend, 0, 0.7, loss, 0.35)
    # The less there is to learn from, the more of it is memorised, and a few weeks may not show that.
    calibration.width += config.small_panel_width * (1 - belief)
    choose(calibration.width, 0.85, 1.85, miscoverage, 0.7)
    choose(calibration.bias, 0.9, 1.1, bias, config.bias_reach)
    return calibration
