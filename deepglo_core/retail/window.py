"""Some series' history before one origin, scaled so that series of any size look alike."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from deepglo_core.parts.calendar import season_length
from deepglo_core.parts.schema import Schema
from deepglo_core.parts.windows import last_steps, weighted_mean
from deepglo_core.retail.loadings import LOADING_DAYS, recency
from deepglo_core.retail.profile import Profile
from deepglo_core.retail.series import PLAN_MARGIN, Levelled, Series
from deepglo_core.retail.siblings import Siblings

LOOKBACK, SCALE_DECAY_DAYS, SIBLING_DAYS = 112, 40, 14


def long_days(schema: Schema) -> int:
    """The longest stretch of history that an input covers: whole seasons, and at least a year of days."""
    season = season_length(schema.step)
    return season * max(8, -(-LOADING_DAYS // season))


class Window:
    """Tensors are (series, days), newest last, or (series, 1). Sales and levels are multiples of `scale`."""

    def __init__(
        self,
        series: Series,
        siblings: Siblings,
        schema: Schema,
        profile: Profile,
        origin: int,
        rows: Tensor | None,
        visible: Tensor | None,
    ) -> None:
        """`rows` defaults to every series. `visible` (series,) hides all but each one's last so many days.

        Below 0 it hides the closest siblings too, as for an item that is new in every store.
        """
        self.series, self.schema, self.profile, self.origin, self.rows = series, schema, profile, origin, rows
        self.length = min(origin, long_days(schema))
        self.age = torch.arange(self.length - 1, -1, -1, device=series.sales.device)
        sales, recorded = self.before(series.sales), self.before(series.seen)
        if visible is not None:
            recorded = recorded * (self.age < visible[:, None])
            sales = sales * recorded
        self.observed = recorded.sum(1, keepdim=True)
        # Zeros before the first sale say that the item was not yet on the shelf.
        self.seen = sales.cumsum(1).sign_().mul_(recorded)
        self.recent = self._fading(SCALE_DECAY_DAYS)

        end = siblings.signals.shape[-1] - (series.history - origin)
        signals, groups = siblings.signals[:, :, max(0, end - LOOKBACK) : end], self.own(siblings.groups)
        if visible is not None and groups.shape[1] > 1:
            narrowest = signals[:, 2, -1][groups].argmin(1, keepdim=True)
            groups = groups.scatter(1, narrowest, 0).where(visible[:, None] < 0, groups)
        self.sibling_ratio = last_steps(signals[:, 0][groups], LOOKBACK)
        log_level, count = signals[:, 1:, -SIBLING_DAYS:][groups].unbind(2)
        if visible is not None:
            log_level, count = self._without_own(log_level, count, visible < series.level_days)
        self.sibling_log_level = _last_finite(log_level)
        # The smallest group is the closest. A blend, so that no forecast jumps when two of them change places.
        closeness = self.sibling_log_level.isfinite() / count.amax(-1).clamp(min=1) ** 2
        borrowed = (self.sibling_log_level.nan_to_num() * closeness).sum(1) / closeness.sum(1)
        borrowed = borrowed.exp().nan_to_num(profile.typical)[:, None]

        whole = profile.unit * (self.before(series.sold).frac().sum(1, keepdim=True) == 0)
        usual = weighted_mean(sales, self.seen)
        floor = 0.02 * torch.where(whole > 0, whole, usual.where(usual > 0, profile.typical))
        self.scale = weighted_mean(sales, self.recent).where(self.observed > 0, borrowed) + floor
        self.sales, self.unit = sales / self.scale, whole / self.scale
        # A short average is padded with this many days at the usual level: a slow seller's few sales prove little.
        self.doubt = 0.05 + self.unit

        levelled = Levelled.of(self.sales, self.seen, series.level_days)
        self.level, self.ratio = levelled.level[:, -LOADING_DAYS:], levelled.ratio[:, -LOADING_DAYS:]
        self.ratio_weights = recency(levelled.established[:, -LOADING_DAYS:])
        self.level_now = self.level[:, -1:].where(self.level[:, -1:] > 0, weighted_mean(self.sales, self.recent))
        self.known, self.past = self.before(series.known, LOADING_DAYS), self.before(series.past, LOOKBACK)
        self.usual_known, self.latest_known = self._known_over(torch.stack([self.recent, self._fading(4)], 1)).split(
            1, -1
        )

    def _without_own(self, log_level: Tensor, count: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Take a series whose history is hidden out of its groups' levels, which would otherwise give it away."""
        level, seen = (self.before(v, count.shape[-1])[:, None] for v in (self.series.levelled.level, self.series.seen))
        active = level.sign() * seen * hidden[:, None, None]
        others = (log_level * count - level.clamp(min=1e-30).log() * active) / (count - active)
        return others.where(count > active, torch.nan), count - active

    def own(self, values: Tensor) -> Tensor:
        return values if self.rows is None else values.index_select(0, self.rows)

    def before(self, values: Tensor, days: int | None = None) -> Tensor:
        return self.own(values[..., self.origin - min(self.length, days or self.length) : self.origin])

    def ahead(self, values: Tensor, steps: Tensor) -> Tensor:
        """The values on the dates `origin + steps`, which may reach PLAN_MARGIN beyond the horizon on either side."""
        first = self.origin - PLAN_MARGIN
        days = self.own(values[..., max(0, first) : self.origin + int(steps.max()) + 1])
        padded = functional.pad(days, (max(0, -first), 0))
        places = (steps + PLAN_MARGIN).flatten().expand(*days.shape[:-1], -1)
        return padded.gather(-1, places).view(*days.shape[:-1], *steps.shape)

    def _fading(self, days: float) -> Tensor:
        return self.seen * (-self.age / days).clamp(min=-14).exp()

    def _known_over(self, weights: Tensor) -> Tensor:
        """(series, known columns, weightings): their weighted means. With no history, the plan's first day."""
        weights = weights[..., -self.known.shape[-1] :]
        total, first_day = weights.sum(-1)[:, None], self.own(self.series.known[:, :, self.origin, None])
        return torch.where(total > 0, (weights @ self.known.mT).mT / total, first_day)


def _last_finite(values: Tensor) -> Tensor:
    """Along the last axis, or NaN if there is none."""
    places = (values.isfinite() * torch.arange(values.shape[-1], device=values.device)).argmax(-1, keepdim=True)
    return values.gather(-1, places)[..., 0]
