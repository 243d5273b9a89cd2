"""Training a model, the gate that it must pass on a window that it has not seen, and its entry in the registry."""

import hashlib
import shutil
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path

from deepglo.tasks.backtest.scoring import GATE_METRIC, score_last_window
from deepglo.tasks.disk import scratch_folder
from deepglo.tasks.errors import Refused
from deepglo.tasks.forecasts.checks import VOLUME_CHECK, implausible_volume, widespread_fallbacks
from deepglo.tasks.forecasts.manifest import ForecastSummary
from deepglo.tasks.forecasts.partition import Forecasting
from deepglo.tasks.forecasts.published import Published
from deepglo.tasks.forecasts.tables import PartSummary, summarise
from deepglo.tasks.models.registry import GATE_FOLDER, STAND_IN, GateResult, ModelCard, Registry
from deepglo.tasks.models.selection import usable_live_model
from deepglo.tasks.project import Project
from deepglo.tasks.settings.forecasting import ForecastSettings
from deepglo.tasks.steps import Step
from deepglo_core.data.new_items import without_new_items
from deepglo_core.data.panel import History
from deepglo_core.errors import ModelError
from deepglo_core.evaluation.actuals import FEWEST_TRAINING_DAYS
from deepglo_core.forecaster import Forecaster, Runtime
from deepglo_core.models import (
    DESCRIPTION,
    fit_factors,
    fit_forecaster,
    live_model_name,
    load_forecaster,
    save_forecaster,
)
from deepglo_core.partitions import sample_history
from deepglo_core.retail.training import FEWEST_STEPS, step_budget

TOLERANCE = 0.01
SHORTEST_WINDOW = 7
SERIES_CHECKED = 50_000
"""By the gate, and before a promotion. A bad model is bad in every partition, and each night checks every series."""
TRIAL_SERIES = 4_000

TOO_SHORT = GateResult(outcome="skipped", reason="There is too little history to hold a window back for the gate.")


@dataclass(frozen=True)
class Window:
    origin: date
    """The challenger's last training day."""
    days: int
    step: Step = Step.DAY


def gate_window(history: History, horizon: int) -> Window | None:
    """The last horizon, or the last third of a short history. None if that would tell nothing."""
    days, step = min(horizon, history.length // 3), Step.of(history.step)
    if days < min(horizon, SHORTEST_WINDOW) or history.length - days < FEWEST_TRAINING_DAYS:
        return None
    return Window(step.after(history.as_of.date(), -days), days, step)


@dataclass(frozen=True)
class Attempt:
    """How a model is trained."""

    project: Project
    trial: bool = False
    """Briefly, and on a sample."""

    def series_of(self, history: History) -> History:
        return sample_history(history, TRIAL_SERIES) if self.trial else history


def gate_attempts(project: Project, history: History, live: ModelCard | None) -> list[Attempt]:
    """In order, until one passes. What beats seasonal naive after a brief training does so after a full one."""
    settings, model = project.settings, project.settings.model
    is_long = step_budget(history.series_count, history.length) >= 2 * FEWEST_STEPS
    if live or model.recipe != "retail" or model.retail().steps or not is_long:
        return [Attempt(project)]
    brief = settings.model_copy(update={"model": model.model_copy(update={"steps": FEWEST_STEPS})})
    return [Attempt(replace(project, settings=brief), trial=True), Attempt(project)]


def live_rival(project: Project, history: History, window: Window) -> ModelCard | None:
    """The live model, unless it has seen the window."""
    live = usable_live_model(project, history)
    return live if live and live.trained_through <= window.origin else None


def run_gate(
    attempt: Attempt,
    history: History,
    window: Window,
    challenger: Path,
    live: ModelCard | None,
    runtime: Runtime,
    folder: Path,
) -> GateResult:
    """Backtest the saved challenger into `folder`, against the live model or else seasonal naive."""
    project, settings, series = attempt.project, attempt.project.settings, history.series_count
    history = attempt.series_of(history)
    sample = sample_history(history, SERIES_CHECKED)
    forecasters = {"challenger": load_forecaster(challenger)}
    if live:
        forecasters["live"] = load_forecaster(Registry(project).folder(live.id))
    forecasters[STAND_IN] = fit_forecaster(STAND_IN, history, window.days, settings.model, runtime)

    forecast = settings.forecast.model_copy(update={"horizon": window.days})
    over_window = replace(project, settings=settings.model_copy(update={"forecast": forecast}))
    try:
        scores = score_last_window(over_window, history, forecasters, runtime, folder, sample)
    except ModelError:
        if not live:
            raise
        # A live model that can no longer forecast must not stop the training that would replace it.
        live = None
        del forecasters["live"]
        scores = score_last_window(over_window, history, forecasters, runtime, folder, sample)
    rival_wql = scores["live" if live else STAND_IN][GATE_METRIC]
    result = decide(window, scores["challenger"][GATE_METRIC], live.id if live else STAND_IN, rival_wql)
    remarks = [result.reason, *["It was a trial, trained briefly."] * attempt.trial]
    remarks += [f"The gate took {sample.series_count:,} of the {series:,} series."] * (sample.series_count < series)
    return result.model_copy(update={"reason": " ".join(remarks), "trial": attempt.trial})


def decide(window: Window, challenger_wql: float | None, rival: str, rival_wql: float | None) -> GateResult:
    first, last = window.step.after(window.origin, 1), window.step.after(window.origin, window.days)
    if challenger_wql is None or rival_wql is None:
        reason = f"Nothing was sold from {first} to {last}, so the gate has nothing to score."
        return GateResult(outcome="skipped", reason=reason, first_day=first, last_day=last)
    passed = challenger_wql <= (1 + TOLERANCE) * rival_wql
    name = "seasonal naive" if rival == STAND_IN else f"the live model {rival}"
    return GateResult(
        outcome="passed" if passed else "lost",
        reason=(
            f"The challenger {'passed' if passed else 'lost'} the gate: from {first} to {last} its WQL was "
            f"{challenger_wql:.2%}, against {rival_wql:.2%} for {name}."
        ),
        first_day=first,
        last_day=last,
        rival=rival,
        challenger_wql=challenger_wql,
        rival_wql=rival_wql,
    )


@dataclass(frozen=True)
class Trained:
    """A saved forecaster that is not in the registry."""

    folder: Path
    name: str


def train_factors(project: Project, history: History, runtime: Runtime, scratch: Path) -> Trained:
    settings = project.settings
    return _save(fit_factors(history, settings.forecast.horizon, settings.model, runtime), history, scratch)


def train_hybrid(project: Project, history: History, factors: Trained, runtime: Runtime, scratch: Path) -> Trained:
    horizon, model = project.settings.forecast.horizon, project.settings.model
    hybrid = fit_forecaster(live_model_name(model), history, horizon, model, runtime, load_forecaster(factors.folder))
    return _save(hybrid, history, scratch)


def train_stand_in(project: Project, history: History, runtime: Runtime, scratch: Path) -> Trained:
    settings = project.settings
    naive = fit_forecaster(STAND_IN, history, settings.forecast.horizon, settings.model, runtime)
    return _save(naive, history, scratch)


def register(
    project: Project,
    history: History,
    commit: int,
    trained: Trained,
    gate: GateResult,
    gate_folder: Path,
    *,
    spare: bool = False,
) -> ModelCard:
    """The id comes from the weights and settings, so two runs that train the same model register one."""
    settings, trained_through = project.settings, history.as_of.date()
    fitted_to = settings.sales.model_dump_json(include={"keys"}) + settings.sales.roles.model_dump_json()
    digest = hashlib.sha256((trained.folder / DESCRIPTION).read_bytes())
    digest.update((fitted_to + settings.model.model_dump_json()).encode())
    card = ModelCard(
        id=f"{trained_through}-{digest.hexdigest()[:8]}",
        name=trained.name,
        trained_through=trained_through,
        created=datetime.now(UTC),
        kept_from=Published(project).kept_from(trained_through),
        commit=commit,
        history_days=history.length,
        frequency=settings.step,
        series=without_new_items(history).series_count,
        horizon=settings.forecast.horizon,
        key_columns=settings.sales.keys,
        roles=settings.sales.roles,
        settings=settings.model,
        gate=gate,
        spare=spare,
    )
    with scratch_folder(project.models) as draft:
        shutil.copytree(trained.folder, draft, dirs_exist_ok=True)
        if gate_folder.exists():
            shutil.copytree(gate_folder, draft / GATE_FOLDER, ignore=shutil.ignore_patterns("forecasts"))
        Registry(project).add(card, draft)
    return card


def _save(forecaster: Forecaster, history: History, scratch: Path) -> Trained:
    folder = scratch / f"{forecaster.name}-{history.as_of.date()}"
    save_forecaster(forecaster, folder)
    return Trained(folder, forecaster.name)


def check_model(project: Project, history: History, folder: Path, runtime: Runtime, accepted: Collection[str]) -> None:
    """Forecast from the saved files, and raise unless the result is sound."""
    summary = sample_summary(load_forecaster(folder), history, project.settings.forecast, runtime)
    if reason := widespread_fallbacks(summary):
        raise ModelError(f"The new model is not promoted. {reason} Lower `learning_rate`, or try another `seed`.")
    if reason := implausible_volume(summary, accepted, Published(project).accepted_volume(summary.as_of)):
        raise Refused(
            f"The new model is not promoted. {reason} Check the sales and the plan. If it is right, give "
            f"`--as-of {summary.as_of} --accept {VOLUME_CHECK}` to `deepglo train` or `deepglo run`."
        )


def sample_summary(
    model: Forecaster, history: History, settings: ForecastSettings, runtime: Runtime
) -> ForecastSummary:
    """Its totals are scaled up to all series, to compare with an accepted night's."""
    sample = sample_history(history, SERIES_CHECKED)
    job = Forecasting(model.roll(sample, runtime), sample, settings, "new", runtime.device)
    summary = summarise(job, runtime.map(partial(_summary_of, job), range(sample.partitions)))
    scale = history.series_count / summary.series
    totals = {
        "daily_totals": [total * scale for total in summary.daily_totals],
        "recent_sales": [total and total * scale for total in summary.recent_sales],
    }
    return summary.model_copy(update=totals)


def _summary_of(job: Forecasting, partition: int) -> PartSummary:
    return PartSummary.of(job.part(partition))
