"""One-step-ahead training on mini-batches of windows, with early stopping."""

import copy
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from deepglo_core.errors import ModelError
from deepglo_core.forecaster import Progress
from deepglo_core.paper.networks import Network
from deepglo_core.paper.options import PaperOptions

BATCH = 32
SPAN = 64
"""The days that carry a loss in each window."""
VALIDATION_SERIES = 256
CHECKS = 10
WARM_UP = 0.1
DIVERGED = 10
"""A validation loss this many times that of the untrained network, and of forecasting 0, is divergence."""

Curve = list[tuple[int, float]]


@dataclass(frozen=True)
class Objective:
    """What a network learns from. Its functions take `rows` (batch,) and the `days` to forecast (batch, steps)."""

    inputs: Callable[[Tensor, Tensor], Tensor]
    """Gives (batch, steps, channels)."""
    loss: Callable[[Tensor, Tensor, Tensor], Tensor]
    """Also takes the outputs, and gives each window's loss. Forecasting 0 must cost about 1 on average."""
    sizes: Tensor
    """(series,): each series' typical magnitude."""
    days: int


def held_out(days: int) -> int:
    """How many of the last days decide when to stop, rather than being trained on."""
    return min(days // 10, SPAN)


def step_counter(progress: Progress, stage: str, steps: int) -> Callable[[], None]:
    """A function that reports one more step at each call."""
    done = itertools.count(1)
    return lambda: progress(stage, next(done), steps)


def train(
    network: Network,
    objective: Objective,
    steps: int,
    options: PaperOptions,
    generator: torch.Generator,
    advance: Callable[[], None],
) -> Curve:
    """Leave the network with its best weights on the held-out days, and return the losses there."""
    device = network.layers[0].weight.device

    def loss_on(rows: Tensor, ends: Tensor, span: int) -> Tensor:
        days = ends[:, None] + torch.arange(1 - span - network.receptive_field, 0)
        return objective.loss(rows, days[:, -span:], network(objective.inputs(rows, days).to(device)).cpu())

    tail = held_out(objective.days)
    end = objective.days - tail
    span = min(SPAN, end)
    # A few large series make up most of a raw loss. Drawing them more often, at less weight, steadies its gradient.
    odds = 0.1 + 0.9 * (objective.sizes / objective.sizes.mean()).nan_to_num(1)
    watched = torch.randperm(len(objective.sizes), generator=generator)[:VALIDATION_SERIES]

    @torch.no_grad()
    def validation_loss() -> float:
        return loss_on(watched, torch.full_like(watched, objective.days), tail or span).mean().item()

    optimiser = torch.optim.Adam(network.parameters(), options.learning_rate)
    # The output's level is a product of the layers' gains. Full steps throw it off at first, and keep it from settling.
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / (WARM_UP * steps), 1 - step / steps)
    )
    curve = [(0, validation_loss())]
    best = copy.deepcopy(network.state_dict())
    for step in range(1, steps + 1):
        rows = torch.multinomial(odds, BATCH, replacement=True, generator=generator)
        ends = torch.randint(1, end + span, (BATCH,), generator=generator).clamp(span, end)
        optimiser.zero_grad()
        (loss_on(rows, ends, span) / odds[rows]).mean().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)  # One spike can kill every ReLU.
        optimiser.step()
        schedule.step()
        advance()
        if step % math.ceil(steps / CHECKS) == 0 or step == steps:
            loss = validation_loss()
            if not math.isfinite(loss) or (step == steps and loss > DIVERGED * max(curve[0][1], 1)):
                raise ModelError(
                    f"Training diverged: the validation loss went from {curve[0][1]:.3g} to {loss:.3g} in {step} steps."
                    f" Set `learning_rate` in [model] below {options.learning_rate:g}."
                )
            if loss < min(earlier for _, earlier in curve):
                best = copy.deepcopy(network.state_dict())
            curve.append((step, loss))
    network.load_state_dict(best)
    return curve
