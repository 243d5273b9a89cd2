"""A commit that is written but not yet part of the store."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

from deepglo.tasks.store.snapshot import Snapshot
from deepglo.tasks.validation.report import Problem


@dataclass(frozen=True)
class FileRead:
    name: str
    order: int
    last: int | None
    """The last day on which it has sales, sound or not. None if it has none, or cannot be read."""


@dataclass(frozen=True)
class Staged:
    snapshot: Snapshot
    """The store as it would be."""
    folder: Path
    today: date
    problems: tuple[Problem, ...] = ()
    files: tuple[FileRead, ...] = ()
    changed: bool = True
    afresh: bool = True
    """Whether the whole source was read, as it is at first and after a change of settings."""
    changed_from: int | None = None
    """The first day on which a cell changed."""
    added_demand: float = 0.0
    """The change in the sum of all demand, net of returns."""
