"""Running the `deepglo` command, and measuring its time and memory over all its processes, stage by stage."""

import resource
import sqlite3
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psutil
from releases import DEEPGLO

from deepglo.tasks.project import Project

SAMPLE_SECONDS = 0.2
RECORD_SECONDS = 5

Figures = dict[str, Any]
Environment = dict[str, str]


def measured_run(root: Path, environment: Environment, *, served: bool = False) -> Figures:
    """One `deepglo run`: its wall and CPU seconds, its peak memory, and each stage's seconds and peak."""
    began, cpu, memory = time.time(), _cpu_of_children(), []
    with psutil.Popen([*DEEPGLO, "run"], cwd=root, env=environment, stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            memory.append((time.time(), _resident(run)))
            time.sleep(SAMPLE_SECONDS)
    if run.returncode:
        raise SystemExit(f"`deepglo run` failed in {root}, with status {run.returncode}.")
    figures = {"wall": time.time() - began, "cpu": _cpu_of_children() - cpu, "peak": max(size for _, size in memory)}
    # A server that stays up records the last tasks a moment after the command has ended.
    time.sleep(RECORD_SECONDS if served else 0)
    stages: dict[str, Figures] = {}
    for name, start, end in _task_runs(root):
        if start >= began:
            stage = stages.setdefault(name.removesuffix(" for the gate"), {"wall": 0.0, "peak": 0})
            stage["wall"] += end - start
            stage["peak"] = max([stage["peak"], *(size for at, size in memory if start <= at <= end)])
    return figures | {"stages": stages}


@contextmanager
def serving(root: Path, environment: Environment) -> Iterator[None]:
    """Keep `deepglo serve` running, and begin once it has settled."""
    command, environment = [*DEEPGLO, "serve", "--port", "0"], environment | {"PYTHONUNBUFFERED": "1"}
    with (
        (root / "serve.log").open("w+") as log,
        psutil.Popen(command, cwd=root, env=environment, stdout=log, stderr=log) as serve,
    ):
        try:
            while "Serving" not in Path(log.name).read_text():
                if serve.poll() is not None:
                    raise SystemExit(f"`deepglo serve` failed: see {log.name}.")
                time.sleep(1)
            while _cpu_share(serve, seconds=2) > 0.15:
                pass
            yield
        finally:
            with suppress(psutil.NoSuchProcess):
                serve.terminate()


def _task_runs(root: Path) -> list[tuple[str, float, float]]:
    """The name, start and end of each task that the project's Prefect server has recorded."""
    with closing(sqlite3.connect(Project.open(root).prefect_home / "prefect.db")) as database:
        rows = database.execute("select name, start_time, end_time from task_run where end_time is not null order by 2")
        return [
            (name, *(datetime.fromisoformat(t).replace(tzinfo=UTC).timestamp() for t in span)) for name, *span in rows
        ]


def _family(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def _resident(process: psutil.Process) -> int:
    total = 0
    for member in _family(process):
        with suppress(psutil.NoSuchProcess):
            total += member.memory_info().rss
    return total


def _cpu_share(process: psutil.Process, seconds: float) -> float:
    def used() -> float:
        total = 0.0
        for member in _family(process):
            with suppress(psutil.NoSuchProcess):
                total += sum(member.cpu_times()[:2])
        return total

    before = used()
    time.sleep(seconds)
    return (used() - before) / seconds


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
