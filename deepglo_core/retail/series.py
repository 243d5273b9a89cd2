"""A panel as tensors, with the masks and levels that every part of the recipe reads."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from deepglo_core.data.panel import Panel
from deepglo_core.parts.calendar import DAY, season_length
from deepglo_core.parts.schema import Schema
from deepglo_core.parts.windows import trailing_count, trailing_sum
from deepglo_core.retail.stockouts import lifted

BLOCK = 1024
"""Series are worked on this many at a time, so that their tensors stay in the processor's cache."""
MAX_RATIO = 8.0
"""No day counts for more than this many times its series' level in anything that series share."""
PLAN_MARGIN = 3
"""A day's demand depends on the plan for this many days on either side: people stock up before a closure."""


def level_days(schema: Schema) -> int:
    return 56 if schema.step >= DAY else max(56, season_length(schema.step))


def lifting_days(schema: Schema) -> int:
    """How many earlier days a day's `Sales.sales` depends on."""
    return level_days(schema) if schema.stockouts else 0


def warm_up_days(schema: Schema) -> int:
    """How many earlier days a day's values in `Levelled` depend on."""
    return level_days(schema) + lifting_days(schema)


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
    def of(cls, sales: Tensor, seen: Tensor, width: int) -> Levelled:
        level = trailing_sum(sales, width).div_(trailing_count(seen, width).clamp_(min=1))
        sold_earlier = functional.pad(trailing_count(sales[:, :-7].sign(), width - 7).sign_(), (7, 0))
        established = sold_earlier[:, -seen.shape[1] :].mul_(seen)
        return cls(level, (sales / level.clamp(min=1e-30)).clamp_(max=MAX_RATIO).sub_(1).mul_(established), established)


@dataclass(frozen=True)
class Sales:
    """Tensors are (series, history). A masked cell is 0, never NaN."""

    level_days: int
    sold: Tensor
    """Units, as recorded."""
    seen: Tensor
    """1 where sales are known and the series could sell."""
    out: Tensor
    """The share of the day without stock. Above 0, `sold` is only a lower bound."""
    sales: Tensor
    """`sold`, raised on those days to an estimate of demand."""

    @classmethod
    def of(cls, panel: Panel, schema: Schema) -> Sales:
        width = level_days(schema)
        seen = torch.from_numpy(panel.observed.astype(np.float32))
        sold = torch.tensor(panel.demand).nan_to_num_(0, 0, 0).mul_(seen)
        if panel.stockout is None:
            return Sales(width, sold, seen, torch.zeros(()).expand(seen.shape), sold)
        out = torch.tensor(panel.stockout).nan_to_num_()
        seen *= (out < 1) | (sold > 0)  # A lower bound of 0 on a whole day says nothing.
        out *= seen
        return Sales(width, sold, seen, out, lifted(sold, seen, out, width))

    def __len__(self) -> int:
        return len(self.sold)

    @property
    def history(self) -> int:
        return self.sold.shape[1]

    @cached_property
    def levelled(self) -> Levelled:
        return Levelled.of(self.sales, self.seen, self.level_days)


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
    def of(cls, panel: Panel, schema: Schema) -> Series:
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
