from dataclasses import dataclass, replace
from datetime import date

import pandas as pd
import pytest

from deepglo.tasks.forecasts import accuracy as module
from deepglo.tasks.forecasts.accuracy import score_live
from deepglo.tasks.forecasts.live_scores import newest_accuracy
from deepglo_core.baselines import SeasonalNaive
from deepglo_core.forecaster import Runtime
from tests.publishing import daily, history_of, march, poisson_sales, project_in, publish


@dataclass(frozen=True)
class Scaled(SeasonalNaive):
    factor: float = 1.0

    def predict(self, *args):
        forecast = super().predict(*args)
        return replace(forecast, mean=forecast.mean * self.factor, quantiles=forecast.quantiles * self.factor)


def night(project, as_of, sales=None, factor=1.0, partitions=2):
    sales = poisson_sales() if sales is None else sales
    manifest = publish(project, as_of, sales=sales, forecaster=Scaled(28, 7, factor), partitions=partitions)
    return score_live(project, manifest, history_of(sales, as_of, partitions), Runtime())


@pytest.mark.parametrize("partitions_now", [2, 5])
def test_the_scores_are_those_of_the_published_table_against_corrected_sales(tmp_path, partitions_now):
    project, sales = project_in(tmp_path), poisson_sales()
    night(project, march(10), sales, factor=1.5)
    sales.loc[sales.date == "2025-03-11", "units"] += 6
    found = night(project, march(13), pd.concat([sales, poisson_sales(["new"])]), partitions=partitions_now)

    old, new = daily(project, march(10)), daily(project, march(13))
    both = old.merge(sales.assign(date=sales.date.dt.date)).query("date <= @march(13)")
    (score,) = found.scores
    assert (score.as_of, score.days) == (march(10), 3)
    assert score.wape == pytest.approx((both.p50 - both.units).abs().sum() / both.units.sum())
    assert score.naive_wape == pytest.approx((both.p50 / 1.5 - both.units).abs().sum() / both.units.sum())
    assert score.bias == pytest.approx(both["mean"].sum() / both.units.sum() - 1)
    assert score.coverage == pytest.approx(both.units.between(both.p10, both.p90).mean())
    moved = old.merge(new, on=["sku", "date"])
    assert found.movement.absolute == pytest.approx((moved.mean_y - moved.mean_x).abs().sum() / moved.mean_x.sum())
    assert found.movement.net == pytest.approx(-1 / 3)
    assert newest_accuracy(project) == found


def test_a_night_reads_three_earlier_forecasts_however_many_there_are(tmp_path, monkeypatch):
    project = project_in(tmp_path, forecast={"horizon": 10})
    for day in range(1, 14):
        publish(project, march(day))
    real, read = module.read_partition, set()
    monkeypatch.setattr(module, "read_partition", lambda path, *rest: read.add(path) or real(path, *rest))

    found = night(project, march(14))
    assert [(score.as_of, score.days) for score in found.scores] == [(march(13), 1), (march(7), 7), (march(4), 10)]
    assert {path.parent.parent.name for path in read} == {f"2025-03-{day:02}" for day in (4, 7, 13, 14)}
    assert all(score.wql == pytest.approx(score.naive_wql) for score in found.scores)


def test_backfills_do_not_count_as_live_forecasts(tmp_path):
    project = project_in(tmp_path)
    night(project, march(10), factor=2)
    publish(project, march(10), origin="restated", commit=2)
    publish(project, march(11), origin="backfill")
    (score,) = night(project, march(12)).scores
    assert score.as_of == march(10)
    assert score.bias > 0.5


def test_drift_needs_a_week_of_evidence_and_keeps_the_date_on_which_it_began(tmp_path):
    project = project_in(tmp_path)
    assert night(project, date(2025, 2, 22)).drift is None
    assert night(project, march(1), factor=2).drift is None
    assert night(project, march(2), factor=2).drift is None
    first, second = night(project, march(8)), night(project, march(9))
    assert "seasonal naive" in first.drift
    assert first.drifting_since == second.drifting_since == march(8)
    assert night(project, march(16)).drifting_since is None


def test_a_night_from_before_a_rebuilt_store_begins_is_not_scored(tmp_path):
    project = project_in(tmp_path)
    for day in (7, 10):
        publish(project, march(day))
    found = night(project, march(12), poisson_sales().query("date >= '2025-03-10'"))
    assert [score.as_of for score in found.scores] == [march(10)]
