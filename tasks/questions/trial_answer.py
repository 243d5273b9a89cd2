"""What a what-if answers: its amounts and notes, from each partition's share."""

import datetime as dt
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import pandas as pd
from pydantic import BaseModel, computed_field

from deepglo.tasks.models.card import STAND_IN
from deepglo.tasks.questions.replay import Replay
from deepglo.tasks.reports.wording import counted
from deepglo_core.forecaster import Forecaster
from deepglo_core.planning.naming import describe
from deepglo_core.planning.what_if import Comparison


class Amounts(BaseModel, frozen=True):
    """Revenue is None where there is no price column."""

    live_units: float
    units: float
    live_revenue: float | None = None
    revenue: float | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def units_change(self) -> float:
        return self.units - self.live_units

    @computed_field  # type: ignore[prop-decorator]
    @property
    def revenue_change(self) -> float | None:
        return None if self.revenue is None or self.live_revenue is None else self.revenue - self.live_revenue


class DateAmounts(Amounts, frozen=True):
    date: dt.date


class SeriesAmounts(Amounts, frozen=True):
    series: dict[str, str]


class WhatIf(BaseModel, frozen=True):
    as_of: dt.date
    model_id: str
    series: int
    """In the whole forecast."""
    changed_series: int
    """Those whose plan is not the live one."""
    compared_series: int
    """Those that the amounts cover."""
    total: Amounts
    by_date: list[DateAmounts]
    most_affected: list[SeriesAmounts]
    notes: list[str]


@dataclass(frozen=True)
class Compared:
    """One partition's share of the answer."""

    series: int
    comparison: Comparison
    overridden: int
    fallbacks: int
    unpriced: int
    odd_prices: pd.DataFrame
    unlearnt: set[str]


def add_up(replay: Replay, changed: int, parts: Sequence[Compared], notes: list[str]) -> WhatIf:
    total, by_date, most_affected = Amounts(live_units=0, units=0), [], []
    if parts:
        comparison: Comparison = reduce(add, (part.comparison for part in parts))
        total = Amounts.model_validate(comparison.by_date.sum().to_dict())
        by_date = [DateAmounts.model_validate(row) for row in comparison.by_date.reset_index().to_dict("records")]
        keys, amounts = comparison.most_affected.index.to_frame(), comparison.most_affected
        most_affected = [
            SeriesAmounts.model_validate({"series": key, **row})
            for key, row in zip(keys.to_dict("records"), amounts.to_dict("records"), strict=True)
        ]
    return WhatIf(
        as_of=replay.manifest.as_of,
        model_id=replay.manifest.model_id,
        series=replay.manifest.summary.series,
        changed_series=changed,
        compared_series=sum(part.series for part in parts),
        total=total,
        by_date=by_date,
        most_affected=most_affected,
        notes=notes,
    )


def notes_on(replay: Replay, live: Forecaster, changed: int, parts: Sequence[Compared]) -> Iterator[str]:
    if live.name == STAND_IN:
        yield "The live model is seasonal naive, which ignores prices and promotions: only closures change its units."
    if not changed:
        yield "The plan changes nothing: on the forecast's dates it gives no series a value other than the live plan's."
    yield from sorted({note for part in parts for note in part.unlearnt})
    if odd := [part.odd_prices for part in parts if len(part.odd_prices)]:
        *key, price, lowest, highest = odd[0].iloc[0]
        yield (
            f"For {sum(map(len, odd)):,} series the price is far from all past ones, so its effect is a guess: "
            f"{describe(dict(zip(replay.keys, key, strict=True)))} is at {price:g}, "
            f"and has been from {lowest:g} to {highest:g}."
        )
    if count := sum(part.overridden for part in parts):
        yield (
            f"{counted(count, 'series has', 'series have')} overrides, which apply on both sides. "
            "A date that is set to a value does not respond to the plan."
        )
    if count := sum(part.unpriced for part in parts):
        yield f"For {count:,} series, revenue leaves out the dates that lack a price on either side."
    if count := sum(part.fallbacks for part in parts):
        yield f"{counted(count, 'series has', 'series have')} a fallback forecast, which ignores prices and promotions."
