"""What the hybrid is told about a window. `expected` (series, days) is each day's fitted multiple of its level."""

from collections.abc import Sequence
from math import log

import torch
from torch import Tensor

from deepglo_core.parts.calendar import season_length
from deepglo_core.parts.windows import last_steps, weighted_mean
from deepglo_core.retail.window import LOOKBACK, Window, long_days

SPANS = (1, 3, 7, 14, 28, 56, 112, 364)


def level_guesses(window: Window, expected: Tensor) -> Tensor:
    """(series, guesses), in logs: recent means, surprises against `expected`, the siblings' rise or fall,
    and their level, which counts for less as the series' own history grows."""
    days, doubt = expected.shape[1], window.doubt
    sales, seen = window.sales[:, -days:], window.seen[:, -days:]
    totals, counts = _sums(sales, SPANS), _sums(seen, SPANS)
    plain = (totals + doubt) / (counts + doubt)
    surprise = (totals[:, :5] + doubt) / (_sums(expected * window.level * seen, SPANS[:5]) + doubt)
    # A mean of logs shrugs off spikes.
    robust = _sums((sales + doubt).log_().sub_(doubt.log1p()) * seen, SPANS[2:]) / (counts[:, 2:] + 0.1)
    siblings = _sums(window.sibling_ratio, (2, 7, 21)) / sales.new_tensor([2, 7, 21])
    borrowed = (window.sibling_log_level - window.scale.log()).nan_to_num() * 2 / (1 + window.observed / 7)
    guesses = [plain.log(), surprise.log(), robust, siblings.flatten(1).clamp(min=-0.9).log1p(), borrowed]
    return torch.cat(guesses, 1).clamp(-4, 4)


def seasonal_guesses(window: Window, steps: Tensor) -> list[Tensor]:
    """Each (series, steps), in logs: how the weekday has stood against its week, over 1, 4, 16 and all weeks."""
    season, days = season_length(window.schema.step), long_days(window.schema)
    count, doubt = days // season, window.doubt[..., None]
    chosen = (torch.arange(count - 1, -1, -1) < torch.tensor([[1], [4], [16], [count]])).to(doubt)
    sales, seen = (chosen @ last_steps(v, days).reshape(-1, count, season) for v in (window.sales, window.seen))
    week = (sales.sum(-1, keepdim=True) + doubt) / (seen.sum(-1, keepdim=True) + doubt)
    same_day = ((sales + 2 * doubt) / (seen * week + 2 * doubt)).log().clamp(-4, 4)
    return list(same_day[..., steps % season].unbind(1))


def noise(window: Window, expected: Tensor) -> Tensor:
    """(series, 1): the mean distance of recent days from what was expected of them."""
    errors = (window.sales[:, -LOOKBACK:] - (expected * window.level)[:, -LOOKBACK:]).abs()
    recent = window.recent[:, -LOOKBACK:]
    return (((errors * recent).sum(1, keepdim=True) + 0.5) / (recent.sum(1, keepdim=True) + 1)).clamp(0.02, 2)


def descriptions(window: Window) -> list[Tensor]:
    """Each (series, features): size, history, how often it sells, the present run of zeros, and the past columns."""
    counts, selling, size = _sums(window.seen, (7, 28, 364)), window.sales.sign(), window.scale.log()
    latest_sale = window.length - (selling * (window.length - window.age)).amax(1, keepdim=True)
    since_sale = (window.age - latest_sale).clamp_(-1, 0).neg_().mul_(window.seen).sum(1, keepdim=True)
    seen = window.seen[:, None, -LOOKBACK:]
    return [
        (size - log(window.profile.typical)).clamp(-6, 6) / 2,
        window.unit.clamp(min=0.03).log() / 2,
        (window.sibling_log_level - size).nan_to_num().clamp(-4, 4) / 2,
        counts.log1p() / 3 - 1,
        (window.observed == 0).float(),
        _sums(selling, (7, 28, 364)) / counts.clamp(min=1),
        since_sale.log1p() / 2,
        (since_sale / (window.unit + 1)).log1p() / 2,
        weighted_mean((window.sales - 1) ** 2, window.recent).sqrt().log1p(),
        (_sums(window.past * seen, (1, 7, 28)) / _sums(seen, (1, 7, 28)).clamp(min=1)).flatten(1).asinh() / 2,
    ]


def channels(window: Window, expected: Tensor) -> Tensor:
    """(series, LOOKBACK, channels), for the TCN. A day that was not seen is 0 in every channel."""
    seen = window.seen[:, None, -LOOKBACK:]
    columns = [
        ((window.sales[:, None, -LOOKBACK:] + 0.3) / 1.3).log(),
        seen,
        expected[:, None, -LOOKBACK:].log(),
        (window.known[..., -LOOKBACK:] - window.usual_known).clamp(-4, 4) / 2,
        (window.past - weighted_mean(window.past, seen)).clamp(-4, 4) / 2,
        (window.sibling_ratio[:, :-1] - window.sibling_ratio[:, -1:])[..., -seen.shape[-1] :],
    ]
    return last_steps(torch.cat(columns, 1).mul_(seen), LOOKBACK).mT.contiguous()


def _sums(values: Tensor, spans: Sequence[int]) -> Tensor:
    """Over the last so many days, in place of the last axis."""
    return torch.stack([values[..., -span:].sum(-1) for span in spans], -1)
