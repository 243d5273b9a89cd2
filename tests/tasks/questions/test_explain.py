import json
import shutil
from datetime import date

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load, save_file
from typer.testing import CliRunner

from deepglo.deployments.cli import app
from deepglo.tasks.errors import SettingsError
from deepglo.tasks.ingest import take_in
from deepglo.tasks.questions.explain import explain, parse_key
from deepglo_core.errors import DataError
from deepglo_core.planning.explain import PARTS
from deepglo_core.retail.hybrid import Hybrid


@pytest.mark.parametrize("key", [("S001", "007"), ("S002", "=[red]x"), ("S003", "unsold")])
def test_the_parts_add_up_to_the_published_mean(first_business, key):
    found, published = explain(first_business.project, key), first_business.daily().loc[key]
    parts = [[getattr(day, part) for part in (*PARTS, "override")] for day in found.days]
    np.testing.assert_allclose(np.sum(parts, 1), published["mean"], atol=1e-9)
    assert found.total.mean == pytest.approx(published["mean"].sum())
    assert found.total.level > 0
    assert found.method == published["method"].iloc[0]


def test_the_command_shows_an_override_with_its_reason_as_typed(first_business):
    command = ["explain", "sku=007", "store=S001", "--project", str(first_business.root)]
    assert "[bold]fair" in CliRunner().invoke(app, command).output
    days = json.loads(CliRunner().invoke(app, [*command, "--json"]).output)["days"]
    assert [day["date"] for day in days if day["override"]] == ["2025-07-04"]
    assert days[3]["override"] == pytest.approx(days[3]["mean"] / 2)
    assert [day["date"] for day in days if day["plan"] == {"promo": 1}] == ["2025-07-02", "2025-07-03"]


def test_later_commits_models_and_settings_do_not_change_the_answer(business):
    before = explain(business.project, ["S001", "007"])
    business.write("plan.csv", "date,promo\n2025-07-09,1\n")
    business.write("deepglo.toml", (business.root / "deepglo.toml").read_text().replace("horizon = 14", "horizon = 7"))
    take_in(business.project)
    business.train(naive=True)
    assert explain(business.project, ["S001", "007"], date(2025, 6, 30)) == before


def test_the_kept_roll_saves_a_roll_and_is_rebuilt_when_it_is_unusable(business, monkeypatch):
    kept = business.project.state / "cache/rolled.safetensors"
    kept.write_bytes(b"cut short")
    rolled_afresh = explain(business.project, ["S001", "007"])
    with safe_open(kept, "pt") as file:
        about = file.metadata()
    whole = load(kept.read_bytes())
    for spoilt in ({name: 9 + tensor for name, tensor in whole.items()}, whole | {"view.unheard_of": torch.ones(1)}):
        save_file(spoilt, kept, about)
        assert explain(business.project, ["S001", "007"]) == rolled_afresh
    monkeypatch.delattr(Hybrid, "roll")
    assert explain(business.project, ["S001", "007"]) == rolled_afresh


def test_a_forecast_that_cannot_be_made_again_is_not_explained(business):
    path = business.root / "forecasts/latest/daily.parquet"
    with pq.ParquetFile(path) as file:
        groups = [file.read_row_group(number) for number in range(file.num_row_groups)]
    assert len(groups) == 2
    with pq.ParquetWriter(path, groups[0].schema) as writer:
        for rows in groups:
            place, doubled = rows.column_names.index("model_mean"), pc.add(rows["model_mean"], rows["model_mean"])
            writer.write_table(rows.set_column(place, "model_mean", doubled))
    with pytest.raises(DataError, match="now gives other numbers"):
        explain(business.project, ["S001", "007"])
    shutil.rmtree(business.project.store)
    with pytest.raises(DataError, match="store has been rebuilt"):
        explain(business.project, ["S001", "007"])


@pytest.mark.parametrize("words", [["s001", "7"], ["007", "S001"]])
def test_an_unknown_series_gets_the_nearest_ones(first_business, words):
    with pytest.raises(DataError, match="nearest are:\n  store=S001 sku=007"):
        explain(first_business.project, words)


def test_a_date_with_no_forecast_is_told_the_dates_that_have_one(first_business):
    with pytest.raises(DataError, match=r"no forecast from 2025-06-01.*2025-06-30"):
        explain(first_business.project, ["S001", "007"], date(2025, 6, 1))


def test_keys_are_given_in_order_or_by_name():
    keys = ("store", "sku")
    assert parse_key(["a=b", "store=S1"], keys) == {"store": "S1", "sku": "a=b"}
    for words in (["S1"], ["S1", "1", "2"], ["sku=1", "sku=2"]):
        with pytest.raises(SettingsError, match="deepglo explain STORE SKU"):
            parse_key(words, keys)
