import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from deepglo.tasks.ingest import withdraw
from deepglo.tasks.store.grid import series_ids
from deepglo_core.errors import DataError, DeepGLOError
from tests.chain import TODAY, Chain, assert_same, at, day, problem, sales


@pytest.mark.parametrize("factor", [1000, np.nan])
def test_later_sales_change_neither_the_panel_nor_the_verdict(tmp_path, factor):
    table = sales(range(50), price=2.0, visits=40.0)
    changed = table.copy()
    changed.loc[at(table, days=range(41, 50)), ["units", "visits"]] *= factor
    chains = [
        Chain(tmp_path / name, known=["price"], past=["visits"], price="price").write("a.csv", rows)
        for name, rows in (("plain", table), ("changed", changed))
    ]
    assert chains[0].night(40) == chains[1].night(40)
    assert_same(chains[0].panel(), chains[1].panel())


def test_a_history_travels_to_a_worker_and_goes_back_in_time(tmp_path):
    table = sales(range(45))
    table = table[~at(table, "B", days=range(42, 45)) & ~at(table, "C", "z", range(40))]
    chain = Chain(tmp_path).write("a.csv", table)
    chain.night()
    history = pickle.loads(pickle.dumps(chain.store.history(day(44))))
    earlier = history.until(pd.Timestamp(day(30)))
    assert (history.length, history.series_count, earlier.length, earlier.series_count) == (45, 12, 31, 11)
    assert_same(earlier.read(0, 5, 3), chain.panel(30).take(days=slice(26, 34)))
    assert history.last_observed(0).tolist() == [day(44)] * 4 + [day(41)] * 4 + [day(44)] * 4
    assert earlier.last_observed(0).tolist() == [day(30)] * 11
    with pytest.raises(DataError, match="begin on 2024-01-01"):
        history.until(pd.Timestamp(day(-1)))


def test_the_first_commit_holding_a_date_is_the_one_that_brought_its_sales(tmp_path):
    chain = Chain(tmp_path)
    for number in (0, 3, 1):
        chain.write(f"{number}.csv", sales(number)).night()
    assert [chain.store.first_commit_holding(day(number)) for number in range(-1, 5)] == [None, 1, 3, 2, 2, None]


def test_a_date_is_not_backfilled_from_a_commit_with_a_delivery_that_is_now_withdrawn(tmp_path):
    chain = Chain(tmp_path)
    chain.write("0.csv", sales(0)).night()
    chain.write("1.csv", sales(1)).write("theirs.csv", sales(1, "Z")).night()
    withdraw(chain.project, "sales/theirs.csv")
    assert [chain.store.first_commit_holding(day(number)) for number in (0, 1)] == [1, 3]


def test_the_default_date_is_the_last_with_sales_and_no_later_than_yesterday(tmp_path):
    today = (TODAY - day(0)).days
    table = pd.concat([sales(range(today - 5, today + 1)), sales(today + 3, "A", "x")])
    report = Chain(tmp_path).write("a.csv", table).night()
    assert report.as_of == day(today - 1)
    assert (problem(report, "future_sales").level, problem(report, "future_sales").row) == ("quarantine", 74)


def test_a_row_with_a_mistyped_year_moves_neither_end_of_the_history(tmp_path):
    chain = Chain(tmp_path).write("a.csv", pd.concat([sales(range(30)), sales([-3650, 366], "A", "x")]))
    assert chain.night().as_of == day(29)
    assert chain.panel().history == 30
    assert "2014" in problem(chain.report, "stray_dates").message


def test_a_newer_format_and_a_damaged_file_are_refused_by_name(tmp_path):
    chain = Chain(tmp_path).write("a.csv", sales(range(3)))
    chain.night()
    part = next(chain.project.store.glob("commits/*/sales/*/*"))
    part.write_bytes(part.read_bytes()[:100])
    shutil.rmtree(chain.project.cache)
    with pytest.raises(DeepGLOError, match=f"{part.name} is missing or damaged"):
        chain.panel()
    record = chain.project.store / "commits/000001/commit.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 3}))
    with pytest.raises(DeepGLOError, match="Upgrade deepglo"):
        chain.panel()


def test_stored_series_ids_are_stable():
    keys = pd.DataFrame({"store": ["A"], "sku": ["007"]})
    assert (
        series_ids(keys, list(keys)).tolist()
        == series_ids(keys.astype("category"), list(keys)).tolist()
        == [7757126945275038780]
    )


def test_reading_the_store_imports_nothing_heavy():
    code = "import sys, deepglo.tasks.store; print({'torch', 'prefect', 'great_expectations'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
