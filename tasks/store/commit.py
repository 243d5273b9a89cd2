"""What a commit records: all that is needed to read the store as it then stood."""

from datetime import date
from typing import Any

from pydantic import BaseModel, Field

from deepglo.tasks.disk.records import Record
from deepglo.tasks.store.grid import Span
from deepglo_core.settings import Roles

COMMIT_FILE = "commit.json"
DELIVERIES_TABLE = "deliveries"


class Rules(BaseModel, frozen=True):
    """The settings that give the cells their meaning."""

    keys: tuple[str, ...]
    demand: str | None
    roles: Roles
    store: str | None
    country: str | None
    region: str | None
    outlier_ratio: float


class PlanPart(BaseModel, frozen=True):
    """One version of one plan file, and the days on which it still counts."""

    table: str
    commit: int
    name: str
    span: Span
    scopes: tuple[str, ...]
    columns: tuple[str, ...]
    complete: bool = False
    unpriced: tuple[int, ...] = ()
    levels: tuple[str, ...] = ()
    mentions: str | None = None
    """The table that sums up its rows for series that have not sold, if it has any."""


class Acceptance(BaseModel, frozen=True):
    check: str
    as_of: date


class Commit(Record, frozen=True):
    number: int
    identity: str = ""
    """Drawn at the first commit. A rebuilt store numbers its commits from 1 again, so a number alone names none."""
    contents: int = 0
    """The first commit that reads as this one does. A file that is only sent again changes nothing else."""
    rules: Rules
    reading: str
    """A digest of the settings that the deliveries were read with."""
    kinds: dict[str, str] = Field(default_factory=dict)
    delivered: tuple[str, ...] = ()
    """The covariates that some sales delivery has had."""
    rolled: bool = False
    """Whether days have rolled out of a delivery, and so are held here alone."""
    partitions: int = 1
    layers: dict[str, tuple[int, ...]] = Field(default_factory=dict)
    """For each table, the commits that hold a layer of it, oldest first."""
    tallied: tuple[str, ...] = ()
    starts: dict[int, int] = Field(default_factory=dict)
    """How many series have their first row on each day."""
    new_series: dict[int, int] = Field(default_factory=dict)
    """The same for the series that are announced with no sales. Most have no row, which counts as a very late one."""
    places: tuple[tuple[str, str], ...] = ()
    """The countries and regions that the series are in."""
    observed: tuple[Span, ...] = ()
    """The days that have a demand."""
    lost: dict[str, tuple[Span, ...]] = Field(default_factory=dict)
    """For each delivery, the days that a row with no usable key or date may belong to."""
    plans: tuple[PlanPart, ...] = ()
    plan_digests: dict[str, str] = Field(default_factory=dict)
    accepted: tuple[Acceptance, ...] = ()

    @property
    def text(self) -> dict[str, bool]:
        """Whether each covariate is text."""
        roles = self.rules.roles
        return {column: self.kinds.get(column) == "text" for column in (*roles.known, *roles.past)}

    @property
    def planned(self) -> dict[str, bool]:
        """Whether each column of the plan is a level."""
        return {column: column in part.levels for part in self.plans for column in part.columns}

    def reads_as(self, other: "Commit") -> bool:
        bookkeeping: dict[str, Any] = dict.fromkeys(("number", "contents", "reading", "rolled", "plan_digests"), True)
        bookkeeping["layers"] = {DELIVERIES_TABLE}
        return self.model_dump(exclude=bookkeeping) == other.model_dump(exclude=bookkeeping)

    def layers_without(self, table: str) -> dict[str, tuple[int, ...]]:
        return {name: numbers for name, numbers in self.layers.items() if name != table}

    def holds(self, day: int) -> bool:
        return any(first <= day <= last for first, last in self.observed)
