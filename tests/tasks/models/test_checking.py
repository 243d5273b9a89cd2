import pytest

from deepglo.tasks.forecasts.partition import Forecasting
from deepglo.tasks.models import checking
from deepglo.tasks.settings.forecasting import ForecastSettings
from deepglo_core.baselines import SeasonalNaive
from deepglo_core.forecaster import Runtime
from tests.publishing import history_of, march, poisson_sales


def test_a_sample_of_a_large_panel_gives_the_totals_of_the_whole(monkeypatch):
    history = history_of(poisson_sales([f"sku {number}" for number in range(120)]), march(10), partitions=6)
    job = Forecasting(SeasonalNaive(7, 7), history, ForecastSettings(horizon=7), "new")
    whole = checking.sample_summary(job, Runtime())
    monkeypatch.setattr(checking, "SERIES_CHECKED", 40)
    sample = checking.sample_summary(job, Runtime())
    assert sample.series < whole.series / 2
    assert sample.daily_totals == pytest.approx(whole.daily_totals, rel=0.1)
    assert sample.recent_sales == pytest.approx(whole.recent_sales, rel=0.1)
