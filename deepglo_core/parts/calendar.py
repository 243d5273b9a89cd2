"""What a date alone says about demand."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

DAY = pd.Timedelta(days=1)
YEAR_DAYS = 365.25


def season_length(step: pd.Timedelta) -> int:
    """The steps in the strongest cycle: a day of shorter steps, a week of days, a year of longer ones."""
    if step == DAY:
        return 7
    return max(1, round(DAY / step if step < DAY else YEAR_DAYS * DAY / step))


def calendar_features(dates: pd.DatetimeIndex, step: pd.Timedelta, history: int, monthly: bool = False) -> Tensor:
    """(dates, features). A cycle is left out unless `history` steps repeat it: seen once, it only names the date.

    `monthly` gives steps of a week the time of the month too.
    """
    days_seen = history * (step / DAY)
    columns = []
    if step <= DAY:
        columns.append(np.eye(7)[dates.day_of_week])
    if step < DAY:
        columns.append(_waves((dates - dates.normalize()) / DAY, 6))
    if step == DAY and days_seen > 180:
        columns.append(_waves((dates.day - 1) / dates.days_in_month, 3))
        columns.append(np.column_stack([dates.is_month_start, dates.is_month_end]))
    elif monthly and days_seen > 180:
        columns.append(_waves((dates.day - 1) / dates.days_in_month, 2))
    columns.append(_waves(dates.day_of_year / YEAR_DAYS, 3) * (days_seen > 2 * YEAR_DAYS))
    return torch.tensor(np.column_stack(columns), dtype=torch.float32)


def bumps(phase: ArrayLike, count: int) -> Tensor:
    """(dates, count): overlapping bells, evenly spaced round a cycle whose `phase` runs from 0 to 1."""
    apart = (np.asarray(phase, float)[:, None] * count - np.arange(count) + count / 2) % count - count / 2
    return torch.tensor(np.exp(-(apart.clip(-6, 6) ** 2)), dtype=torch.float32)


def _waves(phase: ArrayLike, count: int) -> np.ndarray:
    angles = 2 * np.pi * np.asarray(phase, float)[:, None] * np.arange(1, count + 1)
    return np.column_stack([np.sin(angles), np.cos(angles)])
