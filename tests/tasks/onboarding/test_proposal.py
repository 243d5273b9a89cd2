import sqlite3
import tomllib
from contextlib import closing
from datetime import date, timedelta

import pandas as pd
import pytest

from deepglo.tasks.errors import SettingsError
from deepglo.tasks.onboarding import sample
from deepglo.tasks.onboarding.layout import Hints
from deepglo.tasks.onboarding.proposal import propose, render
from deepglo.tasks.settings import parse_settings
from deepglo.tasks.sources import limits
from deepglo_core.errors import DataError
from tests.reading import read_all

DAYS = [date(2024, 1, 10) + timedelta(day) for day in range(6)]
SERIES = [("North", "007"), ("North", "Brötchen"), ("South", "007")]
SALES = [(*series, day, 1200.5 * index + day.day % 3) for day in DAYS for index, series in enumerate(SERIES)]
EXPECTED = sorted((store, sku, str(day), units) for store, sku, day, units in SALES)


def long(header="store,sku,date,units", day="%Y-%m-%d", number=str, separator=","):
    rows = [(store, sku, when.strftime(day), number(units)) for store, sku, when, units in SALES]
    return "".join(separator.join(row) + "\n" for row in [header.split(","), *rows])


def wide(spell=str):
    rows = [["store", "sku", "name", *map(spell, DAYS), "Total"]]
    rows += [[*series, "x", *(row[3] for row in SALES if row[:2] == series), 9] for series in SERIES]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def german(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


def proposal_for(root, text, **hints):
    (root / "sales.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return propose("sales.csv", root, Hints(**hints))


def written(proposal):
    return parse_settings(tomllib.loads(render(proposal)))


@pytest.mark.parametrize(
    "text",
    [
        long(),
        long("Filiale,Artikel,Datum,Menge", "%d.%m.%Y", german, ";").encode("cp1252"),
        long(separator="\t").encode("utf-16"),
        long(day="%m/%d/%Y", number=lambda units: f'"{units:,}"'),
        long(day="%d/%m/%y"),
        long(day="%y-%m-%d"),
        long(day="%Y%m%d"),
        long("where,what,when,how many"),
        "Report\nPeriod,2024-01-10,2024-01-15\nBy,Accounts\n\n" + long() + "Total,,,1\n",
        long() + "".join(f"Total,Total,{day},{sum(row[3] for row in SALES if row[2] == day)}\n" for day in DAYS),
        wide(),
        "Units by day\n" + wide(lambda day: day.strftime("%d/%m/%Y")),
        wide(lambda day: (day - date(1899, 12, 30)).days),
    ],
    ids=range(13),
)
def test_the_written_settings_read_each_form_of_the_same_sales_alike(tmp_path, text):
    found = read_all(tmp_path, written(proposal_for(tmp_path, text)))
    assert (sorted(found.sales), found.faults) == (EXPECTED, [])


@pytest.mark.parametrize(
    ("rows", "setting", "answer", "sale"),
    [
        ("A;01/02/2024;1", "date_order", "day-first", ("A", "2024-02-01", 1)),
        ("A;01/02/24;1", "date_order", "month-first", ("A", "2024-01-02", 1)),
        ("A;2024-01-02;1.234", "decimal", ",", ("A", "2024-01-02", 1234)),
        ("A;2024-01-02T23:30:00Z;1", "timezone", "Europe/Berlin", ("A", "2024-01-03", 1)),
    ],
)
def test_what_reads_both_ways_is_left_as_one_line_to_fill_in(tmp_path, rows, setting, answer, sale):
    proposal = proposal_for(tmp_path, f"sku;date;units\n{rows}\n")
    assert list(proposal.questions) == [setting]
    with pytest.raises(SettingsError, match=setting):
        written(proposal)
    filled_in = tomllib.loads(render(proposal).replace('"?"', f'"{answer}"'))
    assert read_all(tmp_path, parse_settings(filled_in)).sales == [sale]


@pytest.mark.parametrize(
    ("text", "flag", "hints"),
    [
        ("date,receipt,item\n2024-01-01,1,tea\n2024-01-01,1,tea\n", "--count-rows", {"count_rows": True}),
        (",date,item\n0,2024-01-01,tea\n1,2024-01-01,tea\n", "--count-rows", {"count_rows": True}),
        ("date,tea,jam\n2024-01-01,1,1\n", "--demand", {"demand": ["tea", "JAM"]}),
        ("date,1001,1002\n2024-01-01,1,1\n", "--demand", {"demand": ["1001", "1002"], "keys": ["sku"]}),
        ("sku,paid,sent,units\nA,2024-01-01,2024-01-02,2\n", "--date", {"date": "paid"}),
        ("a,b,date,units\nx,y,2024-01-01,1\nx,y,2024-01-01,1\n", "--key", {"keys": ["a"]}),
    ],
)
def test_what_cannot_be_told_names_the_flag_that_settles_it(tmp_path, text, flag, hints):
    with pytest.raises(SettingsError, match=flag):
        proposal_for(tmp_path, text)
    assert sum(row[-1] for row in read_all(tmp_path, written(proposal_for(tmp_path, text, **hints))).sales) == 2


@pytest.mark.parametrize(
    ("header", "row", "keys", "demand"),
    [
        ("id,date,product_name,product_id,qty,revenue", "{n},{day},Tea,{item},1,2.5", ["product_id"], "qty"),
        ("date,channel,sku,units_sold,units_in_stock", "{day},c{item},A,1,9", ["channel", "sku"], "units_sold"),
        ("date,store_nbr,family,sales,onpromotion", "{day},1,f{item},1,0", ["store_nbr", "family"], "sales"),
        ("unique_id,ds,y", "{item},{day},1", ["unique_id"], "y"),
        ("Store,DayOfWeek,Date,Sales,Customers", "{item},1,{day},45301,5", ["Store"], "Sales"),
    ],
)
def test_keys_and_demand_are_told_from_their_neighbours(tmp_path, header, row, keys, demand):
    rows = [row.format(n=n, day=DAYS[n // 4], item=n % 4) for n in range(24)]
    sales = proposal_for(tmp_path, "\n".join([header, *rows])).sales
    assert (sales["keys"], sales["demand"]) == (keys, demand)


def test_a_pivot_table_is_read_though_its_corner_is_blank(tmp_path):
    settings = written(proposal_for(tmp_path, ",2024-01-01,2024-01-02\ntea,1,2\njam,3,\n"))
    expected = [("tea", "2024-01-01", 1), ("tea", "2024-01-02", 2), ("jam", "2024-01-01", 3)]
    assert read_all(tmp_path, settings).sales == expected


def test_a_single_series_needs_no_key(tmp_path):
    found = read_all(tmp_path, written(proposal_for(tmp_path, "date,units\n2024-01-01,1\n2024-01-02,2\n")))
    assert found.sales == [("units", "2024-01-01", 1), ("units", "2024-01-02", 2)]


def test_a_key_is_found_though_the_start_of_a_sorted_file_has_one_value_of_it(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_ROWS", 300)
    monkeypatch.setattr(sample, "CELLS", 1)
    index = pd.MultiIndex.from_product([["web", "till"], [f"s{n}" for n in range(50)], DAYS])
    table = index.to_frame(index=False, name=["channel", "sku", "date"]).assign(units=1)
    pd.concat([table, table[300:].assign(channel="app")]).to_parquet(tmp_path / "sales.parquet", index=False)
    assert propose("sales.parquet", tmp_path, Hints()).sales["keys"] == ["channel", "sku"]


@pytest.mark.parametrize(("unsold", "home"), [("0,2.5", "known"), ("0,", "past"), ("0,0", "past"), (None, "past")])
def test_a_column_filled_only_on_days_with_a_sale_is_never_known(tmp_path, unsold, home):
    cells = {(sku, day): "3,2.5" if (day.day + sku) % 2 else unsold for sku in range(3) for day in DAYS}
    rows = "".join(f"{sku},{day},{rest}\n" for (sku, day), rest in cells.items() if rest)
    sales = proposal_for(tmp_path, "sku,date,units,price\n" + rows).sales
    assert {name: sales[name] for name in ("known", "past") if name in sales} == {home: ["price"]}
    assert ("price" in sales) == (home == "known")


def test_a_column_that_is_blank_only_on_closed_days_is_known(tmp_path):
    rows = "".join(f"{sku},{day},{'3,1,0' if day.day % 2 else '0,0,'}\n" for sku in range(3) for day in DAYS)
    sales = proposal_for(tmp_path, "sku,date,units,open,holiday\n" + rows).sales
    assert (sales["known"], sales["open"]) == (["open", "holiday"], "open")


@pytest.mark.parametrize(("units", "decimal"), [([1.206, 2.5], None), ([2.5, 3.5, "1,5"], ",")])
def test_only_text_cells_give_a_workbook_its_decimal_mark(tmp_path, units, decimal):
    pd.DataFrame({"sku": "A", "date": DAYS[: len(units)], "units": units}).to_excel(tmp_path / "a.xlsx", index=False)
    assert propose("a.xlsx", tmp_path, Hints()).sales.get("decimal") == decimal


@pytest.mark.parametrize(("other", "questions"), [([1, 2, 3, 4, 5, 9], []), ([7, 8, 9, 4, 2, 1], ["overlap"])])
def test_files_that_disagree_on_most_days_are_not_taken_for_corrections(tmp_path, other, questions):
    for name, units in (("north", range(1, 7)), ("south", other)):
        pd.DataFrame({"sku": "A", "date": DAYS, "units": units}).to_csv(tmp_path / f"{name}.csv", index=False)
    proposal = propose(".", tmp_path, Hints())
    assert list(proposal.questions) == questions
    assert ('overlap = "?"' in render(proposal)) == bool(questions)


def test_covariates_get_their_roles_and_the_value_of_sales_is_left_out(tmp_path):
    rows = "".join(f"N,A,{day},{day.day % 2},yes,{'0a'[day.day % 2]},0,5,7\n" for day in DAYS)
    proposal = proposal_for(tmp_path, "store,sku,date,units,open,holiday,stockout,customers,revenue\n" + rows)
    sales = written(proposal).sales
    assert (sales.known, sales.past, sales.text) == (("open", "holiday"), ("stockout", "customers"), ("holiday",))
    assert (sales.store, sales.open, sales.stockout, proposal.unused) == ("store", "open", "stockout", ["revenue"])


def test_emoji_do_not_make_a_utf8_file_look_like_a_code_page(tmp_path):
    text = "store,item \U0001f468\u200d\U0001f3a8 \u2705,2024-01-10,2024-01-11\nNorth,Café crème,0,1\n"
    assert proposal_for(tmp_path, text).sales["encoding"] == "utf-8"


@pytest.mark.parametrize(
    ("encoding", "sku"), [("cp1252", "Crème brûlée"), ("cp1250", "Čaj"), ("cp932", "緑茶"), ("cp850", "Käse")]
)
def test_a_code_page_that_is_in_doubt_is_asked_for(tmp_path, encoding, sku):
    text = f"sku,date,units\n{sku},2024-01-01,1\n".encode(encoding)
    with pytest.raises(SettingsError, match=rf"sales\.csv is not utf-8 text.*{encoding} for.*--encoding"):
        proposal_for(tmp_path, text)
    settings = written(proposal_for(tmp_path, text, settings={"encoding": encoding}))
    assert read_all(tmp_path, settings).sales == [(sku, "2024-01-01", 1)]


@pytest.mark.parametrize(
    ("hints", "cause"),
    [({"settings": {"encoding": "ansii"}}, "not a text encoding"), ({"exclude": ["sku"]}, "needs a value")],
)
def test_a_mistyped_flag_is_named(tmp_path, hints, cause):
    with pytest.raises(SettingsError, match=cause):
        proposal_for(tmp_path, long(), **hints)


def test_a_product_called_total_is_kept(tmp_path):
    assert "total_labels" not in proposal_for(tmp_path, long().replace("Brötchen", "Total")).sales


def test_months_are_read_by_a_format(tmp_path):
    found = read_all(tmp_path, written(proposal_for(tmp_path, "sku,month,units\nA,2024-01,1\nA,2024-02,2\n")))
    assert found.sales == [("A", "2024-01-01", 1), ("A", "2024-02-01", 2)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (long(number=lambda units: f"{units} pcs"), r'column `units`, row 2: expected a number, found "1.0 pcs" \(18'),
        (long().partition("\n")[2], "no row of column names"),
        ("store,sku,date,units\n", "no rows of sales"),
    ],
    ids=range(3),
)
def test_a_file_that_cannot_be_read_says_what_to_change(tmp_path, text, cause):
    with pytest.raises(DataError, match=cause):
        proposal_for(tmp_path, text)


def test_column_names_stay_text_in_the_settings_file(tmp_path):
    odd = "x\\\n[model]\nseed = 5 #"
    text = f'"{odd}",date,units,"y{odd}"\nA,2024-01-01,1,z\n'
    settings = written(proposal_for(tmp_path, text, keys=[odd]))
    assert (settings.sales.keys, settings.model.seed) == ((odd,), 0)


def test_a_folder_is_judged_on_all_its_files(tmp_path):
    (tmp_path / "a.csv").write_text("sku,date,units\nA,13/01/2024,1\n")
    (tmp_path / "b.csv").write_text("Units,SKU,Date\n2,A,01/02/2024\n")
    (tmp_path / "c.csv").write_text("")
    found = read_all(tmp_path, written(propose(".", tmp_path, Hints())))
    assert sorted(found.sales) == [("A", "2024-01-13", 1), ("A", "2024-02-01", 2)]


def test_a_query_is_sampled_like_a_file(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        pd.DataFrame(EXPECTED, columns=["store", "sku", "date", "units"]).to_sql("sold", database, index=False)
    settings = written(propose("sqlite:///shop.db", tmp_path, Hints(), "SELECT *\nFROM sold"))
    assert read_all(tmp_path, settings).sales == EXPECTED


def test_a_password_is_never_written_down(tmp_path):
    with pytest.raises(SettingsError, match="environment variable"):
        propose("postgresql://me:hunter2@127.0.0.1:1/shop", tmp_path, Hints(), "SELECT 1")


@pytest.mark.parametrize(
    ("column", "first", "label", "weekday"),
    [
        ("date", "2024-01-01", "start", 1),
        ("date", "2024-01-05", "end", 6),
        ("Week starting", "2024-01-07", "start", 0),
        ("W/E", "2024-01-01", "end", 2),
    ],
)
def test_weekly_sales_get_their_frequency_and_a_night_for_each_week(tmp_path, column, first, label, weekday):
    weeks = pd.date_range(first, periods=9, freq="7D").delete(4).date
    text = f"sku,{column},units\n" + "".join(f"{sku},{week},3\n" for week in weeks for sku in "ab")
    settings = written(proposal_for(tmp_path, text))
    assert (settings.sales.frequency, settings.sales.week_label) == ("week", label)
    assert (settings.forecast.horizon, settings.schedule.cron) == (13, f"0 2 * * {weekday}")
    assert written(proposal_for(tmp_path, long())).sales.frequency == "day"


def test_iso_week_numbers_are_weekly_sales_through_a_53rd_week(tmp_path):
    weeks = ["2020-W51", "2020-W52", "2020-W53", "2021-W01", "2021-W02"]
    sales = written(
        proposal_for(tmp_path, "sku,week,units\n" + "".join(f"a,{week},3\nb,{week},4\n" for week in weeks))
    ).sales
    assert (sales.frequency, sales.week_label, sales.date_format) == ("week", "start", "%G-W%V")
