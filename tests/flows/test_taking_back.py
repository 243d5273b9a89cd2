"""What a night publishes when deliveries are held back or taken back, or the store is restored from a backup."""

import json
import shutil

import pandas as pd
import pytest
from typer.testing import CliRunner

from deepglo.deployments.cli import app
from deepglo.flows.nightly import nightly
from deepglo.tasks.errors import Refused, SettingsError


def command(shop, *words):
    result = CliRunner().invoke(app, ["sales", *map(str, words), "--project", str(shop)], catch_exceptions=False)
    assert result.exit_code == 0
    return result.output


def test_a_held_back_export_is_alerted_on_reported_listed_and_can_be_restored(shop, webhook):
    before, rows = shop.daily(), shop.rows(-69, 1).sort_values("sku")
    rows[: len(rows) // 2].to_csv(shop.root / "sales/history.csv", index=False)
    with pytest.raises(Refused, match="held back"):
        nightly(str(shop), shop.day(1))
    listed = json.loads(command(shop, "deliveries", "--json"))
    assert [(one["version"], one["state"], one["rows"]) for one in listed] == [
        (1, "counts", 840),
        (2, "held back", 426),
    ]
    assert "version 2: it would erase 50%" in command(shop, "deliveries")

    webhook.alerts()
    nightly(str(shop))
    assert any("held back" in alert["subject"] for alert in webhook.alerts())
    pd.testing.assert_frame_equal(shop.daily(), before)
    assert "Check this forecast before you order" in (shop.root / "forecasts/latest/report.html").read_text()
    command(shop, "restore", "sales/history.csv")
    assert nightly(str(shop)).publication.manifest.summary.series == 6


def test_a_store_restored_from_a_backup_does_not_mistake_a_new_commit_for_an_old_one(shop):
    backup = shutil.copytree(shop.project.state, shop.root / "backup")
    shop.deliver(1, change=lambda rows: rows.assign(units=rows["units"] + 9))
    wrong = nightly(str(shop)).publication.manifest
    shutil.rmtree(shop.project.state)
    backup.rename(shop.project.state)
    shop.deliver(1)
    right = nightly(str(shop)).publication
    assert (right.new, right.manifest.commit) == (True, wrong.commit)
    assert right.manifest.summary.total < wrong.summary.total


@pytest.mark.parametrize("remedy", ["withdraw", "correct"])
def test_a_misdated_file_does_not_pin_latest(shop, remedy):
    shop.deliver(1, change=lambda rows: rows.assign(date=shop.day(60)))
    assert nightly(str(shop)).publication.manifest.as_of == shop.day(60)
    if remedy == "withdraw":
        assert f"from {shop.day(60)} is taken down" in command(shop, "withdraw", f"sales/{shop.day(1)}.csv")
        assert set(shop.daily().as_of) == {shop.day(0)}
    shop.deliver(1)
    nightly(str(shop))
    assert (set(shop.daily().as_of), list(shop.origins())) == ({shop.day(1)}, [0, 1])


def test_links_and_delisting_need_no_retraining(shop):
    before = shop.daily().groupby(["store", "sku"], observed=True)["mean"].sum()
    (shop.root / "links.csv").write_text(f"key,new,old,kind,from\nsku,f,b,replaces,{shop.day(1)}\n")
    (shop.root / "plan.csv").write_text(f"sku,from,to,listed\nc,{shop.day(1)},,0\n")
    for roles in ({}, {"known": ["listed"], "listed": "listed"}):
        shop.configure(links={"source": "links.csv"}, plan={"source": "plan.csv"}, sales=roles)
        assert nightly(str(shop)).training is None
        after = shop.daily().groupby(["store", "sku"], observed=True)["mean"].sum()
        assert after[:, "f"].to_numpy() == pytest.approx(before[:, "b"].to_numpy(), rel=0.1)
        assert set(shop.daily().query("sku in ['b', 'c']")[["method", "mean"]].itertuples(index=False)) == {
            ("delisted", 0)
        }


def test_the_export_has_the_sales_as_the_model_sees_them_and_overwrites_only_an_export(shop):
    shop.deliver(1, change=lambda rows: rows.astype({"units": object}).assign(units=["?", *rows["units"][1:]]))
    shop.deliver(2, change=lambda rows: rows[rows["store"] == "north"])
    shop.deliver(3)
    nightly(str(shop))
    for _ in range(2):
        command(shop, "export", shop.root / "out.parquet", "--as-of", shop.day(2))
        command(shop, "export", shop.root / "out.csv")
    table = pd.read_parquet(shop.root / "out.parquet")
    assert list(table) == ["store", "sku", "date", "demand", "customers", "status"]
    assert table["status"].value_counts().to_dict() == {"observed": 72 * 12 - 7, "not_received": 6, "quarantined": 1}
    sent = (
        shop.rows(-69, 2)
        .assign(date=lambda rows: rows["date"].dt.date)
        .merge(table.dropna(), on=["store", "sku", "date"])
    )
    assert (len(sent), sent["units"].equals(sent["demand"].astype(int))) == (72 * 12 - 7, True)
    assert '"=""007"""' in (shop.root / "out.csv").read_text()
    (shop.root / "plan.csv").write_text("mine")
    for path, cause in [("plan.csv", "other than an export"), ("sales/new.csv", "would read"), ("a.txt", "must be")]:
        with pytest.raises(SettingsError, match=cause):
            command(shop, "export", shop.root / path)
