"""Small planted panels, and shortcuts for training on them."""

import numpy as np
import pandas as pd

from deepglo_core import DeepGLO, ModelSettings

WEEK = np.array([0.8, 0.7, 0.8, 1.0, 1.3, 1.6, 0.8])
LAST_DAY = "2025-06-30"


def days(count, last=LAST_DAY):
    return pd.date_range(end=last, periods=count)


def long(demand, dates=None, ids=None, **columns):
    """(series, days) arrays as one row for each series and date."""
    demand = np.asarray(demand, float)
    dates = days(demand.shape[1]) if dates is None else dates
    ids = [f"s{i:04}" for i in range(len(demand))] if ids is None else ids
    values = {name: np.broadcast_to(v, demand.shape).ravel() for name, v in {"demand": demand, **columns}.items()}
    return pd.DataFrame({"id": np.repeat(ids, len(dates)), "date": np.tile(dates, len(demand)), **values})


def weekly(series=30, count=150, level=20, seed=0):
    """Poisson sales with a weekly shape."""
    return np.random.default_rng(seed).poisson(level * WEEK[days(count).day_of_week], (series, count)).astype(float)


def fit(sales, steps=20, horizon=7, seed=0, **options):
    settings = ModelSettings(steps=steps, width=32, seed=seed, learning_rate=options.pop("learning_rate", None))
    return DeepGLO.fit(sales, keys="id", horizon=horizon, settings=settings, device="cpu", **options)


def grid(forecast, column="mean"):
    """(series, dates)"""
    return forecast.pivot(index="id", columns="date", values=column)


def numbers(forecast):
    return forecast.select_dtypes("number").to_numpy()
