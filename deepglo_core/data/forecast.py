"""A forecast of some series, as arrays and as a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepglo_core.data.panel import Floats, Panel
from deepglo_core.data.spread import Spread

FALLBACK = "fallback"
"""The `method` of a series whose forecast from the model was impossible or absurd."""


def quantile_column(level: float) -> str:
    return f"p{level * 100:.6g}"


@dataclass(frozen=True)
class Forecast:
    """Units per date. Finite and at least 0, with ordered quantiles, and exactly 0 where nothing can be sold."""

    keys: pd.DataFrame
    as_of: pd.Timestamp
    dates: pd.DatetimeIndex
    levels: tuple[float, ...]
    mean: Floats
    """(series, horizon)"""
    quantiles: Floats
    """(series, horizon, levels)"""
    method: NDArray[np.str_]
    """(series,): the model's name, or the fallback that stood in for it."""
    spread: Spread
    seasonal_rise: Floats | None = None
    """(series,): the factor that seasons and events give over the recent weeks, from a model that knows them."""

    @classmethod
    def of(
        cls,
        panel: Panel,
        levels: Sequence[float],
        mean: Floats,
        quantiles: Floats,
        method: str | NDArray[np.str_],
        spread: Spread | None = None,
    ) -> "Forecast":
        """Label a model's output for a panel, and hold it to the bounds above. A point forecast has no `spread`."""
        spread = spread or Spread.usual(np.zeros_like(mean))
        ahead = slice(panel.history, panel.history + mean.shape[1])
        can_sell = panel.can_sell[:, ahead]
        quantiles = quantiles.clip(min=0).astype(np.float32, copy=False)
        quantiles[~can_sell] = 0
        if (quantiles[..., 1:] < quantiles[..., :-1]).any():
            quantiles.sort()
        return cls(
            keys=panel.series[list(panel.keys)],
            as_of=panel.as_of,
            dates=panel.dates[ahead],
            levels=tuple(levels),
            mean=np.where(can_sell, mean.clip(min=0), 0).astype(np.float32),
            quantiles=quantiles,
            method=np.broadcast_to(method, len(panel)),
            spread=replace(spread, deviation=np.where(can_sell, spread.deviation, np.float32(0))),
        )

    def frame(self) -> pd.DataFrame:
        """One row for each series and date: the keys, `as_of`, `date`, `mean`, `p10` and so on, and `method`."""
        rows = np.repeat(np.arange(len(self.keys)), len(self.dates))
        quantiles = {quantile_column(level): self.quantiles[..., i].ravel() for i, level in enumerate(self.levels)}
        values = pd.DataFrame(
            {
                "as_of": self.as_of,
                "date": np.tile(self.dates, len(self.keys)),
                "mean": self.mean.ravel(),
                **quantiles,
                "method": pd.array(self.method, dtype="str").take(rows),
            }
        )
        return pd.concat([self.keys.iloc[rows].reset_index(drop=True), values], axis=1)
