"""A panel as tensors, with the masks and levels that every part of the recipe reads."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from deepglo_core.data.panel import Panel
from deepglo_core.parts.calendar import DAY, season_length
from deepglo_core.parts.schema import Schema
from deepglo_core.parts.windows import trailing_count, trailing_mean, trailing_sum

MAX_RATIO = 8.0
"""No day counts for more than this many times its series' level in anything that series share."""
PLAN_MARGIN = 3
"""A day's demand depends on the plan for this many days on either side: people stock up before a closure."""


def level_days(schema: Schema) -> int:
    return 56 if schema.step >= DAY else max(56, season_length(schema.step))


def warm_up_days(schema: Schema) -> int:
    """How many earlier days a day's values in `Series` depend on."""
    return 2 * level_days(schema)


@dataclass(frozen=True)
class Levelled:
    """Sales split into size and shape. Tensors are (series, days)."""

    level: Tensor
    """The trailing mean."""
    ratio: Tensor
    """Sales / `level` - 1."""
    established: Tensor
    """1 where `ratio` means something: seen, in stock, and not in the series' first week of sales."""

    @classmethod
    def of(cls, sales: Tensor, seen: Tensor, censored: Tensor, width: int) -> Levelled:
        level = trailing_sum(sales, width) / trailing_count(seen, width).clamp_(min=1)
        sold_earlier = functional.pad(trailing_count(sales.sign(), width - 7), (7, 0))[:, :-7].sign_()
        established = seen * sold_earlier * ~censored
        return cls(level, (sales / level.clamp(min=1e-30)).clamp_(max=MAX_RATIO).sub_(1).mul_(established), established)


@dataclass(frozen=True)
class Series:
    """Tensors are (series, history), or as marked. A masked cell is 0, never NaN."""

    dates: pd.DatetimeIndex
    level_days: int
    sold: Tensor
    """Units, as recorded."""
    seen: Tensor
    """1 where sales are known and the series could sell."""
    censored: Tensor
    """True where stock ran out, so that `sold` is only a lower bound."""
    sales: Tensor
    """`sold`, raised on those days to an estimate of demand."""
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
        schema.require_fit(panel)
        width = level_days(schema)
        demand, can_sell = torch.tensor(panel.demand), torch.tensor(panel.can_sell)
        seen = demand.isfinite() & can_sell[:, : panel.history]
        sales = sold = demand.where(seen, 0)
        censored = torch.zeros_like(seen)
        if panel.stockout is not None:
            share = torch.tensor(panel.stockout).nan_to_num()
            seen &= (share < 1) | (sold > 0)  # A lower bound of 0 on a whole day says nothing.
            share *= seen
            censored = share > 0
            usual = trailing_mean(sold, (seen & ~censored).float(), width)
            sales = torch.maximum(sold, torch.minimum(sold + share * usual, usual))
        return cls(
            dates=panel.dates,
            level_days=width,
            sold=sold,
            seen=seen.float(),
            censored=censored,
            sales=sales,
            past=schema.past_values(panel),
            can_sell=can_sell,
            known=schema.known(panel),
            labels=schema.label_codes(panel),
        )

    def __len__(self) -> int:
        return len(self.sold)

    @property
    def history(self) -> int:
        return self.sold.shape[1]

    @cached_property
    def levelled(self) -> Levelled:
        return Levelled.of(self.sales, self.seen, self.censored, self.level_days)

    def to(self, device: str) -> Series:
        values = (getattr(self, field.name) for field in fields(self))
        moved: list[Any] = [value.to(device) if isinstance(value, Tensor) else value for value in values]
        return Series(*moved)
