"""How published forecasts and overrides have done against the sales since: the record that each night leaves."""

import math
from collections import defaultdict
from collections.abc import Iterable
from datetime import date

from pydantic import BaseModel, computed_field

from deepglo.tasks.disk import Record
from deepglo.tasks.forecasts.published import Published
from deepglo.tasks.project import Project
from deepglo.tasks.reports.wording import number, units
from deepglo.tasks.steps import Step
from deepglo_core.evaluation.differences import NewSeries, Rivalry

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


ACCURACY_FILE = "accuracy.json"
DRIFT_WQL_RATIO = 1.1
DRIFT_BIAS = 0.2


class LiveScore(BaseModel, frozen=True):
    """The model's own numbers of one earlier night, over its days or weeks that have passed. None is undefined."""

    as_of: date
    model_id: str
    days: int
    wql: float | None
    naive_wql: float | None
    wape: float | None
    naive_wape: float | None
    bias: float | None
    coverage: float | None
    rivals: tuple[Rivalry, ...] = ()
    """The strongest first."""
    new_series: NewSeries | None = None


class Movement(BaseModel, frozen=True):
    """The change in the means since the night before, over the days that both forecast."""

    since: date
    absolute: float | None
    """The sum of the changes' sizes, as a share of the earlier total."""
    net: float | None


class LiveAccuracy(Record, frozen=True):
    as_of: date
    horizon: int
    frequency: Step = Step.DAY
    scores: tuple[LiveScore, ...] = ()
    """Newest forecast first."""
    sampled: float = 1.0
    """The share of the series that `scores` are of."""
    movement: Movement | None = None
    drifting_since: date | None = None
    """The first night of an unbroken run of drift, which is alerted once."""
    override_ledger: tuple[OverrideScore, ...] = ()
    """What the next night carries on from."""
    remarks: tuple[str, ...] = ()
    """On the incumbent's source."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def overrides(self) -> list[OverrideScore]:
        return add_up(self.override_ledger)

    @property
    def enough_days(self) -> int:
        """Less than a week of sales is too noisy to call drift."""
        return min(self.frequency.per_week, self.horizon)

    @property
    def judged(self) -> LiveScore | None:
        """The newest forecast with enough scored days."""
        return next((score for score in self.scores if score.days >= self.enough_days), None)

    @property
    def drift(self) -> str | None:
        """Why the judged forecast is cause for concern, if it is."""
        score = self.judged
        if score is None:
            return None
        subject = f"Over {self.frequency.counted(score.days)}, the forecast from {score.as_of}"
        if score.wql and score.naive_wql and score.wql > DRIFT_WQL_RATIO * score.naive_wql:
            return f"{subject} scored a WQL of {score.wql:.1%}, against {score.naive_wql:.1%} for seasonal naive."
        if score.bias and abs(score.bias) > DRIFT_BIAS:
            return f"{subject} was {abs(score.bias):.0%} {'above' if score.bias > 0 else 'below'} sales."
        return None

    @property
    def notes(self) -> list[str]:
        """To stand under the scores."""
        score = self.judged or next(reversed(self.scores), None)
        notes = [f"These figures are of a fixed random sample: {self.sampled:.1%} of the series."] * (self.sampled < 1)
        return notes + ([f"Since {score.as_of}: {score.new_series.sentence}"] if score and score.new_series else [])

    def table(self) -> tuple[list[str], list[list[str]]]:
        length = self.frequency.plural.title()
        header = ["Forecast from", length, "WQL", "Naive WQL", "WAPE", "Naive WAPE", "Bias", "In p10–p90"]
        rows = [
            [
                str(score.as_of),
                str(score.days),
                *map(number, (score.wql, score.naive_wql, score.wape, score.naive_wape)),
                number(score.bias, "+.1%"),
                number(score.coverage, ".0%"),
            ]
            for score in self.scores
        ]
        return header, rows

    def rival_table(self) -> tuple[list[str], list[list[str]]]:
        """Of the judged forecast, or else the oldest."""
        score = self.judged or self.scores[-1]
        summed = f"Over {self.frequency.counted(score.rivals[0].lead_time if score.rivals else score.days)}"
        header = [
            f"Mean from {score.as_of} against",
            "Covers",
            f"WAPE by {self.frequency}",
            "Rival's",
            summed,
            "Rival's",
        ]
        ways = [(one, (one.by_step, one.over_lead_time)) for one in score.rivals]
        return header, [
            [
                one.rival,
                number(one.covered, ".0%"),
                *(number(wape) for way in both for wape in (way.wape, way.rival_wape)),
            ]
            for one, both in ways
        ]

    def override_table(self) -> tuple[list[str], list[list[str]]]:
        header = ["Override", "Through", "Its miss", "Model's miss", "Outcome"]
        rows = [
            [score.reason, str(score.last), units(score.miss), units(score.model_miss), score.outcome]
            for score in self.overrides
        ]
        return header, rows

    def movement_sentence(self) -> str | None:
        if self.movement is None:
            return None
        moved, net = number(self.movement.absolute), number(self.movement.net, "+.1%")
        return f"Since {self.movement.since}, the forecast has moved by {moved} series by series, and {net} in total."


def read_accuracy(published: Published, as_of: date) -> LiveAccuracy | None:
    """None if that date had no night, or its review failed."""
    night = published.night(as_of)
    return LiveAccuracy.read_if_whole(published.folder(night) / ACCURACY_FILE) if night else None


def newest_accuracy(project: Project, before: date = date.max) -> LiveAccuracy | None:
    published = Published(project)
    records = (read_accuracy(published, as_of) for as_of in reversed(published.dates()) if as_of < before)
    return next(filter(None, records), None)
