"""One night: from new sales to a published forecast."""

from dataclasses import dataclass
from datetime import date
from functools import partial

from prefect import get_run_logger

from deepglo.flows import artifacts
from deepglo.flows.alerts import alert
from deepglo.flows.backfill import backfill_dates
from deepglo.flows.intake import Intake, take_in
from deepglo.flows.publishing import Publication, forecast_and_publish
from deepglo.flows.stages import alerting_flow, date_run, scheduled_time, stage, time_limit
from deepglo.flows.train import Training, train_through_gate
from deepglo.tasks.business_dates import ScheduledRun
from deepglo.tasks.compute import open_runtime
from deepglo.tasks.errors import Refused
from deepglo.tasks.forecasts import copies
from deepglo.tasks.forecasts.checks import odd_overrides, widespread_fallbacks
from deepglo.tasks.forecasts.live_scores import LiveAccuracy, read_accuracy
from deepglo.tasks.forecasts.manifest import Manifest
from deepglo.tasks.forecasts.notices import read_verdict
from deepglo.tasks.forecasts.published import Pruned, Published, prune
from deepglo.tasks.journal import journalled
from deepglo.tasks.models.registry import ModelCard
from deepglo.tasks.models.selection import Choice, choose_for_night
from deepglo.tasks.project import Project
from deepglo_core.errors import DataError
from deepglo_core.forecaster import Runtime


@dataclass(frozen=True)
class Night:
    choice: Choice
    training: Training | None
    model: ModelCard
    publication: Publication
    accuracy: LiveAccuracy


@alerting_flow("nightly")
def nightly(project: str, as_of: date | None = None, accept: list[str] | None = None) -> Night | None:
    """Take in new sales, roll the live model forward, and publish its forecast.

    Args:
        project: The folder that holds deepglo.toml.
        as_of: The last day of sales to use. By default the last that is due, or the last that has arrived.
        accept: Checks whose refusal is a real event, and not a fault in the data.
    """
    opened, accepted = Project.open(project), tuple(accept or ())
    scheduled = None if as_of else scheduled_time()
    schedule = opened.settings.schedule
    minutes = schedule.limit_minutes + (schedule.wait_minutes if scheduled else 0)
    with journalled(opened), time_limit(opened, minutes, "The night"), open_runtime(opened) as runtime:
        Published(opened).mend_links()
        try:
            if scheduled:
                return _on_schedule(opened, runtime, ScheduledRun(opened, scheduled), accepted)
            return _night(opened, runtime, take_in(opened, runtime, as_of, accepted))
        except (Refused, DataError):
            _mend_copies(opened)
            raise


def _on_schedule(project: Project, runtime: Runtime, run: ScheduledRun, accepted: tuple[str, ...]) -> Night | None:
    """None if another run has seen to the newest date."""
    date_run(run.as_of)
    night, failed_copy = None, None
    try:
        for as_of, deadline in run.attempts():
            try:
                night = _night(project, runtime, take_in(project, runtime, as_of, accepted, deadline))
                break
            except (Refused, DataError) as error:
                run.refusals[as_of] = str(error)
    except copies.CopyFailed as error:
        failed_copy = error

    if missed := run.missed():
        run.refusals |= backfill_dates(project, missed, runtime).refusals
    for as_of, reason in run.refusals.items():
        if as_of != run.as_of:
            alert(project, "refusal", f"{as_of} has no forecast", reason, once=f"missed {as_of}")
    if run.as_of in run.refusals:
        raise Refused(run.refusals[run.as_of])
    if failed_copy:
        raise failed_copy
    if night is None:
        _mend_copies(project)
    return night


def _night(project: Project, runtime: Runtime, intake: Intake) -> Night:
    choice = choose_model(project, intake)
    training, model = None, choice.card
    if model is None:
        training = train_through_gate(project, intake, runtime, "spare" if choice.live else "first", after=choice)
        model = training.chosen
        assert model
    publication = forecast_and_publish(project, intake, model, runtime, "night")
    manifest = publication.manifest
    for as_of in Published(project).retract_unfounded():
        get_run_logger().warning("The forecast from %s is taken down, as that date has no sales now.", as_of)
    outcome = "is published" if publication.new else "was already published"
    get_run_logger().info("The forecast from %s %s, by model %s.", manifest.as_of, outcome, manifest.model_id)
    try:
        if copies.wanted(project):
            update_copies(project, wait_for=[manifest])
    finally:
        # The forecast is out, and a copy that fails takes nothing else with it.
        artifacts.show_forecast(project, manifest, model, drawn=publication.new)
        tell = partial(alert, project, about=manifest)
        _tell_verdict(project, manifest)
        accuracy = _tell_accuracy(project, manifest)
        if outgrown := model.outgrown(intake.as_of):
            tell("drift", "the history has doubled since training", outgrown, once=f"outgrown {model.id}")
        if odd := widespread_fallbacks(manifest.summary):
            advice = f"Model {model.id} no longer suits the data. {odd} Seasonal naive stands in. Run `deepglo train`."
            tell("drift", "many series have fallen back", advice, once=f"fallbacks {model.id}")
        if odd := odd_overrides(manifest.summary):
            event = f"overrides {manifest.summary.absurd_overrides} {manifest.as_of:%G-%V}"  # Weekly, while they last.
            tell("drift", "some overrides look like slips", odd, once=event)
        if project.settings.output.keep_days:
            prune_output(project, wait_for=[manifest])
    return Night(choice, training, model, publication, accuracy)


def _tell_verdict(project: Project, manifest: Manifest) -> None:
    """Each morning's orders are a new decision, so a warning that lasts is told for each date."""
    published = Published(project)
    verdict = read_verdict(published, manifest)
    # No one orders from a past date, and a forecast with no review has an alert of its own.
    if verdict and verdict.warnings and manifest.reviewed and manifest.as_of == published.dates()[-1]:
        topics = [one.topic for one in verdict.reasons if one.state == "warning"]
        title, body = f"check the forecast from {manifest.as_of} before you order", "\n".join(verdict.warnings)
        alert(project, "warning", title, body, once=f"{manifest.as_of} {topics}", about=manifest)


def _tell_accuracy(project: Project, manifest: Manifest) -> LiveAccuracy:
    accuracy = read_accuracy(Published(project), manifest.as_of)
    tell = partial(alert, project, about=manifest)
    if accuracy is None:
        advice = "Its tables are whole, but its report is short and nothing was scored. The run's log says why."
        tell("failure", "the forecast went out unreviewed", advice, once=f"unreviewed {manifest.as_of}")
        return LiveAccuracy(
            as_of=manifest.as_of, horizon=manifest.summary.horizon, frequency=manifest.summary.frequency
        )
    artifacts.show_accuracy(accuracy)
    if accuracy.drift:
        advice = f"{accuracy.drift} Check the sales and the plan, then run `deepglo train`."
        tell("drift", "accuracy has fallen", advice, once=f"since {accuracy.drifting_since}")
    return accuracy


def _mend_copies(project: Project) -> None:
    """A night that publishes nothing still finishes the copy that an earlier one failed to make."""
    if copies.copies_are_behind(project):
        try:
            update_copies(project)
        except copies.CopyFailed as error:
            get_run_logger().warning("%s", error)


@stage("Choose the model")
def choose_model(project: Project, intake: Intake) -> Choice:
    choice = choose_for_night(project, intake.history(project))
    if choice.recovery:
        alert(project, "failure", "the live model was damaged", choice.recovery)
    return choice


@stage("Copy the forecast")
def update_copies(project: Project) -> None:
    copies.update_copies(project)


@stage("Prune old output")
def prune_output(project: Project) -> Pruned:
    return prune(project)
