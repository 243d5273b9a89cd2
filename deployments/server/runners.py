"""The process that registers a project's deployments and starts their runs, each in a process of its own."""

import asyncio
import os
import signal
import sys
import threading
import traceback
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from prefect.runner import Runner

from deepglo.deployments.server.catalogue import project_deployments
from deepglo.deployments.server.interrupted import resume_interrupted
from deepglo.deployments.server.lifeline import stop_with_parent
from deepglo.tasks.project import Project

BACKGROUND_NICENESS = 10


def main(project: Project, stop: threading.Event) -> None:
    """Each flow has a runner to itself, which takes one run at a time, so nothing queues in front of a night."""
    runners = []
    for deployment in project_deployments(project):
        # Pausing would delete the runs that wait, and a night missed in an outage would never start.
        runner = Runner(name=f"{deployment.flow_name}-{deployment.name}", limit=1, pause_on_shutdown=False)
        runner.add_deployment(deployment)
        runners.append((runner, deployment.flow_name != "nightly"))
    resume_interrupted(project)
    with ThreadPoolExecutor(len(runners)) as threads:
        running: list[Future[None]] = [threads.submit(_run, runner, stop, yields) for runner, yields in runners]
        wait(running, return_when=FIRST_COMPLETED)
        stop.set()
    for outcome in running:
        outcome.result()


def _run(runner: Runner, stop: threading.Event, yields: bool) -> None:
    if yields and sys.platform == "linux":
        # On Linux this lowers the priority of one thread, and of the processes that it starts.
        os.nice(BACKGROUND_NICENESS)
    asyncio.run(_run_until(runner, stop))


async def _run_until(runner: Runner, stop: threading.Event) -> None:
    polling = asyncio.create_task(runner.start())
    while not (polling.done() or (stop.is_set() and runner.started)):
        await asyncio.wait([polling], timeout=0.5)
    if not polling.done():
        await runner.astop()
    await polling


if __name__ == "__main__":
    stopping = threading.Event()
    stop_with_parent(stopping.set)
    try:
        main(Project.open(sys.argv[1]), stopping)
    except Exception:
        traceback.print_exc()
    finally:
        # Takes along whatever a run left behind, such as Dask workers, even if `serve` is no longer there to do it.
        os.killpg(0, signal.SIGKILL)
