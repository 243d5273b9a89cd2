"""The business dates that a schedule asks for. A night forecasts from the last day, or week, that has ended."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from itertools import takewhile
from typing import Self
from zoneinfo import ZoneInfo

from cronsim import CronSim

from deepglo.tasks.project import Project
from deepglo.tasks.sources.zones import business_zone
from deepglo.tasks.store import SalesStore
from deepglo.tasks.store.grid import Grid, day_of

DAY = timedelta(days=1)


def now() -> datetime:
    """A night asks the clock only which dates are due, and whether to go on waiting."""
    return datetime.now(UTC)


def grid_of(project: Project) -> Grid:
    """The steps of the stored sales. Until there are some, nothing says on which weekday a week begins."""
    store = SalesStore(project)
    grid = Grid() if store.head() is None else store.snapshot().commit.grid
    days = project.settings.step.days
    return grid if grid.days == days else Grid(days=days, origin=day_of(now().date()))


@dataclass(frozen=True)
class Due:
    as_of: date
    at: datetime
    """In UTC, where adding hours is not upset by a change of clocks."""


@dataclass(frozen=True)
class Timetable:
    cron: str
    zone: ZoneInfo
    grid: Grid = Grid()  # noqa: RUF009 (frozen)

    @classmethod
    def of(cls, project: Project) -> Self:
        return cls(project.settings.schedule.cron, business_zone(project.settings, project.root), grid_of(project))

    def due(self, scheduled: datetime) -> Due:
        ended = scheduled.astimezone(self.zone).date() - self.grid.days * DAY
        return Due(self.grid.label_of(ended), scheduled.astimezone(UTC))

    def back_from(self, moment: datetime) -> Iterator[Due]:
        """The nights that fell due up to a moment, newest first and once for each date."""
        before = (moment + timedelta(seconds=1)).astimezone(self.zone).replace(microsecond=0)
        while scheduled := next(CronSim(self.cron, before, reverse=True), None):
            yield (due := self.due(scheduled))
            before = datetime.combine(self._first_due(due.as_of), time(), self.zone)

    def _first_due(self, as_of: date) -> date:
        return self.grid.last_day(self.grid.step_of(as_of)) + DAY

    def between(self, after: date, before: date) -> list[date]:
        """The business dates with a night, strictly between two dates and newest first."""
        nights = self.back_from(datetime.combine(self._first_due(before) - DAY, time(23, 59, 59), self.zone))
        return [due.as_of for due in takewhile(lambda due: due.as_of > after, nights)]

    def to_try(self, scheduled: datetime, now: datetime) -> list[Due]:
        """The dates that a scheduled run tries in turn, until one is published.

        On time, that is its own. Overdue, the newest comes first, then the one before in case the newest is refused.
        """
        own = self.due(scheduled)
        newer = list(takewhile(lambda due: due.as_of > own.as_of, self.back_from(now)))
        return [*newer[:2], own]
