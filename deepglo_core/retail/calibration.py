"""Corrections to the network's output, chosen on days that it had not been trained on."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from deepglo_core.parts.losses import masked_mean, pinball
from deepglo_core.retail.examples import Examples
from deepglo_core.retail.features import Inputs
from deepglo_core.retail.knobs import K
from deepglo_core.retail.network import LEVELS, MEDIAN, Outputs
from deepglo_core.retail.objective import demand
from deepglo_core.retail.quantiles import level_of

KIND_EDGES = (0.2, 0.5)
"""Series are steady, noisy or erratic, by `Inputs.noise`."""
BLENDS = tuple(tenths / 10 for tenths in range(8))
WIDTHS = tuple(1.03**step for step in range(-8, 28))


class Calibration(nn.Module):
    blend: Tensor
    """(kinds,): how far the forecast moves towards the global one."""
    below: Tensor
    """(kinds,), and `above`: factors on the distance from the median."""
    above: Tensor
    bias: Tensor
    """(): a factor on the mean."""

    def __init__(self) -> None:
        super().__init__()
        kinds = len(KIND_EDGES) + 1
        for name, value in [("blend", torch.zeros(kinds)), ("below", torch.ones(kinds)), ("above", torch.ones(kinds))]:
            self.register_buffer(name, value)
        self.register_buffer("bias", torch.ones(()))

    def forward(self, outputs: Outputs, inputs: Inputs) -> Outputs:
        def per_series(values: Tensor) -> Tensor:
            return (membership(inputs) @ values)[:, None]

        pull = ((inputs.shared + 0.05) / (outputs.mean + 0.05)).nan_to_num(1.0).clamp(0.5, 2) ** per_series(self.blend)
        median = outputs.quantiles[..., MEDIAN, None]
        distance = outputs.quantiles - median
        width = torch.where(distance < 0, per_series(self.below)[..., None], per_series(self.above)[..., None])
        return Outputs(outputs.mean * pull * self.bias, (median + distance * width) * pull[..., None])


def membership(inputs: Inputs) -> Tensor:
    """(series, kinds), adding to 1. It changes smoothly, so that a forecast never jumps between kinds."""
    beyond = ((inputs.noise[:, None] / inputs.noise.new_tensor(KIND_EDGES)).log() * 6).sigmoid()
    return -nn.functional.pad(nn.functional.pad(beyond, (1, 0), value=1.0), (0, 1)).diff()


@torch.no_grad()
def calibrate(outputs: Outputs, tail: Examples) -> Calibration:
    calibration, inputs = Calibration().to(tail.actual.device), tail.inputs
    actual, levels = demand(outputs, tail), tail.actual.new_tensor(LEVELS)
    shares = membership(inputs)
    evidence = shares.T @ (tail.weight > 0).sum(1).float()
    belief = evidence / (evidence + 2000)

    def best(name: str, choices: tuple[float, ...]) -> Tensor:
        losses = []
        for choice in choices:
            getattr(calibration, name).fill_(choice)
            quantiles = calibration(outputs, inputs).quantiles
            losses.append(shares.T @ (pinball(quantiles, actual, levels, inputs.unit[:, None]).mean(-1) * tail.weight).sum(1))
        return actual.new_tensor(choices)[torch.stack(losses).argmin(0)]

    if inputs.shared.isfinite().any():
        calibration.blend = best("blend", BLENDS) * belief
    blended = calibration(outputs, inputs)
    median = blended.quantiles[..., MEDIAN]
    blurred = actual + inputs.unit[:, None] * (torch.rand_like(actual) - 0.5)
    counted = (tail.weight > 0).float()
    # One window's miss in level may fall on either side next time, so both sides widen alike.
    covered = []
    for width in WIDTHS:
        low, high = (median + width * (blended.quantiles[..., LEVELS.index(level)] - median) for level in (0.1, 0.9))
        covered.append(shares.T @ (((low <= blurred) & (blurred <= high)) * counted).sum(1) / evidence.clamp(min=1e-6))
    width = actual.new_tensor(WIDTHS)[(torch.stack(covered) - 0.8).abs().argmin(0)] ** belief
    calibration.below, calibration.above = width, width.clone()
    units = counted * inputs.scale[:, None].sqrt()
    ratio = (actual * units).sum() / (blended.mean * units).sum().clamp(min=1e-9)
    calibration.bias = ratio.clamp(0.8, 1.25) ** (K('bias', 0.3) * counted.sum() / (counted.sum() + 2000))
    return calibration
