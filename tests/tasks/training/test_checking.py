from contextlib import nullcontext

import pytest

from deepglo.tasks import training
from deepglo.tasks.settings.forecasting import ForecastSettings
from deepglo_core.baselines import SeasonalNaive
from deepglo_core.errors import ModelError
from deepglo_core.forecaster import Runtime
from tests.publishing import Spoilt, history_of, march, poisson_sales, project_in


def test_a_sample_of_a_large_panel_gives_the_totals_of_the_whole(monkeypatch):
    history = history_of(poisson_sales([f"sku {number}" for number in range(120)]), march(10), partitions=6)
    job = SeasonalNaive(7, 7), history, ForecastSettings(horizon=7), Runtime()
    whole = training.sample_summary(*job)
    monkeypatch.setattr(training, "SERIES_CHECKED", 40)
    sample = training.sample_summary(*job)
    assert sample.series < whole.series / 2
    assert sample.daily_totals == pytest.approx(whole.daily_totals, rel=0.1)
    assert sample.recent_sales == pytest.approx(whole.recent_sales, rel=0.1)


@pytest.mark.parametrize(("series", "odd", "fit"), [(1, 1, False), (6, 1, True), (6, 2, False), (60, 3, True)])
def test_a_new_model_may_fall_back_on_a_few_odd_series_and_no_more(tmp_path, monkeypatch, series, odd, fit):
    skus = tuple(map(str, range(series)))
    monkeypatch.setattr(training, "load_forecaster", lambda _: Spoilt(7, 7, skus[:odd]))
    history = history_of(poisson_sales(skus), march(10))
    with nullcontext() if fit else pytest.raises(ModelError, match=f"{odd} of {series} series"):
        training.check_model(project_in(tmp_path), history, tmp_path, Runtime(), ())
