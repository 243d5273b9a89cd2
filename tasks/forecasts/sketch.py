"""A forecast's daily totals as a small image, drawn without the seconds that importing a charting library takes."""

from collections.abc import Sequence

from deepglo.tasks.forecasts.summary import ForecastSummary
from deepglo.tasks.reports.pages import render_page

WIDTH, HEIGHT = 400, 150
"""Of the plot inside the template."""


def sketch_totals(summary: ForecastSummary) -> str:
    """As SVG."""
    past, top = len(summary.recent_sales), max(filter(None, [*summary.recent_sales, *summary.daily_totals]), default=1)
    step = WIDTH / (past + summary.horizon)

    def path(values: Sequence[float | None], first: int) -> str:
        return "".join(
            f"{'M' if before is None else 'L'}{(day + 0.5) * step:.1f},{HEIGHT * (1 - value / top):.1f}h0"
            for day, (before, value) in enumerate(zip([None, *values], values, strict=False), first)
            if value is not None
        )

    return render_page(
        "deepglo.tasks.forecasts",
        "totals.svg",
        sales=path(summary.recent_sales, 0),
        forecast=path(summary.daily_totals, past),
        today=round(past * step, 1),
        top=top,
        as_of=summary.as_of,
    )
