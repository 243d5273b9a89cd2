"""The tasks from a source to a commit of the sales store, with which every flow begins."""

from dataclasses import dataclass
from datetime import date, datetime
from time import sleep

from prefect import get_run_logger

from deepglo.flows import artifacts
from deepglo.flows.alerts import alert
from deepglo.flows.stages import date_run, stage
from deepglo.tasks import business_dates, ingest, validation
from deepglo.tasks.errors import Refused
from deepglo.tasks.forecasts.checks import VOLUME_CHECK
from deepglo.tasks.ingest import Staged
from deepglo.tasks.project import Project
from deepglo.tasks.store import SalesStore, StoredHistory
from deepglo.tasks.validation import ValidationReport
from deepglo.tasks.validation.report import HELD_BACK
from deepglo_core.forecaster import Runtime


@dataclass(frozen=True)
class Intake:
    """The data that a run works on."""

    commit: int
    as_of: date
    report: ValidationReport | None
    accepted: tuple[str, ...] = ()

    def history(self, project: Project, through: date | None = None) -> StoredHistory:
        return SalesStore(project).history(through or self.as_of, self.commit)


def take_in(
    project: Project,
    runtime: Runtime,
    as_of: date | None = None,
    accepted: tuple[str, ...] = (),
    deadline: datetime | None = None,
) -> Intake:
    """Raises `Refused` if validation does. Sales that are merely late are waited for until `deadline`."""
    if as_of:
        date_run(as_of)
    while True:
        staged = read_sources(project, runtime, accepted)
        try:
            report = validate(project, runtime, staged, as_of, accepted, deadline)
            if report.outcome != "refuse":
                return commit(project, runtime, staged, report, accepted)
        finally:
            ingest.discard(staged)
        assert deadline
        wait_for_sales(project, report, deadline)


@stage("Ingest")
def read_sources(project: Project, runtime: Runtime, accepted: tuple[str, ...]) -> Staged:
    return ingest.stage(project, runtime.map, accept=accepted)


@stage("Validate")
def validate(
    project: Project,
    runtime: Runtime,
    staged: Staged,
    as_of: date | None,
    accepted: tuple[str, ...],
    deadline: datetime | None,
) -> ValidationReport:
    """Returns a refusal only if it is worth waiting out."""
    of_the_data = [check for check in accepted if check != VOLUME_CHECK]
    report = validation.validate(project, staged, as_of, of_the_data, runtime.map)
    if report.late and deadline and business_dates.now() < deadline:
        return report
    if report.as_of:
        date_run(report.as_of)
    artifacts.show_validation(report)
    if report.outcome == "refuse":
        ingest.record_held_back(project, staged)
        raise Refused(report.refusal)
    return report


@stage("Wait for late sales")
def wait_for_sales(project: Project, report: ValidationReport, deadline: datetime) -> None:
    get_run_logger().info("The sales for %s are late. Waiting for them until %s.", report.as_of, deadline)
    remaining = (deadline - business_dates.now()).total_seconds()
    sleep(max(min(60 * project.settings.schedule.poll_minutes, remaining), 0))


@stage("Commit")
def commit(
    project: Project, runtime: Runtime, staged: Staged, report: ValidationReport, accepted: tuple[str, ...]
) -> Intake:
    if staged.folder.exists():
        number = ingest.commit(project, staged, report, runtime.map)
    else:
        # This is a retry, and the attempt that failed has discarded what was staged.
        number, report = ingest.take_in(project, report.as_of, report.accept, runtime.map)
    assert report.as_of
    if held := [problem.message for problem in report.problems if problem.check == HELD_BACK]:
        alert(project, "refusal", "a delivery is held back", "\n".join(held), once="\n".join(held))
    return Intake(number, report.as_of, report, accepted)
