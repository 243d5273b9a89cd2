"""Deliveries that are unfinished, misdated, moved, rewritten or taken back, for daily and for weekly sales."""

import os
import shutil
import sqlite3
import tracemalloc
from contextlib import closing

import pandas as pd
import pytest
import sqlalchemy as sql

from deepglo.tasks.errors import SettingsError
from deepglo.tasks.ingest import restore, withdraw
from deepglo.tasks.ingest.dry_run import dry_run
from deepglo.tasks.sources.formats.database import connect
from deepglo_core.data.panel import in_turn
from tests.chain import TODAY, Chain, assert_same, at, cells_of, checks, day, problem, sales

TEN = "abcdefghij"


@pytest.fixture(params=["day", "week"])
def frequency(request):
    return request.param


@pytest.fixture
def chain(tmp_path, frequency):
    return Chain(tmp_path, frequency=frequency)


def by_item(table):
    return table.sort_values(["sku", "store", "date"], ignore_index=True)


@pytest.mark.parametrize("written", [0.3, 0.6])
def test_a_half_written_export_is_held_back_and_waited_for(chain, written):
    history, whole = (by_item(chain.sales(range(last), skus=TEN)) for last in (40, 41))
    chain.write("export.csv", history).night()
    report = chain.write("export.csv", whole[: round(written * len(whole))]).refused(40)
    assert report.late
    assert f"erase {1 - written:.0%}" in problem(report, "held_back").message
    assert chain.states() == [("export.csv", "counts"), ("export.csv", "held back")]
    assert problem(chain.night(), "held_back").file == "sales/export.csv"
    checked = dry_run(chain.project, in_turn, TODAY)
    assert (checked.outcome, checks(checked)) == ("quarantine", {"held_back"})
    assert chain.cells() == cells_of(history)
    assert chain.write("export.csv", whole).night(40).outcome == "pass"
    assert chain.cells() == cells_of(whole)


def test_a_held_back_delivery_counts_once_it_is_restored_or_accepted(chain):
    history = chain.sales(range(40))
    fewer = history[history["sku"] < "y"]
    chain.write("export.csv", history).night()
    chain.write("export.csv", fewer).night()
    restore(chain.project, "sales/export.csv")
    assert (chain.cells(), checks(chain.night())) == (cells_of(fewer), set())
    chain.write("export.csv", fewer[fewer["sku"] == "w"]).night()
    assert "held_back" not in checks(chain.night(accept=["held_back"]))
    assert len(chain.cells()) == 3 * 40


def test_ordinary_corrections_just_work(chain):
    history = chain.sales(range(60), skus=TEN)
    chain.write("export.csv", history).night()
    history.loc[at(history, sku="a"), "units"] += 1
    history.loc[history["date"].isin([chain.date(number) for number in (5, 58, 59)]), "units"] += 2
    history = history[~at(history, "B", "c")]
    fix = chain.sales(range(10, 20), "A", "b", units=3)
    assert chain.write("export.csv", history).write("fix.csv", fix).night().outcome == "pass"
    assert chain.cells() == cells_of(history, fix)


@pytest.mark.parametrize("remedy", ["correct", "withdraw"])
def test_a_file_with_last_years_dates_is_held_back_and_if_it_got_in_it_can_be_undone(chain, remedy):
    year, width = 364 // chain.step, 7 // chain.step
    history, week = chain.sales(range(year + 10)), chain.sales(range(year + 10, year + 10 + width))
    misdated = week.assign(date=[date - pd.Timedelta(weeks=52) for date in week["date"]])
    chain.write("history.csv", history).night()
    assert "rewrite" in problem(chain.write("week.csv", misdated).night(), "held_back").message
    assert chain.cells() == cells_of(history)
    restore(chain.project, "sales/week.csv")
    assert chain.cells() == cells_of(history, misdated)
    if remedy == "correct":
        chain.write("week.csv", week[1:]).night()
        assert chain.cells() == cells_of(history, week[1:])
    else:
        withdraw(chain.project, "sales/week.csv")
        assert chain.cells() == cells_of(history)


def test_a_file_of_corrections_or_of_todays_sales_keeps_what_it_gave_when_it_moves_far_on(tmp_path):
    chain = Chain(tmp_path)
    tables = [sales(range(60)), sales(3, "A", "x", units=1), sales(60), sales(50, "A", "x", units=2), sales(95)]
    for name, table in zip(["history", "fixes", "today", "fixes", "today"], tables, strict=True):
        chain.write(f"{name}.csv", table).night()
    assert chain.cells() == cells_of(*tables)


@pytest.mark.parametrize(
    "uploads",
    [
        [sales(3, units=1), sales(60)],
        [sales(range(150, 180)), sales(range(60, 90))],
    ],
    ids=["an old day corrected, then today", "months out of order"],
)
def test_other_sales_under_the_same_name_are_not_taken_for_corrected_dates(tmp_path, uploads):
    chain, history = Chain(tmp_path), sales(range(60))
    for table in (history, *uploads):
        chain.write("upload.csv", table).night(59)
    assert chain.cells() == cells_of(history, *uploads)


def test_correcting_a_swapped_day_and_month_takes_the_wrong_date_away(tmp_path):
    chain, history, right = Chain(tmp_path), sales(range(39)), sales(39)
    chain.write("history.csv", history).write("today.csv", right.assign(date="2024-09-02")).night(38)
    assert chain.write("today.csv", pd.concat([right, sales(40)])).night().as_of == day(40)
    assert chain.cells() == cells_of(sales(range(41)))


def test_undoing_a_withdrawal_does_not_let_in_what_was_held_back(chain):
    history = by_item(chain.sales(range(40)))
    chain.write("export.csv", history).night()
    chain.write("export.csv", history[:200]).night()
    withdraw(chain.project, "sales/export.csv")
    restore(chain.project, "sales/export.csv")
    assert chain.cells() == cells_of(history)


@pytest.mark.parametrize("event", ["withdrawn and restored", "held back and withdrawn"])
def test_a_backfill_keeps_its_first_commit_if_nothing_wrong_counted_in_it(tmp_path, event):
    chain = Chain(tmp_path).write("history.csv", sales(range(40)))
    chain.night()
    chain.write("40.csv", sales(40)).write("misdated.csv", sales(range(7), units=1)).night()
    if event == "held back and withdrawn":
        withdraw(chain.project, "sales/misdated.csv")
    else:
        withdraw(chain.project, "sales/40.csv")
        chain.write("41.csv", sales(41)).night()
        restore(chain.project, "sales/40.csv")
    assert chain.store.first_commit_holding(day(40)) == 2


def test_withdrawing_another_firms_file_leaves_no_trace(chain, tmp_path_factory, frequency):
    clean = Chain(tmp_path_factory.mktemp("clean"), frequency=frequency)
    theirs = chain.sales(range(-5, 30), "PQRST", "ab", level=200)
    for one in (chain, clean):
        one.write("history.csv", one.sales(range(30))).night()
    chain.write("theirs.csv", theirs).night()
    (chain.root / "sales/theirs.csv").unlink()
    assert [version.name for version in withdraw(chain.project, "./sales/theirs.csv")] == ["sales/theirs.csv"]
    assert chain.write("30.csv", chain.sales(30)).night() == clean.write("30.csv", chain.sales(30)).night()
    assert_same(chain.panel(), clean.panel())
    assert "withdrawn" in problem(chain.write("again.csv", theirs).night(), "duplicate_file").message
    assert chain.cells() == clean.cells()
    with pytest.raises(SettingsError, match=r"Did you mean `sales/history\.csv`"):
        restore(chain.project, "history.csv")
    with pytest.raises(SettingsError, match="no version 2"):
        restore(chain.project, "sales/theirs.csv", 2)


@pytest.mark.parametrize(("overlap", "night_between"), [("latest", True), ("sum", True), ("sum", False)])
def test_a_moved_file_is_the_same_file(tmp_path, frequency, overlap, night_between):
    chain = Chain(tmp_path, frequency=frequency, overlap=overlap)
    table = chain.sales(range(3))
    chain.write("a.csv", pd.concat([table, chain.sales(2, "A", ["wrong"])])).night()
    (chain.root / "sales/done").mkdir()
    (chain.root / "sales/a.csv").rename(chain.root / "sales/done/a.csv")
    if night_between:
        chain.night()
        assert chain.states() == [("done/a.csv", "counts")]
    chain.write("done/a.csv", table).night()
    assert chain.cells() == cells_of(table)


def test_bytes_that_are_sent_again_stand_once_what_overruled_them_is_gone(chain):
    good, bad = chain.sales(range(2), units=5), chain.sales(range(2), units=6)
    chain.write("1.csv", good).night()
    chain.write("2.csv", bad).night()
    (chain.root / "sales/2.csv").unlink()
    chain.write("3.csv", good).night()
    assert chain.cells() == cells_of(good)
    chain.write("3.csv", bad[1:]).night()
    chain.write("3.csv", good).night()
    assert chain.cells() == cells_of(good)


def test_the_order_of_arrival_outlasts_a_copy_without_times_and_new_settings(chain, frequency):
    old, correction = chain.sales(range(3), units=5), chain.sales(1, "A", "x", units=7)
    chain.write("z.csv", old).write("a.csv", correction).night()
    os.utime(chain.root / "sales/a.csv", (0, 0))
    chain.configure({"calendar": {"timezone": "Europe/Berlin"}}, frequency=frequency)
    chain.night()
    assert chain.cells() == cells_of(old, correction)


def write_parts(chain, table, run, partitioned, only=slice(None)):
    """As Spark does: the old parts go, and the rows are spread anew."""
    groups = table.groupby("date") if partitioned else [(None, table)]
    for date, rows in groups:
        folder = f"sales/date={date}" if partitioned else "sales"
        for old in (chain.root / folder).glob("part-*"):
            if f"-{run}." not in old.name:
                old.unlink()
        rows = rows.drop(columns="date" if partitioned else []).sample(frac=1, random_state=run)
        for part in range(3)[only]:
            chain.write(f"part-0000{part}-{run}.parquet", rows[part::3], folder)


@pytest.mark.parametrize("partitioned", [False, True])
def test_a_rewritten_folder_replaces_what_it_gave(tmp_path, frequency, partitioned):
    chain = Chain(tmp_path, frequency=frequency, overlap="sum")
    for run in range(3):
        write_parts(chain, chain.sales(range(run + 2 * (run > 0) if partitioned else 0, run + 5)), run, partitioned)
        chain.night()
        assert chain.cells() == cells_of(chain.sales(range(run + 5)))
    late = chain.sales(6, "A", "x", units=1)
    chain.write("part-00009-9.parquet", late, f"sales/date={chain.date(6)}" if partitioned else "sales").night()
    assert sum(chain.cells().values()) == chain.sales(range(7))["units"].sum() + 1


def test_a_folder_that_is_read_while_it_is_rewritten_waits_for_its_other_parts(tmp_path):
    chain = Chain(tmp_path, overlap="sum")
    write_parts(chain, sales(range(20)), 0, partitioned=False)
    chain.night()
    write_parts(chain, sales(range(21)), 1, partitioned=False, only=slice(2))
    assert problem(chain.refused(20), "held_back")
    write_parts(chain, sales(range(21)), 1, partitioned=False, only=slice(2, None))
    assert chain.night(20).outcome == "pass"
    assert chain.cells() == cells_of(sales(range(21)))


@pytest.mark.parametrize("names", [("A", "B"), ("store_1", "store_2"), ("20240109_000123", "20240109_000124")])
def test_a_late_store_does_not_replace_one_whose_file_was_cleared_from_the_days_folder(tmp_path, names):
    chain = Chain(tmp_path).write("history.parquet", sales(range(8), "AB"))
    for name, store in zip(names, "AB", strict=True):
        for old in tmp_path.glob("sales/date=*/*"):
            old.unlink()
        rows = sales(8, store).drop(columns="date")
        chain.write(f"{name}.parquet", rows, f"sales/date={chain.date(8)}").night(7)
    assert chain.cells() == cells_of(sales(range(9), "AB"))


def test_a_held_back_folder_is_restored_whole(tmp_path):
    chain, fewer = Chain(tmp_path, overlap="sum"), sales(range(20), skus="wx")
    for run, table in enumerate([sales(range(20)), fewer]):
        write_parts(chain, table, run, partitioned=False)
        chain.night()
    restore(chain.project, "sales/part-00000-1.parquet", 1)
    assert chain.cells() == cells_of(fewer)


def test_a_misdated_part_that_is_appended_to_a_folder_is_held_back(tmp_path):
    chain = Chain(tmp_path).write("part-00000-0.parquet", sales(range(40)))
    chain.night()
    assert problem(chain.write("part-00000-1.parquet", sales(range(7), units=1)).night(), "held_back")
    assert chain.cells() == cells_of(sales(range(40)))


@pytest.mark.parametrize("is_rolled_back", [False, True])
def test_parts_that_come_back_count_again(tmp_path, is_rolled_back):
    chain, table = Chain(tmp_path, overlap="sum"), sales(range(5), units=5)
    write_parts(chain, table, 0, partitioned=False)
    chain.night()
    (tmp_path / "sales").rename(tmp_path / "away")
    (tmp_path / "sales").mkdir()
    if is_rolled_back:
        write_parts(chain, table.assign(units=6), 1, partitioned=False)
    chain.night()
    shutil.rmtree(tmp_path / "sales")
    (tmp_path / "away").rename(tmp_path / "sales")
    chain.night()
    chain.write("part-00009-9.parquet", late := sales(4, "D", units=5)).night()
    assert chain.cells() == cells_of(table, late)


@pytest.mark.parametrize("name", ["240101_{}.csv", "202401_{}.parquet", "part_{}.csv", "day=1/store{}.csv"])
def test_a_late_stores_file_does_not_replace_one_that_was_cleared_away(tmp_path, name):
    chain = Chain(tmp_path).write(name.format(1), sales(0, "A"))
    chain.night()
    (tmp_path / "sales" / name.format(1)).unlink()
    chain.write(name.format(2), sales(0, "B")).night()
    assert chain.cells() == cells_of(sales(0, "AB"))


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_databases_old_days_are_read_again_when_their_totals_change(tmp_path, frequency, database, request):
    url = "sqlite:///shop.db" if database == "sqlite" else request.getfixturevalue("postgres_url")
    chain = Chain(
        tmp_path, frequency=frequency, source=url, query="SELECT * FROM shop; -- all", reread_days=7, store="store"
    )

    def load(table):
        with connect(url, tmp_path) as connection, connection.begin():
            types = {"date": sql.DateTime if frequency == "day" else sql.Date, "units": sql.Integer}
            table.astype({"date": "datetime64[s]"}).to_sql(
                "shop", connection, index=False, if_exists="replace", dtype=types
            )

    table = chain.sales(range(40))
    load(table)
    chain.night()
    table.loc[at(table, "A", "x") & (table["date"] == chain.date(20)), "units"] = 99
    load(table)
    chain.night()
    assert chain.cells() == cells_of(table)
    # A unit moves to another item, which keeps the day's count and sum.
    for sku, change in {"x": -1, "y": 1}.items():
        table.loc[at(table, "A", sku) & (table["date"] == chain.date(3)), "units"] += change
    load(table)
    chain.night()
    assert chain.cells() == cells_of(table)
    table = pd.concat([table[(table["store"] != "B") | (table["date"] != chain.date(5))], chain.sales(range(40), "D")])
    load(table)
    chain.night()
    assert chain.cells() == cells_of(table)

    load(by_item(table)[: len(table) // 2])
    assert problem(chain.night(), "held_back").file == "query"
    table = pd.concat([table, chain.sales(40, "ABCD")])
    load(table[table["date"] >= chain.date(10)])
    assert chain.night().outcome == "pass"
    assert chain.cells() == cells_of(table)
    assert chain.store.deliveries()[-1].span[0] > chain.store.deliveries()[0].span[0] + 20


def test_a_database_whose_dates_are_not_iso_is_read_whole(tmp_path):
    chain = Chain(tmp_path, source="sqlite:///shop.db", query="select * from sales", reread_days=1)
    table = sales(range(10))
    for units in (1, 2):
        table.loc[0, "units"] = units
        with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
            spelt = table.assign(date=[f"{date:%d.%m.%Y}" for date in table["date"]])
            spelt.to_sql("sales", database, index=False, if_exists="replace")
        chain.night()
        assert chain.cells() == cells_of(table)


def test_a_corrected_time_zone_in_the_attributes_moves_old_sales(tmp_path):
    chain = Chain(tmp_path, {"calendar": {"timezone": "zone"}, "attributes": {"source": "stores.csv"}})
    chain.write("a.csv", "store,sku,date,units\nA,x,2024-01-01T23:30Z,1\nB,x,2024-01-01T23:30Z,1\n")
    for zone, date in [("Europe/London", day(0)), ("Europe/Berlin", day(1))]:
        chain.write("stores.csv", f"store,zone\nA,Europe/Berlin\nB,{zone}\n", ".").night()
        assert chain.cells() == {("A", "x", day(1)): 1, ("B", "x", date): 1}


def test_a_stray_day_decades_ago_is_reported_and_costs_no_memory(tmp_path):
    stores = [f"S{number}" for number in range(300)]
    table = pd.concat([sales(0, stores, "x", units=5).assign(date=day(number)) for number in [-12400, *range(30)]])
    chain = Chain(tmp_path).write("a.csv", table)
    assert "1990" in problem(chain.night(), "stray_dates").message
    shutil.rmtree(chain.project.cache)
    tracemalloc.start()
    try:
        assert chain.panel().history == 30
        assert tracemalloc.get_traced_memory()[1] < 300 * 12400 * 8
    finally:
        tracemalloc.stop()


def test_excluded_lines_are_left_out_and_counted(tmp_path):
    lines = ["paid,", "Refunded,", "paid,2024-01-02", ","]
    text = "store,sku,date,units,status,Cancelled at\n" + "".join(
        f"A,x,{day(0)},{2**at},{line}\n" for at, line in enumerate(lines)
    )
    chain = Chain(tmp_path).write("a.csv", text)
    chain.night()
    chain.configure(exclude={"status": ["refunded", "voided"], "Cancelled at": "*"})
    assert problem(chain.night(), "excluded").count == 2
    assert chain.cells() == {("A", "x", day(0)): 1 + 8}
