"""Filling the cells that neither the sales nor the plan give. Each function works in place on (series, days)."""

import numpy as np

from deepglo_core.data.cells import GAP
from deepglo_core.data.panel import Floats

MEMORY = 28
"""A regular value is judged over this many days, and is carried at most this far into a gap in the history."""
LOOK_BACK = 2 * MEMORY


def carry_on(values: Floats, history: int, *, regular: bool) -> None:
    """Fill each gap with the value before it, a blank included, and leave a gap where there is none.

    With `regular`, a last value below the recent median is taken for a promotion, and passed over.
    """
    gaps = values == GAP
    opens = gaps[:, 1:] > gaps[:, :-1]
    early = opens[:, : history - 1].any(axis=1)
    # Most series have gaps in their plan alone, which only their last days bear on.
    recent = max(history - MEMORY, 0)
    for rows, first in ((early, 0), (~early & opens[:, history - 1 :].any(axis=1), recent)):
        if rows.any():
            values[rows, first:] = _carried_on(values[rows, first:], history - first, regular=regular)


def _carried_on(part: Floats, history: int, *, regular: bool) -> Floats:
    gaps = part == GAP
    rows, days = np.nonzero(~gaps[:, :-1] & gaps[:, 1:])
    carried = part.copy()
    if regular and len(rows):
        padded = np.pad(part, ((0, 0), (MEMORY - 1, 0)), constant_values=GAP)
        recent, each = (
            np.lib.stride_tricks.sliding_window_view(padded, MEMORY, axis=1)[rows, days],
            np.arange(len(rows)),
        )
        median = np.sort(recent)[each, np.isfinite(recent).sum(axis=1) // 2]
        regular_days = np.isfinite(recent) & (recent >= median[:, None])
        carried[rows, days] = np.maximum(part[rows, days], recent[each, -1 - regular_days[:, ::-1].argmax(axis=1)])
    steps = np.arange(part.shape[1], dtype=np.int32)
    source = np.maximum.accumulate(np.where(gaps, np.int32(0), steps), axis=1)
    reached = gaps & (np.minimum(steps, history - 1) - source <= MEMORY)
    return np.where(reached, np.take_along_axis(carried, source, axis=1), part)


def fill_labels(positions: Floats, history: int) -> None:
    """Fill with no label, or with the one that a series nearly always has, such as "none"."""
    recent = np.sort(positions[:, history - LOOK_BACK : history])
    labelled = np.isfinite(recent).sum(axis=1)
    middle = recent[np.arange(len(recent)), labelled // 2][:, None]
    usual = 3 * (recent == middle).sum(axis=1) > 2 * (recent != GAP).sum(axis=1)
    np.copyto(
        positions, np.where((usual & (labelled > 0))[:, None], middle, np.float32(np.nan)), where=positions == GAP
    )
