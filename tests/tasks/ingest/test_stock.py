from functools import partial

import pandas as pd
import pytest

from deepglo.tasks.forecasts.orders import Ordering
from deepglo.tasks.ingest import stock
from deepglo.tasks.ingest.dry_run import dry_run
from deepglo_core.baselines import MovingAverage
from deepglo_core.data.panel import in_turn
from tests.chain import TODAY, Chain, day, problem, sales

SECTIONS = {"stock": {"source": "stock"}, "open_orders": {"source": "open.csv"}, "orders": {"lead_time": 1}}
NO_ORDERS = "store,sku,arrives,quantity\n"


@pytest.fixture
def chain(tmp_path):
    """Four items that sell 10 a day through day 20, the 21st of January."""
    chain = Chain(tmp_path, SECTIONS).write("all.csv", sales(range(21), "A").assign(units=10))
    return chain.write("open.csv", NO_ORDERS, ".")


def counts(**by_sku):
    return "store,sku,date,on_hand\n" + "".join(f"A,{sku},{day(20)},{units}\n" for sku, units in by_sku.items())


def orders(chain):
    chain.night()
    panel, ordering = chain.panel(), Ordering.of(chain.project, chain.store.history(chain.report.as_of))
    return ordering.plan(MovingAverage(7, 56).predict(panel, 7, (0.1, 0.9)), panel).frame().set_index("sku")


def on_hand(table):
    return table["on_hand"].dropna().to_dict()


def test_a_bad_row_costs_only_its_own_series_order_and_is_named(chain):
    table = orders(chain.write("a.csv", counts(w=5, x=-3, y="many", z="", other=1), "stock"))
    assert table["quantity"].dropna().to_dict() == {"w": 10}
    for sku, word in {"x": "negative", "y": "unreadable", "z": "no count"}.items():
        assert word in table["note"][sku]
    messages = " ".join(one.message for one in chain.report.problems if one.check == "stock")
    for words in ("row 3: -3 is negative", 'row 4: expected a number, found "many"', 'row 6: no series has store "A"'):
        assert words in messages
    assert dry_run(chain.project, in_turn, TODAY).counted_series == 3


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.xlsx"])
def test_any_format_gives_the_same_stock_and_bins_add_up(chain, name):
    table = pd.DataFrame({"Bin": [1, 2, 1], "SKU": list("wwx"), "Store": "A", "Date": day(20), "On hand": [1.5, 2, 0]})
    (chain.root / "stock").mkdir()
    path = chain.root / "stock" / name
    write = {".csv": partial(table.to_csv, sep=";"), ".parquet": table.to_parquet, ".xlsx": table.to_excel}
    write[path.suffix](path, index=False)
    assert on_hand(orders(chain)) == {"w": 3.5, "x": 0}


@pytest.mark.parametrize("most", [2, 100])
def test_the_newest_file_stands_and_only_a_change_of_meaning_is_committed(chain, monkeypatch, most):
    monkeypatch.setattr(stock, "MOST_COUNTS", most)
    chain.write("b.csv", counts(w=1, x=2), "stock").write("a.csv", counts(w=7), "stock")
    assert on_hand(orders(chain)) == {"w": 7, "x": 2}
    before = chain.store.snapshot().commit.contents
    chain.write("b.csv", counts(x=2), "stock").write("a.csv", counts(w="7.0"), "stock").night()
    assert chain.store.snapshot().commit.contents == before


def test_an_old_count_is_rolled_forward_by_an_order_that_has_since_left_the_list(chain):
    chain.write("a.csv", counts(w=25, x=25), "stock")
    chain.write("open.csv", f"{NO_ORDERS}A,w,{day(21)},100\nA,x,{day(25)},100\n", ".")
    assert orders(chain)["on_order"].tolist() == [100, 100, 0, 0]
    chain.write("next.csv", sales([21, 22], "A").assign(units=10)).write("open.csv", NO_ORDERS, ".")
    for _ in range(2):
        table = orders(chain)
        assert (on_hand(table), table["on_order"].sum()) == ({"w": 105, "x": 5}, 0)
        assert "rolled forward" in table["note"]["w"]
    chain.write("open.csv", f"{NO_ORDERS}A,x,{day(25)},100\nA,y,{day(25)},0\n", ".")
    assert dry_run(chain.project, in_turn, TODAY).open_orders == 1


@pytest.fixture
def lists(tmp_path):
    chain = Chain(tmp_path, SECTIONS | {"open_orders": {"source": "open"}})
    chain.write("all.csv", sales(range(21), "A").assign(units=10))
    return chain.write("a.csv", counts(w=5, x=5, y=5, z=5), "stock")


@pytest.mark.parametrize("name", ["open_2024-01-{}.csv", "202401{}_0200 open.csv", "2024/01/{}/open.csv"])
def test_the_last_version_of_a_list_stands_and_other_lists_add_up(lists, name):
    lists.write(name.format(21), f"{NO_ORDERS}A,w,{day(24)},100\n", "open")
    lists.write(name.format(20), f"{NO_ORDERS}A,w,{day(24)},100\nA,x,{day(23)},100\n", "open")
    lists.write("acme.csv", f"{NO_ORDERS}A,y,{day(26)},7\n", "open")
    assert orders(lists)["on_order"].tolist() == [100, 0, 7, 0]
    assert orders(lists.write(name.format(22), NO_ORDERS, "open"))["on_order"].tolist() == [0, 0, 7, 0]


@pytest.mark.parametrize(
    ("numbers", "arrives", "on_order"),
    [((1, 2), 24, 200), ((1, 2), 22, 200), ((1, 1), 24, None), ((1, ""), 24, None), (None, 24, None)],
)
def test_a_series_in_two_lists_gets_no_order_unless_their_numbers_differ(lists, numbers, arrives, on_order):
    for place, (name, skus, due) in enumerate([("a.csv", "wx", 22), ("b.csv", "w", arrives)]):
        table = pd.DataFrame({"store": "A", "sku": list(skus), "arrives": day(due), "quantity": 100})
        lists.write(name, table.assign(Order=numbers[place]) if numbers else table, "open")
    table = orders(lists)
    assert table["quantity"].isna().tolist() == [on_order is None, False, False, False]
    if on_order:
        assert table["on_order"].tolist() == [on_order, 100, 0, 0]
    else:
        message = problem(lists.report, "open_orders").message
        assert all(words in message for words in ("open/a.csv", "open/b.csv", 'sku "w"', "`order`"))


@pytest.mark.parametrize(("numbers", "unordered"), [(None, True), ((1, 2), True), ((1, 1), False)])
def test_a_purchase_order_named_by_its_date_does_not_quietly_replace_the_one_before(lists, numbers, unordered):
    for place, due in enumerate([24, 25]):
        table = pd.DataFrame({"store": "A", "sku": ["w"], "arrives": day(due), "quantity": 100})
        lists.write(f"po_2024-01-2{place}.csv", table.assign(order=numbers[place]) if numbers else table, "open")
    assert orders(lists)["quantity"].isna().tolist() == [unordered, False, False, False]
    if unordered:
        assert "po_2024-01-20.csv" in problem(lists.report, "open_orders").message


def test_every_earlier_purchase_order_that_is_still_due_stops_its_series(lists):
    for place, lines in enumerate([["w,30,5"], ["x,21,5", "y,30,5"], ["y,30,2"]]):
        rows = (f"A,{sku},{day(int(due))},{units}\n" for sku, due, units in (line.split(",") for line in lines))
        lists.write(f"po_2024-01-1{place}.csv", NO_ORDERS + "".join(rows), "open")
    assert orders(lists)["quantity"].isna().tolist() == [True, True, True, False]


def test_without_the_open_orders_nothing_is_ordered_until_they_have_once_been_read(chain):
    chain.write("a.csv", counts(w=0), "stock").write("open.csv", "store,sku,when,quantity\n", ".")
    assert orders(chain)["quantity"].isna().all()
    assert "`arrives`" in problem(chain.report, "open_orders").message

    read = orders(chain.write("open.csv", f"{NO_ORDERS}A,w,{day(22)},4\n", "."))
    (chain.root / "open.csv").unlink()
    assert orders(chain)["quantity"]["w"] == read["quantity"]["w"] == 6
    assert "no file at open.csv" in problem(chain.report, "open_orders").message
