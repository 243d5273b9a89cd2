"""The last guard, on forecasts that no model made."""

from dataclasses import replace

import numpy as np
import pytest

from deepglo_core import Roles
from deepglo_core.data.forecast import Forecast
from deepglo_core.data.frames import history_from_frame
from deepglo_core.fallback import with_fallbacks
from tests.panels import days, long, weekly

COUNT, HORIZON = 400, 7
AGE = np.arange(COUNT)[::-1]
STEADY = weekly(1, COUNT)[0]


def guarded(sales, mean, promo=0, rise=None):
    future = np.r_[np.zeros(COUNT), np.full(HORIZON, promo)]
    rows = long([np.r_[sales, np.full(HORIZON, np.nan)]], days(COUNT + HORIZON), promo=future)
    history = history_from_frame(rows, keys=["id"], date="date", demand="demand", roles=Roles(known=("promo",)))
    panel, mean = history.read(0, 364, HORIZON), np.full((1, HORIZON), mean, np.float32)
    return with_fallbacks(replace(Forecast.of(panel, [0.5], mean, mean[..., None], "model"), seasonal_rise=rise), panel)


@pytest.mark.parametrize(
    ("sales", "mean", "instead"),
    [(STEADY * (AGE >= 28), 414, 0), (STEADY * (AGE >= 28), 68, 0), (STEADY, 90, 20), (STEADY, 2, 20)],
)
def test_a_forecast_far_from_recent_sales_and_last_year_falls_back(sales, mean, instead):
    forecast = guarded(sales, mean)
    assert forecast.method.tolist() == ["fallback"]
    assert forecast.mean.mean() == pytest.approx(instead, abs=4)


@pytest.mark.parametrize(
    ("sales", "mean", "promo"),
    [
        pytest.param(STEADY, 90, 1, id="a promotion"),
        pytest.param(STEADY * (AGE > 340), 20, 0, id="last year's season"),
        pytest.param(STEADY * np.where((AGE > 330) & (AGE < 338), 5, 1), 100, 0, id="an event that has moved"),
        pytest.param(STEADY * (AGE < 60), 0, 0, id="the end of a season"),
        pytest.param(STEADY * np.where(AGE < 7, 6, 1), 120, 0, id="a new level"),
        pytest.param(1.0 * (AGE == 200), 0.1, 0, id="a slow seller"),
    ],
)
def test_a_forecast_with_a_cause_stands(sales, mean, promo):
    assert guarded(sales, mean, promo).method.tolist() == ["model"]


def test_a_season_that_the_model_knows_from_siblings_is_a_cause():
    young = np.where(AGE < 90, STEADY, np.nan)
    assert [guarded(young, 150, rise=np.array([rise])).method[0] for rise in (1, 7)] == ["fallback", "model"]
