"""Averages along the last axis, in which a cell of no weight plays no part."""

import torch
from torch import Tensor
from torch.nn import functional


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Keeps the last axis, with length 1. Is 0 where there is no weight."""
    return (values * weights).sum(-1, keepdim=True) / weights.sum(-1, keepdim=True).clamp(min=1e-12)


def trailing_sum(values: Tensor, width: int) -> Tensor:
    """At each step, the sum of the last `width` steps, that one included."""
    # In single precision, a running sum loses a small value that follows a large one.
    running = values.cumsum(-1, dtype=torch.float64)
    sums = running.to(values.dtype, copy=True)
    sums[..., width:] = running[..., width:] - running[..., :-width]
    return sums


def trailing_count(flags: Tensor, width: int) -> Tensor:
    """`trailing_sum` for zeros and ones, which need no extra precision."""
    changes = flags.clone()
    changes[..., width:] -= flags[..., :-width]
    return changes.cumsum_(-1)


def trailing_mean(values: Tensor, weights: Tensor, width: int) -> Tensor:
    return trailing_sum(values * weights, width) / trailing_sum(weights, width).clamp(min=1e-6)


def last_steps(values: Tensor, width: int) -> Tensor:
    """The last `width` steps, with zeros in front if there are fewer."""
    missing = width - values.shape[-1]
    return functional.pad(values, (missing, 0)) if missing > 0 else values[..., -missing:]


def bin_sums(bins: Tensor) -> Tensor:
    """Over the last axis. Where that is short, a product is several times quicker than a sum."""
    return bins @ bins.new_ones(bins.shape[-1])


def in_bins(values: Tensor, width: int) -> Tensor:
    """(..., steps) to (..., bins, width), with zeros in front of a first bin that is short."""
    bins = -(-values.shape[-1] // width)
    return torch.unflatten(last_steps(values, bins * width), -1, (bins, width))
