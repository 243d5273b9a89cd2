"""Where partitions are worked on: Dask's threads, a local cluster, or a scheduler that is already running."""

from __future__ import annotations

import ctypes
import logging
import platform
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import dask
import dask.threaded
import pyarrow as pa
from dask.system import CPU_COUNT

from deepglo.tasks.errors import SettingsError
from deepglo.tasks.progress import report_progress
from deepglo.tasks.project import Project
from deepglo_core.data.panel import Item, Result

if TYPE_CHECKING:
    from distributed import Client

    from deepglo_core.forecaster import Progress, Runtime

WORKER_WAIT_SECONDS = 120
GATHER_SECONDS = 900
LOOK_SECONDS = 2.0
RELEASE_EVERY = 8
_UNWATCHED = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.gil.enabled": False,
}
"""Nobody opens the dashboard of a cluster that lives for one run, and feeding it takes time from the workers."""

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_MIB = 1 << 20
# glibc's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD, from malloc.h.
_MALLOC_OPTIONS = {-1: 1024 * _MIB, -2: 64 * _MIB, -3: 32 * _MIB}


@contextmanager
def open_runtime(project: Project, progress: Progress = report_progress) -> Iterator[Runtime]:
    """The device, torch's threads and the mapper that `[compute]` asks for."""
    import torch

    from deepglo_core.forecaster import Runtime, choose_device

    compute = project.settings.compute
    device = choose_device(compute.device)
    # torch's own count follows OMP_NUM_THREADS, and Dask's follows a container's CPU quota.
    threads = compute.threads or min(torch.get_num_threads(), CPU_COUNT)
    with _torch_threads(threads), open_mapper(project, threads) as mapper:
        yield Runtime(device, mapper, progress, workers=mapper.workers)


@contextmanager
def open_mapper(project: Project, threads: int = CPU_COUNT) -> Iterator[DaskMapper]:
    """The mapper alone, for work that needs no model. It does not import torch."""
    compute = project.settings.compute
    reuse_freed_memory()
    if not compute.workers and not compute.scheduler:
        threads = compute.threads or threads
        yield DaskMapper(threads)
        return

    from distributed import Client, LocalCluster

    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_UNWATCHED))
        cluster = compute.scheduler or stack.enter_context(
            LocalCluster(
                n_workers=compute.workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                silence_logs=logging.ERROR,
            )
        )
        try:
            client = stack.enter_context(Client(cluster, set_as_default=False))
            client.wait_for_workers(1, timeout=WORKER_WAIT_SECONDS)
        except OSError as error:
            raise SettingsError(
                f"No Dask worker answers at {cluster}. Start the scheduler and its workers, "
                "or remove `scheduler` from [compute]."
            ) from error
        if not compute.scheduler:
            client.run(reuse_freed_memory)
        # A rolled model is large by Dask's measure, and is meant to travel in the graph.
        stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "2GB"}))
        yield DaskMapper(sum(client.nthreads().values()), client)


@dataclass(frozen=True)
class DaskMapper:
    workers: int
    """How many items it works on at once."""
    client: Client | None = None

    def __call__(self, function: Callable[[Item], Result], items: Iterable[Item], /) -> list[Result]:
        numbered = list(enumerate(items))
        if not self.client and min(self.workers, len(numbered)) <= 1:
            return [_call(number, item, function) for number, item in numbered]
        # Bound into a partial, a value is opaque to Dask, which would otherwise search it for graphs and keys.
        # As a task of its own, the function reaches each worker once. Scattered, it would be lost with a worker.
        shared = dask.delayed(partial(_itself, function), pure=False)()
        calls = [dask.delayed(partial(_call, number, item), pure=False)(shared) for number, item in numbered]
        if self.client:
            return _on_cluster(self.client, calls)
        with _torch_threads(1):
            # Named by a string, the scheduler would have Dask import all of `distributed`.
            return list(dask.compute(*calls, scheduler=dask.threaded.get, num_workers=self.workers))


def _on_cluster(client: Client, calls: list[Any]) -> list[Any]:
    """A lost worker's share moves to the others. Losing them all, or the scheduler, is a `ConnectionError`."""
    from distributed import KilledWorker, wait
    from distributed.comm import CommClosedError

    lost = "The Dask cluster has lost {}. Restore it, or remove `scheduler` and `workers` from [compute]."
    if client.status != "running":
        raise ConnectionError(lost.format("its scheduler"))
    futures, staffed = client.compute(calls), time.monotonic()
    try:
        waiting = set(futures)
        while waiting:
            with client.as_current(), suppress(TimeoutError):
                wait(waiting, timeout=LOOK_SECONDS)
            for finished in [future for future in waiting if future.done()]:
                waiting.remove(finished)
                if finished.status != "finished":
                    finished.result()
            if not waiting or client.sync(client.scheduler.ncores, callback_timeout=WORKER_WAIT_SECONDS):
                staffed = time.monotonic()
            elif time.monotonic() - staffed > WORKER_WAIT_SECONDS:
                raise ConnectionError(lost.format(f"every worker, and none came within {WORKER_WAIT_SECONDS} seconds"))
        return list(client.sync(client.gather, futures, callback_timeout=GATHER_SECONDS))
    except KilledWorker as error:
        raise ConnectionError("Dask's workers keep dying on one partition, as for lack of memory.") from error
    except (CancelledError, CommClosedError, TimeoutError) as error:
        raise ConnectionError(lost.format("its scheduler, or does not answer")) from error
    finally:
        for future in futures:
            future.release()


def _itself(value: Item) -> Item:
    return value


def _call(number: int, item: Item, function: Callable[[Item], Result]) -> Result:
    """One torch thread for each partition: sums then round alike on any number of threads or workers."""
    if number % RELEASE_EVERY == RELEASE_EVERY - 1:
        release_freed_memory()
    with _torch_threads(1):
        return function(item)


@contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    """Set torch's threads for a while, if this process uses torch at all."""
    if "torch" not in sys.modules:
        yield
        return
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def reuse_freed_memory() -> None:
    """Keep it for the next partition: fetching an array's pages anew can take as long as the arithmetic on it."""
    if _GLIBC is None:
        return
    for option, value in _MALLOC_OPTIONS.items():
        _GLIBC.mallopt(option, value)
    # With one allocator for NumPy, torch and Arrow, each reuses what the others free.
    pa.set_memory_pool(pa.system_memory_pool())


def release_freed_memory() -> None:
    """Now and then, since each partition leaves holes that the next cannot use."""
    if _GLIBC is not None:
        _GLIBC.malloc_trim(0)
