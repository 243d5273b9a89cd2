"""Losses, cell by cell, and their average over the cells that count."""

import torch
from torch import Tensor

from deepglo_core.errors import ModelError


def masked_mean(losses: Tensor, weights: Tensor) -> Tensor:
    return (losses * weights).sum() / weights.sum().clamp(min=1e-12)


def pinball(quantiles: Tensor, actual: Tensor, levels: Tensor, blur: Tensor | None = None) -> Tensor:
    """Twice the pinball loss of `quantiles` (..., levels) against `actual` (...).

    With `blur` (...), the expected loss when the actual is spread evenly over an interval that wide. Whole
    numbers blurred by 1 have smooth quantiles, which round to exactly the quantiles of the whole numbers.
    """
    error = actual[..., None] - quantiles
    distance = error.abs()
    if blur is not None:
        inside = (blur[..., None] / 2 - distance).relu()
        distance = distance + inside * inside / blur[..., None].clamp(min=1e-12)
    return distance + (2 * levels - 1) * error


def poisson(mean: Tensor, actual: Tensor) -> Tensor:
    """Half the Poisson deviance, which the true mean minimises whatever the distribution."""
    return mean - actual + torch.xlogy(actual, actual) - actual * (mean + 1e-6).log()


def require_finite(loss: Tensor, stage: str) -> None:
    if not torch.isfinite(loss):
        raise ModelError(f"Training {stage} diverged. Lower `learning_rate` under [model], or remove it.")
