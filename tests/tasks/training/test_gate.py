from dataclasses import replace
from datetime import date, timedelta
from types import SimpleNamespace

import pytest

from deepglo.tasks import training
from deepglo.tasks.training import Attempt, Window, decide, gate_attempts, gate_window, live_rival, run_gate
from deepglo_core.baselines import SeasonalNaive
from deepglo_core.errors import ModelError
from deepglo_core.forecaster import Runtime
from deepglo_core.models import save_forecaster
from deepglo_core.settings import ModelSettings
from tests.publishing import Spoilt, add_model, history_of, march, poisson_sales, project_in


@pytest.mark.parametrize(
    ("length", "horizon", "days"), [(90, 28, 28), (60, 28, 20), (21, 28, 7), (20, 28, None), (15, 1, 1), (3, 1, None)]
)
def test_the_window_shrinks_with_a_short_history_and_then_is_dropped(length, horizon, days):
    as_of = date(2024, 12, 31) + timedelta(length)
    window = gate_window(history_of(poisson_sales(), as_of), horizon)
    assert window == (days and Window(as_of - timedelta(days), days))


@pytest.mark.parametrize(("wql", "outcome"), [(0.3, "passed"), (0.504, "passed"), (0.506, "lost"), (None, "skipped")])
def test_a_challenger_must_come_within_one_percent(wql, outcome):
    assert decide(Window(march(10), 7), wql, "seasonal_naive", 0.5).outcome == outcome


@pytest.mark.parametrize(("live_through", "against_live"), [(13, True), (14, False)])
def test_the_rival_is_the_live_model_only_if_that_has_not_seen_the_window(tmp_path, live_through, against_live):
    project = project_in(tmp_path)
    live = add_model(project, march(live_through))
    sales = poisson_sales()
    sales["units"] += 100 * (sales.date.dt.day_of_week == 5)
    history = history_of(sales, march(20))
    save_forecaster(SeasonalNaive(7, season=5), tmp_path / "challenger")

    window = gate_window(history, 7)
    rival = live_rival(project, history, window)
    result = run_gate(Attempt(project), history, window, tmp_path / "challenger", rival, Runtime(), tmp_path / "gate")
    assert result.rival == (live.id if against_live else "seasonal_naive")
    assert (result.outcome, result.first_day, result.last_day) == ("lost", march(14), march(20))
    assert result.challenger_wql > 2 * result.rival_wql


def test_a_broken_live_model_blocks_no_challenger_and_a_broken_challenger_never_passes(tmp_path, monkeypatch):
    project, history = project_in(tmp_path), history_of(poisson_sales(), march(20))
    live = add_model(project, march(1))

    def run(broken):
        skus = {broken: ("a", "b", "c")}
        monkeypatch.setattr(training, "load_forecaster", lambda folder: Spoilt(7, 7, skus.get(folder.name, ())))
        window = gate_window(history, 7)
        return run_gate(Attempt(project), history, window, tmp_path / "challenger", live, Runtime(), tmp_path / broken)

    assert run(live.id).rival == "seasonal_naive"
    with pytest.raises(ModelError, match="3 of 3 series"):
        run("challenger")


@pytest.mark.parametrize(
    ("series", "live", "model", "steps"),
    [
        (30_000, None, {}, [400, None]),
        (1_000, None, {}, [None]),
        (30_000, "a live model", {}, [None]),
        (30_000, None, {"steps": 3000}, [3000]),
        (30_000, None, {"recipe": "paper"}, [None]),
    ],
)
def test_only_a_long_default_training_against_seasonal_naive_has_a_trial_first(tmp_path, series, live, model, steps):
    project = project_in(tmp_path)
    project = replace(project, settings=project.settings.model_copy(update={"model": ModelSettings(**model)}))
    attempts = gate_attempts(project, SimpleNamespace(series_count=series, length=730), live)
    assert [attempt.project.settings.model.steps for attempt in attempts] == steps
    assert attempts[-1] == Attempt(project)


def test_the_gate_scores_a_sample_of_a_large_panel_and_says_so(tmp_path, monkeypatch):
    project = project_in(tmp_path)
    history = history_of(poisson_sales([f"sku {number}" for number in range(120)]), march(20), partitions=6)
    save_forecaster(SeasonalNaive(7, season=5), tmp_path / "challenger")

    def run():
        window = gate_window(history, 7)
        return run_gate(Attempt(project), history, window, tmp_path / "challenger", None, Runtime(), tmp_path / "gate")

    whole = run()
    monkeypatch.setattr(training, "SERIES_CHECKED", 40)
    sample = run()
    assert ("The gate took" in whole.reason, "took 40 of the 120 series" in sample.reason) == (False, True)
    assert sample.challenger_wql == pytest.approx(whole.challenger_wql, rel=0.2)
    assert sample.challenger_wql != whole.challenger_wql
