"""The record of how overrides did against the sales that followed them."""

import math
from collections import defaultdict
from collections.abc import Iterable
from datetime import date

from pydantic import BaseModel

MOST_REASONS = 100
OTHER_REASONS = "(all other reasons)"
NO_DIFFERENCE = 0.02
_SUMS = ("cells", "sales", "mean", "model_mean", "squared_miss", "model_squared_miss")


class OverrideScore(BaseModel, frozen=True):
    """Sums over the overridden cells that have passed."""

    reason: str
    night: date
    """The newest forecast that is counted."""
    first: date
    last: date
    cells: int
    sales: float
    mean: float
    model_mean: float
    squared_miss: float
    """Squared, because plain distances favour the median: on slow sellers, any cut would seem to help."""
    model_squared_miss: float

    @property
    def miss(self) -> float:
        """The root of the mean square, in units for one series on one day."""
        return math.sqrt(self.squared_miss / self.cells)

    @property
    def model_miss(self) -> float:
        return math.sqrt(self.model_squared_miss / self.cells)

    @property
    def outcome(self) -> str:
        if abs(self.miss - self.model_miss) <= NO_DIFFERENCE * self.model_miss:
            return "no difference"
        return "helped" if self.miss < self.model_miss else "hurt"


def add_up(scores: Iterable[OverrideScore]) -> list[OverrideScore]:
    """One score for each reason, the one that moved most units first. The smallest beyond `MOST_REASONS` share one."""
    by_reason = defaultdict(list)
    for score in scores:
        by_reason[score.reason].append(score)
    others = by_reason.pop(OTHER_REASONS, [])
    added = [_sum(reason, alike) for reason, alike in by_reason.items()]
    added.sort(key=lambda score: (-abs(score.mean - score.model_mean), score.reason))
    others += added[MOST_REASONS:]
    return added[:MOST_REASONS] + ([_sum(OTHER_REASONS, others)] if others else [])


def _sum(reason: str, scores: list[OverrideScore]) -> OverrideScore:
    return OverrideScore(
        reason=reason,
        night=max(score.night for score in scores),
        first=min(score.first for score in scores),
        last=max(score.last for score in scores),
        **{name: sum(getattr(score, name) for score in scores) for name in _SUMS},
    )
