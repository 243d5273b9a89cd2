"""Two mean forecasts, on the cells that both cover. A rival often has no range, and may lack some series or dates."""

from __future__ import annotations

import numpy as np
from pydantic import BaseModel

from deepglo_core.data.panel import Floats
from deepglo_core.evaluation.actuals import Actuals, Doubles


class Errors(BaseModel, frozen=True):
    """Each is the absolute error of the mean, as a share of sales. None is undefined."""

    wape: float | None
    rival_wape: float | None

    @property
    def gain(self) -> float | None:
        """How much less error there is than the rival's, as a share of it."""
        return 1 - self.wape / self.rival_wape if self.wape is not None and self.rival_wape else None


class Rivalry(BaseModel, frozen=True):
    rival: str
    covered: float
    """The share of the model's scored cells that the rival has too."""
    by_step: Errors
    lead_time: int
    over_lead_time: Errors
    """Of each series' sum over the first `lead_time` steps."""

    @classmethod
    def of(cls, rival: str, sums: Doubles, lead_time: int) -> Rivalry:
        (shared, cells, _), *ways = sums.tolist()
        by_step, summed = (
            Errors(wape=own / sold if sold else None, rival_wape=other / sold if sold else None)
            for own, other, sold in ways
        )
        return cls(
            rival=rival, covered=shared / (cells or 1), by_step=by_step, lead_time=lead_time, over_lead_time=summed
        )


def rivalry_sums(actuals: Actuals, mean: Floats, rival: Floats, lead_time: int) -> Doubles:
    """(3, 3), to be added up for `Rivalry.of`. The forecasts are (series, steps), and NaN where they have none."""
    steps = len(actuals.dates)
    values = np.stack([mean[:, :steps], rival[:, :steps], actuals.sales], dtype=np.float64)
    scored = np.isfinite(values[[0, 2]]).all(0) & ~actuals.stocked_out & actuals.can_sell
    shared = scored & np.isfinite(values[1])
    whole = (shared | ~actuals.can_sell)[:, :lead_time].all(1)
    totals = values[..., :lead_time].sum(2, where=shared[:, :lead_time])
    misses = [[*np.abs(one[:2] - one[2]).sum(1), one[2].sum()] for one in (values[:, shared], totals[:, whole])]
    return np.array([[shared.sum(), scored.sum(), 0], *misses], np.float64)
