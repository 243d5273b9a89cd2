"""The hybrid's inputs for some series at one origin. Training and forecasting both come through here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from deepglo_core.parts.schema import Schema
from deepglo_core.retail import signals
from deepglo_core.retail.loadings import BasisView, follow_basis, follow_plan
from deepglo_core.retail.profile import Profile
from deepglo_core.retail.series import Series
from deepglo_core.retail.siblings import Siblings
from deepglo_core.retail.window import Window

MANY_VALUES = 30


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
    """(series, guesses, steps): the same, for those that differ from day to day."""
    future: Tensor
    """(series, steps, features), those guesses among them."""
    nearness: Tensor
    """(series, steps): 1 for the first day, falling towards 0."""
    labels: Tensor
    """(series, steps, codes). Where a whole block has the same, as with holidays, one row stands for all."""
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
    calendar: Tensor
    """(days, features)"""

    def at(
        self, origin: int, rows: Tensor | None, steps: Tensor, view: BasisView | None, visible: Tensor | None = None
    ) -> Inputs:
        """For `rows`, from the dates before `origin`, to forecast the dates `origin + steps`."""
        window = Window(self.series, self.siblings, self.schema, self.profile, origin, rows, visible)
        plan = window.ahead(self.series.known, steps + steps.new_tensor([[0], [-1], [1]]))
        shape = follow_basis(window.ratio, window.ratio_weights, view) if view else None
        fit = shape.fit if shape else torch.ones_like(window.ratio)

        change = window.known - window.usual_known
        response = follow_plan(window.ratio + 1 - fit, window.ratio_weights, change)[:, None]
        lift = (response @ (plan[:, :, 0] - window.usual_known))[:, 0].clamp(-1, 5)
        expected = (fit + (response @ change)[:, 0].clamp(-1, 5)).clamp(min=0.05)
        simple = ((shape.forecast[:, steps] if shape else 1) + lift).clamp(min=0.05) * window.level_now

        noise = signals.noise(window, expected)
        static = [*signals.descriptions(window), noise.log()]
        guesses = [
            *signals.seasonal_guesses(window, steps),
            lift.clamp(min=-0.8).log1p(),
            (simple + 0.05).log().clamp(max=3),
        ]
        if shape:
            static.append(0.3 * shape.loadings.clamp(-3, 3))
            guesses.append(shape.forecast[:, steps].log())
        daily_guesses = torch.stack(guesses, 1)
        # Weighing the plan's change, in logs, is estimating an elasticity or a lift.
        departure = (plan[:, :, 0] - window.usual_known).clamp(-4, 4) / 2
        return Inputs(
            past=signals.channels(window, expected),
            static=torch.cat(static, 1),
            attributes=self._attributes(window, visible),
            levels=signals.level_guesses(window, expected),
            guesses=torch.cat([daily_guesses, departure], 1),
            future=self._future(window, plan, steps, daily_guesses),
            nearness=(1 / (1 + steps)).expand(len(noise), -1),
            labels=self._labels(window, steps),
            scale=window.scale[:, 0],
            unit=window.unit[:, 0],
            noise=noise[:, 0],
            shared=simple if shape else torch.full_like(simple, torch.nan),
            observed=window.observed[:, 0],
        )

    def _attributes(self, window: Window, visible: Tensor | None) -> Tensor:
        """An item that is new in every store has a value that training never saw, in the column that has the most."""
        codes, sizes = window.own(self.attributes), list(map(len, self.profile.attributes.values()))
        if visible is None or max(sizes, default=0) < MANY_VALUES:
            return codes
        return codes.masked_fill((visible[:, None] < 0) & (codes.new_tensor(sizes) == max(sizes)), 0)

    def _future(self, window: Window, plan: Tensor, steps: Tensor, guesses: Tensor) -> Tensor:
        planned, day_before, day_after = plan.unbind(2)
        spread = planned.new_tensor([s.spread for s in self.schema.numbers.values()] + [1] * len(self.schema.labels))
        columns = [
            planned / spread[:, None],
            planned - window.usual_known,
            planned - window.latest_known,
            day_before - planned,
            day_after - planned,
        ]
        nearby = steps + steps.new_tensor([[-3], [-2], [-1], [1], [2]])
        # The days before a launch are no closure.
        closures = ~window.ahead(self.series.can_sell, nearby) & ((nearby >= 0) | (window.observed[..., None] > 0))
        dates = torch.cat(
            [self.calendar[window.origin + steps].T, torch.stack([steps / self.horizon, 1 / (1 + steps)])]
        )
        parts = [torch.cat(columns, 1).clamp_(-4, 4).mul_(0.7), closures.float(), dates.expand(len(plan), -1, -1)]
        return torch.cat([*parts, guesses], 1).mT.contiguous()

    def _labels(self, window: Window, steps: Tensor) -> Tensor:
        """Places in one list of every label: on the day, the day before and the day after. 0 is none."""
        codes = window.ahead(self.series.labels, steps + steps.new_tensor([[0], [-1], [1]]))
        codes = (codes[:1] if window.rows is None and (codes == codes[:1]).all() else codes).long()
        counts = steps.new_tensor([0, *map(len, self.schema.labels.values())]).cumsum(0)
        offsets = counts[:-1, None] + counts[-1] * torch.arange(3, device=steps.device)
        return (codes + offsets[..., None]).where(codes > 0, 0).flatten(1, 2).mT.contiguous()
