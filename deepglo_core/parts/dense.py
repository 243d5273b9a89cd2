"""Matrix products over many rows, which are most of a network's time."""

import torch
from torch import Tensor, nn
from torch.nn import functional

WORTH_SETTING_UP = 2_000_000
"""In multiplications."""


def project(values: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`. On a CPU it runs as oneDNN's 1 × 1 convolution, which is twice as fast as MKL on AMD's."""
    large = values.numel() * len(weight) > WORTH_SETTING_UP
    if not (large and values.is_cpu and values.dtype == torch.float32 and torch.backends.mkldnn.is_available()):
        return functional.linear(values, weight, bias)
    image = values.contiguous().view(1, -1, 1, values.shape[-1]).permute(0, 3, 1, 2)
    result = torch.mkldnn_convolution(image, weight.contiguous()[:, :, None, None], bias, (0, 0), (1, 1), (1, 1), 1)
    return result.permute(0, 2, 3, 1).reshape(*values.shape[:-1], len(weight))


class Dense(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return project(input, self.weight, self.bias)
