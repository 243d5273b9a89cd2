"""Days too large to be demand: a barcode in the quantity field, or a giant order that was then cancelled."""

import numpy as np

from deepglo_core.data.cells import Ints
from deepglo_core.data.panel import Flags, Floats

REACH = 56
"""A day is compared with the days this near to it, on both sides."""
DEFAULT_RATIO = 50.0
ABSURD_RATIO = 200
"""Times the ratio, over the median sale: so large that a second one does not make it a pattern."""
CANCELLED_RATIO = 5
CANCELLED_WITHIN = 28
_BATCH = 20_000
_NO_SALE = np.float32(np.inf).view(np.uint32) - 1


def find_outliers(net: Floats, ratio: float) -> Flags:
    """Mark the outliers in net sales (series, days), where anything but a number is no sale."""
    sales = np.where(np.isfinite(net), net, 0).astype(np.float32, copy=False)
    # As unsigned integers less one, positive floats keep their order, and all others come after them.
    smallest = ((sales.view(np.uint32) - 1).min(axis=1, initial=_NO_SALE, keepdims=True) + 1).view(np.float32)
    suspect = (sales.max(axis=1, initial=0) > ratio * smallest[:, 0]) | (sales.min(axis=1, initial=0) < 0)
    found = np.zeros(sales.shape, dtype=bool)
    found[suspect] = _search(sales[suspect], smallest[suspect], ratio)
    return found


def _search(sales: Floats, smallest: Floats, ratio: float) -> Flags:
    """`smallest` is (series, 1): each one's smallest sale."""
    found = np.zeros(sales.shape, dtype=bool)
    padded = np.pad(sales, ((0, 0), (REACH, REACH)))
    adjacent = np.maximum(padded[:, REACH - 1 : -REACH - 1], padded[:, REACH + 1 : 1 - REACH])
    large = (sales > ratio * smallest) & ((sales > ratio * adjacent) | (sales > ratio * ABSURD_RATIO * smallest))
    for rows, days in _batches(large):
        others = _others(padded, rows, days)
        others.sort(axis=1)
        count = (others > 0).sum(axis=1)
        median = others[np.arange(len(rows)), -1 - count // 2]
        size = sales[rows, days]
        alone = (count >= 7) & (size > ratio * others[:, -1])
        absurd = (count >= 1) & (size > ratio * ABSURD_RATIO * median) & (size > ratio * others[:, -4])
        found[rows, days] = alone | absurd
    for rows, days in _batches(sales < 0):
        others = _others(padded, rows, days)
        returned = -sales[rows, days]
        before = others[:, REACH - CANCELLED_WITHIN : REACH]
        nearest = np.abs(before - returned[:, None]).argmin(axis=1)
        order = before[np.arange(len(rows)), nearest]
        ordinary = np.sort(others, axis=1)[:, -4]
        cancelled = (np.abs(order - returned) <= 0.5 * order) & (returned > CANCELLED_RATIO * ordinary)
        cancelled &= returned > CANCELLED_RATIO * np.min(others, axis=1, where=others > 0, initial=np.inf)
        found[rows[cancelled], days[cancelled]] = True
        found[rows[cancelled], (days - CANCELLED_WITHIN + nearest)[cancelled]] = True
    return found


def _batches(chosen: Flags) -> list[tuple[Ints, Ints]]:
    rows, days = np.nonzero(chosen)
    return [(rows[i : i + _BATCH], days[i : i + _BATCH]) for i in range(0, len(rows), _BATCH)]


def _others(padded: Floats, rows: Ints, days: Ints) -> Floats:
    """The days around each cell, (cells, 2 * REACH + 1), with the cell itself set to 0."""
    others = np.lib.stride_tricks.sliding_window_view(padded, 2 * REACH + 1, axis=1)[rows, days]
    others[:, REACH] = 0
    return others
