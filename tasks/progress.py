"""Progress, passed from the work that makes it to whoever is watching: a terminal, the Prefect UI, or nobody."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from deepglo_core.forecaster import Progress

_watchers: ContextVar[tuple[Progress, ...]] = ContextVar("watchers", default=())


def report_progress(stage: str, done: int = 0, total: int = 0) -> None:
    """A total of 0 means that the stage has begun, and that its length is unknown."""
    for watcher in _watchers.get():
        watcher(stage, done, total)


@contextmanager
def watching(watcher: Progress) -> Iterator[None]:
    token = _watchers.set((*_watchers.get(), watcher))
    try:
        yield
    finally:
        _watchers.reset(token)
