import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from deepglo.tasks.backtest import tally
from deepglo.tasks.backtest.results import EXHIBITS_FILE, Exhibits
from tests.tasks.backtest.support import history_of, project_in, run_backtest, weekly_sales

SHARED = Path(__file__).resolve().parents[4] / "shared"
SKUS = [f"{number:03}" for number in range(10)]
ATTRIBUTES = pd.DataFrame({"sku": SKUS, "aisle": ["dry", "cold"] * 5})


def daily_tables(forecasts):
    return [folder / "daily.parquet" for folder in forecasts["seasonal_naive"].folders]


@pytest.fixture(scope="module")
def backtest(tmp_path_factory):
    work = tmp_path_factory.mktemp("work")
    project, sales = project_in(work), weekly_sales(SKUS)
    sales = sales[(sales["sku"] != "001") | (sales["date"] > "2027-03-14")]  # Launched in the first window.
    results, forecasts = run_backtest(project, history_of(project, sales, attributes=ATTRIBUTES), work)
    rows = pd.concat(map(pd.read_parquet, daily_tables(forecasts))).astype({"date": sales["date"].dtype})
    rows = rows.merge(sales).merge(ATTRIBUTES)
    return project, sales, results, rows.assign(miss=(rows["p50"] - rows["units"]).abs())


def wape_by(rows, groups):
    sums = rows.groupby(groups)[["miss", "units"]].sum()
    return {str(name): value for name, value in (sums["miss"] / sums["units"]).items()}


def test_segments_equal_the_forecast_table_joined_to_sales(backtest):
    _, _, results, rows = backtest
    result = results.models["seasonal_naive"]
    steps = (rows["date"] - pd.to_datetime(rows["as_of"])).dt.days
    for segments, groups in [
        (result.by_window, "as_of"),
        (result.by_step, steps),
        (result.by_attribute["aisle"], "aisle"),
    ]:
        assert {one.name: one.scores["wape"] for one in segments} == pytest.approx(wape_by(rows, groups))
    assert result.scores["wape"] == pytest.approx(np.mean(list(wape_by(rows, "as_of").values())))
    assert [one.days for one in result.by_window] == [9 * 7, 10 * 7]


def test_speed_is_judged_before_the_window(tmp_path):
    project, sales = project_in(tmp_path), weekly_sales(["fast", "idle", "slow"])
    sales["units"] = (
        sales["sku"].map({"fast": 2000.0, "idle": 0.0, "slow": 0.05}).where(sales["date"] < "2027-03-19", 5)
    )
    results, _ = run_backtest(project, history_of(project, sales), tmp_path, count=1)
    speeds = [(one.name, one.units) for one in results.models["seasonal_naive"].by_speed]
    assert speeds == [("1,000 to 10,000 a day", 35), ("under 0.1 a day", 35), ("no recent sales", 35)]


def test_partitions_do_not_change_the_results(backtest, tmp_path, monkeypatch):
    project, sales, whole, _ = backtest
    monkeypatch.setattr(tally, "PARTITIONS_AT_ONCE", 5)
    monkeypatch.setattr(tally, "MOST_VALUES", 9)
    split, _ = run_backtest(project, history_of(project, sales, attributes=ATTRIBUTES, partitions=11), tmp_path)
    ours, theirs = split.models["seasonal_naive"], whole.models["seasonal_naive"]
    assert ours.scores == pytest.approx(theirs.scores)
    for one, other in zip(
        ours.by_speed + ours.by_attribute["aisle"], theirs.by_speed + theirs.by_attribute["aisle"], strict=True
    ):
        assert one.scores == pytest.approx(other.scores)
    assert split.too_many_values == ["sku"]
    assert Exhibits.read(tmp_path / EXHIBITS_FILE).worst == Exhibits.read(project.root / EXHIBITS_FILE).worst


def test_the_worst_series_is_a_large_seller_shown_in_its_worst_window(tmp_path):
    project, sales = project_in(tmp_path), weekly_sales(SKUS)
    sales.loc[sales["sku"] > "002", "units"] += 30
    sales.loc[(sales["sku"] == "008") & (sales["date"] >= "2027-03-19"), "units"] *= 3
    _, forecasts = run_backtest(project, history_of(project, sales), tmp_path, count=3)
    shown = Exhibits.read(tmp_path / EXHIBITS_FILE).worst[0]
    assert shown.keys == {"sku": "008"}
    assert shown.sales == sales[sales["sku"] == "008"]["units"].tolist()[-35:]
    last = pd.read_parquet(daily_tables(forecasts)[-1])
    assert shown.quantiles["p90"] == last[last["sku"] == "008"]["p90"].tolist()


@pytest.mark.skipif(not (SHARED / "data/rossmann").exists(), reason="needs the public data sets")
def test_scores_agree_with_an_independent_scorer_on_rossmann(tmp_path):
    sales = pd.read_parquet(SHARED / "data/rossmann/sales.parquet", columns=["id", "date", "demand", "open"])
    sales = sales[sales["id"].isin(sorted(sales["id"].unique())[::20])]
    project = project_in(tmp_path, {"horizon": 48}, keys=["id"], demand="demand", known=["open"], open="open")
    results, forecasts = run_backtest(project, history_of(project, sales), tmp_path, count=10)
    pd.concat(map(pd.read_parquet, daily_tables(forecasts))).to_parquet(tmp_path / "all.parquet")
    command = [sys.executable, SHARED / "bench/score.py", "rossmann", tmp_path / "all.parquet", "--every", "20"]
    theirs = json.loads(subprocess.check_output(command))
    ours = results.models["seasonal_naive"].scores
    assert [ours[name] for name in ("wape", "wql", "bias", "coverage")] == pytest.approx(
        [theirs[name] for name in ("wape", "wql", "bias", "cover80")], abs=6e-5
    )


def test_sales_from_over_a_year_before_a_window_do_not_change_its_scores(tmp_path):
    project, sales = project_in(tmp_path), weekly_sales(["a", "b"], days=400)
    wild = sales.assign(units=sales["units"].mask(sales["date"] < "2027-01-20", sales["units"] * 5))
    calm, after_wild = (run_backtest(project, history_of(project, one), tmp_path)[0] for one in (sales, wild))
    assert calm.models["seasonal_naive"].scores == after_wild.models["seasonal_naive"].scores
