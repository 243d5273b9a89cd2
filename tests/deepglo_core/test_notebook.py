import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from deepglo_core import DataError, DeepGLO, ModelError
from tests.panels import fit, long, numbers, weekly
from tests.publishing import Spoilt

SALES = long(weekly(8, 90), ids=[*"abcdef", "007", "7"])
EARLIER = SALES[SALES["date"] <= "2025-06-27"]


@pytest.fixture(scope="module")
def model():
    return fit(EARLIER)


def test_update_moves_as_of_and_leaves_the_first_model_as_it_was(model):
    updated = model.update(SALES[SALES["date"] > "2025-06-27"])
    forecast = updated.predict(quantiles=[0.025, 0.5])
    assert list(forecast.columns) == ["id", "as_of", "date", "mean", "p2.5", "p50", "method"]
    assert list(forecast["date"].unique()) == list(pd.date_range("2025-07-01", periods=7))
    assert set(forecast["id"]) == set(SALES["id"])
    assert model.predict()["as_of"].max() == pd.Timestamp("2025-06-27")
    assert updated.forecaster is model.forecaster


def test_rows_given_again_replace_the_old_ones(model):
    again = EARLIER.tail(30).astype({"date": str})
    pd.testing.assert_frame_equal(model.update(again).predict(), model.predict())


def test_a_loaded_model_predicts_the_same(model, tmp_path):
    model.save(tmp_path)
    pd.testing.assert_frame_equal(DeepGLO.load(tmp_path).predict(), model.predict(), check_exact=True)


def test_a_folder_from_a_later_release_or_a_damaged_one_is_named(model, tmp_path):
    model.save(tmp_path)
    (tmp_path / "sales.parquet").write_bytes(b"cut short")
    with pytest.raises(ModelError, match="damaged"):
        DeepGLO.load(tmp_path)
    (tmp_path / "columns.json").write_text('{"format_version": 2}')
    with pytest.raises(ModelError, match="Upgrade deepglo"):
        DeepGLO.load(tmp_path)


def test_lead_times_and_totals_add_up_the_means_and_not_the_quantiles(model):
    daily = model.predict(quantiles=0.9)
    lead, totals = model.lead_time([7, 3], quantiles=0.9), model.totals(quantiles=0.9)
    assert list(lead.columns) == ["id", "as_of", "days", "mean", "p90"]
    for sums, by in ((lead[lead["days"] == 7], "id"), (totals, "date")):
        added = daily.groupby(by)[["mean", "p90"]].sum()
        np.testing.assert_allclose(sums["mean"], added["mean"], rtol=1e-5)
        assert (sums["p90"].to_numpy() < added["p90"].to_numpy()).all()
        assert (sums["p90"] > sums["mean"]).all()
    np.testing.assert_allclose(model.totals("id")["mean"], daily["mean"], rtol=1e-5)


def test_a_model_that_fails_most_series_is_refused(model):
    sales, columns = model.sales.rename(columns={"id": "sku"}), model.columns.model_copy(update={"keys": ("sku",)})
    with pytest.raises(ModelError, match="impossible or absurd for 6 of 8"):
        replace(model, forecaster=Spoilt(7, 7, skus=tuple("abcdef")), sales=sales, columns=columns).predict()


def test_saving_never_overwrites_the_users_own_sales(model, tmp_path):
    SALES.to_parquet(tmp_path / "sales.parquet")
    with pytest.raises(ModelError, match="another folder"):
        model.save(tmp_path)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "sales.parquet"), SALES)


def test_integer_and_float_units_give_the_same_forecast(model):
    np.testing.assert_array_equal(numbers(fit(EARLIER.astype({"demand": int})).predict()), numbers(model.predict()))


def test_mistakes_are_named(model):
    with pytest.raises(DataError, match="no column 'demand'"):
        model.update(SALES.drop(columns="demand"))
    with pytest.raises(DataError, match="between 0 and 1"):
        model.predict(quantiles=90)
    with pytest.raises(DataError, match="ISO dates"):
        model.update(SALES.tail(1).assign(date="01/07/2025"))
    with pytest.raises(DataError, match="numbers in 'demand'"):
        model.update(SALES.tail(1).assign(demand="x"))
    with pytest.raises(DataError, match="'ID' is not one of"):
        model.predict(pd.DataFrame({"ID": ["a"], "date": ["2025-06-28"]}))
    with pytest.raises(DataError, match="nearest are:\n  id=007\n  id=7"):
        model.explain("07")
    with pytest.raises(DataError, match="pass horizon=7"):
        model.predict(7)
    with pytest.raises(DataError, match=r"`sales` must be a pandas frame, not str\. Read the file"):
        DeepGLO.fit("sales.csv", keys="id")
    with pytest.raises(DataError, match="whole numbers"):
        model.lead_time(0)
    with pytest.raises(DataError, match="'shop' is no key"):
        model.totals("shop")
    with pytest.raises(ModelError, match="holds no model"):
        DeepGLO.load("nowhere")


@pytest.mark.parametrize("step", ["h", "7D"])
def test_other_frequencies_are_forecast_on_their_own_grid(step):
    dates = pd.date_range("2022-01-03", periods=124, freq=step)
    forecast = fit(long(weekly(4, 120), dates[:120]), horizon=4).predict()
    assert list(forecast["date"].unique()) == list(dates[120:])
    assert forecast["mean"].mean() == pytest.approx(20, rel=0.3)


def test_the_core_loads_none_of_the_pipelines_libraries():
    heavy = {"prefect", "dask", "great_expectations"}
    program = f"import sys; from deepglo_core import DeepGLO; print(*{heavy} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "\n"


def test_orders_and_periods_come_from_frames():
    model = fit(long(np.full((3, 70), 10), ids=[7, 8, 9]), horizon=10, model="moving_average")
    stock, due = pd.DataFrame({"id": [7, 8], "on_hand": [35, 0]}), pd.DataFrame({"id": [7], "arrives": ["2025-07-02"]})
    orders = model.orders(stock, due.assign(quantity=3), lead_time=2, review=3, fill_rate=0.99, pack=4)
    assert orders["quantity"].tolist() == pytest.approx([12, 32, np.nan], nan_ok=True)
    with pytest.raises(DataError, match="`open_orders` has no column 'quantity'"):
        model.orders(stock, due, lead_time=2)
    weeks = model.periods("week").query("id == '7'")
    assert weeks[["days", "mean"]].to_numpy().tolist() == [[6, 60], [4, 40]]
