"""The folders that commits are prepared in. One outlives the call that made it, but never its process."""

from contextlib import ExitStack
from pathlib import Path

from deepglo.tasks.disk.scratch import scratch_folder
from deepglo.tasks.ingest.staged import Staged

_open: dict[Path, ExitStack] = {}


def open_draft(parent: Path) -> Path:
    """A new folder. Those of dead runs are swept away first."""
    stack = ExitStack()
    folder = stack.enter_context(scratch_folder(parent))
    _open[folder] = stack
    return folder


def close_draft(folder: Path) -> None:
    _open.pop(folder, ExitStack()).close()


def discard(staged: Staged) -> None:
    """Remove what was staged. It does no harm after a commit, or twice."""
    close_draft(staged.folder)
