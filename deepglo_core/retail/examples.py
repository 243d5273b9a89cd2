"""Training examples: a series, an origin, and what it went on to sell."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from deepglo_core.retail.factors import Factors
from deepglo_core.retail.features import Features, Inputs
from deepglo_core.retail.shocks import shared_shock, swap_shocks
from deepglo_core.retail.window import long_days

BATCH, STEPS_SCORED = 256, 14
ORIGINS_POOLED, PASSES = 96, 2
"""Inputs cost as much as a training step, so each pool of origins is shuffled and used twice."""
SHORTENED, NEW = 0.6, 0.08
"""The shares of examples whose history is cut short at random, or to a few days at most. Otherwise its length would
tell the network the date, and it would never meet a new item."""
SIZE_POWER = 0.7
"""An error counts in units, but less than in proportion, so that the largest series do not drown the rest."""
LARGEST = 100
"""No series counts for more than one this many times the typical size."""


@dataclass(frozen=True)
class Examples:
    inputs: Inputs
    actual: Tensor
    """(examples, steps), as multiples of the scale."""
    out: Tensor
    """(examples, steps): the share of the day without stock."""
    weight: Tensor
    """(examples, steps): 0 for a day that cannot be learnt from."""
    shock: Tensor
    """(examples, steps): the log of the factor by which the whole panel departed from the global forecast."""

    def __len__(self) -> int:
        return len(self.actual)

    def __getitem__(self, rows: Tensor) -> Examples:
        return Examples(self.inputs[rows], self.actual[rows], self.out[rows], self.weight[rows], self.shock[rows])


@dataclass(frozen=True)
class Sampler:
    features: Features
    factors: Factors | None

    def held_out(self, first_day: int, origins: int) -> Examples:
        """Examples whose weight lies on the days from `first_day` on, at every step of the horizon."""
        history, horizon = self.features.series.history, self.features.horizon
        last = history - min(horizon, history - first_day) // 2
        return self._draw(_spread(first_day - horizon // 2, last, origins), range(first_day, history), shorten=False)

    def batches(self, count: int, end: int, favour_from: int | None = None) -> Iterator[Examples]:
        """`count` batches with targets before `end`. A quarter lie from `favour_from` on, if that is given."""
        while count > 0:
            pooled = min(ORIGINS_POOLED, -(-count // PASSES))
            origins = _spread(min(28, end // 4), end, pooled if favour_from is None else pooled - pooled // 4)
            if favour_from is not None:
                origins += _spread(favour_from - self.features.horizon // 2, end, pooled // 4)
            pool = self._draw(sorted(origins), range(end), shorten=True)
            for _ in range(PASSES):
                swapped = replace(pool, shock=swap_shocks(pool.shock))
                for rows in torch.randperm(len(pool)).split(BATCH)[: max(0, count)]:
                    yield swapped[rows.to(pool.actual.device)]
                count -= pooled

    def whole_horizon(self, origin: int, rows: Tensor) -> Examples:
        steps = torch.arange(self.features.horizon, device=rows.device)
        return self._examples(origin, rows, steps, origin + steps < self.features.series.history, None)

    def _draw(self, origins: list[int], targets: range, shorten: bool) -> Examples:
        parts = [self._at(origin, targets, shorten) for origin in origins]
        columns = (torch.cat([getattr(p, name) for p in parts]) for name in ("actual", "out", "weight", "shock"))
        return Examples(Inputs.joined([part.inputs for part in parts]), *columns)

    def _at(self, origin: int, targets: range, shorten: bool) -> Examples:
        series, typical = self.features.series, self.features.profile.typical
        device = series.sales.device
        ahead = origin + torch.arange(self.features.horizon)
        wanted = (ahead >= targets.start) & (ahead < targets.stop)
        steps = (torch.rand(len(ahead)) - 1.0 * wanted).argsort()[:STEPS_SCORED].sort().values
        wanted, steps = wanted[steps].to(device), steps.to(device)
        dates = (origin + steps).clamp(max=series.history - 1)

        size = (series.levelled.level[:, origin - 1] / typical + 0.05).clamp(max=LARGEST)
        chance = size.sqrt() * (series.seen[:, dates[::4]].amax(1) + 0.01)
        cumulative = chance.double().cumsum(0)
        shares = (torch.arange(BATCH) + torch.rand(1, dtype=torch.float64)).to(device) / BATCH
        rows = torch.searchsorted(cumulative, shares * cumulative[-1]).clamp(max=len(series) - 1)

        visible = self._visible_days(origin).to(device) if shorten else None
        # Dividing by the chance keeps it from telling the network about sales that a shortened history hides.
        return self._examples(origin, rows, steps, wanted * (chance.mean() / chance[rows])[:, None], visible)

    def _examples(self, origin: int, rows: Tensor, steps: Tensor, share: Tensor, visible: Tensor | None) -> Examples:
        series, typical = self.features.series, self.features.profile.typical
        view = self.factors.training_view(origin).to(rows.device) if self.factors else None
        inputs = self.features.at(origin, rows, steps, view, visible)
        cells = rows[:, None], (origin + steps).clamp(max=series.history - 1)
        actual = series.sold[cells] / inputs.scale[:, None]
        worth = (inputs.scale * (1 + inputs.unit) / typical).clamp(max=LARGEST) ** SIZE_POWER / (1 + inputs.unit)
        weight = series.seen[cells] * share * worth[:, None]
        shock = shared_shock(inputs, series.sales[cells] / inputs.scale[:, None], weight > 0).expand(len(rows), -1)
        return Examples(inputs, actual, series.out[cells], weight, shock)

    def _visible_days(self, origin: int) -> Tensor:
        choice, share = torch.rand(2, BATCH)
        visible = (share * min(origin, long_days(self.features.schema))).where(choice < SHORTENED, torch.inf)
        return torch.where(choice < NEW, (20 * share - 8).where((share < 0.2) | (share > 0.4), 0), visible)


def _spread(first: int, end: int, count: int) -> list[int]:
    """Origins before `end` that cover the range evenly. An origin needs one day before it."""
    shares = (torch.arange(count) + torch.rand(count)) / max(1, count)
    return [max(1, min(end - 1, int(max(1, first) + share * (end - max(1, first))))) for share in shares.tolist()]
