import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from deepglo_core.data.forecast import Forecast
from deepglo_core.data.panel import Panel
from deepglo_core.evaluation import Actuals, calibration, scores, sum_errors
from deepglo_core.settings import DEFAULT_QUANTILES as LEVELS

HISTORY, HORIZON = 30, 6


def panel_of(demand):
    return Panel(
        series=pd.DataFrame({"sku": [f"{row:03}" for row in range(len(demand))]}),
        keys=("sku",),
        dates=pd.date_range("2027-01-01", periods=demand.shape[1]),
        demand=demand.astype(np.float32),
        can_sell=np.ones(demand.shape, bool),
    )


def noisy_panel(seed=0):
    return panel_of(np.random.default_rng(seed).poisson(np.linspace(0.5, 9, 12)[:, None], (12, HISTORY + HORIZON)))


def forecast_of(panel, levels=LEVELS, value=None):
    rng = np.random.default_rng(1)
    values = rng.gamma(2, 2, (len(panel), HORIZON, len(levels) + 1))
    values = values if value is None else np.full_like(values, value)
    return Forecast.of(panel.until(panel.dates[HISTORY - 1]), levels, values[..., 0], values[..., 1:], "test")


def sums_of(panel, forecast):
    return sum_errors(forecast.frame(), forecast.levels, Actuals.of(panel, forecast.as_of, HORIZON))


def test_every_metric_equals_a_plain_loop():
    panel = noisy_panel()
    forecast = forecast_of(panel)
    cells = []
    for row, series in enumerate(panel.demand.astype(float)):
        changes = [series[day] - series[day - 7] for day in range(7, HISTORY)]
        for step in range(HORIZON):
            sold, quantiles = series[HISTORY + step], forecast.quantiles[row, step].astype(float)
            losses = [max(p * (sold - q), (p - 1) * (sold - q)) for p, q in zip(LEVELS[:9], quantiles, strict=False)]
            miss, excess = abs(quantiles[4] - sold), forecast.mean[row, step] - sold
            cells.append(
                {
                    "sold": sold,
                    "wql": 2 * np.mean(losses),
                    "wape": miss,
                    "mean_wape": abs(excess),
                    "bias": excess,
                    "mape": miss / sold if sold else np.nan,
                    "smape": 2 * miss / (sold + quantiles[4]) if sold else np.nan,
                    "mase": miss / np.mean(np.abs(changes)),
                    "rmsse": excess**2 / np.mean(np.square(changes)),
                    "coverage": float(quantiles[0] <= sold <= quantiles[8]),
                }
            )
    cells = pd.DataFrame(cells)
    expected = {name: cells[name].sum() / cells["sold"].sum() for name in ("wql", "wape", "mean_wape", "bias")}
    expected |= {name: cells[name].mean() for name in ("mape", "smape", "mase", "coverage")}
    expected |= {"rmsse": cells["rmsse"].mean() ** 0.5, "censored_wql": expected["wql"], "stockout_bias": None}
    assert scores(sums_of(panel, forecast).total) == pytest.approx(expected)


def test_partitions_add_up_to_the_whole_whatever_the_row_order():
    panel = noisy_panel()
    forecast = forecast_of(panel)
    shuffled = forecast.frame().sample(frac=1, random_state=0)
    parts = [
        sum_errors(shuffled, LEVELS, Actuals.of(panel.take(rows), forecast.as_of, HORIZON))
        for rows in (slice(0, 5), slice(5, 5), slice(5, None))
    ]
    whole = sums_of(panel, forecast)
    pd.testing.assert_frame_equal(sum(part.by_step for part in parts), whole.by_step)
    pd.testing.assert_frame_equal(pd.concat([part.by_series for part in parts], ignore_index=True), whole.by_series)


def test_a_zero_denominator_is_undefined():
    panel = panel_of(np.zeros((2, HISTORY + HORIZON)))
    result = scores(sums_of(panel, forecast_of(panel, value=1)).total)
    assert result.pop("coverage") == 0
    assert set(result.values()) == {None}


def test_unknown_days_and_series_with_no_past_are_not_scored():
    demand = np.full((3, HISTORY + HORIZON), 4.0)
    demand[0, HISTORY + 1] = np.nan
    demand[1, :HISTORY], demand[1, HISTORY:] = np.nan, 1000
    panel = panel_of(demand)
    sums = sums_of(panel, forecast_of(panel, value=5))
    assert sums.by_series["days"].tolist() == [HORIZON - 1, 0, HORIZON]
    assert scores(sums.total)["wape"] == pytest.approx(0.25)


def test_only_the_days_that_have_arrived_are_scored():
    panel = noisy_panel()
    forecast = forecast_of(panel)
    early = sums_of(panel.until(panel.dates[HISTORY + 1]), forecast)
    pd.testing.assert_frame_equal(early.by_step, sums_of(panel, forecast).by_step.head(2))


def test_closed_days_do_not_flatter_coverage_or_calibration():
    panel = panel_of(np.full((1, HISTORY + HORIZON), 4.0))
    panel.can_sell[0, -3:], panel.demand[0, -3:] = False, 0
    total = sums_of(panel, forecast_of(panel, value=1)).total
    assert scores(total)["coverage"] == 0
    assert not calibration(total, LEVELS).to_numpy().any()


def test_ties_put_the_level_between_the_two_calibration_shares():
    panel = panel_of(np.full((1, HISTORY + HORIZON), 4.0))
    shares = calibration(sums_of(panel, forecast_of(panel, value=4)).total, LEVELS)
    assert shares.loc[0.5].to_dict() == {"below": 0, "at_or_below": 1}


def test_stock_out_days_are_scored_apart_and_as_a_lower_bound():
    panel = panel_of(np.full((1, HISTORY + HORIZON), 10.0))
    panel = replace(panel, stockout=np.zeros_like(panel.demand))
    panel.stockout[0, -2:], panel.demand[0, -2:] = 0.5, 4
    right = scores(sums_of(panel, forecast_of(panel, value=10)).total)
    assert (right["wql"], right["bias"], right["censored_wql"], right["stockout_bias"]) == (0, 0, 0, 1.5)
    low = scores(sums_of(panel, forecast_of(panel, value=3)).total)
    assert low["wql"] == pytest.approx(0.7)
    assert low["censored_wql"] == pytest.approx((4 * 7 + 2 * 1) / 48)


def test_other_quantiles_are_scored_as_they_are():
    panel = panel_of(np.full((1, HISTORY + HORIZON), 10.0))
    result = scores(sums_of(panel, forecast_of(panel, levels=(0.95,), value=8)).total)
    assert (result["wql"], result["wape"]) == pytest.approx((2 * 0.95 * 0.2, 0.2))
    assert result["coverage"] is None


def test_scoring_imports_no_torch():
    code = "import sys, deepglo_core.evaluation.differences; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
