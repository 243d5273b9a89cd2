"""The tasks from a chosen model to a published forecast, shared by nights and backfills."""

from dataclasses import dataclass
from pathlib import Path

from deepglo.flows.intake import Intake
from deepglo.flows.stages import stage
from deepglo.tasks.forecasts.checks import check_volume
from deepglo.tasks.forecasts.daily import write_daily
from deepglo.tasks.forecasts.manifest import Inputs, Manifest, Origin
from deepglo.tasks.forecasts.published import DAILY_FILE, Draft, Published
from deepglo.tasks.forecasts.report import write_report
from deepglo.tasks.models.card import ModelCard
from deepglo.tasks.models.registry import Registry
from deepglo.tasks.project import Project
from deepglo_core.forecaster import Runtime
from deepglo_core.storage import load_forecaster


@dataclass(frozen=True)
class Publication:
    manifest: Manifest
    new: bool
    """False if the same forecast was already there."""


def forecast_and_publish(
    project: Project, intake: Intake, model: ModelCard, runtime: Runtime, origin: Origin
) -> Publication:
    published = Published(project)
    inputs = Inputs.of(project, intake.as_of, intake.commit, model.id)
    if standing := published.standing(inputs, origin):
        published.mend_links(intake.as_of)
        return Publication(standing, new=False)
    with published.scratch() as folder:
        draft = forecast(project, intake, inputs, origin, runtime, folder, wait_for=[model])
        return Publication(publish(project, report(project, check(project, draft))), new=True)


@stage("Roll and forecast")
def forecast(project: Project, intake: Intake, inputs: Inputs, origin: Origin, runtime: Runtime, folder: Path) -> Draft:
    forecaster, history = load_forecaster(Registry(project).folder(inputs.model_id)), intake.history(project)
    summary = write_daily(forecaster, history, project.settings.forecast, runtime, inputs.model_id, folder / DAILY_FILE)
    validation = intake.report.model_dump(mode="json") if intake.report else None
    return Draft(folder, inputs, origin, summary, validation, intake.accepted)


@stage("Check the forecast")
def check(project: Project, draft: Draft) -> Draft:
    check_volume(draft.summary, draft.accepted, Published(project).accepted_volume(draft.inputs.as_of))
    return draft


@stage("Report")
def report(project: Project, draft: Draft) -> Draft:
    write_report(project, draft)
    return draft


@stage("Publish")
def publish(project: Project, draft: Draft) -> Manifest:
    return Published(project).publish(draft)
