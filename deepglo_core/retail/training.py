"""Training T_Y: learn from the earlier days, calibrate on the latest, then learn from those too."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from statistics import fmean

import torch
from torch import Tensor, nn

from deepglo_core.forecaster import Progress
from deepglo_core.parts.networks import pinball, require_finite
from deepglo_core.retail.examples import Examples, Sampler, capped, demand, hybrid_loss
from deepglo_core.retail.network import LEVELS, Calibration, Ensemble, HybridNetwork, Outputs, Sizes, kinds
from deepglo_core.settings import RetailConfig


class Learner:
    """Muon for the hidden layers and AdamW for the rest. What forecasts is a running average of the weights."""

    def __init__(self, network: HybridNetwork) -> None:
        self.network, self.steps = network, 0
        self.averaged = copy.deepcopy(network).eval().requires_grad_(False)
        self.momenta = {weight: torch.zeros_like(weight) for weight in network.hidden_weights()}
        others = [parameter for parameter in network.parameters() if parameter not in self.momenta]
        self.adam = torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=network.config.weight_decay, fused=True)

    def step(self, loss: Tensor, rate: float) -> None:
        config = self.network.config
        require_finite(loss, "the hybrid")
        self.network.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 1.0, foreach=True)
        self.adam.param_groups[0]["lr"] = rate
        self.adam.step()
        self.steps += 1
        with torch.no_grad():
            for weight, momentum in self.momenta.items():
                assert weight.grad is not None
                direction = _orthogonal(
                    weight.grad.lerp(momentum.lerp_(weight.grad, 1 - config.momentum), config.momentum)
                )
                weight.mul_(1 - rate * config.weight_decay).sub_(direction, alpha=0.3 * rate * max(weight.shape) ** 0.5)
            self.averaged.seen_range = self.network.seen_range
            for average, weight in zip(self.averaged.parameters(), self.network.parameters(), strict=True):
                average.lerp_(weight, 1 / (1 + self.steps * config.averaged_share))


def _orthogonal(matrix: Tensor) -> Tensor:
    """Muon's Newton-Schulz steps. torch.optim.Muon takes them in bfloat16, which most CPUs only emulate."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix


ENOUGH_CELLS = 1000


@torch.no_grad()
def calibrate(free: Outputs, tied: Outputs, tail: Examples, cells: int, config: RetailConfig) -> Calibration:
    """The tail is a few weeks, which share their luck: it may be Christmas. So each correction goes only part of the
    way from what is sensible beforehand to what the tail prefers. `cells` counts the tail's series and days."""
    inputs, device = tail.inputs, tail.actual.device
    calibration, has_global = Calibration(config).to(device), bool(inputs.shared.isfinite().any())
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


@torch.no_grad()
def remove_standing_bias(ensemble: Ensemble, past: Examples, config: RetailConfig) -> None:
    """Training favours small series, cuts histories short and plants declines, so its mean is not the panel's.

    That shows on the training days themselves. Many dates share it, so unlike the tail's luck it is removed in full.
    """
    rows = torch.arange(len(past), device=past.actual.device).split(1024)
    sold, expected = torch.zeros(2, len(ensemble.calibration.bias), device=past.actual.device)
    for examples in (past[block] for block in rows):
        outputs, shares = ensemble(examples.inputs), kinds(examples.inputs)
        size = examples.inputs.scale * (1 + examples.inputs.unit)
        weight = examples.weight * size.clamp(max=config.largest_size * past.inputs.scale.median())[:, None] ** (
            1 - config.size_power
        )
        sold += shares.T @ (capped(demand(outputs, examples), examples) * weight).sum(1)
        expected += shares.T @ (outputs.mean / (shares @ ensemble.calibration.bias)[:, None] * weight).sum(1)
    pad = 0.05 * expected.sum() + 1e-30
    ensemble.calibration.bias += (1 - config.bias_reach) * ((sold - expected) / (expected + pad)).clamp(-0.1, 0.1)


Curve = list[tuple[int, float]]

FEW_STEPS = 4
"""In warm-ups: a budget too short for the network to find the width of its bands."""
CHECKS, PATIENCE, TOLERANCE, TAIL_ORIGINS, BIAS_ORIGINS = 8, 3, 0.01, 28, 64


FEWEST_STEPS = 400
"""For any but a tiny panel."""


def step_budget(series: int, history: int) -> int:
    """A few thousand cells would be learnt by heart in the steps that a larger panel needs."""
    cells = series * history
    return min(2000, max(FEWEST_STEPS, cells // 1800), max(30, int(1.5 * cells**0.5)))


def tail_days(history: int, horizon: int) -> int:
    return min(max(horizon, 28), history // 6)


def train_hybrid(sampler: Sampler, progress: Progress) -> tuple[Ensemble, dict[str, Curve]]:
    context, config = sampler.context, sampler.config
    history = context.series.history
    tail_start = history - tail_days(history, context.horizon)
    tail = sampler.held_out(tail_start, min(TAIL_ORIGINS, config.steps or TAIL_ORIGINS))
    first = torch.zeros(1, dtype=torch.long, device=tail.actual.device)
    sizes = Sizes.of(sampler.window(tail_start, first, first))
    free, tied = (Learner(HybridNetwork(sizes, config).to(tail.actual.device)) for _ in range(2))
    budget = config.steps or step_budget(len(context.series), history)
    if budget < FEW_STEPS * config.warm_up_steps:
        _start_at_best_spread([free, tied], sampler.held_out(history // 3, TAIL_ORIGINS // 2, tail_start))
    losses: list[float] = []

    swap = min(1.0, config.few_dates / history)

    def learn(batch: Examples, pace: float) -> None:
        rate = config.learning_rate * pace * min(1, (len(losses) + 1) / config.warm_up_steps)
        loss = hybrid_loss(free.network(batch.inputs), batch, config.mean_weight)
        free.step(loss, rate)
        tied.step(
            hybrid_loss(tied.network(batch.inputs).times((swap * batch.shock).exp()), batch, config.mean_weight), rate
        )
        losses.append(loss.item())
        progress("hybrid", len(losses), budget)

    steps = math.ceil(budget * config.before_tail)
    interval = max(config.warm_up_steps // 2, math.ceil(steps / CHECKS))
    validation: Curve = []
    for batch in sampler.batches(steps, tail_start):
        learn(batch, 1.0)
        if len(losses) % interval == 0 or len(losses) == steps:
            outputs = _forecast(free.averaged, tail), _forecast(tied.averaged, tail)
            validation.append(
                (len(losses), float(hybrid_loss(outputs[0].towards(outputs[1], 0.5), tail, config.mean_weight)))
            )
            if _overfitting([loss for _, loss in validation]):
                break
    ensemble = Ensemble(
        free.averaged, tied.averaged, calibrate(*outputs, tail, len(context.series) * (history - tail_start), config)
    )

    steps = len(losses) * (budget - steps) // steps
    for step, batch in enumerate(sampler.batches(steps, history, favour_from=tail_start)):
        learn(batch, 1 - 0.8 * step / steps)
    remove_standing_bias(ensemble, sampler.held_out(history // 2, min(BIAS_ORIGINS, budget // 8 + 1)), config)
    progress("hybrid", budget, budget)
    ends = sorted({*range(interval, len(losses), interval), len(losses)})
    training = [(end, fmean(losses[max(0, end - interval) : end])) for end in ends]
    return ensemble, {"training": training, "validation": validation}


@torch.no_grad()
def _start_at_best_spread(learners: Sequence[Learner], examples: Examples) -> None:
    """A series' noise leaves out what the basis explained after the event, which on a small panel is most of it."""
    network = learners[0].network

    def loss(log_factor: float) -> float:
        network.start_spread_at(log_factor)
        return float(hybrid_loss(network(examples.inputs), examples, 0.0))

    best = min(torch.linspace(-0.5, 1.5, 9).tolist(), key=loss)
    for learner in learners:
        learner.network.start_spread_at(best)
        learner.averaged.start_spread_at(best)


def _overfitting(losses: Sequence[float]) -> bool:
    """Never in the first half: one odd month in the tail must not leave the network untrained."""
    return len(losses) >= CHECKS // 2 and min(losses[-PATIENCE:]) > (1 + TOLERANCE) * min(losses)


@torch.no_grad()
def _forecast(network: HybridNetwork, examples: Examples) -> Outputs:
    rows = torch.arange(len(examples), device=examples.actual.device)
    parts = [network(examples.inputs[block]) for block in rows.split(1024)]
    return Outputs(torch.cat([part.mean for part in parts]), torch.cat([part.quantiles for part in parts]))
