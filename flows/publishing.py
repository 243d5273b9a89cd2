"""The tasks from a chosen model to a published forecast, shared by nights and backfills."""

from dataclasses import dataclass, replace
from pathlib import Path

from prefect import get_run_logger

from deepglo.flows.intake import Intake
from deepglo.flows.stages import stage
from deepglo.tasks.forecasts.checks import check_volume
from deepglo.tasks.forecasts.live_scores import ACCURACY_FILE
from deepglo.tasks.forecasts.manifest import NIGHT_ORIGINS, Inputs, Manifest, Origin
from deepglo.tasks.forecasts.orders import Ordering
from deepglo.tasks.forecasts.partition import Forecasting
from deepglo.tasks.forecasts.published import Draft, Published
from deepglo.tasks.forecasts.rolled import keep_rolled
from deepglo.tasks.forecasts.tables import write_tables
from deepglo.tasks.models.registry import ModelCard, Registry
from deepglo.tasks.morning.page import write_report
from deepglo.tasks.morning.review import Review, review_draft
from deepglo.tasks.project import Project
from deepglo.tasks.store import SalesStore
from deepglo_core.data.panel import History
from deepglo_core.forecaster import Runtime
from deepglo_core.models import load_forecaster
from deepglo_core.partitions import ReadOnce


@dataclass(frozen=True)
class Publication:
    manifest: Manifest
    new: bool
    """False if the same forecast was already there."""


@dataclass(frozen=True)
class _Drafted:
    draft: Draft
    history: History
    """With any panels that it has kept."""


@dataclass(frozen=True)
class _Reviewed:
    draft: Draft
    review: Review | None
    """None if it failed."""


def forecast_and_publish(
    project: Project, intake: Intake, model: ModelCard, runtime: Runtime, origin: Origin
) -> Publication:
    published = Published(project)
    inputs = Inputs.of(project, intake.as_of, intake.commit, model.id)
    standing = published.standing(inputs, origin)
    if standing and standing.reviewed:
        published.mend_links(intake.as_of)
        return Publication(standing, new=False)
    with published.scratch() as folder:
        drafted = forecast(project, intake, inputs, origin, runtime, folder, wait_for=[model])
        reviewed = review(project, check(project, drafted), runtime)
        manifest = publish(project, report(project, reviewed))
    return Publication(manifest, new=manifest != standing)


@stage("Roll and forecast")
def forecast(
    project: Project, intake: Intake, inputs: Inputs, origin: Origin, runtime: Runtime, folder: Path
) -> _Drafted:
    forecaster, stored = load_forecaster(Registry(project).folder(inputs.model_id)), intake.history(project)
    compute = project.settings.compute
    history = stored if compute.workers or compute.scheduler else ReadOnce.if_small(stored, forecaster)
    overrides = SalesStore(project).overrides(intake.commit, intake.as_of)
    rolled = forecaster.roll(history, runtime)
    if origin in NIGHT_ORIGINS:
        keep_rolled(project, inputs, rolled)
    job = Forecasting(
        rolled,
        history,
        project.settings.forecast,
        inputs.model_id,
        runtime.device,
        overrides,
        Ordering.of(project, stored),
    )
    summary = write_tables(job, runtime.map, folder)
    validation = intake.report.model_dump(mode="json") if intake.report else None
    return _Drafted(Draft(folder, inputs, origin, summary, validation, intake.accepted), history)


@stage("Check the forecast")
def check(project: Project, drafted: _Drafted) -> _Drafted:
    draft = drafted.draft
    check_volume(draft.summary, draft.accepted, Published(project).accepted_volume(draft.inputs.as_of))
    return drafted


@stage("Review")
def review(project: Project, drafted: _Drafted, runtime: Runtime) -> _Reviewed:
    """A sound forecast is worth more than what is said about it, so no fault in here holds it back."""
    draft = drafted.draft
    try:
        found = review_draft(project, draft, drafted.history, runtime)
        if found.accuracy:
            found.accuracy.write(draft.folder / ACCURACY_FILE)
    except Exception:
        get_run_logger().exception("The review failed. The forecast goes out with a shorter report, and no scores.")
        return _Reviewed(draft, None)
    return _Reviewed(draft, found)


@stage("Report")
def report(project: Project, reviewed: _Reviewed) -> Draft:
    try:
        write_report(project, reviewed.draft, reviewed.review)
    except Exception:
        get_run_logger().exception("The full report failed. The forecast goes out with a shorter one.")
        write_report(project, reviewed.draft, None)
        return replace(reviewed.draft, reviewed=False)
    return replace(reviewed.draft, reviewed=reviewed.review is not None)


@stage("Publish")
def publish(project: Project, draft: Draft) -> Manifest:
    return Published(project).publish(draft)
