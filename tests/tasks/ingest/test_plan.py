import numpy as np
import pytest

from deepglo.tasks.ingest import plan as plan_intake
from tests.chain import Chain, at, checks, day, problem, row_of, sales, words

SECTIONS = {"plan": {"source": "plan.csv"}, "attributes": {"source": "items.csv"}}


@pytest.fixture
def chain(tmp_path):
    history = sales(range(30), price=5.0, promo=0)
    history.loc[::9, "units"] = 0
    chain = Chain(tmp_path, SECTIONS, known=["price", "promo", "event"], price="price", text=["event"])
    return chain.write("a.csv", history).write("items.csv", "sku,group\nw,tea\nx,tea\ny,jam\nz,jam\n", ".")


def test_a_plan_that_ends_early_is_filled_and_reported_and_a_promotion_keeps_its_day(chain):
    plan = sales(range(30, 35), price=5.0, promo=0, event=None).drop(columns="units")
    plan.loc[at(plan, "A", "x", 34), ["price", "promo"]] = [4.0, 1]
    plan.loc[at(plan, "C", "z"), "price"] = np.nan
    gaps = problem(chain.write("plan.csv", plan, ".").night(), "plan_gaps")
    assert (gaps.column, gaps.count, chain.report.outcome) == (None, 2 * 11, "pass")
    assert "`price`" in gaps.message
    assert str(day(35)) in gaps.message
    panel = chain.panel(ahead=10)
    assert panel.numbers["price"][row_of(panel, "A", "x"), 30:].tolist() == [5, 5, 5, 5, 4, 5, 5, 5, 5, 5]
    assert np.argwhere(panel.numbers["promo"]).tolist() == [[row_of(panel, "A", "x"), 34]]
    assert panel.can_sell[:, 30:].sum(axis=1).tolist() == [10] * 11 + [0]


def test_days_read_beyond_the_horizon_are_filled_without_a_word(chain):
    chain.write("plan.csv", sales(range(30, 37), price=6.0, promo=0, event=None).drop(columns="units"), ".")
    assert "plan_gaps" not in checks(chain.night())
    assert (chain.panel(ahead=14).numbers["price"][:, 30:] == 6).all()


def test_exceptions_apply_by_scope_and_range_and_those_that_match_nothing_are_reported(chain):
    rows = [
        f"A,tea,{day(31)},{day(32)},,2,",
        f",,{day(30)},{day(33)},,1,fair",
        f"B,,{day(35)},,7,,",
        f"Z,,{day(31)},,1,,",
    ]
    chain.write("plan.csv", "\n".join(["store,group,from,to,price,promo,event", *rows]), ".")
    unmatched = problem(chain.night(), "plan_unmatched")
    assert (unmatched.row, unmatched.value) == (5, 'store "Z"')
    panel = chain.panel()
    assert panel.numbers["promo"][row_of(panel, "A", "x"), 30:].tolist() == [1, 2, 2, 1, 0, 0, 0]
    assert panel.numbers["price"][row_of(panel, "B", "y"), 30:].tolist() == [5] * 5 + [7] * 2
    assert words(panel.labels["event"])[0, 32:35].tolist() == ["fair", "fair", ""]
    assert panel.can_sell.all()


def test_a_new_plan_drops_cancelled_days_keeps_past_ones_and_leaves_old_commits_alone(chain):
    chain.write("plan.csv", f"date,event\n{day(30)},held\n{day(32)},cancelled\n", ".").night()
    chain.write("b.csv", sales(30, price=5.0, promo=0)).write("plan.csv", f"date,event\n{day(34)},new\n", ".").night()
    assert words(chain.panel().labels["event"])[0, 30:35].tolist() == ["held", "", "", "", "new"]
    assert words(chain.panel(29, commit=1).labels["event"])[0, 30:35].tolist() == ["held", "", "cancelled", "", ""]


def test_a_broken_plan_refuses_the_first_night_and_later_leaves_the_last_plan_in_place(chain):
    chain.write("plan.csv", "when,what\n1,2\n", ".")
    assert problem(chain.refused(), "plan").file == "plan.csv"
    chain.write("plan.csv", f"date,event\n{day(32)},fair\n", ".").night()
    assert problem(chain.write("plan.csv", "when,what\n1,2\n", ".").night(), "plan").level == "quarantine"
    assert words(chain.panel().labels["event"])[0, 32] == "fair"


def test_a_day_that_the_plan_closes_is_not_waited_for(tmp_path):
    chain = Chain(tmp_path, {"plan": {"source": "plan.csv"}}, known=["open"], open="open")
    chain.write("a.csv", sales(range(30))).write("plan.csv", f"date,open\n{day(30)},0\n", ".")
    assert chain.night(30).outcome == "pass"
    assert problem(chain.refused(31), "freshness")


def test_a_plan_replaced_every_night_keeps_each_days_last_word_in_few_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(plan_intake, "MOST_PARTS", 3)
    chain = Chain(tmp_path, {"plan": {"source": "plan.csv"}}, known=["promo"])
    for night in range(5):
        plan = sales(range(night + 1, night + 4), promo=night + 1).drop(columns="units")
        chain.write(f"{night}.csv", sales(night)).write("plan.csv", plan, ".").night()
    assert chain.panel(ahead=3).numbers["promo"][0, 1:].tolist() == [1, 2, 3, 4, 5, 5, 5]
    assert len(chain.store.snapshot().commit.plans) == 3


def test_a_plan_file_may_have_no_row_for_some_partition(tmp_path, monkeypatch):
    monkeypatch.setattr("deepglo.tasks.store.grid.PARTITION_SERIES", 4)
    chain = Chain(tmp_path, {"plan": {"source": "plan"}}, known=["promo"]).write("a.csv", sales(range(30), promo=0))
    chain.write("all.csv", sales([31], promo=1).drop(columns="units"), "plan")
    chain.write("one.csv", f"store,sku,date,promo\nA,x,{day(33)},1\n", "plan").night()
    assert chain.panel(ahead=5).numbers["promo"][:, 30:].sum(axis=0).tolist() == [0, 12, 0, 1, 0]
