"""`lead_time.parquet`: one row for each series and lead time, with its demand over that many days."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from deepglo.tasks.forecasts import columns
from deepglo.tasks.forecasts.partition import Part
from deepglo.tasks.forecasts.reasons import main_reasons, moves
from deepglo.tasks.settings.forecasting import DEFAULT_LEAD_TIMES
from deepglo_core.planning.lead_time import running_demand

NOTE = "days_note"
NOTES = ("blank", "unreadable", "beyond_horizon")
"""Why a series' `days` is not its own lead time."""
_DAYS = r"(?i)^\s*([0-9]{1,9}(?:[.,][0-9]{1,2}|\.[0-9]+)?)\s*(?:d|days?)?\s*$"


@dataclass(frozen=True)
class LeadTimes:
    """Each array has one entry for each row of the table."""

    series: NDArray[np.intp]
    days: NDArray[np.int32]
    notes: NDArray[np.int64] | None = None
    """A place in `NOTES`, or -1. None if every series has the same lead times."""

    @classmethod
    def of(cls, part: Part) -> "LeadTimes":
        wanted, series = part.settings.lead_times_in_use, np.arange(len(part.panel))
        if isinstance(wanted, str):
            return cls(series, *_own_days(part.attributes((wanted,))[wanted], part.settings.horizon))
        return cls(np.repeat(series, len(wanted)), np.tile(np.array(wanted, np.int32), len(series)))

    def note_counts(self) -> dict[str, int]:
        return {} if self.notes is None else {note: int((self.notes == code).sum()) for code, note in enumerate(NOTES)}


def lead_time_table(part: Part) -> pa.Table:
    forecast, wanted = part.forecast, LeadTimes.of(part)
    longest, ends = int(wanted.days.max(initial=1)), (wanted.series, wanted.days - 1)
    demand = running_demand(forecast, longest)
    table = {
        **columns.labels(forecast.keys, wanted.series),
        "as_of": pa.repeat(forecast.as_of.date(), len(wanted.days)),
        "days": wanted.days,
        **columns.amounts(demand.mean[ends], demand.quantiles[ends], forecast.levels),
    }
    if part.reasons is not None:
        row, day = np.nonzero(part.overridden[wanted.series, :longest] & (np.arange(longest) < wanted.days[:, None]))
        table[columns.MODEL_MEAN] = part.model.mean.cumsum(1, dtype=np.float64)[ends]
        table[columns.OVERRIDE_REASON] = main_reasons(moves(part, wanted.series[row], day, row), len(wanted.days))
    if wanted.notes is not None:
        table[NOTE] = columns.text(NOTES, wanted.notes)
    return pa.table(table)


def _own_days(written: "pd.Series[str]", horizon: int) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Part of a day counts as a day. A series with no usable value still gets a true sum, and a note."""
    codes, distinct = pd.factorize(written)
    values = pd.Series(distinct, dtype=str)
    days = np.ceil(values.str.extract(_DAYS)[0].str.replace(",", ".").astype(float).to_numpy())
    notes = np.select([(values.str.strip() == "").to_numpy(bool), ~(days >= 1), days > horizon], [0, 1, 2], -1)
    return np.where(days >= 1, days, DEFAULT_LEAD_TIMES[0]).clip(max=horizon).astype(np.int32)[codes], notes[codes]
