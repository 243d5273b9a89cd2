import pandas as pd
import pytest

from deepglo.tasks.sources import list_deliveries, read_plan
from deepglo.tasks.sources.rows import DATE, ROW, UNTIL
from deepglo_core.errors import DataError
from tests.reading import settings_for


def plan(root, text, **source):
    (root / "plan.csv").write_text(text)
    sections = {"plan": {"source": "plan.csv", **source}}
    settings = settings_for(sections, keys=["store", "sku"], known=["price", "deal"])
    [delivery] = list_deliveries(settings.plan, root)
    attributes = pd.DataFrame({"sku": ["A"], "category": ["tea"]})
    [rows] = read_plan(delivery, settings, {"deal": "text"}, attributes=attributes)
    return rows


def spans(rows):
    return [(str(first)[:10], str(last)[:10]) for first, last in zip(rows.table[DATE], rows.table[UNTIL], strict=True)]


def test_a_row_for_one_series_and_day_holds_on_that_day(tmp_path):
    rows = plan(tmp_path, "store,sku,date,price,buyer\nN,007,2024-03-01,2.5,x\n")
    assert spans(rows) == [("2024-03-01", "2024-03-01")]
    assert rows.table[["store", "sku", "price"]].to_numpy().tolist() == [["N", "007", 2.5]]


def test_exceptions_are_given_by_any_keys_or_attributes_and_a_range(tmp_path):
    lines = ["Category,store,From,To,deal,price,note", "tea,,2024-03-01,2024-03-07,2,,Spring", ",,,,,,"]
    rows = plan(tmp_path, "\n".join([*lines, ",N,2024-03-05,,,3,", ",N,2024-03-05,9999-12-31,,3,"]))
    assert spans(rows) == [("2024-03-01", "2024-03-07"), *[("2024-03-05", "2199-12-31")] * 2]
    assert rows.table[["category", "store"]].to_numpy().tolist() == [["tea", ""], ["", "N"], ["", "N"]]
    assert rows.table["deal"].dropna().tolist() == ["2"]
    assert rows.table["price"].isna().tolist() == [True, False, False]


def test_a_bad_range_is_reported_and_applies_to_no_day(tmp_path):
    rows = plan(tmp_path, "from,to,price\n2024-03-07,2024-03-01,1\n2024-03-01,soon,1\n")
    assert spans(rows) == [("NaT", "NaT")] * 2
    assert rows.unreadable[[ROW, "column"]].to_numpy().tolist() == [[2, "to"], [3, "to"]]


def test_an_unknown_scope_is_refused_rather_than_applied_to_every_series(tmp_path):
    text = "categry,date,price\ntea,2024-03-01,1\n"
    with pytest.raises(DataError, match="Did you mean `category`"):
        plan(tmp_path, text)
    assert plan(tmp_path, text, columns=["price"]).table["price"].tolist() == [1]


def test_a_plan_with_no_known_column_is_refused(tmp_path):
    with pytest.raises(DataError, match="none of the known columns"):
        plan(tmp_path, "store,sku,date,prize\nN,A,2024-03-01,1\n")
