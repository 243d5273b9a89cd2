import numpy as np
import pandas as pd
import pytest

from deepglo_core import DeepGLO, ModelSettings
from deepglo_core.data.frames import history_from_frame
from deepglo_core.settings import Roles
from tests.chain import at, day, row_of, sales

COLUMNS = {"keys": ["store", "sku"], "date": "date", "demand": "units"}
SALES = sales(range(60), price=5.0, promo=0, listed=1).astype({"units": float})
SALES.loc[::9, "units"] = 0
SALES = SALES[~(at(SALES, "C") & SALES.sku.isin(["y", "z"]))]
ITEMS = {"w": "tea", "x": "tea", "y": "jam", "z": "jam"}
ROLES = Roles(known=("promo",), price="price", listed="listed")


def items(**more):
    table = pd.DataFrame((ITEMS | more).items(), columns=["sku", "group"])
    return table.assign(launch_date=np.where(table["sku"].str.len() > 1, "2001-01-01", "2024-03-01"))


def plan(*rows, **same):
    return pd.DataFrame([{"date": day(62)} | same | row for row in rows])


def read(table=SALES, **options):
    return history_from_frame(table, roles=ROLES, **COLUMNS, **options).read(0, 100, 7)


def new(table=SALES, **options):
    panel = read(table, **options)
    return " ".join(panel.series[np.isnan(panel.demand).all(axis=1)][["store", "sku"]].sum(axis=1))


def test_a_new_item_goes_to_the_trading_stores_that_sell_its_kind():
    assert new(attributes=items(m="tea", n="jam", o="toys")) == "Am An Ao Bm Bn Bo Cm Co"
    assert new(SALES[~at(SALES, "B", days=range(30, 60))], attributes=items(n="jam")) == "An"
    assert new(attributes=items(m="tea"), plan=plan({"store": "B", "sku": "m", "promo": 1})) == "Bm"
    assert new(attributes=pd.DataFrame({"store": list("ABCD"), "region": "north"})) == ""
    shelves = pd.DataFrame({"store": ["A", "C", "D"], "sku": ["w", "y", "w"], "shelf": "top"})
    assert (new(attributes=shelves), new(attributes=shelves, new_items="all")) == ("", "Cy Dw")


def test_an_item_masters_past_is_not_forecast_unless_the_plan_or_the_setting_asks():
    master = items(**{f"old{number}": "jam" for number in range(6)})
    assert new(attributes=master) == ""
    assert new(attributes=master, plan=plan({"sku": "old3", "promo": 1})) == "Aold3 Bold3"
    assert len(new(attributes=master, new_items="all").split()) == 12
    assert new(attributes=items(m="tea").drop(columns="launch_date")) == ""
    assert new(attributes=items(**{f"old{number}": "jam" for number in range(4000)}), new_items="all") == ""


@pytest.mark.parametrize(
    ("rows", "described", "expected"),
    [
        ([{"store": "A", "sku": "n", "price": 2.0}], False, "An"),
        ([{"sku": "n", "listed": 1}], False, "An Bn Cn"),
        ([{"store": "C", "sku": "y", "promo": 1}], True, "Cy"),
        ([{"sku": "y", "promo": 1}], True, ""),
        ([{"store": "A", "sku": "n", "price": 2.0}], True, ""),
        ([{"store": "A", "sku": "n", "promo": 1}], False, ""),
        ([{"store": "A", "sku": "0X", "price": 2.0}], False, ""),
        ([{"store": "D", "sku": "x", "price": 2.0}], False, ""),
        ([{"store": "C", "sku": "y", "listed": 0}], False, ""),
        ([{"store": "C", "sku": "y", "price": 2.0, "date": day(59)}], False, ""),
    ],
)
def test_the_plan_announces_what_it_puts_on_sale_but_not_its_likely_slips(rows, described, expected):
    assert new(plan=plan(*rows), attributes=items() if described else None) == expected


def test_a_full_plan_announces_the_items_and_stores_that_it_prices_however_many():
    def full(stores, skus):
        rows = sales(range(60, 67), stores, skus, price=5.0).drop(columns="units")
        return rows.assign(price=rows["price"].mask(at(rows, "C") & ~rows["sku"].isin(["w", "x"])))

    dead = [f"old{number}" for number in range(6)]
    assert new(plan=full("ABCD", "wxyzn")) == "An Bn Dn Dw Dx Dy Dz"
    described = items(**dict.fromkeys(dead, "jam"))
    assert len(new(plan=full("ABC", [*"wxyz", *dead]), attributes=described).split()) == 12
    assert new(plan=full("ABC", [*"wxyz", *dead]).drop(columns="price").assign(promo=0), attributes=described) == ""


def test_a_new_item_sells_from_its_first_price_or_at_once_with_none_and_has_no_past():
    panel = read(attributes=items(m="tea", n="tea"), plan=plan({"sku": "n", "price": 2.0}))
    unpriced, priced = (row_of(panel, "A", sku) for sku in "mn")
    assert panel.can_sell[unpriced].tolist() == [False] * 60 + [True] * 7
    assert panel.can_sell[priced].tolist() == [False] * 62 + [True] * 5
    assert np.isnan(panel.numbers["price"][unpriced]).all()
    assert panel.series["group"][priced] == "tea"


def test_new_and_delisted_items_need_no_retraining_and_change_no_other_series():
    def fit(attributes):
        settings = ModelSettings(steps=10, rank=2, width=8)
        return DeepGLO.fit(SALES, **COLUMNS, horizon=7, roles=ROLES, attributes=attributes, settings=settings)

    def means(model, plan=None):
        return model.predict(plan).groupby(["store", "sku", "method"])["mean"].mean()

    model, more = fit(items()), items(a="tea")
    before, announced = means(model), means(model.update(SALES[:0], more))
    pd.testing.assert_series_equal(announced[before.index], before, rtol=1e-5)
    pd.testing.assert_series_equal(means(fit(more)), announced)
    assert announced.drop(before.index).index.tolist() == [(store, "a", "no_history") for store in "ABC"]
    assert announced[:, "a"].between(8, 40).all()

    # The large newcomer sorts first, where a model that went by position would give it another's history.
    first_week = sales(range(53, 60), "A", "a", level=900, price=5.0, promo=0, listed=1)
    ending = plan(*({"date": day(number)} for number in range(60, 67)), sku="x", listed=0)
    later = means(model.update(first_week, more), ending)
    assert later["A", "a", "short_history"] > 300
    assert not later[:, "x"].any()
    assert later.drop(["a", "x"], level="sku").between(10, 40).all()
