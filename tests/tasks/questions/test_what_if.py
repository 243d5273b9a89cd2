import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from deepglo.deployments.cli import app
from deepglo.tasks.errors import SettingsError
from deepglo.tasks.ingest import take_in
from deepglo.tasks.questions.what_if import what_if
from deepglo_core.errors import DataError

HEADER = "store,sku,category,from,to,price,promo\n"
BAKERY = ",,bakery,2025-07-07,2025-07-10,2.5,1\n"


def compared(business, text, **options):
    out = business.root / "compared.parquet"
    found = what_if(business.project, business.write("trial.csv", text), out, **options)
    return found, pd.read_parquet(out).set_index(["store", "sku", "date"]).sort_index()


def files(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_it_equals_what_a_night_publishes_under_that_plan(business):
    live = business.daily()
    found, changed = compared(business, HEADER + BAKERY)
    _, everything = compared(business, HEADER + BAKERY, all_series=True)
    business.write("plan.csv", (business.root / "plan.csv").read_text() + BAKERY)
    take_in(business.project)
    business.publish()
    night = business.daily()

    assert set(changed.index.get_level_values("sku")) == {"007", "unsold"}
    assert everything.index.equals(night.index)
    for table in (changed, everything):
        np.testing.assert_allclose(table[["mean", "p90"]], night.loc[table.index, ["mean", "p90"]], rtol=1e-4)
        np.testing.assert_allclose(table["live_mean"], live.loc[table.index, "mean"], rtol=1e-4)
    assert not np.allclose(changed["mean"], changed["live_mean"], rtol=1e-2)
    assert found.total.units == pytest.approx(changed["mean"].sum())
    assert found.total.revenue == pytest.approx((changed["mean"] * changed["price"]).drop("unsold", level="sku").sum())
    assert any("For 4 series, revenue leaves out" in note for note in found.notes)
    assert found.by_date[7].live_units == pytest.approx(changed["live_mean"].groupby("date").sum().iloc[7])
    by_series = (changed["mean"] - changed["live_mean"]).groupby(["store", "sku"]).sum().abs()
    assert tuple(found.most_affected[0].series.values()) == by_series.idxmax()
    assert any("2 series have overrides" in note for note in found.notes)


def test_a_wide_row_wins_over_a_narrow_one_in_the_live_plan(business):
    found, table = compared(business, "from,to,promo\n2025-07-01,2025-07-14,0\n")
    assert found.changed_series == found.compared_series == 1
    assert table.index[0][:2] == ("S001", "007")


def test_a_closure_makes_the_day_0(business):
    found, _ = compared(business, "store,date,open\nS001,2025-07-01,0\n")
    assert found.by_date[0].units == 0 < found.by_date[0].live_units


def test_nothing_in_the_project_changes(business):
    plan = business.write("trial.csv", HEADER + BAKERY)
    before = files(business.root)
    assert what_if(business.project, plan).changed_series
    assert files(business.root) == before


def test_rows_without_effect_and_unheard_of_prices_are_reported(business):
    rows = (
        "S001,7,,2025-07-07,2025-07-08,,1\nS001,007,,2025-08-01,2025-08-02,,1\nS002,007,,2025-07-07,2025-07-08,299,\n"
    )
    notes = "\n".join(compared(business, HEADER + rows)[0].notes)
    assert "trial.csv, row 2: no series has store=S001 sku=7." in notes
    assert "trial.csv, row 3: its dates are outside the forecast" in notes
    assert "store=S002 sku=007 is at 299" in notes


def test_a_plan_that_changes_nothing_says_so(business):
    found = what_if(business.project, business.root / "plan.csv")
    assert (found.changed_series, found.total.units_change) == (0, 0)
    assert "changes nothing" in found.notes[0]


def test_a_bad_cell_is_refused_by_row(business):
    with pytest.raises(DataError, match=r"trial\.csv, column `price`, row 3.*cheap"):
        compared(business, HEADER + BAKERY + BAKERY.replace("2.5", "cheap"))


def test_seasonal_naive_says_that_it_ignores_the_plan(business):
    business.train(naive=True)
    business.publish()
    found, _ = compared(business, HEADER + BAKERY)
    assert found.total.units_change == 0
    assert "seasonal naive, which ignores prices and promotions" in found.notes[0]


def test_the_command_keeps_ids_as_text(business):
    plan, out = business.write("trial.csv", "sku,date,promo\n=[red]x,2025-07-08,1\n"), business.root / "out.csv"
    command = ["what-if", str(plan), "--project", str(business.root), "--out", str(out)]
    assert "store=S001 sku==[red]x" in CliRunner().invoke(app, command).output
    assert set(pd.read_csv(out)["sku"]) == {"'=[red]x"}
    assert json.loads(CliRunner().invoke(app, [*command, "--json"]).output)["changed_series"] == 4


@pytest.mark.parametrize("name", ["plan.csv", "sales.parquet"])
def test_out_never_replaces_another_kind_of_file(business, name):
    with pytest.raises(SettingsError, match="something other than a what-if"):
        what_if(business.project, business.root / "plan.csv", business.root / name)
