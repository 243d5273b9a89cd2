"""The hybrid's inputs for some series at one origin. Training and forecasting both come through here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from deepglo_core.parts.calendar import DAY, calendar_features, season_length
from deepglo_core.parts.schema import Schema
from deepglo_core.parts.windows import last_steps, weighted_mean
from deepglo_core.retail.knobs import K
from deepglo_core.retail.loadings import LOADING_DAYS, BasisView, Shape, follow_basis, follow_plan, recency
from deepglo_core.retail.profile import Profile
from deepglo_core.retail.series import PLAN_MARGIN, Levelled, Series
from deepglo_core.retail.siblings import Siblings

LOOKBACK = 112
SPANS = (1, 3, 7, 14, 28, 56, 112, 364)
SCALE_DECAY_DAYS = 40


def long_days(schema: Schema) -> int:
    """The longest stretch of history that an input covers: whole seasons, and at least a year of days."""
    season = season_length(schema.step)
    return season * max(8, -(-LOADING_DAYS // season))


@dataclass(frozen=True)
class Inputs:
    """Sales appear as multiples of `scale`, so that series of any size look alike."""

    past: Tensor
    """(series, LOOKBACK, channels)"""
    static: Tensor
    """(series, features)"""
    attributes: Tensor
    levels: Tensor
    """(series, guesses): logs of simple forecasts of the level, which the network weighs."""
    guesses: Tensor
    """(series, steps, guesses): the same, for those that differ from day to day."""
    future: Tensor
    """(series, steps, features)"""
    labels: Tensor
    """(series, steps, codes)"""
    scale: Tensor
    """(series,), in units."""
    unit: Tensor
    """(series,): one unit as a multiple of `scale`, or 0 if the series is not sold in whole units."""
    noise: Tensor
    """(series,): the spread of recent days round what was expected of them."""
    shared: Tensor
    """(series, steps): the global forecast, or NaN."""
    observed: Tensor
    """(series,): days of history."""

    def __getitem__(self, rows: Tensor) -> Inputs:
        return Inputs(*(getattr(self, field.name).index_select(0, rows) for field in fields(self)))

    @staticmethod
    def joined(parts: Sequence[Inputs]) -> Inputs:
        return Inputs(*(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(Inputs)))


@dataclass(frozen=True)
class Features:
    series: Series
    siblings: Siblings
    attributes: Tensor
    schema: Schema
    profile: Profile
    horizon: int

    @cached_property
    def calendar(self) -> Tensor:
        return calendar_features(self.series.dates, self.schema.step, self.schema.history).to(self.series.sales.device)

    def at(self, origin: int, rows: Tensor, steps: Tensor, view: BasisView | None, visible: Tensor | None = None) -> Inputs:
        """For `rows`, from the dates before `origin`, to forecast the dates `origin + steps`."""
        window = Window(self, origin, rows, visible)
        shape = window.shape(view)
        plan_future, plan_past = window.plan_effect(shape, steps)
        expected = (shape.fit + plan_past).clamp(min=0.05)
        shared = (shape.forecast[:, steps] if view else 1) + plan_future
        shared = shared.clamp(min=0.05) * window.level_now
        levels = window.levels(expected)
        guesses = [*window.seasonal_guesses(steps), plan_future.clamp(-0.8, 5).log1p(), (shared + 0.05).log().clamp(max=3)]
        if view:
            guesses.append(shape.forecast[:, steps].log())
        noise = window.noise(expected)
        static = [*window.descriptions(), noise.log(), *([shape.loadings.clamp(-3, 3) * K('load', .3)] if view else [])]
        return Inputs(
            past=window.channels(expected),
            static=torch.cat(static, 1),
            attributes=self.attributes[rows],
            levels=levels,
            guesses=torch.stack(guesses, -1),
            future=self._future(window, steps),
            labels=self._labels(window, steps),
            scale=window.scale[:, 0],
            unit=window.unit[:, 0],
            noise=noise[:, 0],
            shared=shared if view else torch.full_like(shared, torch.nan),
            observed=window.observed[:, 0],
        )

    def _future(self, window: Window, steps: Tensor) -> Tensor:
        known, trading = window.plan, window.trading
        day = steps + PLAN_MARGIN
        planned = known[..., day]
        spread = torch.tensor([s.spread for s in self.schema.numbers.values()] + [1.0] * len(self.schema.labels))
        columns = [
            planned / spread.to(planned.device)[:, None],
            planned - window.usual_plan,
            planned - window.usual_known(4),
            known[..., day - 1] - planned,
            known[..., day + 1] - planned,
        ]
        closures = torch.stack([1 - trading[:, day + shift] for shift in (-3, -2, -1, 1, 2)], 1)
        dates = torch.cat([self.calendar[window.origin + steps].T, torch.stack([steps / self.horizon, 1 / (1 + steps)])])
        return torch.cat([torch.cat(columns, 1).clamp(-4, 4) * K('kns', .7), closures, dates.expand(len(planned), -1, -1)], 1).mT

    def _labels(self, window: Window, steps: Tensor) -> Tensor:
        """Places in one list of every label: on the day, the day before and the day after. 0 is none."""
        codes = window.around_horizon(self.series.labels).long()
        counts = torch.tensor([0, *map(len, self.schema.labels.values())], device=codes.device).cumsum(0)
        columns = []
        for i, shift in enumerate((0, -1, 1)):
            shifted = codes[..., steps + PLAN_MARGIN + shift]
            columns.append((shifted + counts[:-1, None] + i * counts[-1]).where(shifted > 0, 0))
        return torch.cat(columns, 1).mT


class Window:
    """Some series' history before one origin. Tensors are (series, days), newest last, or (series, 1)."""

    def __init__(self, features: Features, origin: int, rows: Tensor, visible: Tensor | None) -> None:
        self.features, self.origin, self.rows = features, origin, rows
        series, profile = features.series, features.profile
        self.length = min(origin, long_days(features.schema))
        sales, recorded = self.before(series.sales), self.before(series.seen)
        self.age = torch.arange(self.length - 1, -1, -1, device=sales.device)
        if visible is not None:
            recorded *= self.age < visible[:, None]
            sales *= recorded
        self.observed = recorded.sum(1, keepdim=True)
        # Zeros before the first sale say that the item was not yet on the shelf.
        self.seen = recorded * (sales.cumsum(1) > 0)
        self.recent = self.seen * torch.exp(-self.age / SCALE_DECAY_DAYS).clamp(min=1e-6)
        self.selling = sales.sign()

        first = features.siblings.signals.shape[-1] - (series.history - origin)
        signals = features.siblings.signals[:, :, max(0, first - LOOKBACK) : first]
        groups = features.siblings.groups[rows]
        self.sibling_ratio = last_steps(signals[:, 0][groups], LOOKBACK)
        self.sibling_level = _newest_finite(signals[:, 1, -14:][groups])
        borrowed = _newest_finite(self.sibling_level.flip(1)).exp().nan_to_num(profile.typical)[:, None]

        whole = profile.unit * (self.before(series.sold).frac().sum(1, keepdim=True) == 0)
        usual = weighted_mean(sales, self.seen)
        floor = 0.02 * torch.where(whole > 0, whole, usual.where(usual > 0, profile.typical))
        self.scale = weighted_mean(sales, self.recent).where(self.observed > 0, borrowed) + floor
        self.unit = whole / self.scale
        self.sales = sales / self.scale
        self.doubt = 0.05 + K('doubt', 1) * self.unit
        """How many days at the usual level a short average is padded with. A slow seller's few sales prove little."""
        levelled = Levelled.of(self.sales, self.seen, self.before(series.censored), series.level_days)
        self.level = levelled.level[:, -LOADING_DAYS:]
        self.level_now = self.level[:, -1:].where(self.level[:, -1:] > 0, weighted_mean(self.sales, self.recent))
        self.weights = recency(levelled.established[:, -LOADING_DAYS:])
        self.ratio = levelled.ratio[:, -LOADING_DAYS:]
        self.known = self.before(series.known, LOADING_DAYS)
        self.plan = self.around_horizon(series.known)
        self.usual_plan = self.usual_known(SCALE_DECAY_DAYS)
        self.trading = self.around_horizon(series.can_sell).float()

    def before(self, values: Tensor, days: int | None = None) -> Tensor:
        return values[..., self.origin - min(self.length, days or self.length) : self.origin].index_select(0, self.rows)

    def around_horizon(self, values: Tensor) -> Tensor:
        """The horizon, and PLAN_MARGIN dates on either side."""
        first = self.origin - PLAN_MARGIN
        days = values[..., max(0, first) : self.origin + self.features.horizon + PLAN_MARGIN]
        return functional.pad(days.index_select(0, self.rows), (max(0, -first), 0))

    def usual_known(self, decay_days: float) -> Tensor:
        """(series, known columns, 1). With no history, the plan's own first day."""
        days = self.known.shape[-1]
        weights = self.seen[:, -days:] * (-self.age[-days:] / decay_days).clamp(min=-14).exp()
        total = weights.sum(1)[:, None, None]
        return torch.where(total > 0, (weights[:, None] @ self.known.mT).mT / total, self.plan[..., PLAN_MARGIN, None])

    def shape(self, view: BasisView | None) -> Shape:
        if view:
            return follow_basis(self.ratio, self.weights, view)
        return Shape(torch.ones_like(self.ratio), self.ratio[:, :0], self.ratio[:, :0])

    def plan_effect(self, shape: Shape, steps: Tensor) -> tuple[Tensor, Tensor]:
        """What the series' own plan adds to its shape, on the days forecast and on the days before."""
        change = self.known - self.usual_plan
        response = follow_plan(self.ratio + 1 - shape.fit, self.weights, change)[:, None]
        planned = self.plan[..., steps + PLAN_MARGIN] - self.usual_plan
        return (response @ planned)[:, 0].clamp(-1, 5), (response @ change)[:, 0].clamp(-1, 5)

    def spans(self, values: Tensor, spans: Sequence[int] = SPANS) -> Tensor:
        """(series, spans): sums over the last so many days."""
        return torch.stack([values[..., -span:].sum(-1) for span in spans], -1)

    def levels(self, expected: Tensor) -> Tensor:
        days = expected.shape[1]
        sales, seen = self.sales[:, -days:], self.seen[:, -days:]
        counts = self.spans(seen)
        plain = (self.spans(sales) + self.doubt) / (counts + self.doubt)
        surprise = (self.spans(sales, SPANS[:5]) + self.doubt) / (self.spans(expected * self.level * seen, SPANS[:5]) + self.doubt)
        # A mean of logs shrugs off spikes.
        robust = self.spans((sales + self.doubt).log_().sub_(self.doubt.log1p()) * seen, SPANS[2:]) / (counts[:, 2:] + 0.1)
        shared = self.spans(last_steps(self.sibling_ratio, min(days, LOOKBACK)), (2, 7, 21)) / torch.tensor([2, 7, 21], device=sales.device)
        return torch.cat([plain.log(), surprise.log(), robust, (shared * torch.tensor([1.] * (shared.shape[1] - 1) + [K('sall', 1.)])[:, None]).flatten(1).clamp(min=-0.9).log1p()], 1).clamp(-4, 4)

    def seasonal_guesses(self, steps: Tensor) -> list[Tensor]:
        """How the same weekday has stood against its week, over the last 1, 4, 16 and all weeks."""
        season, days = season_length(self.features.schema.step), long_days(self.features.schema)
        count = days // season
        limits = torch.tensor([1, 4, 16, count], device=steps.device)
        chosen = (torch.arange(count - 1, -1, -1, device=steps.device) < limits[:, None]).float()
        sales, seen = (chosen @ last_steps(v, days).view(-1, count, season) for v in (self.sales, self.seen))
        doubt = self.doubt[..., None]
        week = (sales.sum(-1, keepdim=True) + doubt) / (seen.sum(-1, keepdim=True) + doubt)
        same_day = ((sales + 2 * doubt) / (seen * week + 2 * doubt)).log().clamp(-4, 4)
        return list(same_day[..., steps % season].unbind(1))

    def noise(self, expected: Tensor) -> Tensor:
        days = min(LOOKBACK, expected.shape[1])
        errors = (self.sales[:, -days:] - (expected * self.level)[:, -days:]).abs()
        recent = self.recent[:, -days:]
        return (((errors * recent).sum(1, keepdim=True) + 0.5) / (recent.sum(1, keepdim=True) + 1)).clamp(0.02, 2)

    def descriptions(self) -> list[Tensor]:
        counts = self.spans(self.seen, (7, 28, 364))
        since_sale = (self.seen * (self.selling.flip(1).cumsum(1) == 0).flip(1)).sum(1, keepdim=True)
        size = self.scale.log()
        past = self.before(self.features.series.past, LOOKBACK)
        seen = self.seen[:, None, -past.shape[-1] :]
        return [
            (size - torch.tensor(self.features.profile.typical).log()).clamp(-6, 6) / 2,
            self.unit.clamp(min=0.03).log() / 2,
            (self.sibling_level - size).nan_to_num().clamp(-4, 4) / 2,
            counts.log1p() / 3 - 1,
            (self.observed == 0).float(),
            self.spans(self.selling, (7, 28, 364)) / counts.clamp(min=1),
            since_sale.log1p() / 2,
            (since_sale / (self.unit + 1)).log1p() / 2,
            weighted_mean((self.sales - 1) ** 2, self.recent).sqrt().log1p(),
            (self.spans(past * seen, (1, 7, 28)) / self.spans(seen, (1, 7, 28)).clamp(min=1)).flatten(1).asinh() / 2,
        ]

    def channels(self, expected: Tensor) -> Tensor:
        """(series, LOOKBACK, channels)"""
        seen, sales = self.seen[:, -LOOKBACK:], self.sales[:, -LOOKBACK:]
        past = self.before(self.features.series.past, LOOKBACK)
        own = [
            ((sales + 0.3).log() - 0.26)[:, None],
            torch.ones_like(seen)[:, None],
            expected[:, None, -LOOKBACK:].log(),
            (self.known[..., -LOOKBACK:] - self.usual_plan).clamp(-4, 4) / 2,
            (past - weighted_mean(past, seen[:, None])).clamp(-4, 4) / 2,
        ]
        siblings = (self.sibling_ratio[:, :-1] - self.sibling_ratio[:, -1:])[..., -seen.shape[1] :] * K('sib', 1)
        return last_steps(torch.cat([*own, siblings], 1) * seen[:, None], LOOKBACK).mT


def _newest_finite(values: Tensor) -> Tensor:
    """Along the last axis, or NaN if there is none."""
    places = (values.isfinite() * torch.arange(values.shape[-1], device=values.device)).argmax(-1, keepdim=True)
    return values.gather(-1, places)[..., 0]
