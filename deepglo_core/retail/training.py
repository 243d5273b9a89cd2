"""Training T_Y: learn from the earlier days, choose on the latest, then learn from those too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean

import torch

from deepglo_core.forecaster import Progress
from deepglo_core.retail.calibration import calibrate
from deepglo_core.retail.ensemble import Ensemble
from deepglo_core.retail.examples import Examples, Sampler
from deepglo_core.retail.network import HybridNetwork, Outputs, Sizes
from deepglo_core.retail.objective import hybrid_loss
from deepglo_core.retail.optimiser import Learner

Curve = list[tuple[int, float]]

FEW_STEPS = 4
"""In warm-ups: a budget too short for the network to find the width of its bands."""
CHECKS, PATIENCE, TOLERANCE, TAIL_ORIGINS = 8, 3, 0.01, 28


def step_budget(series: int, history: int) -> int:
    """A few thousand cells would be learnt by heart in the steps that a larger panel needs."""
    cells = series * history
    return min(2000, max(400, cells // 1800), max(30, int(1.5 * cells**0.5)))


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
