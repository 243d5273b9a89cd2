"""T_Y as it forecasts: two networks, and the corrections that join them."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from deepglo_core.retail.inputs import Inputs
from deepglo_core.retail.network import MEDIAN, HybridNetwork, Outputs

KIND_EDGES = (0.2, 0.5)
"""Series are steady, noisy or erratic, by `Inputs.noise`."""


def kinds(inputs: Inputs) -> Tensor:
    """(series, kinds), adding to 1. It changes smoothly, so that a forecast never jumps from one kind to another."""
    beyond = ((inputs.noise[:, None] / inputs.noise.new_tensor(KIND_EDGES)).log() * 6).sigmoid()
    return -nn.functional.pad(nn.functional.pad(beyond, (1, 0), value=1.0), (0, 1)).diff()


class Calibration(nn.Module):
    """Each correction is (kinds,)."""

    tied_share: Tensor
    """The second network's share of the forecast."""
    blend: Tensor
    """How far the forecast then moves towards the global one."""
    width: Tensor
    """A factor on each quantile's distance from the median."""
    bias: Tensor
    """A factor on the mean."""

    def __init__(self) -> None:
        super().__init__()
        for name, value in {"tied_share": 0.5, "blend": 0.0, "width": 1.0, "bias": 1.0}.items():
            self.register_buffer(name, torch.full((len(KIND_EDGES) + 1,), value))

    def forward(self, free: Outputs, tied: Outputs, inputs: Inputs) -> Outputs:
        corrections = kinds(inputs) @ torch.stack([self.tied_share, self.blend, self.width, self.bias], 1)
        tied_share, blend, width, bias = corrections.split(1, 1)
        joined = free.towards(tied, tied_share)
        pull = ((inputs.shared + 0.05) / (joined.mean + 0.05)).nan_to_num(1.0).clamp(0.5, 2) ** blend
        quantiles = joined.quantiles[..., MEDIAN, None].lerp(joined.quantiles, width[..., None])
        return Outputs(joined.mean * bias, quantiles).times(pull)


class Ensemble(nn.Module):
    """`free` learns the sales as they were. `tied` learns them with shocks swapped, so it leaves what the panel shares
    to the global forecast. With no global model the two differ only by chance."""

    def __init__(self, free: HybridNetwork, tied: HybridNetwork, calibration: Calibration) -> None:
        super().__init__()
        self.free, self.tied, self.calibration = free, tied, calibration

    def forward(self, inputs: Inputs) -> Outputs:
        outputs: Outputs = self.calibration(self.free(inputs), self.tied(inputs), inputs)
        return outputs
