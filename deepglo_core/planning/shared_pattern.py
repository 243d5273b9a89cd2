"""A rolled model with parts of its basis forecast taken out.

The basis carries all that series share: weekdays, holidays and a chain-wide promotion too. Those are found by
regressing its past on one series' own calendar and plan, so that each can be given its proper name.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from deepglo_core.forecaster import Forecaster
from deepglo_core.paper.global_model import GlobalModel
from deepglo_core.paper.local_model import LocalModel
from deepglo_core.paper.scaling import Scaled
from deepglo_core.parts.calendar import season_length
from deepglo_core.parts.windows import last_steps
from deepglo_core.planning.ordinary import Ordinary
from deepglo_core.retail.factors import Factors
from deepglo_core.retail.hybrid import Hybrid

RECENT_SEASONS = 8
TREND_DAYS = 29
"""The regression sees only departures from a moving mean this long, so that no season is taken for a price change."""
RIDGE = 0.3


@dataclass(frozen=True)
class SharedPattern:
    rolled: Forecaster
    ordinary: Ordinary

    def without(self, columns: Collection[str]) -> Forecaster:
        """As if those columns were ordinary in the series that move with this one."""
        if not columns or (fit := self._fit) is None:
            return self.rolled
        return self._with_future(fit.future - fit.effect_of(columns))

    def calendar_only(self, *, holidays: bool) -> Forecaster:
        """As if the shared pattern stayed at its recent level, and moved only with the calendar."""
        if (fit := self._fit) is None:
            return _hold_steady(self.rolled, season_length(self.ordinary.panel.step))
        return self._with_future(fit.effect_of(["", *(self.ordinary.holidays if holidays else ())]) - fit.recent)

    def muting(self, *parts: str) -> SharedPattern:
        """Without the series' own "season" or "events"."""
        return replace(self, rolled=replace(self.rolled, muted=parts)) if isinstance(self.rolled, Hybrid) else self

    @cached_property
    def _fit(self) -> _Regression | None:
        factors = self.rolled.factors if isinstance(self.rolled, Hybrid) else self.rolled
        if not isinstance(factors, Factors) or factors.view is None:
            return None
        # Where prices act through an elasticity, the basis holds none of them.
        ordinary = self.ordinary if factors.schema.price_column is None else replace(self.ordinary, prices=())
        return _Regression.of(factors.view.past, factors.view.future, ordinary)

    def _with_future(self, future: NDArray[np.float64]) -> Forecaster:
        rolled = self.rolled
        factors = rolled.factors if isinstance(rolled, Hybrid) else rolled
        assert isinstance(factors, Factors)
        assert factors.view is not None
        factors = replace(factors, view=replace(factors.view, future=torch.tensor(future).to(factors.view.future)))
        return replace(rolled, factors=factors) if isinstance(rolled, Hybrid) else factors


@dataclass(frozen=True)
class _Regression:
    future: NDArray[np.float64]
    """(rank, horizon): the basis forecast."""
    effects: dict[str, NDArray[np.float64]]
    """(rank, horizon) for each known column, and under "" for weekdays and closures."""
    recent: NDArray[np.float64]
    """(rank, 1): all the effects' recent mean, which a series' trailing level already holds."""

    @classmethod
    def of(cls, past: Tensor, future: Tensor, ordinary: Ordinary) -> _Regression:
        panel, season = ordinary.panel, season_length(ordinary.panel.step)
        closed = ~panel.can_sell[0] & np.logical_or.accumulate(panel.can_sell[0])
        blocks = {"": np.hstack([np.eye(season)[np.arange(len(closed)) % season], _with_neighbours(closed)])}
        blocks |= {name: _with_neighbours(ordinary.departure(name)) for name in ordinary.holidays}
        blocks |= {name: ordinary.departure(name)[:, None] for name in (*ordinary.prices, *ordinary.promotions)}
        before = slice(max(0, panel.history - past.shape[1]), panel.history)
        ahead = slice(panel.history, panel.history + future.shape[1])

        design = np.hstack(list(blocks.values()))[before]
        drivers, basis = _detrended(design), _detrended(past[:, -len(design) :].T.double().numpy())
        coefficients = np.linalg.solve(drivers.T @ drivers + RIDGE * np.eye(design.shape[1]), drivers.T @ basis)
        shares = np.split(coefficients, np.cumsum([block.shape[1] for block in blocks.values()])[:-1])
        effects = {name: (block[ahead] @ share).T for (name, block), share in zip(blocks.items(), shares, strict=True)}
        trading = design[~closed[before]] if not closed[before].all() else design
        recent = trading[-RECENT_SEASONS * season :].mean(0) @ coefficients
        return cls(future.double().numpy(), effects, recent[:, None])

    def effect_of(self, names: Collection[str]) -> NDArray[np.float64]:
        return np.asarray(sum(self.effects.get(name, 0) for name in names))


def _with_neighbours(values: NDArray[np.float64] | NDArray[np.bool_]) -> NDArray[np.float64]:
    """(days, 3): the day before, the day itself and the day after."""
    return np.lib.stride_tricks.sliding_window_view(np.pad(values.astype(np.float64), 1), 3)


def _detrended(values: NDArray[np.float64]) -> NDArray[np.float64]:
    trend = pd.DataFrame(values).rolling(TREND_DAYS, center=True, min_periods=1).mean()
    return np.asarray(values - trend.to_numpy())


@dataclass(frozen=True)
class _Steady(GlobalModel):
    """The paper's global model, whose forecast only repeats the average of its recent weeks."""

    season: int

    def path(self, scaled: Scaled, horizon: int) -> Tensor:
        past = super().path(scaled, horizon)[:, :-horizon]
        seasons = min(RECENT_SEASONS, max(1, past.shape[1] // self.season))
        usual = last_steps(past, seasons * self.season).unflatten(1, (seasons, self.season)).mean(1)
        return torch.cat([past, usual[:, torch.arange(horizon) % self.season]], 1)


def _hold_steady(rolled: Forecaster, season: int) -> Forecaster:
    """A model with no global part comes back as it is."""

    def steady(model: GlobalModel) -> GlobalModel:
        return _Steady(**vars(model), season=season)

    if isinstance(rolled, GlobalModel):
        return steady(rolled)
    if isinstance(rolled, LocalModel) and rolled.factors:
        return replace(rolled, factors=steady(rolled.factors))
    return rolled
