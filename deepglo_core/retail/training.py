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
from deepglo_core.settings import ModelSettings

Curve = list[tuple[int, float]]

WIDTH, LEARNING_RATE, WARM_UP_STEPS = 64, 3e-3, 50
BEFORE_TAIL = 0.7
"""The share of the steps taken before the validation tail joins the training days."""
FEW_DATES = 500
"""With more dates than this, one date's shock is harder to memorise, and less of it is swapped."""
CHECKS, PATIENCE, TOLERANCE, TAIL_ORIGINS = 8, 3, 0.01, 28


def step_budget(series: int, history: int) -> int:
    return min(2000, max(400, series * history // 1800))


def tail_days(history: int, horizon: int) -> int:
    return min(max(horizon, 28), history // 6)


def train_hybrid(sampler: Sampler, settings: ModelSettings, progress: Progress) -> tuple[Ensemble, dict[str, Curve]]:
    features = sampler.features
    history = features.series.history
    tail_start = history - tail_days(history, features.horizon)
    tail = sampler.held_out(tail_start, min(TAIL_ORIGINS, settings.steps or TAIL_ORIGINS))
    sizes = Sizes.of(tail.inputs, features, settings.width or WIDTH)
    free, tied = (Learner(HybridNetwork(sizes).to(tail.actual.device)) for _ in range(2))
    budget = settings.steps or step_budget(len(features.series), history)
    losses: list[float] = []

    swap = min(1.0, FEW_DATES / history)

    def learn(batch: Examples, pace: float) -> None:
        rate = (settings.learning_rate or LEARNING_RATE) * pace * min(1, (len(losses) + 1) / WARM_UP_STEPS)
        loss = hybrid_loss(free.network(batch.inputs), batch)
        free.step(loss, rate)
        tied.step(hybrid_loss(tied.network(batch.inputs).times((swap * batch.shock).exp()), batch), rate)
        losses.append(loss.item())
        progress("hybrid", len(losses), budget)

    steps = math.ceil(budget * BEFORE_TAIL)
    interval = max(WARM_UP_STEPS // 2, math.ceil(steps / CHECKS))
    validation: Curve = []
    for batch in sampler.batches(steps, tail_start):
        learn(batch, 1.0)
        if len(losses) % interval == 0 or len(losses) == steps:
            outputs = _forecast(free.averaged, tail), _forecast(tied.averaged, tail)
            validation.append((len(losses), float(hybrid_loss(outputs[0].towards(outputs[1], 0.5), tail))))
            if _overfitting([loss for _, loss in validation]):
                break
    ensemble = Ensemble(free.averaged, tied.averaged, calibrate(*outputs, tail))

    steps = len(losses) * (budget - steps) // steps
    for step, batch in enumerate(sampler.batches(steps, history, favour_from=tail_start)):
        learn(batch, 1 - 0.8 * step / steps)
    progress("hybrid", budget, budget)
    ends = sorted({*range(interval, len(losses), interval), len(losses)})
    training = [(end, fmean(losses[max(0, end - interval) : end])) for end in ends]
    return ensemble, {"training": training, "validation": validation}


def _overfitting(losses: Sequence[float]) -> bool:
    """Never in the first half: one odd month in the tail must not leave the network untrained."""
    return len(losses) >= CHECKS // 2 and min(losses[-PATIENCE:]) > (1 + TOLERANCE) * min(losses)


@torch.no_grad()
def _forecast(network: HybridNetwork, examples: Examples) -> Outputs:
    rows = torch.arange(len(examples), device=examples.actual.device)
    parts = [network(examples.inputs[block]) for block in rows.split(1024)]
    return Outputs(torch.cat([part.mean for part in parts]), torch.cat([part.quantiles for part in parts]))
