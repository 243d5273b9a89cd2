"""A panel as the retail recipe reads it: its columns, and its sales as tensors with their masks and levels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from deepglo_core.data.panel import Floats, Panel
from deepglo_core.parts.covariates import DAY, Schema, calendar_features, log_price, season_length
from deepglo_core.parts.numerics import trailing_count, trailing_sum
from deepglo_core.settings import FORMAT_1, RetailConfig

PLAN_MARGIN = 3
"""A day's demand depends on the plan for this many days on either side: people stock up before a closure."""


class RetailSchema(Schema, frozen=True):
    config: RetailConfig
    elasticity: float = 0.0
    """The whole panel's."""
    closing: tuple[str, ...] = ()
    """Known numbers, such as the days open in a week, at 0 of which nothing has ever sold."""

    @classmethod
    def configured(cls, panel: Panel, config: RetailConfig) -> RetailSchema:
        schema = Schema.of(panel)
        if schema.price and config.has("elasticity"):  # No other series sees a price, so any price can count.
            unbounded = schema.numbers[schema.price].model_copy(update={"low": -1e3, "high": 1e3})
            schema = schema.model_copy(update={"numbers": schema.numbers | {schema.price: unbounded}})
        return cls(
            **vars(schema),
            config=config,
            closing=tuple(name for name in schema.numbers if name != schema.price and _closes(panel, name)),
        )

    @classmethod
    def restore(cls, values: dict[str, Any]) -> RetailSchema:
        return cls.model_validate({"config": FORMAT_1} | values)

    def read(self, panel: Panel) -> Panel:
        """The panel as the model takes it. Raises unless it has the columns of training."""
        self.require_fit(panel)
        for name in self.closing:
            panel = replace(panel, can_sell=panel.can_sell & (panel.numbers[name] != 0))
        return panel

    @property
    def price_column(self) -> int | None:
        """Its place among the known columns, if price acts through an elasticity. The networks then never see it."""
        if self.price and self.config.has("elasticity") and self.numbers[self.price].deviation:
            return list(self.numbers).index(self.price)
        return None

    @property
    def weeks_in_month(self) -> bool:
        """Whether steps longer than a day are told the time of the month, for pay days."""
        return self.config.week == 1 and self.step <= 7 * DAY

    def calendar(self, dates: pd.DatetimeIndex) -> Tensor:
        return calendar_features(dates, self.step, self.history, self.weeks_in_month)

    @property
    def price_unit(self) -> float:
        """One unit of the scaled price column, in logs."""
        return self.numbers[self.price].deviation if self.price else 1.0

    @property
    def level_window(self) -> int:
        window = self.config.level_window
        return window if self.step >= DAY else max(window, season_length(self.step))

    @property
    def lifting_window(self) -> int:
        """How many earlier days a day's `Sales.sales` depends on."""
        return self.level_window if self.stockouts else 0

    @property
    def warm_up(self) -> int:
        """How many earlier days a day's values in `Levelled` depend on."""
        return self.level_window + self.lifting_window

    @property
    def long_window(self) -> int:
        """The longest stretch of history that the network's inputs cover. For weekdays, it is whole seasons."""
        season, window = season_length(self.step), self.config.loading_window
        return season * max(8, -(-window // season)) if self.config.has("weekday") else window


def _closes(panel: Panel, name: str) -> bool:
    """Only where chance could not do it: most days have sales, and the zeros are not one item's or one day's."""
    zero = panel.numbers[name][:, : panel.history] == 0
    if not zero.any() or (panel.demand[zero] > 0).any():
        return False
    zero &= panel.observed
    spread_out = 20 <= zero.sum() <= 0.2 * panel.observed.sum() and min(zero.any(0).sum(), zero.any(1).sum()) >= 3
    return bool(spread_out and (panel.demand[panel.observed & ~zero] > 0).mean() > 0.7)


FLAGGED_SHARE = 0.25
"""How much of a flagged day is taken to be lost, where there is no forecast to judge by."""
CANDIDATES = 24


def lifted(sold: Tensor, seen: Tensor, out: Tensor, width: int) -> Tensor:
    """(series, days): sales with an estimate of what was lost, from the `width` days up to each. For levels.

    `out` is the share of the day without stock. 1 on a day with sales is a flag, which does not say for how long.
    """
    flagged = out == 1
    lost = out.where(~flagged, FLAGGED_SHARE)
    # The days in stock alone would not do: it is the good days that run out.
    pace = trailing_sum(sold, width) / trailing_sum(seen - lost, width).clamp(min=1)
    stocked = seen * (out == 0)
    in_stock = trailing_sum(sold * stocked, width).div_(trailing_count(stocked, width).clamp_(min=1e-6))
    usual = pace.maximum(in_stock)
    return (sold + lost * usual).maximum(usual * flagged)


def draw_demand(sold: Tensor, out: Tensor, mean: Tensor, deviation: Tensor, unit: Tensor) -> Tensor:
    """For targets: a draw of each day's demand, given its sales and its forecast. All are (days,)."""
    mean = mean.clamp(min=1e-6)
    variance = deviation.square().maximum(1.01 * unit * mean + 1e-4 * mean**2)
    return torch.where(out < 1, _with_the_rest(sold, out, mean, variance, unit), _at_least(sold, mean, variance, unit))


def _with_the_rest(sold: Tensor, out: Tensor, mean: Tensor, variance: Tensor, unit: Tensor) -> Tensor:
    """The hours without stock sell at a pace between the forecast's and that of the hours with it."""
    of_the_pace = (variance - unit * mean).minimum(0.8 * variance)
    pace = mean + (sold - (1 - out) * mean) * of_the_pace / (variance - out * of_the_pace)
    rest = out * pace.clamp(min=0)
    return sold + (unit * torch.poisson((rest / unit.clamp(min=1e-6)).nan_to_num(0, 0))).where(unit > 1e-6, rest)


def _at_least(sold: Tensor, mean: Tensor, variance: Tensor, unit: Tensor) -> Tensor:
    """From the tail of a negative binomial. The network's own tail would shrink to nothing where no day shows it."""
    sold, mean, variance, unit = (values.double()[:, None] for values in (sold, mean, variance, unit))
    grain = unit.maximum(variance / mean / 50)
    reach = (mean - sold).clamp(min=0) + 4 * variance.sqrt()
    stride = (reach / grain / CANDIDATES).ceil()
    counts = sold / grain + (stride - 1) / 2 + stride * torch.arange(CANDIDATES, device=sold.device)
    shape, chance = mean**2 / (variance - grain * mean), 1 - grain * mean / variance
    log_chances = (counts + shape).lgamma() - (counts + 1).lgamma() + counts * chance.log()
    picked = (log_chances - torch.rand_like(counts).log().neg().log()).argmax(1, keepdim=True)
    drawn = counts.gather(1, picked) * grain
    return ((drawn / unit).round() * unit).where(unit > 0, drawn).maximum(sold)[:, 0].float()


BLOCK = 1024
"""Series are worked on this many at a time, so that their tensors stay in the processor's cache."""


def in_blocks(panel: Panel) -> Iterator[tuple[slice, Panel]]:
    for first in range(0, len(panel), BLOCK):
        yield slice(first, first + BLOCK), panel.take(slice(first, first + BLOCK))


@dataclass(frozen=True)
class Levelled:
    """Sales split into size and shape. Tensors are (series, days)."""

    level: Tensor
    """The trailing mean."""
    ratio: Tensor
    """Sales / `level` - 1."""
    established: Tensor
    """1 where `ratio` means something: seen, and not in the series' first week of sales."""

    @classmethod
    def of(cls, sales: Tensor, seen: Tensor, schema: RetailSchema) -> Levelled:
        width, week = schema.level_window, schema.config.week
        level = trailing_sum(sales, width).div_(trailing_count(seen, width).clamp_(min=1))
        sold_earlier = functional.pad(trailing_count(sales[:, :-week].sign(), max(1, width - week)).sign_(), (week, 0))
        established = sold_earlier[:, -seen.shape[1] :].mul_(seen)
        ratio = (sales / level.clamp(min=1e-30)).clamp_(max=schema.config.max_ratio).sub_(1)
        return cls(level, ratio.mul_(established), established)


@dataclass(frozen=True)
class Sales:
    """Tensors are (series, history). A masked cell is 0, never NaN."""

    schema: RetailSchema
    sold: Tensor
    """Units, as recorded."""
    seen: Tensor
    """1 where sales are known and the series could sell."""
    out: Tensor
    """The share of the day without stock. Above 0, `sold` is only a lower bound."""
    sales: Tensor
    """`sold`, raised on those days to an estimate of demand."""
    prices: Floats | None
    """As the panel has them, if they act through an elasticity."""

    @classmethod
    def of(cls, panel: Panel, schema: RetailSchema) -> Sales:
        prices = None if schema.price_column is None else panel.numbers[str(schema.price)][:, : panel.history]
        seen = torch.from_numpy(panel.observed.astype(np.float32))
        sold = torch.tensor(panel.demand).nan_to_num_(0, 0, 0).mul_(seen)
        if panel.stockout is None:
            return Sales(schema, sold, seen, torch.zeros(()).expand(seen.shape), sold, prices)
        out = torch.tensor(panel.stockout).nan_to_num_()
        seen *= (out < 1) | (sold > 0)  # A lower bound of 0 on a whole day says nothing.
        out *= seen
        return Sales(schema, sold, seen, out, lifted(sold, seen, out, schema.level_window), prices)

    def __len__(self) -> int:
        return len(self.sold)

    @property
    def history(self) -> int:
        return self.sold.shape[1]

    @cached_property
    def levelled(self) -> Levelled:
        """With the panel's price effect taken out of the ratios, so that what series share is free of it."""
        if self.prices is None or not self.schema.elasticity:
            return Levelled.of(self.sales, self.seen, self.schema)
        logs = torch.from_numpy(log_price(self.prices)).to(self.sales.device)
        effect = (logs - logs[:, -1:]).mul_(self.schema.elasticity).nan_to_num_().clamp_(-20, 20).exp_()
        levelled = Levelled.of(self.sales / effect, self.seen, self.schema)
        return replace(levelled, level=levelled.level.mul_(effect))


@dataclass(frozen=True)
class Series(Sales):
    """Sales with their covariates."""

    dates: pd.DatetimeIndex
    past: Tensor
    """(series, past columns, history)"""
    can_sell: Tensor
    """(series, days)"""
    known: Tensor
    """(series, known columns, days)"""
    labels: Tensor
    """(series, text columns, days)"""

    @classmethod
    def of(cls, panel: Panel, schema: RetailSchema) -> Series:
        labels = schema.label_codes(panel)
        return cls(
            **vars(Sales.of(panel, schema)),
            dates=panel.dates,
            past=schema.past_values(panel),
            can_sell=torch.tensor(panel.can_sell),
            known=schema.known(panel, labels),
            labels=labels,
        )

    def to(self, device: str) -> Series:
        values = (getattr(self, field.name) for field in fields(self))
        moved: list[Any] = [value.to(device) if isinstance(value, Tensor) else value for value in values]
        return Series(*moved)
