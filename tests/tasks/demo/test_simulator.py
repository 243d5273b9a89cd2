from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from deepglo.tasks.demo.simulator import SALES_COLUMNS, Retailer

RETAILER = Retailer(series=400, days=730)
SMALL = Retailer(series=23, days=60, stores=5)


@pytest.fixture(scope="module")
def simulation():
    return RETAILER.simulate()


def in_order(frames):
    return pd.concat(frames).sort_values(["sku", "store", "date"], ignore_index=True)


def test_the_seed_decides_the_sales():
    pd.testing.assert_frame_equal(SMALL.simulate().sales(), replace(SMALL).simulate().sales())
    assert not SMALL.simulate().sales().equals(replace(SMALL, seed=1).simulate().sales())


@pytest.mark.parametrize("size", [1, 7, 100])
def test_a_series_is_the_same_in_blocks_of_any_size(size):
    whole, blocks = SMALL.simulate(), list(SMALL.blocks(size))
    for frame in ("sales", "plan", "truth"):
        parts = [getattr(block, frame)() for block in blocks]
        pd.testing.assert_frame_equal(in_order(parts), in_order([getattr(whole, frame)()]))
    pd.testing.assert_frame_equal(pd.concat([b.attributes for b in blocks], ignore_index=True), whole.attributes)


def test_one_block_of_a_huge_retailer_is_made_without_the_others():
    huge = replace(SMALL, series=10**9)
    pd.testing.assert_frame_equal(next(huge.blocks(23)).sales(), SMALL.simulate().sales())
    assert len(huge.simulate(10**9 - 3).attributes.drop_duplicates()) == 3


def test_the_plan_starts_where_the_sales_end(simulation):
    sales, plan = simulation.sales(), simulation.plan()
    assert sales["date"].max() == pd.Timestamp(RETAILER.last_day) == plan["date"].min() - pd.Timedelta(days=1)
    assert (sales["date"].nunique(), plan["date"].nunique()) == (RETAILER.days, RETAILER.plan_days)
    assert set(plan) == {"date", *SALES_COLUMNS["keys"], *SALES_COLUMNS["known"]}
    assert set(sales) == {*plan, SALES_COLUMNS["demand"], *SALES_COLUMNS["past"]}


def test_demand_averages_its_expectation(simulation):
    assert simulation.cells.demand.sum() == pytest.approx(simulation.cells.expected.sum(), rel=0.01)


def test_a_regression_recovers_the_planted_lift_and_elasticity():
    cells = replace(RETAILER, promotion_lift=2.0, elasticity=-0.8).simulate().cells
    busy = cells.listed.all(axis=1) & (cells.open.mean(axis=1) > 0.9) & (cells.expected.mean(axis=1) > 8)
    trading = cells.open[busy].all(axis=0)
    logs = np.stack([np.log(cells.demand + 0.5), np.log(cells.price), cells.promo])[:, busy][..., trading]
    demand, *causes = (logs - logs.mean(axis=2, keepdims=True)).reshape(3, -1)
    elasticity, log_lift = np.linalg.lstsq(np.transpose(causes), demand)[0]
    assert (elasticity, np.exp(log_lift)) == pytest.approx((-0.8, 2.0), rel=0.15)


def test_sales_have_a_weekly_and_a_yearly_shape(simulation):
    sales = simulation.sales().merge(simulation.attributes).query("open == 1 and listed == 1")
    weekdays = sales.groupby(sales["date"].dt.day_name())["units"].mean()
    drinks = sales.query("category == 'drinks'").groupby(sales["date"].dt.month)["units"].mean()
    assert weekdays["Saturday"] > 1.4 * weekdays["Tuesday"]
    assert drinks[7] > 1.4 * drinks[1]


def test_some_items_have_a_season_or_an_event_of_their_own():
    plain = replace(RETAILER, series=96, promotion_lift=1.0, elasticity=0.0).simulate()
    expected = plain.truth().groupby(["sku", "date"])["expected"].sum()
    advent, eggs = expected["SIM000012"], expected["SIM000018"]
    assert advent["2024-12-01":"2024-12-24"].min() > 0 == advent["2024-01-01":"2024-11-14"].max()
    assert eggs["2024-03-25":"2024-03-30"].sum() > 2.5 * eggs["2024-04-15":"2024-04-20"].sum()
    assert eggs["2025-04-14":"2025-04-19"].sum() > 2.5 * eggs["2025-03-24":"2025-03-29"].sum()


def test_shocks_are_shared_between_items():
    cells = replace(RETAILER, promotion_lift=1.0, elasticity=0.0).simulate().cells
    one, other = cells.expected[cells.listed.all(axis=1) & (cells.open.mean(axis=1) > 0.9)][[0, -1]]
    trading = (one[7:] > 0) & (one[:-7] > 0)
    changes = [np.log(series[7:][trading] / series[:-7][trading]) for series in (one, other)]
    assert 0.3 < np.corrcoef(changes)[0, 1] < 0.99


def test_there_are_slow_and_fast_sellers(simulation):
    zero_days = simulation.sales().query("open == 1 and listed == 1").groupby(["store", "sku"])["units"]
    share = zero_days.agg(lambda units: (units == 0).mean())
    assert (share > 0.5).mean() > 0.1
    assert (share < 0.05).mean() > 0.1


def test_nothing_sells_when_closed_or_unlisted(simulation):
    sales, cells = simulation.sales(), simulation.cells
    assert (sales["open"] == 0).any()
    assert (sales["listed"] == 0).any()
    assert not cells.demand[~(cells.open & cells.listed)].any()
    assert not cells.stockout[~(cells.open & cells.listed)].any()


def test_a_launched_item_has_no_earlier_rows(simulation):
    first_rows = simulation.sales().drop_duplicates(["store", "sku"])
    assert len(first_rows) == RETAILER.series
    assert first_rows["listed"].all()
    assert 0 < (first_rows["date"] > simulation.dates[0]).mean() < 0.25


@pytest.mark.parametrize("rate", [0.0, 0.05, 0.2])
def test_the_stockout_rate_changes_sales_but_not_demand(simulation, rate):
    cells = replace(RETAILER, stockout_rate=rate).simulate().cells
    assert (cells.stockout[cells.open & cells.listed] > 0).mean() == pytest.approx(rate, rel=0.1)
    np.testing.assert_array_equal(cells.demand, simulation.cells.demand)
    np.testing.assert_array_equal(cells.units[cells.stockout == 0], cells.demand[cells.stockout == 0])
    assert (cells.units <= cells.demand).all()
    assert not cells.units[cells.stockout == 1].any()


def test_stock_runs_out_on_days_of_high_demand(simulation):
    cells = simulation.cells
    short = cells.stockout > 0
    assert cells.demand[short].sum() > 1.2 * cells.expected[short].sum()
    assert cells.units[short].sum() < 0.9 * cells.demand[short].sum()


@pytest.mark.parametrize("wrong", [{"series": 0}, {"plan_days": -1}, {"stockout_rate": 20}])
def test_impossible_settings_are_refused_by_name(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        Retailer(**wrong)
