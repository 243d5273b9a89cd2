import re
from datetime import date

import pandas as pd
import pytest
from typer.testing import CliRunner

from deepglo.deployments.cli import app
from deepglo.tasks.forecasts.live_scores import MOST_REASONS, OTHER_REASONS, OverrideScore, add_up, newest_accuracy
from deepglo.tasks.forecasts.published import Published
from deepglo.tasks.morning.accuracy import carry_on
from deepglo.tasks.project import Project
from tests.publishing import daily, history_of, march, poisson_sales, project_in, publish
from tests.tasks.morning.support import night, stored_night


def test_the_scores_are_those_of_the_published_table_though_sales_and_partitions_change(tmp_path, monkeypatch):
    monkeypatch.setattr("deepglo.tasks.store.grid.PARTITION_SERIES", 3)
    project, sales = project_in(tmp_path), poisson_sales(list("bdfhjl"))
    stored_night(project, march(10), sales, factor=1.5)
    sales.loc[sales.date == "2025-03-11", "units"] += 6
    found = stored_night(project, march(13), pd.concat([sales, poisson_sales(list("acegikm"))])).accuracy
    assert [Published(project).night(march(day)).summary.partitions for day in (10, 13)] == [2, 8]

    old, new = daily(project, march(10)), daily(project, march(13))
    both = old.merge(sales.assign(date=sales.date.dt.date)).query("date <= @march(13)")
    (score,) = found.scores
    assert (score.as_of, score.days) == (march(10), 3)
    assert score.wape == pytest.approx((both.p50 - both.units).abs().sum() / both.units.sum())
    assert score.naive_wape == pytest.approx((both.p50 / 1.5 - both.units).abs().sum() / both.units.sum())
    assert score.bias == pytest.approx(both["mean"].sum() / both.units.sum() - 1)
    assert score.coverage == pytest.approx(both.units.between(both.p10, both.p90).mean())
    moved = old.merge(new[new.date <= old.date.max()], "right", ["sku", "date"]).fillna({"mean_x": 0})
    assert found.movement.absolute == pytest.approx((moved.mean_y - moved.mean_x).abs().sum() / moved.mean_x.sum())
    assert found.movement.net == pytest.approx(moved.mean_y.sum() / moved.mean_x.sum() - 1)
    assert newest_accuracy(project) == found

    # The terminal's figures are the page's, and both tell of the series that no forecast covered.
    page = (project.latest / "report.html").read_text()
    assert f"{found.movement.net:+.1%} in total" in found.movement_sentence()
    assert f"The total is {found.movement.net:.1%} above" in page
    added = poisson_sales(list("acegikm")).query("'2025-03-10' < date <= '2025-03-13'").units.sum()
    assert (score.new_series.series, score.new_series.units) == (7, added)
    assert score.new_series.bias == pytest.approx(both["mean"].sum() / (both.units.sum() + added) - 1)
    assert found.notes[0] in page


def test_a_night_scores_three_earlier_forecasts_however_many_there_are(tmp_path):
    project = project_in(tmp_path, forecast={"horizon": 10})
    for day in (3, 4, 5, 6, 7, 8, 12, 13):
        publish(project, march(day))
    found = night(project, march(14)).accuracy
    assert [(score.as_of, score.days) for score in found.scores] == [(march(13), 1), (march(7), 7), (march(4), 10)]
    assert all(score.wql == pytest.approx(score.naive_wql) for score in found.scores)


def test_backfills_neither_score_nor_are_scored(tmp_path):
    project = project_in(tmp_path)
    live = night(project, march(10), factor=2).accuracy
    night(project, march(10), origin="restated")
    backfill = night(project, march(11), origin="backfill")
    assert (backfill.accuracy, backfill.movement.net, newest_accuracy(project)) == (None, 0, live)
    (score,) = night(project, march(12)).accuracy.scores
    assert score.as_of == march(10)
    assert score.bias > 0.5


def test_drift_needs_a_week_of_evidence_and_keeps_the_date_on_which_it_began(tmp_path):
    project = project_in(tmp_path)
    assert night(project, date(2025, 2, 22)).accuracy.drift is None
    assert night(project, march(1), factor=2).accuracy.drift is None
    assert night(project, march(2), factor=2).accuracy.drift is None
    first, second = night(project, march(8)).accuracy, night(project, march(9)).accuracy
    assert "seasonal naive" in first.drift
    assert first.drifting_since == second.drifting_since == march(8)
    assert "It has fallen" in (project.forecasts / "latest/report.html").read_text()
    assert night(project, march(16)).accuracy.drifting_since is None


def test_a_night_from_before_a_rebuilt_store_begins_is_not_scored(tmp_path):
    project = project_in(tmp_path)
    for day in (7, 10):
        publish(project, march(day))
    found = night(project, march(12), poisson_sales().query("date >= '2025-03-10'")).accuracy
    assert [score.as_of for score in found.scores] == [march(10)]


def test_rivals_are_scored_like_with_like_and_the_incumbent_as_it_stood_on_the_night(tmp_path):
    project, sales = project_in(tmp_path, incumbent={"source": "old.csv"}), poisson_sales()
    ahead = sales[sales.date.between("2025-03-11", "2025-03-13") & (sales.sku != "c")]
    ahead.assign(forecast=25).drop(columns="units").to_csv(tmp_path / "old.csv", index=False)
    night(project, march(10))
    # By now the old system has replaced its file, and knows what was sold.
    ahead.rename(columns={"units": "forecast"}).to_csv(tmp_path / "old.csv", index=False)
    rivals = {one.rival: one for one in night(project, march(13)).accuracy.scores[0].rivals}

    both = daily(project, march(10)).astype({"date": "datetime64[us]"}).merge(ahead)
    totals, incumbent = both.groupby("sku")[["mean", "units"]].sum(), rivals["incumbent"]
    assert (incumbent.covered, incumbent.lead_time) == (pytest.approx(2 / 3), 3)
    assert incumbent.by_step.wape == pytest.approx((both["mean"] - both.units).abs().sum() / both.units.sum())
    assert incumbent.by_step.rival_wape == pytest.approx((25 - both.units).abs().sum() / both.units.sum())
    assert incumbent.over_lead_time.rival_wape == pytest.approx((75 - totals.units).abs().sum() / totals.units.sum())
    average = sales[sales.date.between("2025-01-14", "2025-03-10")].groupby("sku").units.mean()
    later = sales[sales.date.between("2025-03-11", "2025-03-13")]
    miss = (later.sku.map(average) - later.units).abs().sum()
    assert rivals["moving_average"].by_step.rival_wape == pytest.approx(miss / later.units.sum())
    assert "last_year" not in rivals


def test_an_incumbent_that_cannot_be_read_costs_only_its_own_scores(tmp_path):
    project = project_in(tmp_path, incumbent={"source": "old.csv"})
    (tmp_path / "old.csv").write_text("sku,date,guess\na,2025-03-11,3\n")
    night(project, march(10))
    accuracy = night(project, march(11)).accuracy
    assert [one.rival for one in accuracy.scores[0].rivals] == ["moving_average"]
    assert "`forecast`" in accuracy.remarks[0]


def test_weekly_forecasts_are_scored_and_compared_week_by_week(tmp_path):
    project = project_in(tmp_path, sales={"frequency": "week"}, forecast={"horizon": 4})
    weeks = pd.date_range("2024-03-04", periods=58, freq="7D")
    sales = pd.DataFrame({"sku": "a", "date": weeks, "units": [10.0] * 55 + [20, 30, 30]})
    for as_of in weeks[-4:].date:
        review = night(project, as_of, sales)
    found = [(score.days, score.bias) for score in review.accuracy.scores]
    assert found == [(1, 0), (3, pytest.approx(30 / 80 - 1))]
    assert {one.rival for one in review.accuracy.judged.rivals} == {"moving_average", "last_year"}
    assert (review.accuracy.drift, review.movement.net) == (None, 0)
    page = (project.latest / "report.html").read_text()
    assert "over the 3 weeks that both cover" in page
    assert not re.search(r"\b(days?|daily)\b", re.sub(r"(?s)<(script|style).*?</\1>|<[^>]*>", " ", page), re.IGNORECASE)


def test_sales_that_a_link_lends_are_neither_scored_nor_an_exception(tmp_path):
    project = project_in(tmp_path, links={"source": "links.csv"}, overrides={"source": "overrides.csv"})
    sales = poisson_sales(["old"]).assign(units=lambda rows: 20.0 + 40 * (rows.date > "2025-03-08"))
    links = pd.DataFrame({"key": ["sku"], "new": "new", "old": "old", "kind": "like", "from": march(12)})
    overrides = pd.DataFrame({"sku": ["new"], "from": march(1), "to": march(31), "value": 5, "reason": "Launch"})
    stored_night(project, march(8), sales, links=links, overrides=overrides)
    review = stored_night(project, march(10), sales)
    assert (review.accuracy.scores[0].bias, review.accuracy.overrides) == (pytest.approx(20 / 60 - 1), [])
    assert {one.kind for one in review.exceptions.findings if one.subject == "new"} <= {"new", "mover"}
    assert review.exceptions.counts["new"] == 1


def test_a_large_project_scores_a_sample_of_its_partitions_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("deepglo.tasks.morning.review.SCORED_PARTITIONS", 1)
    project, sales = project_in(tmp_path), poisson_sales(list("abcdef"))
    night(project, march(10), sales)
    found, sample = night(project, march(11), sales).accuracy, history_of(sales, march(11)).read(0, 8, 0).demand
    assert found.scores[0].bias == pytest.approx(sample[:, 0].sum() / sample[:, -1].sum() - 1)
    assert "50.0% of the series" in found.notes[0]


def test_each_overridden_day_counts_once_and_is_remembered_and_is_no_drift(tmp_path, monkeypatch):
    project, sales = project_in(tmp_path, overrides={"source": "overrides.csv"}), poisson_sales().assign(units=20.0)
    sales.loc[(sales.sku == "a") & sales.date.between("2025-03-02", "2025-03-03"), "units"] = 30
    overrides = pd.DataFrame(
        [("a", march(2), march(3), 1.5, "Fair"), ("b", march(2), march(8), 5, "Hunch")],
        columns=["sku", "from", "to", "factor", "reason"],
    )
    stored_night(project, march(1), sales, overrides=overrides)
    # The fair's first day is first reported as an ordinary one, and corrected by the next night.
    stored_night(project, march(2), sales.assign(units=20.0))
    for day in (3, 8):
        found = night(project, march(day), sales).accuracy
    assert (found.judged.as_of, found.drift) == (march(1), None)
    assert found.judged.bias == pytest.approx(-20 / 440)

    for day in (9, 10, 11, 30):
        found = night(project, march(day), sales).accuracy
    hunch, fair = found.overrides
    assert (fair.reason, fair.first, fair.last, fair.cells, fair.outcome) == ("Fair", march(2), march(3), 2, "helped")
    assert (fair.sales, fair.mean, fair.model_mean, fair.miss, fair.model_miss) == (60, 60, 40, 0, 10)
    assert (hunch.reason, hunch.cells, hunch.miss, hunch.outcome) == ("Hunch", 2, 80, "hurt")
    assert carry_on(found.override_ledger, [], [], date(2025, 7, 1)) == ()

    monkeypatch.setattr(Project, "open", lambda _: project)
    status = CliRunner().invoke(app, ["status"], catch_exceptions=False).output
    assert ["Fair", "2025-03-03", "0", "10", "helped"] in [line.split() for line in status.splitlines()]


def test_countless_reasons_stay_a_short_list_that_adds_up():
    days = dict.fromkeys(("night", "first", "last"), march(1))
    sums = {"cells": 1, "sales": 2, "model_mean": 0, "squared_miss": 1, "model_squared_miss": 4}
    scores = add_up(add_up(OverrideScore(reason=f"ticket {size}", mean=size, **days, **sums) for size in range(300)))
    assert (len(scores), scores[0].reason, scores[-1].reason) == (MOST_REASONS + 1, "ticket 299", OTHER_REASONS)
    assert sum(score.cells for score in scores) == 300
