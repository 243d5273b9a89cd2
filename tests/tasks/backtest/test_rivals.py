import pandas as pd
import pytest

from deepglo.tasks.backtest.output import deliver
from deepglo.tasks.backtest.report import write_report
from deepglo.tasks.backtest.verdict import verdict
from deepglo_core.errors import DataError
from tests.tasks.backtest.support import history_of, project_in, run_backtest, weekly_sales

SALES = weekly_sales(list("abcdef"))
MODELS = ("seasonal_naive", "moving_average")


def with_incumbent(folder, table, partitions=2):
    table.to_csv(folder / "old.csv", index=False)
    project = project_in(folder, sections={"incumbent": {"source": "old.csv"}})
    return project, *run_backtest(project, history_of(project, SALES, partitions=partitions), folder, MODELS)


def test_the_incumbent_is_compared_on_the_cells_that_it_has_by_day_and_over_the_lead_time(tmp_path):
    old = SALES[SALES.sku.isin(["a", "b", "f"]) & ((SALES.sku != "b") | (SALES.date != "2027-03-20"))]
    project, results, entries = with_incumbent(tmp_path, old.assign(forecast=old.units + 0.5).drop(columns="units"))
    own = pd.concat(pd.read_parquet(folder / "daily.parquet") for folder in entries["seasonal_naive"].folders)
    both = own.astype({"date": "datetime64[us]"}).merge(old)
    miss, rivalry = (both["mean"] - both.units).abs().sum(), results.rivals[-1]
    assert (rivalry.rival, rivalry.covered) == ("incumbent", pytest.approx(41 / 84))
    assert (rivalry.by_step.wape, rivalry.by_step.rival_wape) == pytest.approx(
        (miss / both.units.sum(), 20.5 / both.units.sum())
    )
    weeks = (
        both.groupby(["sku", "as_of"])
        .filter(lambda days: len(days) == 7)
        .groupby(["sku", "as_of"])[["mean", "units"]]
        .sum()
    )
    assert rivalry.over_lead_time.wape == pytest.approx((weeks["mean"] - weeks.units).abs().sum() / weeks.units.sum())

    by_window = (
        both.assign(miss=(both["mean"] - both.units).abs(), theirs=0.5)
        .groupby("as_of")[["miss", "theirs", "units"]]
        .sum()
    )
    ours, theirs = ((by_window[column] / by_window.units).mean() for column in ("miss", "theirs"))
    assert results.comparison("incumbent", "seasonal_naive").change == pytest.approx(theirs / ours - 1)
    outcome = verdict(results)
    assert results.ranked_by == "mean_wape"
    assert outcome.headline.startswith("incumbent")
    assert f"than {results.ranking[1]}, the strongest rival" in outcome.headline
    assert any("covers 48.8% of the cells" in caution for caution in outcome.cautions)
    assert "Like with like" in write_report(tmp_path).read_text()
    deliver(project, tmp_path, {name: entry.folders for name, entry in entries.items()}, tmp_path / "out")
    assert len(pd.read_parquet(tmp_path / "out/forecasts/incumbent.parquet")) == 41


def test_only_the_incumbents_newest_forecast_from_before_a_window_counts_and_a_bad_row_is_told(tmp_path):
    cell = {"sku": "a", "date": "2027-03-21"}
    made = {"2027-03-01": 1, "2027-03-18": 2, "2027-03-19": 3, "soon": 4}
    rows = pd.DataFrame([{**cell, "as_of": as_of, "forecast": units} for as_of, units in made.items()])
    _, results, entries = with_incumbent(tmp_path, rows)
    assert pd.read_parquet(entries["incumbent"].folders[1] / "daily.parquet")["mean"].tolist() == [2]
    (remark,) = results.remarks
    assert "old.csv, column `as_of`, row 5" in remark


def test_an_incumbent_of_other_dates_is_named_as_such(tmp_path):
    with pytest.raises(DataError, match="no forecast from 2027-03-12 to 2027-03-25"):
        with_incumbent(tmp_path, pd.DataFrame({"sku": ["a"], "date": "2020-01-01", "forecast": 1}))
