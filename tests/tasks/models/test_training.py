from contextlib import nullcontext

import pytest

from deepglo.tasks.models import training
from deepglo_core.errors import ModelError
from deepglo_core.forecaster import Runtime
from tests.publishing import Spoilt, history_of, march, poisson_sales, project_in


@pytest.mark.parametrize(("series", "odd", "fit"), [(1, 1, False), (6, 1, True), (6, 2, False), (60, 3, True)])
def test_a_new_model_may_fall_back_on_a_few_odd_series_and_no_more(tmp_path, monkeypatch, series, odd, fit):
    skus = tuple(map(str, range(series)))
    monkeypatch.setattr(training, "load_forecaster", lambda _: Spoilt(7, 7, skus[:odd]))
    history, trained = history_of(poisson_sales(skus), march(10)), training.Trained(tmp_path, "deepglo")
    with nullcontext() if fit else pytest.raises(ModelError, match=f"{odd} of {series} series"):
        training.check_trained(project_in(tmp_path), history, trained, Runtime())
