"""Gated training: a run of its own, and the tasks that a backfill and a night with no model share with it."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Literal

from deepglo.flows import artifacts
from deepglo.flows.alerts import alert
from deepglo.flows.intake import Intake, take_in
from deepglo.flows.stages import alerting_flow, limited_steps, progress_artifact, qualified, stage
from deepglo.tasks import training
from deepglo.tasks.compute import open_runtime
from deepglo.tasks.disk import scratch_folder
from deepglo.tasks.models.registry import GateResult, ModelCard, Registry
from deepglo.tasks.models.selection import usable_live_model
from deepglo.tasks.project import Project
from deepglo.tasks.training import Attempt, Trained
from deepglo_core.data.panel import History
from deepglo_core.forecaster import Runtime

Purpose = Literal["challenger", "first", "spare"]
"""To replace the live model; to be live where there is none; or to serve dates that no model may forecast."""


@dataclass(frozen=True)
class Job:
    """What every task of one training works with."""

    project: Project
    runtime: Runtime
    purpose: Purpose
    scratch: Path

    @property
    def gate_folder(self) -> Path:
        return self.scratch / "gate"


@dataclass(frozen=True)
class Training:
    gate: GateResult
    chosen: ModelCard | None
    """The new model to use. None if the live model stays."""
    rejected: ModelCard | None = None

    @property
    def consequence(self) -> str:
        if self.chosen is None:
            assert self.rejected
            return (
                f"The live model stays. To use the challenger anyway, run `deepglo models promote {self.rejected.id}`."
            )
        model = (
            f"Seasonal naive stands in as model {self.chosen.id}, which" if self.rejected else f"Model {self.chosen.id}"
        )
        return f"{model} {'serves past dates only' if self.chosen.spare else 'is live'}."


def train_through_gate(
    project: Project, intake: Intake, runtime: Runtime, purpose: Purpose, after: object = None
) -> Training:
    """`after` is the result of the task that called for it, for the task graph."""
    history = intake.history(project)
    with scratch_folder(project.models) as scratch:
        job = Job(project, runtime, purpose, scratch)
        result, rejected, chosen = training.TOO_SHORT, None, None
        if window := training.gate_window(history, project.settings.forecast.horizon):
            live = None if purpose == "spare" else training.live_rival(project, history, window)
            for attempt in training.gate_attempts(project, history, live):
                with qualified("for the gate"):
                    challenger = _train(job, attempt, intake, window.origin, after)
                after = result = backtest_challenger(job, attempt, intake, window, challenger, live)
                if result.outcome == "passed":
                    break
            report = report_gate(job, result)
            if result.outcome == "lost":
                rejected = keep_rejected(job, intake, window.origin, challenger, result, wait_for=[report])

        if not rejected:
            trained = _train(job, Attempt(project), intake, intake.as_of, after)
        elif purpose == "challenger" and usable_live_model(project, history):
            trained = None
        else:
            trained = stand_in(job, intake, wait_for=[result])
        if trained:
            keep = keep_spare if purpose == "spare" else promote
            chosen = keep(job, intake, check_model(job, intake, trained), result)

    done = Training(result, chosen, rejected)
    artifacts.show_gate(project, result, done.consequence, rejected or chosen)
    if rejected and chosen and Registry(project).live_id() == chosen.id:
        advice = f"{result.reason} {done.consequence} Check the data and the gate's report, then run `deepglo train`."
        alert(project, "drift", "seasonal naive is live", advice, once=f"stand-in {chosen.id}")
    return done


def _train(job: Job, attempt: Attempt, intake: Intake, through: date, after: object) -> Trained:
    history = attempt.series_of(intake.history(job.project, through))
    return train_hybrid(job, attempt, history, train_factors(job, attempt, history, wait_for=[after]))


@stage("Train TCN-MF")
def train_factors(job: Job, attempt: Attempt, history: History) -> Trained:
    with progress_artifact(f"TCN-MF through {history.as_of.date()}"):
        return training.train_factors(attempt.project, history, job.runtime, job.scratch)


@stage("Train hybrid")
def train_hybrid(job: Job, attempt: Attempt, history: History, factors: Trained) -> Trained:
    with progress_artifact(f"Hybrid through {history.as_of.date()}"):
        return training.train_hybrid(attempt.project, history, factors, job.runtime, job.scratch)


@stage("Backtest")
def backtest_challenger(
    job: Job, attempt: Attempt, intake: Intake, window: training.Window, challenger: Trained, live: ModelCard | None
) -> GateResult:
    history = intake.history(job.project)
    return training.run_gate(attempt, history, window, challenger.folder, live, job.runtime, job.gate_folder)


@stage("Backtest report")
def report_gate(job: Job, result: GateResult) -> Path:
    # Matplotlib takes a while to import, and most nights train nothing.
    from deepglo.tasks.backtest.report import write_report

    return write_report(job.gate_folder, result.reason)


@stage("Keep the rejected challenger")
def keep_rejected(job: Job, intake: Intake, through: date, challenger: Trained, result: GateResult) -> ModelCard:
    history = intake.history(job.project, through)
    return training.register(job.project, history, intake.commit, challenger, result, job.gate_folder)


@stage("Fall back on seasonal naive")
def stand_in(job: Job, intake: Intake) -> Trained:
    return training.train_stand_in(job.project, intake.history(job.project), job.runtime, job.scratch)


@stage("Check the model")
def check_model(job: Job, intake: Intake, trained: Trained) -> Trained:
    training.check_model(job.project, intake.history(job.project), trained.folder, job.runtime, intake.accepted)
    return trained


@stage("Promote")
def promote(job: Job, intake: Intake, trained: Trained, result: GateResult) -> ModelCard:
    card = training.register(job.project, intake.history(job.project), intake.commit, trained, result, job.gate_folder)
    Registry(job.project).promote(card.id, only_if_first=job.purpose == "first")
    return card


@stage("Keep the model for past dates")
def keep_spare(job: Job, intake: Intake, trained: Trained, result: GateResult) -> ModelCard:
    history = intake.history(job.project)
    return training.register(job.project, history, intake.commit, trained, result, job.gate_folder, spare=True)


@alerting_flow("train")
def train(project: str, as_of: date | None = None, accept: list[str] | None = None) -> Training:
    """Train a challenger, and promote it if it passes the gate.

    Args:
        project: The folder that holds deepglo.toml.
        as_of: The last day of sales to train on. By default, the last that has arrived.
        accept: Checks whose refusal is a real event, and not a fault in the data.
    """
    opened = Project.open(project)
    with limited_steps(opened), open_runtime(opened) as runtime:
        intake = take_in(opened, runtime, as_of, tuple(accept or ()))
        return train_through_gate(opened, intake, runtime, "challenger")
