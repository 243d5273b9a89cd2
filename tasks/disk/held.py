"""Files that stand for a living process, which holds a lock on each. The operating system frees it at any death."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from deepglo.tasks.disk.atomic import staged


@contextmanager
def holding(path: Path, text: str) -> Iterator[None]:
    """Write the file, which is locked from the moment that it shows until the block ends."""
    with ExitStack() as stack:
        with staged(path) as draft:
            draft.write_text(text, encoding="utf-8")
            fcntl.flock(stack.enter_context(draft.open("r+")), fcntl.LOCK_EX)
        yield


def is_held(path: Path) -> bool:
    with suppress(FileNotFoundError), path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
