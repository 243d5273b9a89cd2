"""Training T_Y: learn from the earlier days, choose on the latest, then learn from those too."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import torch
from torch import nn

from deepglo_core.forecaster import Progress
from deepglo_core.parts.losses import require_finite
from deepglo_core.retail.calibration import Calibration, calibrate
from deepglo_core.retail.examples import Examples, Sampler
from deepglo_core.retail.knobs import K
from deepglo_core.retail.network import HybridNetwork, Outputs, Sizes
from deepglo_core.retail.objective import hybrid_loss
from deepglo_core.settings import ModelSettings

WIDTH, LEARNING_RATE = 64, 3e-3
CHECKS, PATIENCE, TAIL_ORIGINS = 10, 3, 28


def step_budget(series: int, history: int) -> int:
    return int(K('budget', 1) * min(3000, max(600, series * history / 800)))


def tail_days(history: int, horizon: int) -> int:
    return min(max(horizon, 28), history // 6)


@dataclass
class Learner:
    """A network in training, and the running average of its weights, which is what forecasts."""

    network: HybridNetwork
    learning_rate: float
    budget: int
    progress: Progress
    done: int = 0
    losses: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.averaged = copy.deepcopy(self.network).eval().requires_grad_(False)
        self.optimizer = torch.optim.AdamW(self.network.parameters(), betas=(0.9, 0.98), weight_decay=K('wd', 0.1), fused=True)

    def learn(self, batch: Examples, pace: float) -> None:
        self.done += 1
        self.optimizer.param_groups[0]["lr"] = self.learning_rate * pace * min(1, self.done / 50)
        outputs = self.network(batch.inputs)
        loss = hybrid_loss(Outputs(outputs.mean * batch.shock, outputs.quantiles * batch.shock[..., None]), batch)
        require_finite(loss, "the hybrid")
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), K('clip', 1.0), foreach=True)
        self.optimizer.step()
        with torch.no_grad():
            share = 1 / (1 + self.done * K('ema', 0.12))
            torch._foreach_lerp_(list(self.averaged.parameters()), list(self.network.parameters()), share)
        self.losses.append(loss.item())
        self.progress("hybrid", min(self.done, self.budget), self.budget)


@torch.no_grad()
def forecast_examples(network: HybridNetwork, examples: Examples) -> Outputs:
    rows = torch.arange(len(examples), device=examples.actual.device)
    parts = [network(examples.inputs[chunk]) for chunk in rows.split(1024)]
    return Outputs(torch.cat([part.mean for part in parts]), torch.cat([part.quantiles for part in parts]))


def train_hybrid(sampler: Sampler, settings: ModelSettings, progress: Progress) -> tuple[HybridNetwork, Calibration, dict[str, list[tuple[int, float]]]]:
    features = sampler.features
    history, horizon = features.series.history, features.horizon
    held_from = history - tail_days(history, horizon)
    tail = sampler.draw(sampler.spread(max(1, held_from - horizon // 2), history - min(horizon, history - held_from) // 2, TAIL_ORIGINS), range(held_from, history))
    inputs = tail.inputs
    sizes = Sizes(
        width=settings.width or K('width', WIDTH),
        past=inputs.past.shape[-1],
        static=inputs.static.shape[-1],
        levels=inputs.levels.shape[-1],
        guesses=inputs.guesses.shape[-1],
        future=inputs.future.shape[-1],
        attribute_values=sum(map(len, features.profile.attributes.values())),
        label_values=3 * sum(map(len, features.schema.labels.values())),
    )
    budget = settings.steps or step_budget(len(features.series), history)
    learner = Learner(HybridNetwork(sizes).to(tail.actual.device), settings.learning_rate or K('lr', LEARNING_RATE), budget, progress)
    first = math.ceil(budget * K('first', 0.7))
    interval = math.ceil(first / CHECKS)
    validation, best = [], None
    for batch in sampler.batches(first, held_from):
        learner.learn(batch, 1.0)
        if learner.done % interval == 0 or learner.done == first:
            outputs = forecast_examples(learner.averaged, tail)
            validation.append((learner.done, float(hybrid_loss(outputs, tail))))
            if best is None or validation[-1][1] < best[0] * (1 + K('tol', 1)):
                best = (min(v for _, v in validation), len(validation), outputs, copy.deepcopy(learner.averaged.state_dict()), learner.done)
            elif len(validation) - best[1] >= PATIENCE:
                break
    calibration = calibrate(best[2], tail)
    if best[4] < learner.done:
        learner.network.load_state_dict(best[3])
        learner.averaged.load_state_dict(best[3])
        learner.done = best[4]
    rest = math.ceil(best[4] * (budget - first) / first)
    for i, batch in enumerate(sampler.batches(rest, history, K('rshare', 0.25), held_from - horizon // 2)):
        learner.learn(batch, 1 - K('decay', .8) * i / rest)
    progress("hybrid", budget, budget)
    losses = torch.tensor(learner.losses).split(interval)
    curves = {"training": [(i * interval + len(part), float(part.mean())) for i, part in enumerate(losses)], "validation": validation}
    return learner.averaged.cpu(), calibration.cpu(), curves
