"""What deliveries mean: from files to the panel that a model sees."""

import sqlite3
import time

import numpy as np
import pandas as pd
import pytest

from deepglo.tasks.ingest import reading, take_in
from tests.chain import Chain, assert_same, at, checks, day, problem, row_of, sales, words

IDS = ["007", "7", "NA", "null", "1e5", "1234567890123456789", "1234567890123456788"]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_ids_stay_as_typed_and_a_blank_one_is_reported(tmp_path, name):
    table = pd.concat([sales(range(3), "A", IDS), sales(2, "A", [""])])
    chain = Chain(tmp_path).write(name, table)
    blank = problem(chain.night(), "keys")
    assert (blank.level, blank.file, blank.column, blank.count) == ("quarantine", f"sales/{name}", "sku", 1)
    assert chain.panel().series["sku"].tolist() == sorted(IDS)


def test_columns_are_matched_by_name_and_a_bad_number_is_unknown(tmp_path):
    chain = Chain(tmp_path, known=["price"]).write("1.csv", sales(range(5), units=3, price=9))
    drifted = sales(5, units=3, price=9, extra="x").astype({"units": object})
    drifted.loc[[1, 2], "units"] = [1.5, "abc"]
    bad = problem(chain.write("2.csv", drifted[drifted.columns[::-1]]).night(), "unreadable")
    assert bad.message.startswith('sales/2.csv, column `units`, row 4: expected a number, found "abc"')
    np.testing.assert_array_equal(chain.panel().demand[:4, 5], [3, 1.5, np.nan, 3])
    assert (chain.panel().numbers["price"] == 9).all()


def test_no_row_is_zero_once_a_series_has_begun_and_unknown_before(tmp_path):
    table = pd.concat([sales(range(8), "A"), sales([1, 2, 5], "A", ["slow"], units=4)])
    chain = Chain(tmp_path).write("a.csv", table)
    chain.night()
    np.testing.assert_array_equal(chain.demand("A", "slow"), [np.nan, 4, 4, 0, 0, 4, 0, 0])
    assert chain.panel().can_sell[0, :2].tolist() == [False, True]


def test_a_silent_day_is_unknown_unless_the_store_is_usually_closed_then(tmp_path):
    table = sales(range(35))
    chain = Chain(tmp_path).write("a.csv", table[~at(table, "A", days=[6, 13, 20, 27, 34, 30])])
    assert chain.night().outcome == "pass"
    panel = chain.panel()
    assert np.flatnonzero(np.isnan(panel.demand[0])).tolist() == [30]
    assert np.flatnonzero(~panel.can_sell[0]).tolist() == [6, 13, 20, 27, 34, 41]
    assert panel.can_sell[4:].all()


def test_repeated_lines_are_summed_and_returns_netted_and_floored(tmp_path):
    lines = "store,sku,date,units\n" + "".join(
        f"A,x,{day(number)},{units}\n" for number, units in [(0, 5), (0, -2), (1, 1), (1, -4), (2, 2), (2, 2)]
    )
    chain = Chain(tmp_path).write("a.csv", lines)
    assert problem(chain.night(), "returns").count == 2
    assert chain.report.outcome == "pass"
    assert chain.demand("A", "x").tolist() == [3, 0, 4]


def test_lines_of_one_cell_are_summed_across_the_runs_of_a_long_file(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "ROWS_AT_ONCE", 1)
    whole = reading.read_sales
    monkeypatch.setattr(reading, "read_sales", lambda *args, **options: [*whole(*args, **options)] * 2)
    chain = Chain(tmp_path).write("a.csv", sales(range(3), units=2))
    assert "overlap" not in checks(chain.night())
    assert (chain.panel().demand == 4).all()


@pytest.mark.parametrize("overlap", ["latest", "sum"])
def test_an_identical_file_is_ignored_and_others_follow_the_overlap_rule(tmp_path, overlap):
    chain = Chain(tmp_path, overlap=overlap).write("z.csv", sales(range(3), units=10))
    chain.write("copy.csv", sales(range(3), units=10)).write("a.csv", sales(1, "A", "x", units=4))
    report = chain.night()
    assert problem(report, "duplicate_file").file == "sales/copy.csv"
    assert problem(report, "overlap").count == 1
    expected = [10, 4 if overlap == "latest" else 14, 10]
    assert chain.demand("A", "x").tolist() == expected
    chain.write("later copy.csv", sales(range(3), units=10)).night()
    assert chain.demand("A", "x").tolist() == expected


def test_identical_files_under_different_partition_folders_are_different_sales(tmp_path):
    chain, table = Chain(tmp_path), sales(0, stores="A", units=2).drop(columns="store")
    chain.write("a.parquet", table, "sales/store=A").write("a.parquet", table, "sales/store=B").night()
    assert [chain.demand(store, "x").tolist() for store in "AB"] == [[2], [2]]


def test_a_planned_row_in_a_later_file_does_not_blank_a_sale(tmp_path):
    chain = Chain(tmp_path, known=["promo"]).write("a.csv", sales(range(5), units=3, promo=0))
    chain.write("b.csv", sales(range(4, 8), units=None, promo=1)).night()
    assert chain.demand("A", "x").tolist() == [3] * 5
    assert chain.panel().numbers["promo"][0, 4:9].tolist() == [1, 1, 1, 1, 0]


def test_a_correction_is_used_from_its_commit_on_and_earlier_commits_stay(tmp_path):
    chain = Chain(tmp_path).write("monday.csv", sales(0, units=10)).write("tuesday.csv", sales(1, units=10))
    chain.night()
    corrected = sales(0, units=10)
    corrected.loc[at(corrected, "A", "x"), "units"] = 4
    chain.write("monday.csv", corrected).write("thursday.csv", sales([2, 3], units=10))
    assert problem(chain.night(), "restated").count == 1
    assert chain.demand("A", "x").tolist() == [4, 10, 10, 10]
    assert chain.demand("A", "x", as_of=1, commit=chain.store.first_commit_holding(day(1))).tolist() == [10, 10]


def test_a_rolling_export_replaces_only_the_store_days_that_it_still_covers(tmp_path):
    chain = Chain(tmp_path).write("old.csv", sales(0, units=1)).write("export.csv", sales(range(1, 5), units=2))
    chain.night()
    (tmp_path / "sales/old.csv").unlink()
    table = sales(range(3, 7), units=3)
    chain.write("export.csv", table[~at(table, "A", "x", 4) & ~at(table, "B", days=4)]).night()
    assert chain.demand("A", "x").tolist() == [1, 2, 2, 3, 0, 3, 3]
    assert chain.demand("B", "x").tolist() == [1, 2, 2, 3, 2, 3, 3]


def test_a_window_that_starts_in_the_middle_of_a_day_does_not_halve_that_day(tmp_path):
    hours = pd.date_range("2024-01-01", periods=24 * 8, freq="h")
    log = pd.DataFrame({"store": "A", "sku": "x", "date": hours[(hours.hour >= 8) & (hours.hour < 18)], "units": 1})
    chain = Chain(tmp_path)
    chain.write("export.csv", log[:60]).night()
    chain.write("export.csv", log[15:70]).night()
    assert chain.demand("A", "x").tolist() == [10] * 7
    chain.configure(overlap="sum")
    chain.night()
    assert chain.demand("A", "x").tolist() == [10] * 7


def test_a_query_gives_what_the_database_now_holds_and_an_idle_night_changes_nothing(tmp_path):
    chain = Chain(tmp_path, source=f"sqlite:///{tmp_path}/shop.db", query="select * from sales", reread_days=3)
    with sqlite3.connect(tmp_path / "shop.db") as database:
        sales(range(10), units=2).astype({"date": str}).to_sql("sales", database, index=False)
        chain.night()
        database.execute(f"delete from sales where sku = 'x' and date in ('{day(1)}', '{day(8)}')")
        sales(10, units=3).astype({"date": str}).to_sql("sales", database, index=False, if_exists="append")
    database.close()
    chain.night()
    assert chain.demand("A", "x").tolist() == [2, 0] + [2] * 6 + [0, 2, 3]
    assert take_in(chain.project)[0] == 2


def test_a_night_reads_only_new_and_changed_files(tmp_path, monkeypatch):
    chain = Chain(tmp_path).write("1.csv", sales(0)).write("2.csv", sales(1)).write("3.csv", sales(2))
    chain.night()
    read, whole = [], reading.read_sales
    monkeypatch.setattr(
        reading, "read_sales", lambda file, *args, **more: read.append(file.name) or whole(file, *args, **more)
    )
    chain.night()
    assert (read, chain.store.head()) == ([], 1)
    chain.write("1.csv", sales(0)).write("2.csv", sales(1, units=9)).write("4.csv", sales(3)).night()
    assert read == ["sales/2.csv", "sales/4.csv"]


def test_each_sale_lands_on_its_stores_own_day_whatever_the_hosts_zone(tmp_path):
    sections = {"calendar": {"timezone": "zone"}, "attributes": {"source": "stores.csv"}}
    chain = Chain(tmp_path, sections).write("stores.csv", "store,zone\nA,Europe/Berlin\nB,Asia/Kolkata\n", ".")
    stamps = ["A,2024-10-26T21:30Z", "A,2024-10-26T22:30Z", "A,2024-10-27T00:30Z", "A,2024-10-27T01:30Z"]
    stamps += ["A,2024-10-27T22:30Z", "B,2024-10-26T18:00Z", "B,2024-10-26T18:45Z"]
    chain.write("a.csv", "store,date,sku,units\n" + "".join(f"{stamp},x,1\n" for stamp in stamps))
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", "America/Los_Angeles")
            time.tzset()
            chain.night()
    finally:
        time.tzset()
    assert chain.panel().demand.tolist() == [[1, 4], [1, 1]]


def test_a_new_label_or_attribute_changes_no_other_series(tmp_path):
    chain = Chain(tmp_path, {"attributes": {"source": "items.csv"}}, known=["deal"])
    chain.write("items.csv", "sku,group\nw,tea\nx,tea\ny,jam\nz,jam\n", ".")
    chain.write("a.csv", sales(range(10), deal=["flyer", None, None, None] * 30)).night()
    before = chain.panel()
    chain.write("items.csv", "sku,group\nzz,new\nx,tea\ny,jam\nz,jam\n", ".")
    chain.write("b.csv", sales(range(8, 10), "C", ["zz"], deal="a new deal")).night()
    after = chain.panel()
    assert_same(after.take(slice(12)), before)
    assert (after.series["group"][12], words(after.labels["deal"])[12, 9]) == ("new", "a new deal")


def test_row_order_file_names_formats_and_number_types_change_nothing(tmp_path):
    table = sales(range(40), "AB", ["2", "10", "x"], price=2.5, deal=["a", None, "b"] * 80)
    table = pd.concat([table, table[::7].assign(price=3.0, deal="c")], ignore_index=True)
    items = pd.DataFrame({"sku": ["2", "10", "x"], "group": ["two", "ten", "ex"]})
    settings = {"sections": {"attributes": {"source": "items.csv"}}, "known": ["price", "deal"]}
    plain = Chain(tmp_path / "plain", **settings).write("a.csv", table).write("items.csv", items, ".")
    mixed = Chain(tmp_path / "mixed", **settings).write("items.csv", items[::-1], ".")
    shuffled = table.sample(frac=1, random_state=0).astype({"units": float})
    mixed.write("z.parquet", shuffled[at(shuffled, "A")]).write("b.csv", shuffled[at(shuffled, "B")])
    plain.night(), mixed.night()
    assert_same(plain.panel(), mixed.panel())
    assert mixed.panel().series["group"][row_of(mixed.panel(), "B", "10")] == "ten"


def test_a_file_without_the_price_column_does_not_unlist_its_series(tmp_path):
    history = sales(range(10), price=2.0)
    history.loc[::5, "units"] = 0
    chain = Chain(tmp_path, known=["price"], price="price").write("a.csv", history)
    chain.night()
    assert problem(chain.write("b.csv", sales(10)).night(), "schema").column == "price"
    assert chain.panel().can_sell.all()
    assert (chain.panel().numbers["price"] == 2).all()


def test_broken_attributes_leave_the_stored_ones_in_place(tmp_path):
    chain = Chain(tmp_path, {"attributes": {"source": "stores.csv"}}).write("stores.csv", "store,city\nA,Kiel\n", ".")
    assert problem(chain.write("a.csv", sales(0)).night(), "attributes").count == 8
    chain.write("stores.csv", "oops\n1\n", ".").write("b.csv", sales(1, "ABCD"))
    assert problem(chain.night(), "attributes").level == "quarantine"
    assert chain.panel().series["city"].tolist() == ["Kiel"] * 4 + [""] * 12


def test_a_mistyped_country_or_region_costs_only_its_own_holidays(tmp_path):
    sections = {"attributes": {"source": "stores.csv"}, "calendar": {"country": "land", "region": "state"}}
    chain = Chain(tmp_path, sections).write("stores.csv", "store,land,state\nA,DE,BY\nB,DE,XX\nC,Narnia,\n", ".")
    assert problem(chain.write("a.csv", sales(0)).night(), "attributes").count == 8
    assert (chain.panel().labels["public_holiday"].codes > 0).sum(axis=1)[::4].tolist() == [2, 1, 0]
