import numpy as np

from deepglo_core import Roles
from tests.panels import fit, grid, long


def test_seasonal_naive_repeats_the_last_day_of_that_weekday_that_could_sell():
    demand, is_open = np.arange(1.0, 22)[None], np.ones((1, 21))
    demand[0, 15], is_open[0, 15] = 0, 0
    demand[0, 16] = np.nan
    model = fit(
        long(demand, open=is_open), horizon=9, model="seasonal_naive", roles=Roles(known=("open",), open="open")
    )
    plan = long(np.zeros((1, 9)), model.predict()["date"], open=1).drop(columns="demand")
    forecast = model.predict(plan)
    assert grid(forecast).to_numpy().tolist() == [[15, 9, 10, 18, 19, 20, 21, 15, 9]]
    np.testing.assert_allclose(forecast["p90"] - forecast["mean"], 1.28155 * 7 * np.sqrt([1] * 7 + [2] * 2), rtol=1e-4)
