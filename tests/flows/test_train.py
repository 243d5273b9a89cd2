import pytest

from deepglo.flows.nightly import nightly
from deepglo.flows.train import train
from deepglo.tasks import training
from deepglo.tasks.errors import Refused
from deepglo.tasks.models.registry import Registry
from deepglo.tasks.models.selection import promote_by_hand
from deepglo_core.baselines import SeasonalNaive
from tests.shop import Shop, both_steps, recorded

pytestmark = pytest.mark.usefixtures("undrawn_gate")


@pytest.fixture
def poor_challenger(monkeypatch):
    """Training gives a real forecaster that cannot win: it repeats yesterday."""
    real = training.fit_forecaster

    def fit(name, history, horizon, *rest):
        return real(name, history, horizon, *rest) if name == "seasonal_naive" else SeasonalNaive(horizon, 1)

    monkeypatch.setattr(training, "fit_forecaster", fit)
    monkeypatch.setattr(training, "fit_factors", lambda history, horizon, *_: SeasonalNaive(horizon, 1))


@both_steps
def test_changed_settings_refuse_the_night_until_train_has_promoted_a_model(shop):
    shop.configure(forecast={"horizon": 10})
    shop.deliver(1)
    with pytest.raises(Refused, match="`deepglo train`"):
        nightly(str(shop))

    state = train(str(shop), return_state=True)
    chosen = state.result().chosen
    assert recorded(state, "Promote")[0].name == f"train {shop.day(1)}"
    assert (chosen.gate.outcome, chosen.trained_through) == ("passed", shop.day(1))
    assert shop.origins() == {0: ["night"]}

    nightly(str(shop))
    assert (set(shop.daily().model_id), shop.daily().date.nunique()) == ({chosen.id}, 10)


def test_a_challenger_that_loses_to_the_live_model_is_kept_and_not_promoted(shop, poor_challenger):
    registry = Registry(shop.project)
    live = registry.live_id()
    shop.deliver(*range(1, 8))
    done = train(str(shop))
    assert (done.gate.outcome, done.gate.rival, done.chosen) == ("lost", live, None)
    assert (registry.live_id(), registry.standing(done.rejected)) == (live, "rejected")


def test_a_first_model_that_loses_goes_live_as_seasonal_naive(prefect_server, tmp_path, poor_challenger, webhook):
    shop = Shop(tmp_path)
    shop.sales["units"] += 60 * (shop.sales.date.dt.day_of_week == 0)
    night = nightly(str(shop.open()))
    assert (night.model.gate.outcome, Registry(shop.project).live_id()) == ("lost", night.model.id)
    assert set(shop.daily().method) == {"seasonal_naive"}
    assert [alert["subject"].partition("] ")[2] for alert in webhook.alerts()] == [
        "drift: seasonal naive is live",
        "warning: check the forecast from 2025-03-10 before you order",
    ]
    assert shop.daily().groupby("date")["mean"].sum().tolist() == shop.rows(-6, 0).groupby("date").units.sum().tolist()
    assert "This forecast is seasonal naive" in (shop.root / "forecasts/latest/report.html").read_text()


@pytest.mark.parametrize(("trial_wins", "steps"), [(True, [20, None]), (False, [20, None, None])])
def test_a_trial_that_loses_is_made_again_in_full(prefect_server, tmp_path, monkeypatch, trial_wins, steps):
    shop, real, asked = Shop(tmp_path), training.fit_forecaster, []
    shop.sales["units"] += 60 * (shop.sales.date.dt.day_of_week == 0)
    shop.settings["model"] = {}

    def fit(name, history, horizon, settings, *rest):
        if name == "seasonal_naive":
            return real(name, history, horizon, settings, *rest)
        asked.append(settings.steps)
        return SeasonalNaive(horizon, 1 if settings.steps and not trial_wins else 7)

    monkeypatch.setattr(training, "fit_forecaster", fit)
    monkeypatch.setattr(training, "fit_factors", lambda history, horizon, *_: SeasonalNaive(horizon, 1))
    monkeypatch.setattr(training, "FEWEST_STEPS", 20)
    done = train(str(shop.open()))
    assert (asked, done.gate.outcome, done.gate.trial) == (steps, "passed", trial_wins)
    assert (done.chosen.settings.steps, done.rejected) == (None, None)


def test_ten_days_of_history_are_forecast_without_a_gate(prefect_server, tmp_path):
    shop = Shop(tmp_path)
    shop.sales = shop.rows(-9, 0)
    assert nightly(str(shop.open())).model.gate.outcome == "skipped"
    assert shop.daily()["mean"].between(15, 45).all()


def test_a_model_whose_forecast_has_run_away_is_promoted_only_if_accepted(shop, poor_challenger, monkeypatch):
    real = training.sample_summary

    def runaway(*args):
        summary = real(*args)
        return summary.model_copy(update={"daily_totals": [total * 100 for total in summary.daily_totals]})

    monkeypatch.setattr(training, "sample_summary", runaway)
    monkeypatch.setattr(training, "gate_window", lambda *_: None)
    before = Registry(shop.project).ids()
    shop.deliver(1)
    with pytest.raises(Refused, match=r"not promoted.*busiest day"):
        train(str(shop))
    assert Registry(shop.project).ids() == before

    shop.deliver(1, change=lambda rows: rows.assign(units=rows.units // 3))
    with pytest.raises(Refused, match="--accept volume"):
        train(str(shop), shop.day(1))
    assert train(str(shop), shop.day(1), ["volume", "forecast_volume"]).chosen.id == Registry(shop.project).live_id()


def test_the_papers_recipe_goes_through_the_gate_and_is_rolled_by_later_nights(prefect_server, tmp_path):
    shop = Shop(tmp_path).open()
    shop.configure(model={"recipe": "paper"})
    done = nightly(str(shop)).training
    assert done.gate.challenger_wql > 0
    # Twenty steps need not win the gate.
    promote_by_hand(shop.project, (done.rejected or done.chosen).id)
    shop.deliver(1)
    assert nightly(str(shop)).accuracy.scores
    assert (set(shop.daily().method), set(shop.daily().as_of)) == ({"paper"}, {shop.day(1)})
    assert shop.daily()["mean"].between(10, 60).all()
