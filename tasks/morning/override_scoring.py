"""Whether overrides helped: the published mean and the model's own, each against the sales that followed."""

from collections.abc import Iterable, Sequence
from datetime import date, timedelta

import numpy as np
import pandas as pd

from deepglo.tasks.forecasts.override_scores import OverrideScore, add_up
from deepglo.tasks.morning.aligned import Aligned
from deepglo.tasks.reports.wording import clipped
from deepglo_core.data.panel import Panel

REMEMBERED = timedelta(91)
"""How long after its last day a reason stays in the record."""


def score_overrides(panel: Panel, last_nights: Sequence[Aligned]) -> list[OverrideScore]:
    """Each day counts once, by the last forecast before it. `last_nights` is newest first."""
    scores, stop = [], panel.history
    for night in last_nights:
        start = int(panel.dates.searchsorted(pd.Timestamp(night.edition.as_of), side="right"))
        scores += _score_night(panel, night, slice(start, min(stop, start + night.edition.horizon)))
        stop = start
    return scores


def _score_night(panel: Panel, night: Aligned, days: slice) -> list[OverrideScore]:
    codes, reasons = night.overrides
    sales = panel.demand[:, days]
    # Sales on a day that ran out are only a lower bound, which would favour whichever number is lower.
    in_stock = True if panel.stockout is None else panel.stockout[:, days] == 0
    cells = np.nonzero((codes[:, : sales.shape[1]] >= 0) & ~np.isnan(sales) & in_stock)
    if not len(cells[0]):
        return []
    sold, mean, model = (values[cells].astype(np.float64) for values in (sales, night.mean, night.model_mean))
    amounts = {"sales": sold, "mean": mean, "model_mean": model}
    misses = {"squared_miss": (mean - sold) ** 2, "model_squared_miss": (model - sold) ** 2}
    table = pd.DataFrame({"cells": 1, **amounts, **misses, "date": panel.dates[days][cells[1]]})
    by_reason = table.groupby(codes[cells])
    sums = (
        by_reason[["cells", *amounts, *misses]]
        .sum()
        .assign(
            reason=lambda sums: [clipped(reasons[code]) for code in sums.index],
            night=night.edition.as_of,
            first=by_reason["date"].min().dt.date,
            last=by_reason["date"].max().dt.date,
        )
    )
    return add_up(map(OverrideScore.model_validate, sums.to_dict("records")))


def carry_on(
    ledger: Iterable[OverrideScore], fresh: Sequence[OverrideScore], rescored: Sequence[date], as_of: date
) -> tuple[OverrideScore, ...]:
    """Tonight's ledger: the nights just scored, each apart, and all earlier ones added up by reason."""
    settled = add_up(score for score in ledger if score.night < min(rescored, default=as_of))
    recent = [one for night in rescored for one in add_up(score for score in fresh if score.night == night)]
    return (*recent, *(score for score in settled if as_of - score.last <= REMEMBERED))
