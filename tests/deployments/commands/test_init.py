import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from deepglo.deployments.cli import app
from deepglo.tasks.errors import SettingsError
from deepglo.tasks.project import Project
from deepglo_core.errors import DataError
from tests.tasks.onboarding.exports import order_lines, shopify

SHARED = Path(__file__).parents[4] / "shared" / "data"
needs_shared_data = pytest.mark.skipif(not (SHARED / "order_exports").exists(), reason="the sample exports are absent")


def deepglo(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def checked(project):
    return json.loads(deepglo("check", "--json", "--project", project).stdout)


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


def test_it_ends_with_the_top_series_the_dates_and_what_is_left_out_which_check_counts_too(folder):
    lines = order_lines()
    pd.DataFrame(shopify(lines)[0]).to_csv(folder / "data/sales.csv", index=False)
    shown = " ".join(deepglo("init", folder / "data", "--project", folder).output.split())
    totals, left_out = lines[~lines.cancelled].groupby("name")["qty"].sum(), lines.cancelled.sum()
    assert f"8 series from 2025-03-01 to 2025-03-30, with a demand of {totals.sum()}: " in shown
    assert f": {totals.max()} {totals.idxmax()} " in shown
    assert f'leaves out {left_out} lines: {left_out} where `Financial Status` is "voided"' in shown
    found = checked(folder)
    assert found["total_demand"] == totals.sum()
    assert [problem["count"] for problem in found["problems"] if problem["check"] == "excluded"] == [left_out]


def test_on_a_terminal_it_asks_until_it_has_an_answer_among_the_choices(folder):
    (folder / "data/sales.csv").write_text("date,tea,jam,visits\n01/02/2024,1,2,9\n")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"7\n1,2\nday-first\n")
    command = [sys.executable, "-c", "from deepglo.deployments.cli import main; main()", "init", "data"]
    done = subprocess.run(command, cwd=folder, stdin=terminal, stdout=terminal, stderr=subprocess.PIPE, timeout=120)
    shown = os.read(keyboard, 10_000).decode()
    os.close(keyboard), os.close(terminal)
    assert (done.returncode, done.stderr.strip()) == (0, b"That is not among the choices.")
    assert "which column is the quantity sold" in shown
    sales = Project.open(folder).settings.sales
    assert (sales.demand, sales.date_order) == (("tea", "jam"), "day-first")


def test_a_code_page_and_coded_returns_write_nothing_until_flags_settle_them(folder):
    lines = "".join(f"Crème,2024-01-01,{line}\n" for line in ("S,5", "R,2"))
    (folder / "data/sales.csv").write_bytes(f"sku,date,type,units\n{lines}".encode("cp1252"))
    command = ["init", folder / "data", "--project", folder]
    for flag, answer in (("--encoding", "cp1252"), ("--exclude", "type=Return"), ("--exclude", "type=R")):
        with pytest.raises(SettingsError, match=flag):
            deepglo(*command)
        command += [flag, answer]
    assert "5 Crème" in " ".join(deepglo(*command).output.split())


@needs_shared_data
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
    path, flags = SHARED / "exports" / name, ["--date-order=day-first"] * (name == "semicolon_bom.csv")
    if name == "products_as_columns.csv":
        flags = [f"--demand={product}" for product in path.read_text().split(",")[1:9]]
    deepglo("init", path, "--project", tmp_path, *flags)
    found = checked(tmp_path)
    assert (found["series"], found["first_date"], found["last_date"], round(found["total_demand"], 2)) == answer


@needs_shared_data
@pytest.mark.parametrize(
    ("name", "series", "total"),
    [
        ("toast_rounded_ids.csv", 6, 1_159),
        ("shopify_no_sku.csv", 6, 293),
        ("tally_daybook.xlsx", 6, 82_650),
        ("quantityordered.csv", 6, 869),
        ("square_voided.csv", 6, 783),
        ("shopify_cancelled.csv", 6, 783),
        ("shopify_location.csv", 6, 869),
        ("etsy_variations.csv", 6, 427),
        ("toast_by_day.csv", 1, 869),
        ("short_last_day.csv", 6, 1_750),
    ],
)
def test_simulated_order_exports_give_the_right_answers_with_no_flag(tmp_path, name, series, total):
    deepglo("init", SHARED / "order_exports" / name, "--project", tmp_path)
    found = checked(tmp_path)
    assert (found["series"], found["first_date"], found["total_demand"]) == (series, "2025-02-03", total)
    serious = [problem["check"] for problem in found["problems"] if problem["level"] != "note"]
    assert serious == ["volume"] * (name == "short_last_day.csv")


@needs_shared_data
@pytest.mark.parametrize(("name", "layout"), [("day_numbers.csv", "`d_1`"), ("date_headings.csv", "as headings")])
def test_simulated_exports_with_no_date_column_have_their_layout_named(tmp_path, name, layout):
    with pytest.raises(DataError, match=layout):
        deepglo("init", SHARED / "order_exports" / name, "--project", tmp_path)
