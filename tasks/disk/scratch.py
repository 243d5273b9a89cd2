"""Working folders that do not pile up when their runs are killed."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from deepglo.tasks.disk.atomic import remove

_PREFIX = ".scratch-"


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """An empty folder that is removed afterwards, unless it has been moved away.

    Its run holds a lock beside it, which tells other runs that it is still in use. `parent` may be the user's
    own folder, so only names of this form are swept.
    """
    parent.mkdir(parents=True, exist_ok=True)
    for other in parent.glob(f"{_PREFIX}{'[0-9a-f]' * 32}*"):
        with suppress(Timeout), _claim(parent / other.stem):
            pass
    with _claim(parent / f"{_PREFIX}{uuid.uuid4().hex}") as folder:
        folder.mkdir()
        yield folder


@contextmanager
def _claim(folder: Path) -> Iterator[Path]:
    lock = folder.with_name(f"{folder.name}.lock")
    with FileLock(lock, timeout=0):
        try:
            yield folder
        finally:
            remove(folder)
            lock.unlink(missing_ok=True)
