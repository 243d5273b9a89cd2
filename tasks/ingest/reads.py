"""What each delivery turned out to hold, counted as its lines go by."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from deepglo.tasks.sources.rows import DATE, DEMAND, MINUTE
from deepglo.tasks.store.cell_rows import DELIVERY
from deepglo.tasks.store.grid import DAY, Span, equal_runs, spans_of
from deepglo.tasks.store.holds import EARLY_MINUTES
from deepglo.tasks.validation.report import Problem
from deepglo.tasks.validation.rows import Screened
from deepglo_core.data.panel import Flags

FEW_ROWS = 3
"""So many bad rows never set a file aside, unless they are all that it has."""


@dataclass
class Read:
    rows: int = 0
    bad: int = 0
    days: dict[int, float] = field(default_factory=dict)
    """The days that it has rows for, each with the minute of its earliest, or NaN."""
    last_sale: int | None = None
    lost: set[int] = field(default_factory=set)
    has_undated: bool = False
    columns: set[str] = field(default_factory=set)
    fault: Problem | None = None

    @property
    def span(self) -> Span | None:
        return (min(self.days), max(self.days)) if self.days else None

    @property
    def starts_midday(self) -> bool:
        """Whether its first day begins hours after its days usually do."""
        first, *others = (self.days[day] for day in sorted(self.days))
        return bool(others) and first > float(np.median(others)) + EARLY_MINUTES

    @property
    def lost_spans(self) -> tuple[Span, ...]:
        return (self.span,) if self.has_undated and self.span else tuple(spans_of(self.lost))

    def too_many_bad_rows(self, file: str, max_bad_share: float) -> Problem | None:
        allowed = min(max(FEW_ROWS, max_bad_share * self.rows), self.rows - 1)
        if not self.bad or self.bad <= allowed:
            return None
        found = f"{self.bad:,} of its {self.rows:,} rows are bad, so none of it is taken in"
        fix = "Correct the file or the settings that it is read with, or pass `--accept bad_rows` to go on without it."
        return Problem(check="bad_rows", level="refuse", found=found, fix=fix, file=file, count=self.bad)


def count_lines(
    reads: Mapping[int, Read], lines: pd.DataFrame, keys: Sequence[str], screened: Screened, kept: Flags
) -> None:
    """Add screened lines to the reads of their deliveries. `kept` marks those that go on to the store."""
    deliveries, days, minutes = (lines[column].to_numpy() for column in (DELIVERY, DAY, MINUTE))
    dropped, keyless = screened.dropped, screened.dropped.copy()
    if dropped.any():
        keyless &= lines[DATE].notna().to_numpy() & (lines[list(keys)] == "").any(axis=1).to_numpy()
    sold, timed = kept & lines[DEMAND].notna().to_numpy(), kept & ~np.isnan(minutes)
    for start, length in zip(*equal_runs(deliveries), strict=True):
        read, own = reads[deliveries[start]], slice(start, start + length)
        read.bad += int(screened.bad[own].sum())
        opening = pd.Series(minutes[own][timed[own]]).groupby(days[own][timed[own]]).min().to_dict()
        for day in np.sort(pd.unique(days[own][kept[own]])).tolist():
            read.days[day] = float(np.fmin(opening.get(day, np.nan), read.days.get(day, np.nan)))
        read.lost.update(days[own][keyless[own]].tolist())
        read.has_undated |= bool((dropped[own] & ~keyless[own]).any())
        read.last_sale = int(days[own][sold[own]].max(initial=read.last_sale or 0)) or None
