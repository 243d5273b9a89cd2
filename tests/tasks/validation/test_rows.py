import json

import numpy as np
import pytest

from deepglo.tasks.errors import Refused, SettingsError
from tests.chain import Chain, checks, day, problem, sales


def with_cell(table, row, column, value):
    table = table.astype({column: object})
    table.loc[row, column] = value
    return table


@pytest.fixture
def chain(tmp_path):
    return Chain(tmp_path).write("0.csv", sales(range(5)))


@pytest.mark.parametrize(
    ("column", "value", "check"),
    [
        ("units", "12 pcs", "unreadable"),
        ("units", 1e30, "range"),
        ("date", "soon", "unreadable"),
        ("date", "", "dates"),
        ("sku", "", "keys"),
    ],
)
def test_a_bad_row_is_named_and_its_day_is_unknown_rather_than_zero(chain, column, value, check):
    found = problem(chain.write("5.csv", with_cell(sales(5), 1, column, value)).night(), check)
    assert (found.level, found.file, found.column, found.row, found.count) == (
        "quarantine",
        "sales/5.csv",
        column,
        3,
        1,
    )
    assert found.fix
    assert np.argwhere(np.isnan(chain.panel().demand)).tolist() == [[1, 5]]


def test_one_bad_line_spoils_the_sum_that_it_is_part_of(tmp_path):
    lines = "".join(f"A,x,{day(number)},{units}\n" for number, units in [(0, 1), (1, 1), (1, "?"), (2, ""), (2, 1)])
    chain = Chain(tmp_path).write("a.csv", "store,sku,date,units\n" + lines)
    chain.night()
    np.testing.assert_array_equal(chain.demand("A", "x"), [1, np.nan, 1])


@pytest.mark.parametrize("price", ["n/k", -1])
def test_a_bad_price_is_a_gap_and_unlists_nothing(tmp_path, price):
    table = with_cell(sales(range(9), price=2.0), [0, 100], "units", 0)
    chain = Chain(tmp_path, known=["price"], price="price").write("a.csv", with_cell(table, 100, "price", price))
    assert chain.night().outcome == "quarantine"
    assert chain.panel().can_sell.all()
    assert (chain.panel().numbers["price"] == 2).all()


@pytest.mark.parametrize(
    ("broken", "check"),
    [
        (sales(5).drop(columns="units"), "schema"),
        (sales(5, skus=["junk"] * 4, units="abc"), "bad_rows"),
        (with_cell(sales(5), 3, "date", "0202-01-06"), "date_span"),
        (with_cell(sales(5), 3, "date", "2124-01-06"), "date_span"),
    ],
)
def test_a_broken_file_refuses_its_night_and_no_later_one(chain, broken, check):
    report = chain.write("5.csv", broken).refused()
    assert (problem(report, check).level, problem(report, check).file, report.late) == ("refuse", "sales/5.csv", False)
    assert "sales/5.csv" in report.refusal
    assert chain.write("6.csv", sales(6)).night().outcome == "quarantine"
    assert len(chain.panel()) == 12
    assert np.isnan(chain.demand("A", "z")[5])
    assert chain.write("5.csv", sales(5)).night().outcome == "pass"
    assert not np.isnan(chain.panel().demand).any()


def test_a_broken_version_of_a_file_costs_none_of_its_stored_days(chain):
    chain.night()
    before = chain.panel().demand
    assert problem(chain.write("0.csv", sales(range(6), units="abc")).refused(), "bad_rows").count == 72
    assert problem(chain.night(accept=["bad_rows"]), "bad_rows").accepted
    np.testing.assert_array_equal(chain.panel().demand, before)
    assert "still set aside" in problem(chain.night(), "schema").message


def test_a_covariate_that_no_source_has_is_refused(chain):
    chain.configure(known=["prise"])
    assert problem(chain.refused(), "schema").column == "prise"


def test_too_many_series_are_refused_before_anything_is_merged(chain):
    chain.configure({"validation": {"max_series": 11}})
    with pytest.raises(Refused, match=r"sales/0\.csv takes the number of series past the limit of 11"):
        chain.night()


def test_an_empty_source_is_late(tmp_path):
    assert Chain(tmp_path).refused().late


def test_the_problems_of_many_files_are_folded(chain):
    for number in range(5, 13):
        chain.write(f"{number}.csv", with_cell(sales(number), [1, 2], "units", "abc"))
    found = [problem for problem in chain.night().problems if problem.check == "unreadable"]
    assert [problem.count for problem in found] == [2] * 5 + [6]


def own_suite(chain, name, severity, **kwargs):
    expectation = {"type": "expect_column_values_to_be_between", "kwargs": kwargs, "severity": severity}
    return chain.write(f"{name}.json", json.dumps({"expectations": [expectation]}), "expectations")


@pytest.mark.parametrize(("severity", "outcome"), [("info", "pass"), ("warning", "quarantine"), ("critical", "refuse")])
def test_a_projects_own_expectation_acts_by_its_severity(chain, severity, outcome):
    own_suite(chain, "rows", severity, column="units", max_value=90).write("5.csv", with_cell(sales(5), 1, "units", 91))
    report = chain.refused() if outcome == "refuse" else chain.night()
    found = problem(report, "expectations")
    assert (report.outcome, found.file, found.column, found.row, found.value) == (
        outcome,
        "sales/5.csv",
        "units",
        3,
        "91",
    )
    if outcome != "refuse":
        np.testing.assert_equal(chain.demand("A", "x")[5], 91 if outcome == "pass" else np.nan)


def test_a_project_can_gate_the_day_as_a_whole(chain):
    own_suite(chain, "day", "critical", column="stores_silent", max_value=0)
    assert "expectations" not in checks(chain.night())
    assert problem(chain.write("5.csv", sales(5, "AB")).refused(), "expectations").value == "1"


@pytest.mark.parametrize(
    ("suite", "message"),
    [
        ("{", "rows.json is not an expectation suite"),
        ('{"expectations": [{"type": "expect_miracles", "kwargs": {}}]}', "rows.json is not an expectation suite"),
        (
            '{"expectations": [{"type": "expect_column_values_to_be_null", "kwargs": {"column": "q"}}]}',
            "The columns are",
        ),
    ],
)
def test_a_suite_that_cannot_run_is_an_error_and_never_a_pass(chain, suite, message):
    with pytest.raises(SettingsError, match=message):
        chain.write("rows.json", suite, "expectations").night()
