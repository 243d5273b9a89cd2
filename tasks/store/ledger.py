"""The ledger: every version of every file or query that has arrived, and which of their days count."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cached_property
from math import inf
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from pydantic import BaseModel

from deepglo.tasks.disk import Record
from deepglo.tasks.store.commit import Rules, Snapshot
from deepglo.tasks.store.grid import Span, date_of, within

LEDGER_FILE = "deliveries.json"
State = Literal["counts", "held back", "withdrawn"]


class Version(BaseModel, frozen=True):
    """One version of a file or a query, as some settings read it. Its rows never change."""

    number: int
    name: str
    file: int
    """Shared by all the versions of a file, wherever it moves."""
    version: int
    arrival: int
    """Its place in the order of arrival, which it keeps when other settings read it again."""
    arrived: datetime
    arrived_on: date
    """In the business's zone."""
    modified: float = 0
    digest: str | None = None
    """Of its bytes, or of a query's rows."""
    state: State = "counts"
    reason: str = ""
    """Why it was held back, or withdrawn unasked."""
    withdrawn_in: int = 0
    """The commit that last withdrew it while it counted."""

    shape: str
    commit: int
    parts: tuple[str, ...] = ()
    """Its files in that commit's folder."""
    span: Span | None = None
    days: tuple[Span, ...] = ()
    stored: dict[int, int] = {}
    """A digest of each day that is in its own files. It has the same rows as `base` on the others."""
    base: int | None = None
    rows: int = 0
    excluded: int = 0
    """The lines that `exclude` left out, besides its rows."""
    units: float = 0
    last_sale: int | None = None
    columns: tuple[str, ...] = ()
    lost: tuple[Span, ...] = ()

    covers: tuple[Span, ...] = ()
    """The days that it takes over from earlier versions for every store, as a query does."""
    removed: int | None = None
    """For a part of a folder that was rewritten, the arrival from which other parts take over its days."""
    outdated: bool = False
    """Other settings have read it since. It gives no rows, and still hides what it took over from earlier versions."""

    @property
    def folder(self) -> str:
        return str(PurePosixPath(self.name).parent)

    @property
    def order(self) -> tuple[int, int]:
        return self.arrival, self.number

    @property
    def dates(self) -> tuple[date, ...]:
        """The first and the last, unless it is empty."""
        return tuple(map(date_of, self.span or ()))

    def distance(self, other: Version) -> float:
        """The days between their spans: 0 or less if they overlap."""
        return max(self.span[0] - other.span[1], other.span[0] - self.span[1]) if self.span and other.span else inf

    def extends(self, older: Version) -> bool:
        """Whether it is based on the other and has all its days, as the next export of all history does."""
        return self.base == older.number and all(
            any(start <= first and last <= stop for start, stop in self.days) for first, last in older.days
        )

    def summary(self) -> dict[str, object]:
        first, last = map(str, self.dates) if self.span else (None, None)
        shown = self.model_dump(mode="json", include={"name", "version", "arrived", "rows", "units", "state", "reason"})
        return shown | {"first_date": first, "last_date": last, "digest": self.digest}


class SourceFile(BaseModel, frozen=True):
    """What was last seen under a name, so that a night opens only what has changed."""

    name: str
    stamp: str | None = None
    digest: str | None = None
    file: int | None = None
    """None for a name that has only ever held a copy, or nothing readable."""
    fault: str | None = None


class Piece(NamedTuple):
    """One day of one version."""

    version: Version
    holder: int
    """The version whose files have the rows."""
    digest: int


class LedgerChanges(Record, frozen=True):
    """What one commit adds to the ledger or changes in it."""

    versions: tuple[Version, ...] = ()
    files: tuple[SourceFile, ...] = ()


@dataclass(frozen=True)
class Ledger:
    versions: dict[int, Version] = field(default_factory=dict)
    files: dict[str, SourceFile] = field(default_factory=dict)

    @classmethod
    def read(cls, snapshot: Snapshot) -> Ledger:
        ledger = cls()
        for number in range(1, snapshot.commit.number + 1):
            changes = LedgerChanges.read(snapshot.folder(number) / LEDGER_FILE)
            ledger.versions.update((version.number, version) for version in changes.versions)
            ledger.files.update((file.name, file) for file in changes.files)
        return ledger

    def since(self, before: Ledger) -> LedgerChanges:
        return LedgerChanges(
            versions=tuple(new for key, new in self.versions.items() if not _same(new, before.versions.get(key))),
            files=tuple(new for key, new in self.files.items() if not _same(new, before.files.get(key))),
        )

    def amended(self, versions: Iterable[Version] = (), files: Iterable[SourceFile] = ()) -> Ledger:
        return Ledger(self.versions | {v.number: v for v in versions}, self.files | {f.name: f for f in files})

    def changed(self, versions: Iterable[Version], **fields: object) -> Ledger:
        return self.amended(self.versions[version.number].model_copy(update=fields) for version in versions)

    @cached_property
    def listed(self) -> list[Version]:
        """Each version once, as it was last read, in the order of arrival."""
        readings = sorted((v for v in self.versions.values() if not v.outdated), key=lambda version: version.order)
        return list({(version.file, version.version): version for version in readings}.values())

    def readings(self, version: Version) -> list[Version]:
        """It, and the same bytes as earlier settings read them."""
        return [v for v in self.versions.values() if (v.file, v.version) == (version.file, version.version)]

    @cached_property
    def next_number(self) -> int:
        return max((max(version.order) for version in self.versions.values()), default=0) + 1

    @cached_property
    def contents(self) -> dict[int, dict[int, tuple[int, int]]]:
        """For each version and day, the version that holds the rows, and their digest."""
        contents: dict[int, dict[int, tuple[int, int]]] = {}
        for number, version in sorted(self.versions.items()):
            own = {day: (number, digest) for day, digest in version.stored.items()}
            contents[number] = given = contents.get(version.base or -1, {}) | own
            if len(given) > sum(last + 1 - first for first, last in version.days):
                contents[number] = {day: given[day] for day in within(version.days)}
        return contents

    def pieces(self, rules: Rules) -> dict[int, list[Piece]]:
        """For each day, what the versions that count give, oldest first, less what plainly makes no difference."""
        shape = rules.shape
        counted = [v for v in self.versions.values() if v.state == "counts" and v.shape == shape]
        taken: dict[int, set[int]] = defaultdict(set)
        seen: dict[int, set[tuple[int, tuple[int, int]]]] = defaultdict(set)
        newest_part: dict[str, dict[int, int]] = {v.folder: {} for v in counted if v.removed}
        pieces, following = defaultdict(list), dict[int, Version]()
        for version in sorted(counted, key=lambda version: version.order, reverse=True):
            contents, newer = self.contents[version.number], following.get(version.file)
            rewritten = newest_part.get(version.folder) if newest_part else None
            following[version.file] = version
            if rewritten is None and newer and newer.extends(version):
                # Only the days that the next version changed can be news.
                contents = {day: contents[day] for day in newer.stored if day in contents}
            for day, content in contents.items() - seen[version.file]:
                is_rewritten = version.removed and rewritten and rewritten.get(day, 0) >= version.removed
                if day not in taken[version.file] and not is_rewritten:
                    pieces[day].append(Piece(version, *content))
            seen[version.file] |= contents.items()
            taken[version.file].update(within(version.covers))
            if rewritten is not None:
                newest_part[version.folder] = dict.fromkeys(contents, version.arrival) | rewritten
        return {day: list(_without_repeats(pieces[day], rules))[::-1] for day in sorted(pieces)}


def _same(new: BaseModel, old: BaseModel | None) -> bool:
    return new is old or new == old


def _without_repeats(newest_first: list[Piece], rules: Rules) -> Iterator[Piece]:
    """Where the latest stands, a day that is sent again under another name need be read only once."""
    versions, seen = Counter(piece.version.file for piece in newest_first), set()
    for piece in newest_first:
        alone = versions[piece.version.file] == 1 and not piece.version.outdated
        if not (alone and rules.overlap == "latest" and piece.digest in seen):
            yield piece
        if alone:
            seen.add(piece.digest)
