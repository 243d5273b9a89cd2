"""Turns of fortune planted in real training examples, so that the network has met them however steady the panel."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

KINDS = {"stops": 0.25, "returns": 0.2, "jumps or falls": 0.3, "fades": 0.1, "has a freak day": 0.15}


@dataclass(frozen=True)
class Planted:
    """Where it can, a turn changes the older history, and leaves the recent sales and the targets as they were."""

    rows: Tensor
    past: Tensor
    """(rows, days): a factor on the sales before the origin."""
    freak: Tensor
    """(rows, days): sales to add, as multiples of the series' mean."""
    ahead: Tensor
    """(rows, steps): a factor on the targets."""

    @classmethod
    def draw(cls, examples: int, share: float, days: int, steps: Tensor, week: int) -> Planted:
        rows = torch.randperm(examples)[: int(share * examples)]
        kind = torch.searchsorted(torch.tensor(list(KINDS.values())).cumsum(0)[:-1], torch.rand(len(rows), 1))
        stops, returns, shifts, fades, freak = (kind == place for place in range(len(KINDS)))
        when, size, length, sign = torch.rand(4, len(rows), 1)
        since = (week * 1.4 * 28**when**1.5).clamp(max=0.7 * days)
        age, length, size = torch.arange(days - 1, -1, -1), week * (4 + 14 * length), (0.7 + 1.6 * size).exp()
        before = age >= since
        past = torch.ones(len(rows), days).where(~stops, before).where(~returns, ~before | (age >= since + length))
        past = past.where(~(shifts & before), size ** (sign - 0.5).sign()).where(
            ~fades, size ** (age / length).clamp(max=1)
        )
        ahead = (~stops).float() * size ** (-0.5 * fades * (steps.cpu() / length).clamp(max=1))
        freaks = freak * (age == (when * 5 * week).long()) * 5 * size
        return cls(*(values.to(steps.device) for values in (rows, past, freaks, ahead)))

    def history(self, sales: Tensor, seen: Tensor) -> Tensor:
        own, seen = sales[self.rows], seen[self.rows]
        mean = own.sum(1, keepdim=True) / seen.sum(1, keepdim=True).clamp(min=1)
        return sales.index_copy(0, self.rows, own * self.past + mean * self.freak * seen)
