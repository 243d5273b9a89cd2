"""How much of a pattern comes again, judged by how far its repeats agree.

A pattern is split into days within their week, weeks within their months, and months. Each band is shrunk on its own,
so a slow seller keeps its summer and loses its lucky days, and a steady one keeps Valentine's Day.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from deepglo_core.retail.groups import Grouping

SMOOTHING = 4
"""The slowest band is a triangular mean that reaches this many weeks to either side."""
PRIOR_PAIRS = 0.2
"""The share that is expected to repeat counts for this much of a whole second repeat."""
CLEAR = 5
"""From this many times its noise, a stretch on which the repeats agree is believed whatever the rest is like."""


@dataclass(frozen=True)
class Repeats:
    """Tensors are (series, repeats, steps), oldest repeat first, as multiples of each series' yearly mean."""

    values: Tensor
    weights: Tensor
    """From 0, for a step that was not seen, to 1."""
    week: int
    level: Tensor | None = None
    """Round an event, what would have sold without it. `values` are then the sales less this."""
    year_before: Tensor | None = None
    """Round an event, the sales on the same dates a year earlier, or NaN."""

    def weekly(self) -> tuple[Tensor, Tensor]:
        """The values and weights of each week."""
        sums, weights = (v.unflatten(-1, (-1, self.week)).sum(-1) for v in (self.values * self.weights, self.weights))
        return sums / weights.clamp(min=1e-6), weights / self.week

    def less(self, pattern: Tensor) -> Repeats:
        return replace(self, values=self.values - pattern[:, None], level=pattern[:, None] + self._level)

    def pooled(self, grouping: Grouping, precision: Tensor) -> Repeats:
        """Each group's mean, in which a series counts by its `precision` (series,)."""
        weights = self.weights * precision[:, None, None]
        total = grouping.sums(weights)

        def mean(values: Tensor | None) -> Tensor | None:
            if values is None:
                return None
            return grouping.sums(values.nan_to_num() * weights) / grouping.sums(values.isfinite() * weights)

        values = grouping.sums(self.values * weights) / total.clamp(min=1e-12)
        level = None if self.level is None else grouping.sums(self.level * weights) / total.clamp(min=1e-12)
        shares = (2 * total / total.amax((1, 2), keepdim=True).clamp(min=1e-12)).clamp(max=1)
        return Repeats(values, shares, self.week, level, mean(self.year_before))

    def lasting(self, expected: Tensor | float, shared: Tensor | float = 0.0, weeks: int | None = None) -> Tensor:
        """(series, steps): the part that will come again.

        `expected` is the share that does where there is one repeat to go by, of all that is not noise. In the finest
        band noise cannot be told apart, so it is `shared` times that. Days are told apart in the first `weeks` only.
        """
        by_week, weights = self.weekly()
        size = _mean(replace(self, values=self.values + self._level).weekly()[0], weights).clamp_(min=0.05)
        by_day, noise = None, None
        if self.week > 1:
            days = slice(None if weeks is None else weeks * self.week)
            values, seen = self.values[..., days], self.weights[..., days]
            level = _mean((self.values + self._level)[..., days] if self.level is not None else values, seen)
            in_week = values - by_week[..., :weeks].repeat_interleave(self.week, -1)
            level = level.maximum(size[:, :weeks].repeat_interleave(self.week, -1))
            by_day, noise = _shrunk(in_week, seen, level, expected * shared, None)
            noise, shared = noise / (self.week - 1), 1.0
        if self.year_before is not None:
            lasting = _shrunk(by_week, weights, size.clamp(min=0.5), expected * shared, noise)[0]
        else:
            place = torch.arange(by_week.shape[-1])
            kernel = (1 - (place - place[:, None]).abs() / SMOOTHING).clamp(min=0) / SMOOTHING
            near = weights @ kernel
            slow = (by_week * weights) @ kernel / near.clamp(min=1e-6)
            lasting, noise = _shrunk(by_week - slow, weights, size.maximum(size @ kernel), expected * shared, noise)
            white = noise * kernel[SMOOTHING].square().sum()
            lasting += _shrunk(slow, (2 * near).clamp(max=1), (size @ kernel).clamp(min=1), expected, white)[0]
        lasting = lasting.repeat_interleave(self.week, -1)
        if by_day is not None:
            lasting[:, : by_day.shape[1]] += by_day
        return lasting

    def odds_of_moving(self) -> Tensor:
        """(series,), in logs: whether the repeats agree better by the days from the event than by date."""
        assert self.year_before is not None
        sales = self.values + self._level
        weights = self.weights[:, 1:] * self.weights[:, :-1] * self.year_before[:, 1:].isfinite()
        count = weights.sum(-1, keepdim=True)

        def scatter(errors: Tensor) -> Tensor:
            errors = errors - (errors * weights).sum(-1, keepdim=True) / count.clamp(min=1e-6)
            return ((errors.square() * weights).sum((1, 2)) + 1e-4).log()

        by_date, by_event = scatter((sales - self.year_before)[:, 1:].nan_to_num()), scatter(sales.diff(dim=1))
        return (by_date - by_event) * count.sum((1, 2)) / (2 * self.week**0.5)

    @property
    def _level(self) -> Tensor | float:
        return 0.0 if self.level is None else self.level


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum(1) / weights.sum(1).clamp(min=1e-6)


def _shrunk(
    values: Tensor, weights: Tensor, size: Tensor, expected: Tensor | float, white: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The repeats' mean, shrunk, and the band's variance (series, 1). Variances grow with `size` (series, steps).

    `white` is the part of the band's variance that is known to be noise.
    """
    weighted, count = values * weights, weights.sum(1)
    total, squares, alone = weighted.sum(1), (weighted * values).sum(1), weighted.square().sum(1)
    products, paired, energy = (
        (sums / size).sum(1, keepdim=True) for sums in (total.square() - alone, count * squares - alone, squares)
    )
    variance = energy / count.sum(1, keepdim=True).clamp(min=1e-6) + 1e-12
    expected = expected if white is None else expected * (1 - white / variance).clamp(min=0)
    correlation = ((products + PRIOR_PAIRS * energy * expected) / (paired + PRIOR_PAIRS * energy + 1e-12)).clamp(
        0, 0.99
    )

    mean, usual = total / count.clamp(min=1e-6), variance * size
    scatter = (squares - total * mean).clamp_(min=0)
    noise = (2 * (1 - correlation) * usual + scatter) / ((count + 1).clamp_(min=2) * count.clamp(min=1e-6))
    signal = (correlation * usual).maximum((mean.square() - CLEAR * noise) * (count - 1).clamp_(0, 1))
    return mean * signal / (signal + noise), variance
