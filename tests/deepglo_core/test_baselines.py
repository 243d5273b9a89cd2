import numpy as np
import pandas as pd
import pytest

from deepglo_core import Roles
from deepglo_core.baselines import SeasonalNaive
from deepglo_core.data.frames import history_from_frame
from deepglo_core.forecaster import Runtime, forecast_partition
from tests.panels import fit, grid, long


def test_seasonal_naive_repeats_the_last_day_of_that_weekday_that_could_sell():
    demand, is_open = np.arange(1.0, 22)[None], np.ones((1, 21))
    demand[0, 15], is_open[0, 15] = 0, 0
    demand[0, 16] = np.nan
    model = fit(
        long(demand, open=is_open), horizon=9, model="seasonal_naive", roles=Roles(known=("open",), open="open")
    )
    plan = long(np.zeros((1, 9)), model.predict()["date"], open=1).drop(columns="demand")
    forecast = model.predict(plan)
    assert grid(forecast).to_numpy().tolist() == [[15, 9, 10, 18, 19, 20, 21, 15, 9]]
    np.testing.assert_allclose(forecast["p90"] - forecast["mean"], 1.28155 * 7 * np.sqrt([1] * 7 + [2] * 2), rtol=1e-4)


def test_seasonal_naive_does_not_repeat_an_empty_shelf():
    demand, stockout = np.array([[10.0] * 21 + [0] * 14, [4] * 35]), np.ones((2, 35))
    stockout[0, :21] = 0
    roles = Roles(past=("stockout",), stockout="stockout")
    model = fit(long(demand, stockout=stockout), horizon=7, model="seasonal_naive", roles=roles)
    assert grid(model.predict()).to_numpy().tolist() == [[10] * 7, [4] * 7]


@pytest.mark.parametrize("partitions", [1, 4])
def test_seasonal_naive_gives_a_new_item_the_level_of_its_closest_siblings(partitions):
    levels = {"a": 9, "b": 11, "c": 100, "d": 120}
    sales = long(np.outer(list(levels.values()), np.ones(21)), ids=list(levels))
    attributes = pd.DataFrame(
        {
            "id": [*levels, "new", "odd"],
            "category": ["tea", "tea", "milk", "milk", "tea", "toys"],
            "colour": ["red", "blue", "red", "blue", "red", "pink"],
        }
    )
    history = history_from_frame(
        sales, keys=["id"], date="date", demand="demand", attributes=attributes, partitions=partitions, new_items="all"
    )
    rolled = SeasonalNaive(7, 7).roll(history, Runtime())
    table = pd.concat(forecast_partition(rolled, history, 7, [0.9], "cpu", p).frame() for p in range(partitions))
    borrowed = table[table["method"] == "no_history"]
    assert borrowed.groupby("id")["mean"].mean().to_dict() == {"new": 10, "odd": 60}
    assert (borrowed["p90"] > borrowed["mean"]).all()


@pytest.mark.parametrize(("step", "window"), [("D", 56), ("7D", 8)])
def test_the_moving_average_is_that_of_the_last_eight_weeks_in_stock(step, window):
    demand, stockout = np.arange(70.0)[None].copy(), np.zeros((1, 70))
    demand[0, -1], stockout[0, -1] = 0, 1
    sales = long(demand, pd.date_range("2024-01-01", periods=70, freq=step), stockout=stockout)
    forecast = fit(
        sales, horizon=3, model="moving_average", roles=Roles(past=("stockout",), stockout="stockout")
    ).predict()
    assert forecast["mean"].tolist() == forecast["p99"].tolist() == [np.arange(70 - window, 69).mean()] * 3


@pytest.mark.parametrize(("step", "year"), [("D", 364), ("7D", 52)])
def test_last_year_is_52_weeks_before_and_the_average_where_that_is_unknown(step, year):
    demand = np.vstack([np.arange(year + 10.0), np.r_[[np.nan] * 11, [5.0] * (year - 2), 61]])
    sales = long(demand, pd.date_range("2024-01-01", periods=year + 10, freq=step))
    average = 5 + 56 / (56 if step == "D" else 8)
    assert grid(fit(sales, horizon=2, model="last_year").predict()).to_numpy().tolist() == [[10, 11], [average, 5]]


def test_with_weekly_sales_seasonal_naive_repeats_the_last_week():
    sales = long(np.arange(60.0)[None], pd.date_range("2024-01-01", periods=60, freq="7D"))
    assert fit(sales, horizon=2, model="seasonal_naive").predict()["mean"].tolist() == [59, 59]
