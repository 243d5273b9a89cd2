from datetime import date

import pandas as pd
import pytest

from deepglo.tasks.demo.folder import DemoFolder, Script, with_events
from deepglo.tasks.demo.simulator import Retailer
from deepglo.tasks.errors import SettingsError

SCRIPT = Script(Retailer(series=4, days=20))


def files(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_the_drops_hold_each_day_of_sales_once(tmp_path):
    shop = DemoFolder(tmp_path, SCRIPT)
    for _ in range(2):
        shop.prepare()
        for day in shop.nights:
            shop.deliver(day)
    dropped = pd.concat(map(pd.read_csv, (tmp_path / "sales").iterdir()))
    sales = with_events(SCRIPT.retailer.simulate()).sales()
    assert (len(dropped), dropped["units"].sum()) == (len(sales), sales["units"].sum())


@pytest.mark.parametrize(
    ("was_a_demo", "name"),
    [(False, "notes.txt"), (False, ".env"), (False, "deepglo.toml"), (True, "deepglo.toml"), (True, "sales/real.csv")],
)
def test_a_folder_with_someone_elses_work_is_left_as_it_is(tmp_path, was_a_demo, name):
    shop = DemoFolder(tmp_path, SCRIPT)
    if was_a_demo:
        shop.prepare()
    (tmp_path / name).write_text("mine")
    before = files(tmp_path)
    with pytest.raises(SettingsError, match="new or empty folder"):
        shop.prepare()
    assert files(tmp_path) == before


def test_a_demo_ends_yesterday_and_keeps_its_dates_when_it_is_run_again(tmp_path):
    DemoFolder.open(tmp_path, SCRIPT, date(2026, 3, 10)).prepare()
    later = DemoFolder.open(tmp_path, SCRIPT, date(2026, 4, 1))
    later.prepare()
    assert later.nights[-1] == date(2026, 3, 9)


def test_a_file_is_not_taken_for_a_folder(tmp_path):
    (tmp_path / "demo").write_text("mine")
    with pytest.raises(SettingsError, match="is a file"):
        DemoFolder(tmp_path / "demo", SCRIPT).prepare()
