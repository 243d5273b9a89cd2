import tomllib

import pandas as pd
import pytest

from deepglo.tasks.onboarding.layout import ALL_SALES, Hints, NeedsAnswer
from deepglo.tasks.onboarding.proposal import propose, render
from deepglo.tasks.settings import parse_settings
from deepglo.tasks.sources.rows import DATE, DEMAND
from deepglo_core.errors import DataError
from tests.reading import read_all
from tests.tasks.onboarding.exports import STYLES, magento_items, on, order_lines, pick, shopify

LINES = order_lines()


def proposal_for(root, table, **hints):
    pd.DataFrame(table).to_csv(root / "sales.csv", index=False)
    return propose("sales.csv", root, Hints(**hints))


def read_as_proposed(root, proposal):
    return read_all(root, parse_settings(tomllib.loads(render(proposal))))


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(("orders", "products"), [(60, 8), (400, 120)])
def test_a_shop_systems_export_gives_each_products_units_on_each_day(tmp_path, style, orders, products):
    lines = order_lines(seed=orders, orders=orders, products=products)
    table, keys, date, demand, sold = style(lines)
    proposal = proposal_for(tmp_path, table)
    assert (sorted(proposal.sales["keys"]), proposal.sales["date"], proposal.sales["demand"]) == (keys, date, demand)
    found = read_as_proposed(tmp_path, proposal)
    expected = lines[sold].groupby([lines["at"].dt.floor("D"), *(pd.DataFrame(table)[key].astype(str) for key in keys)])
    assert found.table.groupby([DATE, *keys])[DEMAND].sum().to_dict() == expected["qty"].sum().to_dict()
    assert found.faults == []


def test_lines_that_each_cost_the_products_price_are_counted(tmp_path):
    table = {"date": on(LINES), "paid by": pick(LINES.shop, "card", "cash"), "money": LINES.price, "drink": LINES.name}
    sales = proposal_for(tmp_path, table).sales
    assert (sales["keys"], sales["count_rows"]) == (["drink"], True)


def test_steady_daily_sales_are_not_taken_for_prices(tmp_path):
    rows = pd.MultiIndex.from_product([pd.date_range("2025-01-01", periods=20), list("NSW"), list("abc")])
    table = rows.to_frame(index=False, name=["date", "store", "item"])
    table["sales"] = table["item"].map({"a": 20, "b": 30, "c": 45})
    assert proposal_for(tmp_path, table).sales["demand"] == "sales"


@pytest.mark.parametrize(
    "other",
    [
        {"Voucher": LINES.order, "Salesperson": pick(LINES.clerk, "E1", "E2", "E3"), "Buyer": LINES.buyer},
        {"Item Id": "5E+17"},
        {"SKU": LINES.sku.where(LINES.voided, "")},
        {"SKU": "L" + LINES.index.astype(str)},
    ],
    ids=["no product", "one series for all", "mostly blank", "one series a row"],
)
def test_poor_keys_are_a_question_and_never_a_proposal(tmp_path, other):
    with pytest.raises(NeedsAnswer, match="--key COLUMN"):
        proposal_for(tmp_path, {"Date": on(LINES), **other, "Qty": LINES.qty})


def test_poor_keys_that_are_asked_for_stand_with_a_warning(tmp_path):
    proposal = proposal_for(tmp_path, shopify(LINES)[0], keys=["Name"])
    assert proposal.sales["keys"] == ["Name"]
    assert any("most series sell on one day only" in note for note in proposal.notes)


def test_a_store_on_an_orders_first_line_stands_for_its_others_once_it_is_asked_for(tmp_path):
    found = read_as_proposed(tmp_path, proposal_for(tmp_path, shopify(LINES)[0], keys=["Location", "Lineitem name"]))
    quay, hill = LINES[~LINES.cancelled].groupby("shop")["qty"].sum()
    assert found.table.groupby("Location")[DEMAND].sum().to_dict() == {"Quay": quay, "Hill": hill}


@pytest.mark.parametrize(
    ("text", "layout"),
    [
        ("item,d_1,d_2,d_3\nA,1,2,3\n", "numbered `d_1`, `d_2` and so on.*headed by its date"),
        ("item,name,qty\n02/03/2025,,\nA,tea,1\nB,jam,2\n", "dates as headings.*a date on every line"),
        ("year,month,day,item,qty\n2025,3,1,A,2\n", "split over `year`, `month`, `day`"),
        ("item,qty\nA,1\n", "no column of dates"),
    ],
)
def test_a_layout_without_a_date_column_is_named_with_what_to_export(tmp_path, text, layout):
    (tmp_path / "sales.csv").write_text(text)
    with pytest.raises(DataError, match=layout):
        propose("sales.csv", tmp_path, Hints())


def test_a_stock_ledgers_negative_sales_are_pointed_out(tmp_path):
    [note] = proposal_for(tmp_path, {"Date": on(LINES), "Item": LINES.sku, "Quantity": -LINES.qty}).notes
    assert "negative" in note


def test_a_receipts_own_line_above_its_products_is_not_counted_again(tmp_path):
    lines = pd.DataFrame(
        {"Date": on(LINES), "Receipt Number": LINES.order, "Quantity": LINES.qty, "Details": LINES.name}
    )
    receipts = lines.groupby(["Date", "Receipt Number"], as_index=False).agg({"Quantity": "sum", "Details": ", ".join})
    kinds = {"Sale": receipts, "Sale Line": lines, "Payment": receipts.assign(Quantity=None, Details="Cash")}
    table = pd.concat(kinds, names=["Line Type"]).reset_index(level=0).sort_values("Receipt Number", kind="stable")
    found = read_as_proposed(tmp_path, proposal_for(tmp_path, table))
    assert found.table.groupby("Details")[DEMAND].sum().to_dict() == LINES.groupby("name")["qty"].sum().to_dict()


def units(root, table, **hints):
    proposal = proposal_for(root, table, **hints)
    return read_as_proposed(root, proposal).table.groupby(proposal.sales["keys"])[DEMAND].sum().to_dict()


def units_of(lines):
    return lines.groupby("sku")["qty"].sum().to_dict()


def typed(column, values):
    return {"Date": on(LINES), column: values, "Item": LINES.sku, "Qty": LINES.qty}


@pytest.mark.parametrize(
    ("column", "sale", "other"),
    [
        ("type", "S", "R"),
        ("Type", "", "R"),
        ("Type", "Invoice", "Loan"),
        ("Status", "1", "9"),
        ("Order Type", "OR", "RE"),
        ("Billing Type", "F2", "G2"),
        ("FKART", "F2", "RE"),
        ("Belegart", "Verkauf", "Rückgabe"),
    ],
)
def test_a_type_of_line_that_may_be_no_sale_is_a_question_that_either_flag_settles(tmp_path, column, sale, other):
    table = typed(column, pick(LINES.voided, sale, other))
    with pytest.raises(NeedsAnswer, match=f'"{other}".* under `{column}`.*--exclude .*--keep') as asked:
        proposal_for(tmp_path, table)
    assert other in asked.value.question.choices
    assert units(tmp_path, table, exclude=[f"{column.lower()}={other}"]) == units_of(LINES[~LINES.voided])
    assert units(tmp_path, table, keep=[column]) == units_of(LINES)


@pytest.mark.parametrize(("chosen", "sold"), [("R", ~LINES.voided), (ALL_SALES, LINES.qty > 0)], ids=["R", "none"])
def test_an_answer_about_types_adds_to_what_is_known_to_be_no_sale(tmp_path, chosen, sold):
    with pytest.raises(NeedsAnswer) as asked:
        proposal_for(tmp_path, typed("type", pick(LINES.voided, "S", "R").mask(LINES.cancelled, "Void")))
    proposal = propose("sales.csv", tmp_path, Hints().answered(asked.value.setting, [chosen]))
    assert read_as_proposed(tmp_path, proposal).table[DEMAND].sum() == LINES.qty[sold & ~LINES.cancelled].sum()


def test_a_type_that_gives_each_series_one_row_a_day_is_no_key_by_default(tmp_path):
    rows = pd.MultiIndex.from_product([pd.date_range("2025-01-01", periods=20), ["tea", "jam"], ["S", "R"]])
    table = rows.to_frame(index=False, name=["date", "item", "type"]).assign(units=[5, 1] * 40)
    with pytest.raises(NeedsAnswer, match="under `type`"):
        proposal_for(tmp_path, table)
    assert units(tmp_path, table, exclude=["type=R"]) == {"tea": 100, "jam": 100}


def test_a_status_of_no_sale_on_most_lines_is_a_question(tmp_path):
    with pytest.raises(NeedsAnswer, match="--exclude 'Status=Draft'"):
        proposal_for(tmp_path, typed("Status", pick(LINES.voided, "Draft", "Posted")))


def test_coded_returns_with_a_negative_quantity_are_netted_with_no_question(tmp_path):
    signed = LINES.assign(qty=LINES.qty.mask(LINES.voided, -LINES.qty))
    assert units(tmp_path, typed("type", pick(LINES.voided, "S", "R")) | {"Qty": signed.qty}) == units_of(signed)


@pytest.mark.parametrize(
    ("column", "by", "values"),
    [
        ("Channel", LINES.shop, ["W", "S"]),
        ("Till", LINES.clerk, ["1", "2", "3"]),
        ("Size", LINES.shop, ["S", "R"]),
        ("State", LINES.clerk, ["CA", "NY", "TX"]),
        ("Payment Type", LINES.shop, ["CC", "CA"]),
        ("Customer Type", LINES.shop, ["B", "C"]),
        ("Order Type", LINES.shop, ["B2B", "B2C"]),
        ("Sale Type", LINES.shop, ["Retail", "Wholesale"]),
        ("Transaction Type", LINES.shop, ["Cash", "Credit Card"]),
        ("Type", LINES.shop, ["Member", "Guest"]),
        ("Status", LINES.shop, ["Shipped", "Processing"]),
        ("Type", LINES["item"] % 2, ["A", "B"]),
        ("Type", LINES["item"] % 2, ["Product", "Service"]),
        ("Product Type", LINES["item"] % 2, ["Food", "Bundle"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_ordinary_column_of_few_values_raises_no_question(tmp_path, column, by, values):
    assert units(tmp_path, typed(column, pick(by, *values))) == units_of(LINES)


@pytest.mark.parametrize("blank", ["", "NULL"])
def test_a_parents_line_is_not_counted_beside_its_parts(tmp_path, blank):
    table = magento_items(LINES).replace("NULL", blank)
    assert units(tmp_path, table) == units_of(LINES)
    for lacking, exclude in (
        ("parent_item_id", ["product_type=bundle", "product_type=configurable"]),
        ("product_type", ["parent_item_id=*"]),
    ):
        with pytest.raises(NeedsAnswer, match=f"--exclude '{exclude[0].partition('=')[0]}="):
            proposal_for(tmp_path, table.drop(columns=lacking))
        assert units(tmp_path, table.drop(columns=lacking), exclude=exclude) == units_of(LINES)
