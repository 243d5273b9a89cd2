"""The weekdays and holidays on which a store is usually closed."""

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from deepglo_core.data.panel import Flags

RECENT_DAYS = 56
USUAL_SHARE = 0.75


def usually_closed(
    shut: Flags, seen: Flags, dates: pd.DatetimeIndex, holidays: NDArray[np.int16], *, recent: bool, times: int
) -> Flags:
    """Whether each store is usually closed on each of `dates`, which may run past the evidence.

    `shut` and `seen` are (stores, days so far), and `holidays` is (stores, dates), 0 on a working day. With `recent`,
    the last weeks decide the weekdays where they can. A holiday speaks for itself once it has been seen `times` times.
    """
    days = shut.shape[1]
    weekdays = dates.day_of_week.to_numpy()
    # A refurbishment says nothing about the usual week.
    seen = seen & _between(seen & ~shut, 6)
    working = seen & (holidays[:, :days] == 0)
    by_weekday = np.zeros((len(shut), 7), dtype=bool)
    for weekday in range(7):
        chosen = np.flatnonzero(weekdays[:days] == weekday)
        for span in [chosen, chosen[chosen >= days - RECENT_DAYS]][: 1 + recent]:
            count, closed = _count(shut[:, span], working[:, span])
            by_weekday[:, weekday] = np.where(count >= 2, closed >= USUAL_SHARE * count, by_weekday[:, weekday])
    usual = by_weekday[:, weekdays]

    special = np.flatnonzero(holidays.any(axis=0))
    past = special[special < days]
    telling = seen[:, past] & ~usual[:, past]
    count, closed = _count(shut[:, past], telling & (holidays[:, past] > 0))
    on_most = 2 * closed > count
    for holiday in np.setdiff1d(holidays[:, special], 0):
        count, closed = _count(shut[:, past], telling & (holidays[:, past] == holiday))
        on_this = np.where((count >= times) | (closed < count), 2 * closed > count, on_most)
        usual[:, special] |= (holidays[:, special] == holiday) & on_this[:, None]
    return usual


def _count(shut: Flags, seen: Flags) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    return seen.sum(axis=1), (shut & seen).sum(axis=1)


def _between(flags: Flags, reach: int) -> Flags:
    """Where a flag lies within reach on both sides, taking the days to come as flagged."""
    near = sliding_window_view(np.pad(flags, ((0, 0), (reach, reach)), constant_values=True), reach + 1, axis=1)
    found = np.asarray(near.any(axis=2))
    return np.logical_and(found[:, :-reach], found[:, reach:])
