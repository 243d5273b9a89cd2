"""What every flow and its tasks have in common: time limits, names, alerts, retries and progress."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from datetime import UTC, date, datetime, timedelta
from functools import wraps
from typing import Any, ParamSpec, TypeVar
from uuid import UUID

from prefect import Flow, Task, flow, get_client
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import FlowRun, State, TaskRun
from prefect.context import FlowRunContext
from prefect.states import Failed
from prefect.utilities.annotations import opaque
from prefect.utilities.timeout import timeout

from deepglo.flows.alerts import alert_on_crash, alert_on_failure, send, subject
from deepglo.tasks.errors import TimedOut, is_transient
from deepglo.tasks.journal import unmark
from deepglo.tasks.progress import report_progress, watching
from deepglo.tasks.project import Project

GRACE_SECONDS = 60.0


class _Expired(TimeoutError):
    """Tells this limit from any that the work inside has."""


@contextmanager
def time_limit(project: Project, minutes: float, what: str) -> Iterator[None]:
    """Interrupt the work inside with `TimedOut`. If it is stuck where no interruption reaches, end the process."""
    context = FlowRunContext.get()
    assert context
    assert context.flow_run
    run = context.flow_run
    cause = (
        f"{what} was stopped after {minutes:g} minutes. The last forecast stands, and the run's log shows the last "
        "step. If it was only slow, raise [schedule] limit_minutes."
    )
    last_resort = _after(60 * minutes + GRACE_SECONDS, _abandon, project, run, cause)
    try:
        with timeout(60 * minutes, _Expired):
            yield
    except _Expired:
        if run.deployment_id:
            # A thread that is still stuck would keep this process alive, and with it the next run in its queue.
            _after(5 * GRACE_SECONDS, os._exit, 1)
        raise TimedOut(cause) from None
    finally:
        last_resort.cancel()


def _abandon(project: Project, run: FlowRun, cause: str) -> None:
    """Like any kill, this leaves nothing half-written."""
    _after(5 * GRACE_SECONDS, os._exit, 1)  # In case saying so is stuck too.
    with suppress(OSError):
        os.write(2, f"{cause}\n".encode())
    try:
        # Not by `alert`, which reads the project's folder: that may be what hangs.
        send(project.settings.alerts.block, subject(project.root, "failure", f"{run.name} failed"), cause)
        with get_client(sync_client=True) as client:
            client.set_flow_run_state(run.id, Failed(name="TimedOut", message=cause), force=True)
        unmark(project)
    finally:
        os._exit(1)


def _after(seconds: float, function: Callable[..., object], *arguments: object) -> threading.Timer:
    timer = threading.Timer(seconds, function, arguments)
    timer.daemon = True
    timer.start()
    return timer


Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

RETRY_DELAYS = [2.0, 10.0, 30.0]
SECONDS_BETWEEN_UPDATES = 2.0
AT_ONCE = timedelta(seconds=10)

_qualifier: ContextVar[str] = ContextVar("qualifier", default="")
_limiting: ContextVar[Project | None] = ContextVar("limiting", default=None)


def alerting_flow(run_name: str) -> Callable[[Callable[Parameters, Result]], Flow[Parameters, Result]]:
    """Make a function a Prefect flow that alerts when it fails or crashes."""
    return lambda function: flow(
        name=function.__name__,
        flow_run_name=run_name,
        on_failure=[alert_on_failure],
        on_crashed=[alert_on_crash],
        persist_result=False,
    )(function)


@contextmanager
def limited_steps(project: Project) -> Iterator[None]:
    """Limit the time of each stage inside, for a flow that may rightly have any number of them."""
    token = _limiting.set(project)
    try:
        yield
    finally:
        _limiting.reset(token)


class _Stage(Task[Parameters, Result]):
    """Prefect links its arguments to the tasks that made them, but does not search inside them.

    That search is slow, and fails on a pydantic model with a field named `keys`, as the settings have.
    """

    def __call__(self, *args: Any, wait_for: Iterable[object] = (), **options: Any) -> Any:  # type: ignore[override]
        return super().__call__(*map(opaque, args), wait_for=[*map(opaque, wait_for)], **options)


def stage(name: str) -> Callable[[Callable[Parameters, Result]], Task[Parameters, Result]]:
    """Make a function a Prefect task that is never cached, retries transient faults, and shows on a terminal.

    Pass its arguments by position, and name its runs with `qualified`.
    """

    def run_name() -> str:
        return f"{name} {_qualifier.get()}".strip()

    def decorate(function: Callable[Parameters, Result]) -> Task[Parameters, Result]:
        @wraps(function)
        def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            report_progress(run_name())
            project = _limiting.get()
            with time_limit(project, project.settings.schedule.limit_minutes, run_name()) if project else nullcontext():
                return function(*args, **kwargs)

        return _Stage(
            run,
            name=name,
            task_run_name=run_name,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=len(RETRY_DELAYS),
            retry_delay_seconds=RETRY_DELAYS,
            retry_condition_fn=_worth_retrying,
        )

    return decorate


@contextmanager
def qualified(words: str) -> Iterator[None]:
    """Add words to the names of the tasks inside, to tell apart the runs of one stage."""
    token = _qualifier.set(f"{words} {_qualifier.get()}".strip())
    try:
        yield
    finally:
        _qualifier.reset(token)


def _worth_retrying(task: Task[..., Any], run: TaskRun, state: State[Any]) -> bool:
    return isinstance(state.data, Exception) and is_transient(state.data)


def name_run(name: str) -> None:
    """Rename the flow run, whose business date is known only once it has started."""
    context = FlowRunContext.get()
    if context and context.flow_run:
        with get_client(sync_client=True) as client:
            client.update_flow_run(context.flow_run.id, name=name)
        context.flow_run.name = name


def date_run(as_of: date) -> None:
    """Put a business date in the flow run's name, unless it has one."""
    context = FlowRunContext.get()
    if context and context.flow and context.flow_run and context.flow_run.name == context.flow.name:
        name_run(f"{context.flow.name} {as_of}")


def scheduled_time() -> datetime | None:
    """When this run was meant to start. None if someone asked for it there and then."""
    context = FlowRunContext.get()
    run = context.flow_run if context else None
    if not (run and run.deployment_id and run.expected_start_time and run.created):
        return None
    on_demand = not run.auto_scheduled and abs(run.expected_start_time - run.created) < AT_ONCE
    return None if on_demand else datetime.fromtimestamp(run.expected_start_time.timestamp(), UTC)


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
