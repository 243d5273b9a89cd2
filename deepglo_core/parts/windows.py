"""Averages along the last axis, in which a cell of no weight plays no part."""

from torch import Tensor
from torch.nn import functional


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Keeps the last axis, with length 1. Is 0 where there is no weight."""
    return (values * weights).sum(-1, keepdim=True) / weights.sum(-1, keepdim=True).clamp(min=1e-12)


def trailing_sum(values: Tensor, width: int) -> Tensor:
    """At each step, the sum of the last `width` steps, that one included."""
    # In single precision, a difference of running sums loses a small value that follows a large one.
    return trailing_count(values.double(), width).to(values.dtype)


def trailing_count(flags: Tensor, width: int) -> Tensor:
    """`trailing_sum` for zeros and ones, which need no extra precision."""
    running = flags.cumsum(-1)
    return running - functional.pad(running, (width, 0))[..., :-width]


def trailing_mean(values: Tensor, weights: Tensor, width: int) -> Tensor:
    return trailing_sum(values * weights, width) / trailing_sum(weights, width).clamp(min=1e-6)


def last_steps(values: Tensor, width: int) -> Tensor:
    """The last `width` steps, with zeros in front if there are fewer."""
    missing = width - values.shape[-1]
    return functional.pad(values, (missing, 0)) if missing > 0 else values[..., -missing:]
