"""What the Prefect UI shows of a run. Every word that comes from data goes through `text` or `table`."""

from collections.abc import Mapping, Sequence
from datetime import date

from prefect.artifacts import create_markdown_artifact

from deepglo.tasks.forecasts.live_scores import LiveAccuracy
from deepglo.tasks.forecasts.manifest import Manifest
from deepglo.tasks.forecasts.notices import notices, validation_headline
from deepglo.tasks.forecasts.sketch import sketch_totals
from deepglo.tasks.models.card import GateResult, ModelCard
from deepglo.tasks.reports.markdown import picture, table, text
from deepglo.tasks.reports.wording import counted, units
from deepglo.tasks.validation import ValidationReport


def show_validation(report: ValidationReport) -> None:
    rows = [(problem.level, problem.check, problem.message) for problem in report.problems]
    problems = table(["Result", "Check", "Finding"], rows) if rows else "No check found anything."
    _show("validation", f"Validation of {report.as_of or 'the source'}", text(validation_headline(report)), problems)


def show_forecast(manifest: Manifest, model: ModelCard) -> None:
    summary = manifest.summary
    horizon = summary.frequency.counted(summary.horizon)
    _show(
        "forecast",
        f"Forecast from {manifest.as_of}",
        text(
            f"{summary.series:,} series total {units(summary.total)} over {horizon}, by model "
            f"{manifest.model_id} on commit {manifest.commit}."
        ),
        text(summary.orders.sentence) if summary.orders else "",
        *(f"> {text(notice)}" for notice in notices(summary, model)),
        picture("Total sales so far and then the total forecast", sketch_totals(summary)),
        table(["Method", "Series"], [(method, f"{count:,}") for method, count in summary.methods.items()]),
    )


def show_accuracy(accuracy: LiveAccuracy) -> None:
    _show(
        "live-accuracy",
        f"Live accuracy through {accuracy.as_of}",
        f"> {text(accuracy.drift)}" if accuracy.drift else "",
        table(*accuracy.table()) if accuracy.scores else "No earlier night's forecast can be scored yet.",
        table(*accuracy.rival_table()) if accuracy.scores and accuracy.rival_table()[1] else "",
        text(accuracy.movement_sentence() or ""),
        table(*accuracy.override_table()) if accuracy.overrides else "",
    )


def show_gate(result: GateResult, consequence: str) -> None:
    _show("gate", f"Gate: {result.outcome}", text(result.reason), text(consequence))


def show_backfill(manifests: Sequence[Manifest], refusals: Mapping[date, str]) -> None:
    done = [(one.as_of, one.origin, one.commit, one.model_id, units(one.summary.total)) for one in manifests]
    _show(
        "backfill",
        f"Backfill of {counted(len(manifests) + len(refusals), 'date')}",
        table(["As of", "Origin", "Commit", "Model", "Total"], done) if done else "",
        table(["Refused", "Cause"], refusals.items()) if refusals else "",
    )


def _show(key: str, title: str, *blocks: str) -> None:
    create_markdown_artifact("\n\n".join([f"## {title}", *filter(None, blocks)]), key=key, description=title)
