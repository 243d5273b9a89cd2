"""A project's sales store."""

from bisect import bisect_left
from datetime import date

import pandas as pd

from deepglo.tasks.project import Project
from deepglo.tasks.store.commit import COMMIT_FILE, Commit
from deepglo.tasks.store.grid import date_of, day_of
from deepglo.tasks.store.history import StoredHistory, default_as_of
from deepglo.tasks.store.new_items import AnnouncingHistory
from deepglo.tasks.store.overrides import read_overrides
from deepglo.tasks.store.snapshot import Snapshot, commit_folder
from deepglo_core.errors import DataError


class SalesStore:
    """Reading needs no lock: a commit appears whole, and never changes. `commit` defaults to the newest."""

    def __init__(self, project: Project) -> None:
        self.root = project.store

    def head(self) -> int | None:
        return max(self._numbers(), default=None)

    def identity(self) -> str | None:
        """What tells this store from one that was rebuilt in its place. None while it is empty."""
        head = self.head()
        return self.snapshot(head).commit.identity if head else None

    def snapshot(self, commit: int | None = None) -> Snapshot:
        number = commit or self.head()
        if number is None:
            raise DataError("No sales have been taken in yet. `deepglo run` does that.")
        return Snapshot(self.root, Commit.read(commit_folder(self.root, number) / COMMIT_FILE))

    def history(self, as_of: date, commit: int | None = None) -> StoredHistory:
        return AnnouncingHistory.around(StoredHistory.of(self.snapshot(commit), as_of))

    def overrides(self, commit: int | None, as_of: date) -> pd.DataFrame | None:
        return read_overrides(self.snapshot(commit), as_of)

    def default_as_of(self, today: date) -> date:
        as_of = default_as_of(self.snapshot(), today)
        if as_of is None:
            raise DataError(f"There are no sales before {today}.")
        return as_of

    def last_date(self, commit: int | None = None) -> date:
        """The last date that has a demand."""
        return date_of(self.snapshot(commit).commit.observed[-1][1])

    def first_commit_holding(self, as_of: date) -> int | None:
        """The first commit with sales on a date or, if that date has none, with sales on both sides of it."""
        numbers, day = self._numbers(), day_of(as_of)
        if not numbers:
            return None
        has_sales = self.snapshot(numbers[-1]).commit.holds(day)

        def holds(number: int) -> bool:
            commit = self.snapshot(number).commit
            return commit.holds(day) if has_sales else commit.observed[0][0] <= day <= commit.observed[-1][1]

        position = bisect_left(numbers, True, key=holds)
        return numbers[position] if position < len(numbers) else None

    def _numbers(self) -> list[int]:
        return sorted(int(path.name) for path in (self.root / "commits").glob("*") if path.name.isdecimal())
