import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from deepglo.deployments.cli import app
from deepglo.tasks.errors import SettingsError
from deepglo.tasks.project import Project

EXPORTS = Path(__file__).parents[4] / "shared" / "data" / "exports"


def deepglo(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "shop/data").mkdir(parents=True)
    (tmp_path / "shop/data/sales.csv").write_text("sku,date,units\nA,2024-01-01,1\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "shop"


def test_a_source_inside_the_project_is_written_relative_to_it_with_a_retention(folder):
    deepglo("init", "shop/data/*.csv", "--project", "shop")
    settings = Project.open(folder).settings
    assert (settings.sales.source, settings.output.keep_days) == ("data/*.csv", None)


def test_existing_settings_are_replaced_only_by_force(folder):
    (folder / "deepglo.toml").write_text("# mine")
    with pytest.raises(SettingsError, match="--force"):
        deepglo("init", folder / "data", "--project", folder)
    assert (folder / "deepglo.toml").read_text() == "# mine"
    deepglo("init", folder / "data", "--project", folder, "--force")
    assert Project.open(folder).settings.sales.source == "data"


def test_an_open_question_fails_the_command_and_leaves_the_line_to_fill_in(folder):
    (folder / "data/sales.csv").write_text("sku,date,units\nA,01/02/2024,1\n")
    with pytest.raises(SettingsError, match='date_order = "day-first" or date_order = "month-first"'):
        deepglo("init", folder / "data", "--project", folder)
    assert '\ndate_order = "?"' in (folder / "deepglo.toml").read_text()


@pytest.mark.skipif(not EXPORTS.exists(), reason="the public sample exports are not here")
@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("invoice_lines.csv", (243, "2010-12-01", "2010-12-20", 30_882)),
        ("invoice_lines.xlsx", (48, "2010-12-01", "2011-12-09", 69_237)),
        ("semicolon_bom.csv", (756, "2010-12-01", "2010-12-05", 33_623)),
        ("till_log.csv", (79, "2016-10-30", "2017-01-22", 10_916)),
        ("dates_as_columns.csv", (599, "2021-04-12", "2024-04-08", 276_648)),
        ("products_as_columns.csv", (8, "2014-01-02", "2019-10-08", 127_595.50)),
        ("umsatz_bericht.csv", (6, "2013-07-01", "2019-06-03", 2_249_497.90)),
    ],
)
def test_real_exports_give_the_right_answers(tmp_path, name, answer):
    command = ["init", EXPORTS / name, "--project", tmp_path]
    if name == "till_log.csv":
        command.append("--count-rows")
    if name == "products_as_columns.csv":
        command += [f"--demand={product}" for product in (EXPORTS / name).read_text().split(",")[1:9]]
    if name == "semicolon_bom.csv":
        with pytest.raises(SettingsError, match="date_order"):
            deepglo(*command)
        settings = tmp_path / "deepglo.toml"
        settings.write_text(settings.read_text().replace('"?"', '"day-first"'))
    else:
        deepglo(*command)
    found = json.loads(deepglo("check", "--json", "--project", tmp_path).stdout)
    assert (found["series"], found["first_date"], found["last_date"], round(found["total_demand"], 2)) == answer
