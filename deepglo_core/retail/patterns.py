"""What training learns about groups of series outside the networks: their seasons, events and response to the plan."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cache

import pandas as pd
import torch
from torch import Tensor

from deepglo_core.data.panel import Panel
from deepglo_core.forecaster import Stored
from deepglo_core.retail.groups import GroupTable
from deepglo_core.retail.occurrences import Occurrences, event_name, events_in_plan, find_occurrences, near
from deepglo_core.retail.seasons import SeasonalIndex, Seasons, Years, season_groupings
from deepglo_core.retail.series import Series


@dataclass(frozen=True)
class Patterns:
    plan_effects: GroupTable
    seasons: Seasons

    @classmethod
    def none(cls) -> Patterns:
        return cls(GroupTable({}, {}), Seasons({}, 0))

    def effects(self, table: pd.DataFrame, series: Series) -> Tensor:
        """(series, known columns). No rise in price raises sales."""
        effects = self.plan_effects.total(self.plan_effects.places(table)) + torch.zeros(series.known.shape[:2])
        if (price := series.schema.price_column) is not None:
            effects[:, price].clamp_(max=0)
        return effects.to(series.known.device)

    def index(
        self,
        table: pd.DataFrame,
        series: Series,
        effects: Tensor,
        events: list[Occurrences],
        origins: range,
        horizon: int,
        muted: Collection[str] = (),
    ) -> SeasonalIndex:
        """For forecasts from `origins`, by the sales from well before the first."""
        config = series.schema.config
        dates, end = range(origins.start - config.lookback, origins[-1] + horizon), origins.start - config.season_gap
        return self.seasons.index(series, _log_effect(series, effects), table, events, end, dates, muted)

    def stored(self) -> Stored:
        return (
            Stored({}, {}).holding("plan_effects", self.plan_effects.stored()).holding("seasons", self.seasons.stored())
        )

    @classmethod
    def restore(cls, stored: Stored) -> Patterns:
        return cls(GroupTable.restore(stored.part("plan_effects")), Seasons.restore(stored.part("seasons")))


def learn_patterns(
    panel: Panel, series: Series, plan_effects: GroupTable, horizon: int, device: str
) -> tuple[Patterns, Callable[[int], SeasonalIndex]]:
    """Also returns the seasonal index for each origin in training, which is learnt from earlier sales alone."""
    config, patterns = series.schema.config, replace(Patterns.none(), plan_effects=plan_effects)
    effects, stride = patterns.effects(panel.series, series), max(config.season_gap, horizon // 2)
    log_effect, end = _log_effect(series, effects), series.history - config.season_gap
    plan_events = events_in_plan(panel, series.schema.labels) if config.has("events") else []
    events, groupings = find_occurrences(panel, plan_events, config), {}

    def learn(end: int, events: list[Occurrences]) -> Patterns:
        if end < 4 * config.week or not config.has("baseline"):
            return patterns
        years = Years(series, log_effect, end, config.sibling_years)
        groupings.update(groupings or season_groupings(panel.series, years, config.series_per_value))
        return replace(patterns, seasons=Seasons.learn(years, events, groupings, config.sibling_repeat))

    learnt = learn(end, events)
    tables = learnt.seasons.tables
    if len(plan_events) > config.max_plan_events:
        sizes = {
            name: sum(float(rows.square().mean()) for rows in table.values.values()) for name, table in tables.items()
        }
        plan_events = sorted(plan_events, key=lambda event: -sizes.get(event_name(event), 0))[: config.max_plan_events]
        events = find_occurrences(panel, plan_events, config)
        learnt = learn(end, events)

    @cache
    def index(segment: int) -> SeasonalIndex:
        origins = range(series.history - (segment + 1) * stride + 1, series.history - segment * stride + 1)
        dates = range(origins.start - config.lookback, origins.stop + horizon)
        earlier = learn(origins.start - config.season_gap, near(events, dates, config.week))
        return earlier.index(panel.series, series, effects, events, origins, horizon).to(device)

    learnt = replace(learnt, seasons=replace(learnt.seasons, plan_events=tuple(plan_events)))
    return learnt, lambda origin: index((series.history - origin) // stride)


def _log_effect(series: Series, effects: Tensor) -> Tensor:
    return (effects[:, None] @ series.known[..., : series.history])[:, 0]
