"""Child processes that end with their parent, even when it is killed.

The child's standard input is a pipe that only the parent holds. It closes when the parent asks or dies.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

GRACE_SECONDS = 60


@contextmanager
def child(module: str, *arguments: str, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Run a module that calls `stop_with_parent`. Nothing that it started outlives the block."""
    # In a session of its own the child misses Ctrl-C, so that the parent chooses the order of stopping.
    command = [sys.executable, "-P", "-m", module, *arguments]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **options)
    try:
        yield process
    finally:
        try:
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=GRACE_SECONDS)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def stop_with_parent(stop: Callable[[], None]) -> None:
    """Call `stop` when the parent lets go, and kill this process group if that does not end it in time."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        stop()
        time.sleep(GRACE_SECONDS)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, name="lifeline", daemon=True).start()
