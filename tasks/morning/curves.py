"""What the page's script draws, in few bytes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

DAYS_BACK, DAYS_AHEAD = 56, 56
"""The most days, or weeks, that a chart shows on each side of `as_of`."""
_DIGITS = 4


def encode_curves(curves: Mapping[str, NDArray[np.floating[Any]]]) -> list[dict[str, Any]]:
    """One chart for each row of some (charts, days) arrays of units.

    Values become whole numbers, to be divided by the chart's `scale`, and unknown becomes -1. A curve with no known
    value is left out.
    """
    top = np.max([np.fmax.reduce(values, axis=1, initial=0) for values in curves.values()], axis=0).astype(np.float64)
    scales = 10.0 ** (_DIGITS - 1 - np.floor(np.log10(top.clip(min=1e-9)))).clip(min=0)
    charts: list[dict[str, Any]] = [{"scale": scale} for scale in scales.tolist()]
    for name, values in curves.items():
        whole = np.nan_to_num(np.rint(values * scales[:, None]), nan=-1).astype(np.int64)
        for row in np.flatnonzero((whole >= 0).any(1)):
            charts[row][name] = whole[row].tolist()
    return charts
