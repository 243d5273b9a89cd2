import numpy as np
import pytest

from deepglo.tasks.backtest.gate import score_last_window
from deepglo.tasks.backtest.report import write_report
from deepglo_core.baselines import SeasonalNaive
from deepglo_core.forecaster import Runtime
from tests.tasks.backtest.support import history_of, project_in, weekly_sales


def test_the_gate_scores_the_last_window_with_stock_outs_as_a_lower_bound(tmp_path):
    project = project_in(tmp_path, {"quantiles": [0.5]}, past=["empty"], stockout="empty")
    sales = weekly_sales(["a"]).assign(units=np.tile([10.0] * 6 + [24], 12), empty=0)
    sales.loc[83, ["units", "empty"]] = 4, 1
    forecasters = {"challenger": SeasonalNaive(28, 7), "yesterday/again": SeasonalNaive(28, 1)}
    scores = score_last_window(project, history_of(project, sales), forecasters, Runtime(), tmp_path / "gate")
    assert scores["challenger"]["censored_wql"] == 0
    assert scores["yesterday/again"]["censored_wql"] == pytest.approx(6 * 14 / 64)
    page = write_report(tmp_path / "gate", "The challenger passed.").read_text()
    assert "The challenger passed." in page
    assert "19 Mar 2027 to 25 Mar 2027" in page
