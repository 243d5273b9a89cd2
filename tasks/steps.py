"""The step of a project's sales: a day or a week. Horizons, lead times and ages all count it."""

from datetime import date, timedelta
from enum import StrEnum
from typing import Self

from deepglo.tasks.reports.wording import counted


class Step(StrEnum):
    """As text, it is the word for one."""

    DAY = "day"
    WEEK = "week"

    @classmethod
    def of(cls, length: timedelta) -> Self:
        return cls("week" if length.days == 7 else "day")

    @property
    def days(self) -> int:
        return 7 if self is Step.WEEK else 1

    @property
    def per_week(self) -> int:
        return 7 // self.days

    @property
    def plural(self) -> str:
        return f"{self}s"

    @property
    def adjective(self) -> str:
        return "weekly" if self is Step.WEEK else "daily"

    @property
    def table(self) -> str:
        """The file that has a row for each series and step."""
        return f"{self.adjective}.parquet"

    def after(self, day: date, steps: int) -> date:
        return day + timedelta(steps * self.days)

    def between(self, earlier: date, later: date) -> int:
        return (later - earlier).days // self.days

    def counted(self, steps: float) -> str:
        return counted(steps, self)
