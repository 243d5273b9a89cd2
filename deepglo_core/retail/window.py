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

LOOKBACK, SCALE_DECAY_DAYS = 112, 40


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
        rows: Tensor,
        visible: Tensor | None,
    ) -> None:
        """`visible` (series,) hides all but each one's last so many days."""
        self.series, self.schema, self.profile, self.origin, self.rows = series, schema, profile, origin, rows
        self.length = min(origin, long_days(schema))
        self.age = torch.arange(self.length - 1, -1, -1, device=rows.device)
        sales, recorded = self.before(series.sales), self.before(series.seen)
        if visible is not None:
            recorded *= self.age < visible[:, None]
            sales *= recorded
        self.observed = recorded.sum(1, keepdim=True)
        # Zeros before the first sale say that the item was not yet on the shelf.
        self.seen = recorded * (sales.cumsum(1) > 0)
        self.recent = self.fading(SCALE_DECAY_DAYS)

        end = siblings.signals.shape[-1] - (series.history - origin)
        signals, groups = siblings.signals[:, :, max(0, end - LOOKBACK) : end], siblings.groups[rows]
        self.sibling_ratio = last_steps(signals[:, 0][groups], LOOKBACK)
        self.sibling_log_level = _last_finite(signals[:, 1, -14:][groups])
        borrowed = _last_finite(self.sibling_log_level.flip(1)).exp().nan_to_num(profile.typical)[:, None]

        whole = profile.unit * (self.before(series.sold).frac().sum(1, keepdim=True) == 0)
        usual = weighted_mean(sales, self.seen)
        floor = 0.02 * torch.where(whole > 0, whole, usual.where(usual > 0, profile.typical))
        self.scale = weighted_mean(sales, self.recent).where(self.observed > 0, borrowed) + floor
        self.sales, self.unit = sales / self.scale, whole / self.scale
        # A short average is padded with this many days at the usual level: a slow seller's few sales prove little.
        self.doubt = 0.05 + self.unit

        levelled = Levelled.of(self.sales, self.seen, self.before(series.censored), series.level_days)
        self.level, self.ratio = levelled.level[:, -LOADING_DAYS:], levelled.ratio[:, -LOADING_DAYS:]
        self.ratio_weights = recency(levelled.established[:, -LOADING_DAYS:])
        self.level_now = self.level[:, -1:].where(self.level[:, -1:] > 0, weighted_mean(self.sales, self.recent))
        self.known, self.past = self.before(series.known, LOADING_DAYS), self.before(series.past, LOOKBACK)
        self.usual_known = self.known_over(self.recent)

    def before(self, values: Tensor, days: int | None = None) -> Tensor:
        return values[..., self.origin - min(self.length, days or self.length) : self.origin].index_select(0, self.rows)

    def ahead(self, values: Tensor, steps: Tensor) -> Tensor:
        """The values on the dates `origin + steps`, which may reach PLAN_MARGIN beyond the horizon on either side."""
        first = self.origin - PLAN_MARGIN
        days = values[..., max(0, first) : self.origin + int(steps.max()) + 1].index_select(0, self.rows)
        return functional.pad(days, (max(0, -first), 0))[..., steps + PLAN_MARGIN]

    def fading(self, days: float) -> Tensor:
        return self.seen * (-self.age / days).clamp(min=-14).exp()

    def known_over(self, weights: Tensor) -> Tensor:
        """(series, known columns, 1): their weighted mean. With no history, the plan's first day."""
        weights = weights[:, None, -self.known.shape[-1] :]
        total, first_day = weights.sum(-1, keepdim=True), self.series.known[self.rows, :, self.origin, None]
        return torch.where(total > 0, (weights @ self.known.mT).mT / total, first_day)


def _last_finite(values: Tensor) -> Tensor:
    """Along the last axis, or NaN if there is none."""
    places = (values.isfinite() * torch.arange(values.shape[-1], device=values.device)).argmax(-1, keepdim=True)
    return values.gather(-1, places)[..., 0]
