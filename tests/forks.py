"""Runs in processes of their own, which a test can kill. They fork from one that has done the slow imports."""

import gc
import multiprocessing
import os
import re
import signal
import sys
import time

from deepglo.deployments.commands.runs import WHILE_THE_SERVER_STARTS
from deepglo.deployments.server.session import prefect_session
from deepglo.tasks.progress import watching
from deepglo.tasks.project import Project

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    ["deepglo.deployments.server.runners", *WHILE_THE_SERVER_STARTS, "fastapi", "torch._dynamo"]
)
barrier = _FORKS.Barrier


class Fork:
    """Runs a flow, given by name, on a project. `watch(folder, tell)` runs first and returns a progress watcher."""

    def __init__(self, flow, folder, watch=None):
        self._told, self._tell = _FORKS.Pipe(duplex=False)
        self._process = _FORKS.Process(target=_run, args=(flow, str(folder), watch, dict(os.environ), self._tell.send))
        self._process.start()

    def finish(self):
        """The exit code, and what the watcher told, followed by the error that ended the flow if one did."""
        self._process.join(300)
        if self._process.is_alive():
            self._process.kill()
            raise TimeoutError("the run hung")
        told = []
        while self._told.poll():
            told.append(self._told.recv())
        return self._process.exitcode, told


def _run(flow, folder, watch, environment, tell):
    from deepglo.deployments.server import runners

    gc.freeze()  # A collection would copy every page that the fork shares.
    os.environ.clear()
    os.environ.update(environment)
    try:
        with prefect_session(Project.open(folder)), watching(watch(folder, tell) if watch else lambda *_: None):
            getattr(runners, flow)(folder)
    except Exception as error:
        tell(f"{type(error).__name__}: {error}")
        sys.exit(1)


def die_at_a_new_point(wanted, passed, folder, tell):
    """Kill -9 at the first `wanted` point not in `passed`: the start of a task, or a rename that others could see."""
    from prefect.runtime import task_run

    def reach(point):
        if point not in passed and re.match(wanted, point):
            tell(point)
            os.kill(os.getpid(), signal.SIGKILL)

    def before_renames(event, arguments):
        if event == "os.rename" and (target := os.fspath(arguments[1])).startswith(folder) and ".scratch" not in target:
            reach(re.sub(r"[0-9a-f-]*\d[0-9a-f-]*", "#", os.path.relpath(target, folder)))

    sys.addaudithook(before_renames)
    return lambda stage, done, total: stage == task_run.task_name and reach(stage)


def kill_the_worker(folder, tell):
    """Kill -9 the local cluster's worker while it holds part of the forecast."""
    import threading

    from distributed import LocalCluster
    from distributed.diagnostics.plugin import SchedulerPlugin

    killed = threading.Event()

    class Killer(SchedulerPlugin):
        def __init__(self, cluster):
            [self.nanny] = cluster.workers.values()

        def transition(self, key, start, finish, *args, **kwargs):
            if finish == "processing" and not killed.is_set():
                killed.set()
                os.kill(self.nanny.pid, signal.SIGKILL)
                tell("killed")

    def watch(stage, done, total):
        if stage == "Roll and forecast" and not total and not killed.is_set():
            [cluster] = LocalCluster._instances
            cluster.scheduler.add_plugin(Killer(cluster))

    return watch


def keep_in_step(gate, folder, tell):
    """Hold two runs together at each stage that changes what is stored."""
    return lambda stage, done, total: stage in ("Commit", "Publish") and not total and gate.wait(240)


def hang_beyond_reach(folder, tell):
    """Stop in a system call that no signal interrupts, as on a hung mount."""
    from prefect.runtime import flow_run

    from deepglo.flows import stages

    stages.GRACE_SECONDS = 2

    def watch(stage, done, total):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
        tell(flow_run.id)
        time.sleep(600)

    return watch
