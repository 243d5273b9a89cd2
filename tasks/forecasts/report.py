"""What a reader is told about one forecast, on its page and in the Prefect UI."""

from datetime import timedelta
from typing import Any

import numpy as np

from deepglo.tasks.forecasts.published import REPORT_FILE, Draft
from deepglo.tasks.forecasts.summary import FALLBACK, ForecastSummary
from deepglo.tasks.models.card import STAND_IN, ModelCard
from deepglo.tasks.models.registry import Registry
from deepglo.tasks.project import Project
from deepglo.tasks.reports.charts import MUTED, Chart, Line, line_chart
from deepglo.tasks.reports.pages import write_page
from deepglo.tasks.reports.wording import counted
from deepglo.tasks.settings.secrets import redact
from deepglo.tasks.validation import ValidationReport


def write_report(project: Project, draft: Draft) -> None:
    card = Registry(project).card(draft.inputs.model_id)
    write_page(
        draft.folder / REPORT_FILE,
        "deepglo.tasks.forecasts",
        "forecast.html",
        draft=draft,
        source=redact(project.settings.sales.source),
        summary=draft.summary,
        card=card,
        notices=notices(draft.summary, card),
        chart=totals_chart(draft.summary),
        first_day=draft.summary.as_of + timedelta(1),
        last_day=draft.summary.as_of + timedelta(draft.summary.horizon),
        validation=validation_of(draft.validation),
        validation_headline=validation_headline,
    )


def validation_of(recorded: dict[str, Any] | None) -> ValidationReport | None:
    return ValidationReport.model_validate(recorded) if recorded else None


def validation_headline(report: ValidationReport) -> str:
    return {
        "pass": "The data passed its checks.",
        "quarantine": "Some of the data was quarantined. Those days count as unknown, not as zero.",
        "refuse": "The data was refused, and the last forecast stands.",
    }[report.outcome]


def notices(summary: ForecastSummary, card: ModelCard) -> list[str]:
    """What someone who orders from this forecast should know first."""
    found = [card.outgrown(summary.as_of)]
    if card.name == STAND_IN:
        found.append(f"This forecast is seasonal naive, which repeats last week. {card.gate.reason}")
    if summary.fallbacks:
        found.append(
            f"The model's forecast was impossible or absurd for {counted(summary.fallbacks, 'series', 'series')}. "
            f"Seasonal naive stands in where `method` is {FALLBACK}."
        )
    if summary.stale_series:
        found.append(
            f"Sales on {summary.as_of} are unknown for {counted(summary.stale_series, 'series', 'series')}. "
            "Their forecasts rest on earlier days: see last_sales_date."
        )
    return [notice for notice in found if notice]


def totals_chart(summary: ForecastSummary) -> Chart:
    as_of = np.datetime64(summary.as_of)
    past = as_of + np.arange(1 - len(summary.recent_sales), 1)
    ahead = as_of + np.arange(1, summary.horizon + 1)
    return line_chart(
        "Total sales on recent days, then the total forecast",
        [
            Line(past, np.array(summary.recent_sales, float), "Sales", MUTED),
            Line(ahead, summary.daily_totals, "Forecast"),
        ],
        dividers=[as_of],
    )
