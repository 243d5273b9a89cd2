"""What the tasks of every flow have in common: a stage's name, retries, progress and the run's name."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeVar
from uuid import UUID

from prefect import Task, get_client
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State, TaskRun
from prefect.context import FlowRunContext

from deepglo.tasks.faults import is_transient
from deepglo.tasks.progress import report_progress, watching

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

RETRY_DELAYS = [2.0, 10.0, 30.0]
SECONDS_BETWEEN_UPDATES = 2.0


def stage(name: str) -> Callable[[Callable[Parameters, Result]], Task[Parameters, Result]]:
    """Make a function a Prefect task that is never cached, retries transient faults, and shows on a terminal."""

    def decorate(function: Callable[Parameters, Result]) -> Task[Parameters, Result]:
        @wraps(function)
        def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            report_progress(name)
            return function(*args, **kwargs)

        return Task(
            run,
            name=name,
            task_run_name=name,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=len(RETRY_DELAYS),
            retry_delay_seconds=RETRY_DELAYS,
            retry_condition_fn=_worth_retrying,
        )

    return decorate


def _worth_retrying(task: Task[..., Any], run: TaskRun, state: State[Any]) -> bool:
    return isinstance(state.data, Exception) and is_transient(state.data)


def name_run(name: str) -> None:
    """Rename the flow run, whose business date is known only once it has started."""
    context = FlowRunContext.get()
    if context and context.flow_run:
        with get_client(sync_client=True) as client:
            client.update_flow_run(context.flow_run.id, name=name)
        context.flow_run.name = name


@contextmanager
def progress_artifact(description: str) -> Iterator[None]:
    """Mirror the progress of the work inside to a bar in the Prefect UI."""
    artifact = create_progress_artifact(0.0, description=description)
    assert isinstance(artifact, UUID)
    updated = time.monotonic()

    def update(step: str, done: int, total: int) -> None:
        nonlocal updated
        if total and time.monotonic() - updated > SECONDS_BETWEEN_UPDATES:
            updated = time.monotonic()
            update_progress_artifact(artifact, 100 * done / total, description=f"{description}: {step}")

    with watching(update):
        yield
    update_progress_artifact(artifact, 100.0, description=description)
