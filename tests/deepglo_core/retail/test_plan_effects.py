import numpy as np
import pandas as pd
import pytest

from deepglo_core import Roles
from tests.panels import fit, grid, long

AHEAD = pd.date_range("2025-07-01", periods=7)
ELASTICITY = {"wine": -2.5, "salt": -0.5, "perverse": 1.0}
SHELF = np.repeat(list(ELASTICITY), 12)


@pytest.fixture(scope="module")
def model():
    """Half of each shelf has had cuts of up to a quarter. None has had a rise."""
    random = np.random.default_rng(0)
    cuts = random.uniform(0.1, 0.25, (36, 40)) * (random.random((36, 40)) < 0.2) * (np.arange(36)[:, None] % 2)
    share = np.pad(1 - np.repeat(cuts, 7, 1), ((0, 0), (0, 20)), constant_values=1)
    sales = long(random.poisson(30 * share ** np.vectorize(ELASTICITY.get)(SHELF)[:, None]), price=4 * share)
    shelves = pd.DataFrame({"id": sales["id"].unique(), "shelf": SHELF})
    return fit(sales, 40, roles=Roles(known=("price",), price="price"), attributes=shelves)


def demand(model, share):
    return grid(model.predict(pd.DataFrame({"date": AHEAD, "price": 4 * share}))).to_numpy()


def test_no_rise_raises_any_series_on_any_day(model):
    steps = np.diff([demand(model, share) for share in (0.3, 0.6, 0.95, 1, 1.05, 1.3, 3)], axis=0)
    assert (steps <= 1e-4).all()


@pytest.mark.parametrize("shelf", ["wine", "salt"])
@pytest.mark.parametrize("share", [0.5, 1.2])
def test_a_price_never_seen_follows_the_shelfs_elasticity_also_for_items_never_repriced(model, shelf, share):
    found = np.log(demand(model, share).sum(1) / demand(model, 1).sum(1))[shelf == SHELF] / np.log(share)
    assert (found[::2].mean(), found[1::2].mean()) == pytest.approx([ELASTICITY[shelf]] * 2, abs=0.3)


def test_a_new_items_plan_does_not_set_its_usual_price(model):
    shelves = pd.concat([model.attributes, pd.DataFrame({"id": ["new"], "shelf": "wine"})])
    model = model.update(model.sales[:0], shelves)

    def sold(first_price):
        plan = pd.DataFrame({"id": "new", "date": AHEAD, "price": [first_price, *[4.0] * 6]})
        return model.predict(plan).query("id == 'new'")["mean"].to_numpy()

    assert sold(4.0).min() > 0
    assert (sold(8.0) <= sold(4.0) + 1e-4).all()


def test_a_week_with_no_open_days_sells_nothing():
    random, dates = np.random.default_rng(0), pd.date_range("2024-01-07", periods=60, freq="W")
    open_days = random.choice([0, 5, 6], (12, 60), p=[0.1, 0.1, 0.8])
    model = fit(long(random.poisson(100 * open_days), dates, days=open_days), 20, 2, roles=Roles(known=("days",)))
    forecast = grid(model.predict(pd.DataFrame({"date": dates[-2:] + pd.Timedelta(weeks=2), "days": [0, 6]})))
    np.testing.assert_allclose(forecast.mean(), [0, 600], rtol=0.1)
    assert grid(model.predict()).min(axis=None) > 400
