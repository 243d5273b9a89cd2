"""What training learns about groups of series outside the networks: their seasons, events and response to the plan."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor

from deepglo_core.data.panel import Panel
from deepglo_core.forecaster import Stored
from deepglo_core.retail.groups import Grouping, GroupTable
from deepglo_core.retail.occurrences import Occurrences, event_name, events_in_plan, find_occurrences, near
from deepglo_core.retail.seasons import SeasonalIndex, Seasons, Years, season_groupings
from deepglo_core.retail.series import Series
from deepglo_core.retail.spec import RetailSchema


@dataclass(frozen=True)
class Patterns:
    plan_effects: GroupTable
    seasons: Seasons
    shift_trust: float = 1.0
    """See `Sampler.shift_trust`."""

    @classmethod
    def none(cls) -> Patterns:
        return cls(GroupTable({}, {}), Seasons({}, 0))

    def of(self, panel: Panel, schema: RetailSchema) -> OwnPatterns:
        effects = self.plan_effects.total(self.plan_effects.places(panel.series))
        effects = effects + torch.zeros(len(panel), schema.known_count)
        if schema.price_column is not None:
            effects[:, schema.price_column].clamp_(max=0)
        events = find_occurrences(panel, self.seasons.plan_events, schema.config)
        return OwnPatterns(self.seasons, effects, self.seasons.places(panel.series), events)

    def stored(self) -> Stored:
        return (
            Stored({"shift_trust": self.shift_trust}, {})
            .holding("plan_effects", self.plan_effects.stored())
            .holding("seasons", self.seasons.stored())
        )

    @classmethod
    def restore(cls, stored: Stored) -> Patterns:
        return cls(
            GroupTable.restore(stored.part("plan_effects")),
            Seasons.restore(stored.part("seasons")),
            stored.values["shift_trust"],
        )


@dataclass(frozen=True)
class OwnPatterns:
    """`Patterns`, looked up for some series."""

    seasons: Seasons
    effects: Tensor
    """(series, known columns). No rise in price raises sales."""
    places: dict[str, Tensor]
    events: list[Occurrences]

    def take(self, rows: slice) -> OwnPatterns:
        places = {grouping: places[rows] for grouping, places in self.places.items()}
        return OwnPatterns(self.seasons, self.effects[rows], places, [event.take(rows) for event in self.events])

    def log_effect(self, series: Series) -> Tensor:
        """(series, history)"""
        return (self.effects[:, None] @ series.known[..., : series.history])[:, 0]

    def index(
        self, series: Series, horizon: int, origin: int, stride: int = 1, muted: Collection[str] = ()
    ) -> SeasonalIndex:
        """For forecasts from `stride` origins, by the sales from well before the first."""
        config = series.schema.config
        dates, end = range(origin - config.lookback, origin + stride - 1 + horizon), origin - config.season_gap
        return self.seasons.index(series, self.log_effect(series), self.places, self.events, end, dates, muted)


def learn_patterns(
    panel: Panel, series: Series, plan_effects: GroupTable, horizon: int
) -> tuple[Patterns, Callable[[int], SeasonalIndex]]:
    """Also returns the seasonal index for each origin in training, which is learnt from earlier sales alone. Only
    the choice of groupings, and how far years agree, are those of all the days."""
    schema, config, patterns = series.schema, series.schema.config, replace(Patterns.none(), plan_effects=plan_effects)
    own, end = patterns.of(panel, schema), series.history - config.season_gap
    log_effect, stride = own.log_effect(series), max(config.season_gap, horizon // 2)
    plan_events = events_in_plan(panel, schema.labels) if config.has("events") else []
    events, groupings = find_occurrences(panel, plan_events, config), dict[str, Grouping]()

    def learn(end: int, events: list[Occurrences], agreement: Sequence[tuple[float, float]] = ()) -> Seasons:
        if end < 4 * config.week or not config.has("baseline"):
            return patterns.seasons
        years = Years(series, log_effect, end, config.sibling_years)
        groupings.update(groupings or season_groupings(panel.series, years, config.series_per_value))
        return Seasons.learn(years, events, groupings, config.sibling_repeat, agreement)

    learnt = learn(end, events)
    if len(plan_events) > config.max_plan_events:
        sizes = {
            name: sum(float(rows.square().mean()) for rows in table.values.values())
            for name, table in learnt.tables.items()
        }
        plan_events = sorted(plan_events, key=lambda event: -sizes.get(event_name(event), 0))[: config.max_plan_events]
        events = find_occurrences(panel, plan_events, config)
        learnt = learn(end, events)

    own = replace(own, places=learnt.places(panel.series), events=events)

    @cache
    def index(segment: int) -> SeasonalIndex:
        first = series.history - (segment + 1) * stride + 1
        end = first - config.season_gap
        earlier = learn(end, near(events, range(end, first + stride + horizon)), learnt.agreement)
        return replace(own, seasons=earlier).index(series, horizon, first, stride)

    patterns = replace(patterns, seasons=replace(learnt, plan_events=tuple(plan_events)))
    return patterns, lambda origin: index((series.history - origin) // stride)
