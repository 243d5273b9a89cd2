"""Training examples: a series, an origin, and what it went on to sell."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from deepglo_core.retail.factors import Factors
from deepglo_core.retail.features import Features, Inputs
from deepglo_core.retail.knobs import K

BATCH, STEPS_SCORED, ORIGINS_POOLED = 256, 14, 96


@dataclass(frozen=True)
class Examples:
    inputs: Inputs
    actual: Tensor
    """(examples, steps), as multiples of the scale."""
    censored: Tensor
    weight: Tensor
    """(examples, steps): 0 for a day that cannot be learnt from."""
    shock: Tensor

    def __len__(self) -> int:
        return len(self.actual)

    def __getitem__(self, rows: Tensor) -> Examples:
        return Examples(self.inputs[rows], self.actual[rows], self.censored[rows], self.weight[rows], self.shock[rows])


@dataclass(frozen=True)
class Sampler:
    features: Features
    factors: Factors | None
    random: torch.Generator

    def draw(self, origins: Tensor, targets: range, count: int = BATCH) -> Examples:
        """`count` examples at each origin. Only the dates in `targets` carry weight."""
        parts = [self._at(origin, targets, count) for origin in origins.tolist()]
        columns = ("actual", "censored", "weight", "shock")
        return Examples(Inputs.joined([p.inputs for p in parts]), *(torch.cat([getattr(p, c) for p in parts]) for c in columns))

    def batches(self, count: int, end: int, recent_share: float = 0.0, recent_from: int = 0) -> Iterator[Examples]:
        """`count` batches that mix many origins, with targets before `end`."""
        first = max(1, min(28, end // 4))
        while count > 0:
            pooled = min(ORIGINS_POOLED, -(-count // K('reuse', 2)))
            recent = int(pooled * recent_share)
            origins = torch.cat([self.spread(first, end, pooled - recent, K('rec', 1.)), self.spread(max(first, recent_from), end, recent)])
            pool = self.draw(origins, range(end), K('batch', BATCH))
            base = pool
            late = base.shock[:: K('batch', BATCH)][origins >= origins.float().quantile(K('late', .4))]
            middle = late.nanmedian()
            limit = K('mad', 4) * (late - middle).abs().nanmedian()
            late = (late - middle).clamp(-limit, limit)
            for _ in range(K('reuse', 2)):
                picks = torch.randint(len(late), (4, len(base)), generator=self.random)
                other = late[picks[0]]
                for p in picks[1:]: other = other.where(other.isfinite(), late[p])
                swap = torch.rand(len(base), 1, generator=self.random) < (K('swap', 0) if self.factors else 0)
                sign = torch.randint(2, (len(base), 1), generator=self.random) * 2 - 1
                pool = replace(base, shock=((base.shock - middle - sign * other.nan_to_num()).nan_to_num() * swap).exp())
                for rows in torch.randperm(len(pool), generator=self.random).split(K('batch', BATCH))[: max(0, count)]:
                    yield pool[rows.to(pool.actual.device)]
                count -= pooled

    def spread(self, first: int, end: int, count: int, lean: float = 1.0) -> Tensor:
        """Origins that cover the range evenly."""
        shares = ((torch.arange(count) + torch.rand(count, generator=self.random)) / max(1, count)) ** (1 / lean)
        return (first + shares * (end - first)).long().clamp(max=max(first, end - 1))

    def _at(self, origin: int, targets: range, count: int) -> Examples:
        series, profile, horizon = self.features.series, self.features.profile, self.features.horizon
        device = series.sales.device
        steps = torch.arange(horizon)
        wanted = (origin + steps >= targets.start) & (origin + steps < targets.stop)
        steps = (torch.rand(horizon, generator=self.random) - 1.0 * wanted).argsort()[: K('nsteps', STEPS_SCORED)].sort().values
        wanted, steps = wanted[steps].to(device), steps.to(device)
        dates = (origin + steps).clamp(max=series.history - 1)

        size = (series.levelled.level[:, origin - 1] / profile.typical + 0.05).clamp(max=1e4)
        chance = size.sqrt() * (series.seen[:, dates[::4]].amax(1) + 0.01)
        cumulative = chance.double().cumsum(0)
        shares = (torch.arange(count) + torch.rand(1, generator=self.random, dtype=torch.float64)) / count
        rows = torch.searchsorted(cumulative, shares.to(device) * cumulative[-1]).clamp(max=len(series) - 1)

        visible = None
        if targets.start == 0 and K('cut', .7):
            u = torch.rand(2, count, generator=self.random)
            visible = (min(origin, 364) * u[0] ** K('cutp', 1.)).where(u[1] < K('cut', .7), 1e9)
        view = self.factors.training_view(origin).to(device) if self.factors else None
        inputs = self.features.at(origin, rows, steps, view, visible)
        cells = rows[:, None], dates
        # An error counts in units, a little less than in proportion so that the largest series do not drown the rest.
        relative = (inputs.scale / profile.typical * (1 + inputs.unit)).clamp(max=1e4)
        worth = relative ** K('pow', 0.7) / (1 + inputs.unit) / chance[rows] * chance.mean()
        weight = series.seen[cells] * wanted * worth[:, None].float()
        actual = series.sold[cells] / inputs.scale[:, None]
        counted = (weight > 0) / (inputs.noise[:, None] ** 2 + 0.02)
        shared = inputs.shared.nan_to_num(1.)
        expected = (shared * counted).sum(0) + 1e-6
        miss = (actual.minimum(8 * (shared + inputs.unit[:, None])) - shared) * counted
        shock, doubt = miss.sum(0) / expected, miss.square().sum(0) / expected**2
        shock = (shock * shock**2 / (shock**2 + doubt + 1e-9)).clamp(-0.8, 3).log1p()
        shock = shock.where((weight > 0).sum(0) > count // 8, torch.nan)
        return Examples(inputs, actual, series.censored[cells], weight, shock.expand(count, -1))
