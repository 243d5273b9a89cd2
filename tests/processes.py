"""Starting real commands, and waiting for what they do."""

import os
import sys
import time
from pathlib import Path

import psutil

DEEPGLO = str(Path(sys.executable).with_name("deepglo"))


def without_a_server():
    """The environment of a user who has never heard of Prefect."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_", "DO_NOT_TRACK"))}


def eventually(look, what, timeout=300):
    """Return the first true answer of `look`."""
    deadline = time.monotonic() + timeout
    while not (answer := look()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.3)
    return answer


def ended(processes):
    def alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return eventually(lambda: not any(map(alive, processes)), "processes to end", timeout=120)
