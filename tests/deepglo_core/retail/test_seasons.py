"""Items with a year of their own, among ordinary ones."""

import numpy as np
import pandas as pd
import pytest

from deepglo_core import Roles
from deepglo_core.data.frames import history_from_frame
from deepglo_core.forecaster import Runtime
from tests.panels import fit, grid, long

DATES = pd.date_range("2021-09-01", "2025-09-30")
DAY = DATES.strftime("%m-%d")
FAIRS = pd.to_datetime(["2022-06-11", "2023-07-08", "2024-06-01", "2025-06-28"])
EASTERS = pd.to_datetime(["2022-04-17", "2023-04-09", "2024-03-31", "2025-04-20"])
EIDS = pd.to_datetime(["2022-05-02", "2023-04-21", "2024-04-10", "2025-03-30"])


def around(events, first, last):
    return DATES.isin([pd.Timestamp(day) + pd.Timedelta(days=k) for day in events for k in range(first, last + 1)])


RATES = {
    "advent": 25.0 * ((DAY >= "11-20") & (DAY <= "12-24")),
    "summer": 30.0 * DATES.month.isin([5, 6, 7, 8]),
    "roses": np.where(DAY.isin(["02-13", "02-14"]), 80, 10),
    "eggs": np.where(around(EASTERS, -13, -1), 80, 20),
    "dates": np.where(around(EIDS, -30, -1), 60, 15),
    "pumpkins": np.where((DAY >= "10-17") & (DAY <= "10-31"), 50, 5),
    "bunting": np.where(around(FAIRS, -14, -1), 60, np.where(around(FAIRS, 1, 7), 5, 20)),
    "one-off": 10 + 400.0 * (DATES == "2023-12-05") + 40.0 * around(["2024-06-01"], 0, 20),
    **{f"plain{item}": np.full(len(DATES), 20.0) for item in range(8)},
}


@pytest.fixture(scope="module")
def sales():
    demand = np.random.default_rng(0).poisson(list(RATES.values()))
    return long(demand, DATES, list(RATES), event=np.where(DATES.isin(FAIRS), "fair", None))


@pytest.fixture(scope="module")
def model(sales):
    places = pd.DataFrame({"id": list(RATES), "land": ["TR" if item == "dates" else "GB" for item in RATES]})
    return fit(
        sales[sales["date"] <= "2024-09-30"], 100, 42, country="land", attributes=places, roles=Roles(known=("event",))
    )


def at(model, sales, as_of):
    """The sales so far, and the plan with its fairs."""
    return model.update(sales.assign(demand=sales["demand"].where(sales["date"] <= as_of)))


@pytest.mark.parametrize(
    ("item", "as_of", "first", "last"),
    [
        ("pumpkins", "2024-10-01", "2024-10-18", "2024-10-30"),
        ("pumpkins", "2024-10-31", "2024-11-02", "2024-11-30"),
        ("advent", "2024-10-31", "2024-11-22", "2024-12-12"),
        ("one-off", "2024-10-31", "2024-12-01", "2024-12-08"),
        ("advent", "2024-12-24", "2024-12-27", "2025-01-31"),
        ("roses", "2025-01-31", "2025-02-13", "2025-02-14"),
        ("dates", "2025-02-20", "2025-03-01", "2025-03-29"),
        ("eggs", "2025-03-15", "2025-04-07", "2025-04-19"),
        ("eggs", "2025-03-15", "2025-03-20", "2025-04-03"),
        ("eggs", "2025-04-20", "2025-04-21", "2025-05-20"),
        ("summer", "2025-04-20", "2025-05-04", "2025-05-31"),
        ("bunting", "2025-05-25", "2025-06-14", "2025-06-27"),
        ("bunting", "2025-05-25", "2025-05-26", "2025-06-10"),
        ("one-off", "2025-05-25", "2025-06-01", "2025-06-21"),
    ],
)
def test_an_item_sells_in_its_own_season_wherever_that_falls_this_year(model, sales, item, as_of, first, last):
    forecast = at(model, sales, as_of).predict().query("id == @item and @first <= date <= @last")
    rate = RATES[item][DATES.slice_indexer(first, last)].mean()
    assert set(forecast["method"]) == {"deepglo"}
    assert forecast["mean"].mean() == pytest.approx(rate, rel=0.25, abs=1.5)


def test_a_season_that_starts_early_is_not_multiplied(model, sales):
    early = sales["demand"].mask((sales["id"] == "advent") & sales["date"].between("2024-11-08", "2024-11-19"), 25)
    forecast = grid(at(model, sales.assign(demand=early), "2024-11-17").predict())
    assert 18 < forecast.loc["advent", "2024-11-21":"2024-12-20"].mean() < 40


def test_explain_names_the_season_and_the_event(model, sales):
    eggs = at(model, sales, "2025-03-15").explain("eggs").set_index("date").loc["2025-04-07":"2025-04-19"].mean()
    advent = at(model, sales, "2024-10-31").explain("advent").set_index("date").loc["2024-11-22":].mean()
    assert (eggs["event"], advent["season"]) == pytest.approx((60, 25), rel=0.3)
    assert abs(eggs["season"]) < 10
    assert abs(advent["event"]) < 5


def test_a_night_reads_no_more_for_a_longer_history(model):
    assert model.forecaster.days_back < 800


def test_a_forecast_does_not_depend_on_the_series_beside_it_or_on_their_countries(sales):
    places = pd.DataFrame({"id": list(RATES), "land": ["GB", "SA", "GR", "CN"] * 4})
    past = sales[sales["date"] <= "2025-03-15"]
    fitted = fit(past, 2, 42, country="land", attributes=places).forecaster
    history = history_from_frame(past, keys=["id"], date="date", demand="demand", attributes=places, country="land")
    rolled = fitted.roll(history, Runtime())
    panel = history.read(0, rolled.days_back, rolled.days_ahead)
    alone = [rolled.predict(panel.take(slice(row, row + 1)), 42, [0.5]).mean[0] for row in range(5)]
    np.testing.assert_allclose(alone, rolled.predict(panel, 42, [0.5]).mean[:5], rtol=1e-3, atol=1e-4)


def test_a_new_item_takes_its_siblings_season():
    dates = DATES[DATES <= "2024-11-10"]
    december = np.where(dates.month == 12, 60.0, 15.0)
    demand = np.random.default_rng(0).poisson([december] * 21 + [np.full(len(dates), 20)] * 20).astype(float)
    demand[0, :-90] = np.nan
    rows = long(demand, dates).dropna()
    shelves = pd.DataFrame({"id": [f"s{row:04}" for row in range(41)], "shelf": ["toys"] * 21 + ["soap"] * 20})
    forecast = grid(fit(rows, 60, 42, attributes=shelves).predict())
    assert forecast.loc["s0000", "2024-12-02":].mean() == pytest.approx(60, rel=0.25)
    assert forecast.loc["s0021":, "2024-12-02":].mean(axis=None) == pytest.approx(20, rel=0.15)


def test_a_second_season_that_matches_the_first_ends_when_that_did(sales):
    recent = sales[sales["date"].between("2023-09-01", "2024-12-24") & sales["id"].str.match("advent|plain")]
    assert grid(fit(recent, 30, 28).predict()).loc["advent", "2024-12-28":].mean() < 4


def test_a_chain_wide_event_of_several_weekends_is_one_event_and_no_fault():
    marked = around(FAIRS, 0, 1) | around(FAIRS, 7, 8)
    rate = np.where(around(FAIRS, -10, -1), 100, np.where(marked, 60, 20))
    rows = long(np.random.default_rng(0).poisson(rate, (6, len(DATES))), DATES, fair=1 * marked)
    rows["demand"] = rows["demand"].where(rows["date"] <= "2025-06-17")
    forecast = fit(rows, 30, 20, roles=Roles(known=("fair",))).predict()
    assert set(forecast["method"]) == {"deepglo"}
    np.testing.assert_allclose(grid(forecast).mean(), rate[DATES.slice_indexer("2025-06-18", "2025-07-07")], rtol=0.35)


def test_weekly_sales_have_their_seasons_and_events_too(sales):
    weeks = sales.groupby(["id", pd.Grouper(key="date", freq="W-MON", label="left", closed="left")])["demand"].sum()
    weeks = weeks.reset_index().query("'2021-09-06' <= date <= '2025-03-10'")
    model = fit(weeks, 60, 13, country="GB")
    forecast = grid(model.predict())
    np.testing.assert_allclose(forecast.loc["eggs", "2025-04-07":"2025-04-14"], 500, rtol=0.3)
    np.testing.assert_allclose(forecast.loc["eggs", "2025-03-17":"2025-03-31"], 140, rtol=0.3)
    assert forecast.loc["summer", "2025-05-05":].mean() == pytest.approx(210, rel=0.25)
    assert model.forecaster.schema.config.level_window == 8
