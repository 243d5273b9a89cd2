"""A series' own year and events: its siblings' pattern, and then as much of its own as its years agree on."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from deepglo_core.forecaster import Stored
from deepglo_core.parts.calendar import DAY
from deepglo_core.parts.windows import bin_sums, in_bins, weighted_mean
from deepglo_core.retail.groups import EVERYONE, Grouping, GroupTable, choose_groupings
from deepglo_core.retail.occurrences import Occurrences, PlanEvent, near
from deepglo_core.retail.repeats import Repeats
from deepglo_core.retail.series import Series

YEAR = ""
"""The name of the yearly pattern, beside those of the events."""
SEASONS_FROM = 375
"""Days of history. Last year says what changes from here only if it covers the days just gone."""
BUSY_WEEK = 5
"""In units. Below this, a week with no sales may be chance."""
MANY_SIBLINGS = 8
"""A pattern that so many series show in one year is believed half as much as one that a whole chain shows."""
KEPT_ODDS, UNPROVEN_ODDS = 1.5, -4.0
"""In logs: that a pattern round an event moves with it, before the sales have had their say."""


@dataclass(frozen=True)
class SeasonalIndex:
    """Tensors are (series, dates), as multiples of each series' yearly mean."""

    dates: range
    index: Tensor
    vacated: Tensor
    """What events added on these dates in earlier years, and will not add this time."""
    log_mean: Tensor
    """(series, 1): the yearly mean, in units, less the log of the plan's effect. NaN if there are too few days."""
    proven: Tensor
    """(series, 2): the shares of the recent weeks and of those ahead that two or more years bear out."""


class Years:
    """The years before date `end`, laid over each other, with weekdays and the plan taken out of the sales."""

    def __init__(self, series: Series, log_effect: Tensor, end: int, years: int) -> None:
        self.week, self.step, self.end = series.schema.config.week, series.schema.step / DAY, end
        self.numbers = _day_numbers(series.dates[0], series.schema.step, end)
        self.length = int(365 / self.step) // self.week * self.week
        years = min(years, int((end * self.step - 42) / 365) + 1)  # A few weeks of a year tell nothing.
        wanted = self.numbers[-1] + np.arange(self.length) * self.step - 365 * np.arange(years, 0, -1)[:, None]
        steps = torch.tensor(np.searchsorted(self.numbers, wanted.ravel() - self.step / 2, side="right"))
        there = torch.tensor(wanted.ravel() > self.numbers[0] - self.step / 2) & (steps < end)
        self.places = torch.full((end + 1,), -1).index_put_((steps[there],), there.nonzero()[:, 0])

        self.first = first = int(steps[0])
        sales, seen, log_effect = (values[:, first:end] for values in (series.sales, series.seen, log_effect))
        # Zeros before the first sale say that the item was not yet on the shelf.
        seen = sales.cumsum(1).sign_().mul_(seen)
        usual_effect = weighted_mean(log_effect, seen)
        rate = (usual_effect - log_effect).clamp_(-4, 4).exp_().mul_(sales)
        if self.week > 1:
            weekday = weekday_shape(rate, seen, self.week)[:, torch.arange(first - end, 0) % self.week]
            rate, seen = rate.div_(weekday), seen.mul_(weekday.clamp_(max=0.5).mul_(2))
        steps = (steps - first).clamp(max=end - first - 1)
        rate = rate.index_select(1, steps).view(len(rate), years, -1)
        self.weights = seen.index_select(1, steps).mul_(there).view_as(rate)

        self.weights = _without_outages(rate, self.weights, self.week)

        # Each year is compared with the newest on the days that both have, since it may have only some.
        newest = weighted_mean(rate[:, -1], self.weights[:, -1])
        both, pad = self.weights * self.weights[:, -1:], 0.15 * self.length * newest + 1e-30
        growth = ((rate * both).sum(-1) + pad) / ((rate[:, -1:] * both).sum(-1) + pad)
        self.values = rate.div_((newest * growth)[..., None] + 1e-30).mul_(newest[..., None] > 0)
        self.weights *= newest[..., None] > 0
        enough = self.weights[:, -1].sum(1, keepdim=True) >= 4 * self.week
        self.log_mean = (newest.log() - usual_effect).where(enough, torch.nan)

    def by_date(self) -> Repeats:
        return Repeats(self.values, self.weights, torch.ones(1, 1, self.length), self.week)

    def matched_since(self, series: Series, log_effect: Tensor) -> Tensor:
        """(series, 1), from 0 to 1: how much of the newest year's pattern has come again in the weeks since `end`."""
        since = slice(self.end, self.end + series.schema.config.season_gap // self.week * self.week)
        rate = series.sales[:, since] * (-log_effect[:, since] - self.log_mean).clamp(max=30).exp().nan_to_num()
        sold, seen = (bin_sums(in_bins(values, self.week)) for values in (rate, series.seen[:, since]))
        _, year, weights = (values[:, -1] for values in self.by_date().weekly())
        now, then, both = (
            sold / seen.clamp(min=1) - 1,
            year[:, : sold.shape[1]],
            weights[:, : sold.shape[1]] * seen.sign(),
        )
        products, own, shown = (
            (values * both).sum(1, keepdim=True) for values in (now * then, now.square(), then.square())
        )
        share = shown / ((year.square() * weights).sum(1, keepdim=True) + 1)
        return (4 * products / (own + shown + 1e-9) - 1).clamp(min=0) * (1.5 * share).clamp(max=1)

    def seen(self, event: Occurrences) -> Occurrences:
        return event.reaching(range(self.first, self.end))

    def round_event(self, event: Occurrences) -> Repeats:
        """Sales above a line from the fortnight before the run-up to that after the aftermath."""
        flank = max(1, round(14 / self.step))
        days = event.days(flank)
        values, weights = self._at(days)
        (left, has_left), (right, has_right) = (
            (weighted_mean(values[..., side], weights[..., side]), weights[..., side].sum(-1, keepdim=True) > 0)
            for side in (slice(flank), slice(-flank, None))
        )
        along = torch.linspace(0, 1, days.shape[-1] - flank)[flank // 2 :][: days.shape[-1] - 2 * flank]
        level = left.where(has_left, right).lerp(right.where(has_right, left), along)
        earlier, known = self._at(event.days() - round(event.year))
        values, weights = values[..., flank:-flank], weights[..., flank:-flank] * (has_left | has_right)
        return Repeats(values, weights, level, self.week, earlier.where(known > 0, torch.nan))

    def take_out(self, event: Occurrences, effect: Tensor) -> None:
        _add(self.values.view(len(effect), -1), self._places(event.days()), -effect)

    def phases(self, day_numbers: np.ndarray) -> Tensor:
        """The place of some days in this year."""
        return _phases(day_numbers - self.numbers[-1], self.step, self.length)

    def _at(self, days: Tensor) -> tuple[Tensor, Tensor]:
        places = self._places(days)
        flat, shape = places.clamp(min=0).flatten(1), (-1, *days.shape[1:])
        values, weights = (
            (cells.gather(1, flat) if len(flat) > 1 else cells.index_select(1, flat[0])).view(shape)
            for cells in (self.values.flatten(1), self.weights.flatten(1))
        )
        return values, weights * (places >= 0)

    def _places(self, days: Tensor) -> Tensor:
        return self.places[days.where(days >= 0, self.end).clamp(max=self.end)]


@dataclass(frozen=True)
class Seasons:
    """What groups of series have in common, by `YEAR` or an event's name. A series' groups add up."""

    tables: dict[str, GroupTable]
    year_start: float
    """The day number that the yearly pattern starts on."""
    repeated: float = 0.0
    """The share of the year that was seen twice."""
    agreement: tuple[tuple[float, float], ...] = ()
    """For each grouping and then for single series: how far their years agree, and how well that is measured."""
    plan_events: tuple[PlanEvent, ...] = ()

    @classmethod
    def learn(
        cls,
        years: Years,
        events: Sequence[Occurrences],
        groupings: dict[str, Grouping],
        repeat: float,
        agreement: Sequence[tuple[float, float]] = (),
    ) -> Seasons:
        """`repeat` is what is expected of one year until `agreement` says otherwise. That is measured if not given."""
        weekly, _, seen = years.by_date().weekly()
        jumps = weighted_mean(weekly.diff().square().flatten(1), (seen[..., 1:] * seen[..., :-1]).flatten(1))[:, 0]
        # Part of a year is a poor guide to the yearly mean that its values are multiples of.
        precision = seen[:, -1].mean(1).square() / (jumps + 0.05)
        tables, measured = {}, list(agreement)

        def pool(name: str, repeats: Repeats, kept: bool | None) -> Tensor:
            total, rows = torch.zeros(()), dict[str, Tensor]()
            for level, (column, grouping) in enumerate(groupings.items()):
                many = 1 - MANY_SIBLINGS / (grouping.sums(precision.sign())[:, None] + MANY_SIBLINGS)
                pooled = (repeats.beyond(total) if rows else repeats).pooled(grouping, precision)
                if kept is None:
                    measured.extend([] if agreement else [pooled.agreement()])
                    rows[column] = pooled.lasting(*_expected(measured[level], repeat * many, many))
                else:
                    rows[column] = pooled.lasting(repeat * many, many) * _moves(pooled, kept)
                total = total + rows[column][grouping.codes]
            tables[name] = GroupTable({column: grouping.names for column, grouping in groupings.items()}, rows)
            return total

        for event in events:
            if (past := years.seen(event)).counts.max() > (not event.kept):
                years.take_out(past, pool(event.name, years.round_event(past), event.kept))
        shared = pool(YEAR, years.by_date(), None)
        measured.extend([] if agreement else [years.by_date().beyond(shared).agreement()])
        return cls(
            tables, float(years.numbers[-1]), float((seen.amax(0).sign().sum(0) > 1).float().mean()), tuple(measured)
        )

    def places(self, table: pd.DataFrame) -> dict[str, Tensor]:
        return self.tables[YEAR].places(table) if self.tables else {}

    def index(
        self,
        series: Series,
        log_effect: Tensor,
        places: dict[str, Tensor],
        events: Sequence[Occurrences],
        end: int,
        dates: range,
        muted: Collection[str] = (),
    ) -> SeasonalIndex:
        """For `dates`, from the sales before `end`. `places` are the series' rows in the tables."""
        config, step = series.schema.config, series.schema.step
        index, added, earlier = torch.ones(len(series), len(dates)), *torch.zeros(2, len(series), len(dates))
        if end < 4 * config.week or not len(series):
            return SeasonalIndex(
                dates, index, earlier, torch.full((len(series), 1), torch.nan), torch.zeros(len(series), 2)
            )
        years = Years(series, log_effect, end, config.years)
        for event in near(events, range(end, dates.stop)):
            past, effect = years.seen(event), torch.zeros(len(series), event.run_up + event.aftermath)
            if event.name in self.tables:
                effect = self.tables[event.name].total(places) * (event.counts[:, None] > 0)
            if (repeated := ((past.steps >= years.first) & (past.steps < end)).sum(1, keepdim=True) > 1).any():
                repeats = years.round_event(past)
                effect = (
                    effect + repeats.beyond(effect).lasting(config.own_repeat) * _moves(repeats, event.kept) * repeated
                )
            years.take_out(past, effect)
            if "events" not in muted:
                _add(added, event.days() - dates.start, effect)
                _add(earlier, event.by_date().days() - dates.start, effect / 2)
        log_mean, matched = years.log_mean, torch.zeros(len(series), 1)
        if config.has("season") and "season" not in muted and (end + config.season_gap) * years.step > SEASONS_FROM:
            shared = torch.zeros(len(series), years.length)
            if YEAR in self.tables:
                start = years.numbers[-1] - self.year_start
                phases = _phases(start + np.arange(years.length) * years.step, years.step, years.length)
                shared = self.tables[YEAR].total(places).index_select(1, phases)
            # A series with part of a year had the mean of that part.
            weights = years.weights[:, -1]
            share = (weighted_mean(1 + shared, weights) + 0.05) / (weighted_mean(years.values[:, -1], weights) + 0.05)
            share = share.where(log_mean.isfinite(), 1).clamp(0.2, 5)
            matched = years.matched_since(series, log_effect)
            years.values *= share[..., None]
            weeks = -(-(dates.stop - end) // config.week)
            own = years.by_date().beyond(shared)
            repeat, finest = _expected(self.agreement[-1] if self.agreement else (0, 0), config.own_repeat, 0.0)
            pattern = shared + own.lasting(matched.clamp(min=repeat), matched.clamp(min=finest), weeks)
            numbers = _day_numbers(series.dates[0] + dates.start * step, step, len(dates) - 1)
            index, log_mean = pattern.index_select(1, years.phases(numbers)).add_(1), log_mean - share.log()
        gap, counts = config.season_gap, years.weights[..., : dates.stop - end].sign().sum(1)
        # Where the panel's years agree closely, one year is nearly as good as two.
        once = max((share**2 * weight for share, weight in self.agreement[1:]), default=0)
        twice = (counts - 1).clamp_(once, 1).where(counts > 0, max(once, self.repeated))
        proven = torch.stack([twice[:, :gap].mean(1), twice[:, gap:].mean(1)], 1).maximum(matched)
        vacated = earlier.sub_(added.clamp(earlier.clamp(max=0), earlier.clamp(min=0)))
        return SeasonalIndex(dates, index.add_(added).clamp_(min=0), vacated, log_mean, proven)

    def stored(self) -> Stored:
        stored = Stored(
            {
                "names": list(self.tables),
                "start": self.year_start,
                "repeated": self.repeated,
                "agreement": self.agreement,
                "plan_events": self.plan_events,
            },
            {},
        )
        for place, table in enumerate(self.tables.values()):
            stored = stored.holding(str(place), table.stored())
        return stored

    @classmethod
    def restore(cls, stored: Stored) -> Seasons:
        values = stored.values
        tables = {name: GroupTable.restore(stored.part(str(place))) for place, name in enumerate(values["names"])}
        return cls(
            tables,
            values["start"],
            values["repeated"],
            tuple((share, weight) for share, weight in values["agreement"]),
            tuple((column, label) for column, label in values["plan_events"]),
        )


def season_groupings(table: pd.DataFrame, years: Years, series_per_value: int) -> dict[str, Grouping]:
    """The whole panel, then a broad and a narrow grouping whose series have their good weeks together."""
    _, weekly, weights = (values.flatten(1) for values in years.by_date().weekly())
    weights = weights * 0.1 / (weighted_mean(weekly.square(), weights) + 0.1)
    columns = choose_groupings(table, weekly, weights, [series_per_value, 2])
    return {column: Grouping.of(table, column) for column in (EVERYONE, *columns)}


def weekday_shape(rate: Tensor, seen: Tensor, week: int) -> Tensor:
    """(series, week), from the day after the last: each weekday's multiple of the mean."""
    sales, days = in_bins(rate, week).sum(1), in_bins(seen, week).sum(1)
    mean = sales.sum(1, keepdim=True) / days.sum(1, keepdim=True).clamp(min=1e-6)
    # A slow seller's sales come a few at a time, so it takes more of them to show a shape.
    lump = (rate.square().sum(1, keepdim=True) / sales.sum(1, keepdim=True).clamp(min=1e-30) - mean).clamp(min=0)
    pad = 0.2 * mean + 3 * lump + 1e-30
    return (sales + pad) / (days * mean + pad)


def _without_outages(rate: Tensor, weights: Tensor, week: int) -> Tensor:
    """A week with no sales in a series that sells in most is an empty shelf, unless another year has it too."""
    sold, seen = (bin_sums(in_bins(values, week)) for values in (rate, weights))
    empty = (sold == 0) & (seen > 0)
    busy = weighted_mean(sold.flatten(1), sold.sign().flatten(1))[:, 0] > BUSY_WEEK
    usually_sells = busy & (2 * empty.sum((1, 2)) < (seen > 0).sum((1, 2)))
    outage = empty & (empty.sum(1, keepdim=True) < 2) & usually_sells[:, None, None]
    return (in_bins(weights, week) * ~outage[..., None]).flatten(-2)


def _add(cells: Tensor, places: Tensor, effect: Tensor) -> None:
    """Add an event's `effect` (series, days) at its `places` (series, occurrences, days), where `cells` has them."""
    inside = (places >= 0) & (places < cells.shape[1])
    if len(places) > 1:
        effects = (effect[:, None] * inside).flatten(1)
        cells.scatter_add_(1, places.clamp(0, cells.shape[1] - 1).flatten(1), effects)
    elif inside.any():
        cells.index_add_(1, places[inside], effect.index_select(1, inside.nonzero()[:, 2]))


def _expected(
    agreement: tuple[float, float], repeat: Tensor | float, shared: Tensor | float
) -> tuple[Tensor | float, Tensor | float]:
    """The arguments of `Repeats.lasting`, moved from their defaults to what the panel has shown."""
    share, weight = agreement
    return repeat + (share - repeat) * weight, shared + (1 - shared) * share * weight


def _moves(repeats: Repeats, kept: bool) -> Tensor:
    """(series, 1): the chance that the pattern belongs to the event."""
    odds = repeats.odds_of_moving()[:, None]
    return (odds + KEPT_ODDS).sigmoid() if kept else (odds + UNPROVEN_ODDS).sigmoid() * (odds > 0)


@lru_cache(maxsize=8)
def _day_numbers(first: pd.Timestamp, step: pd.Timedelta, steps: int) -> np.ndarray:
    """For `first` and so many dates after it: days counted as if every year had 365."""
    dates = pd.date_range(first, periods=steps + 1, freq=step)
    return np.asarray(365 * dates.year + dates.day_of_year - (dates.is_leap_year & (dates.month > 2)), float)


def _phases(days: np.ndarray, step: float, length: int) -> Tensor:
    return torch.tensor(((days + step / 2) % 365 // step).clip(max=length - 1)).long()
