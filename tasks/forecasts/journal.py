"""How the last night ended, for `deepglo status`, which asks no server."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Literal

from deepglo.tasks.disk.records import Record
from deepglo.tasks.errors import Refused
from deepglo.tasks.project import Project
from deepglo_core.errors import DataError, DeepGLOError


class LastNight(Record, frozen=True):
    started: datetime
    outcome: Literal["unfinished", "done", "refused", "failed"] = "unfinished"
    """A night that is still running and one that was killed are both unfinished."""
    message: str | None = None


def last_night(project: Project) -> LastNight | None:
    return LastNight.read_if_whole(project.state / "last_night.json")


@contextmanager
def journalled(project: Project) -> Iterator[None]:
    path, started = project.state / "last_night.json", datetime.now(UTC)
    LastNight(started=started).write(path)
    try:
        yield
    except Exception as error:
        refused = isinstance(error, Refused | DataError)
        # Another library's message may quote a URL with a password in it.
        message = str(error) if isinstance(error, DeepGLOError) else getattr(error, "strerror", None)
        ending = LastNight(
            started=started, outcome="refused" if refused else "failed", message=message or type(error).__name__
        )
        with suppress(OSError):  # A full disk must not hide the error that it caused.
            ending.write(path)
        raise
    LastNight(started=started, outcome="done").write(path)
