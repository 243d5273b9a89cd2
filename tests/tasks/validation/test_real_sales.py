"""Real sales must get through. These skip where the public data sets are not beside the repository."""

from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from deepglo.tasks.store.history import Arrivals
from tests.chain import Chain, problem

DATA = Path(__file__).parents[4] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the public data sets are absent")


@pytest.mark.parametrize(
    ("name", "settings", "awkward"),
    [
        ("rossmann", {"known": ["open", "promo", "state_holiday"], "open": "open"}, ["2014-07-01", "2014-12-25"]),
        ("online_retail", {"known": ["open"], "open": "open"}, ["2010-12-22", "2011-01-01"]),
        ("wiki", {}, ["2016-09-17"]),
    ],
)
def test_a_real_panel_passes_on_any_date_with_its_demand_intact(tmp_path, name, settings, awkward):
    source = DATA / name / "sales.parquet"
    chain = Chain(tmp_path, source=str(source), keys=["id"], demand="demand", **settings)
    assert chain.night().known == tuple(settings.get("known", ()))
    demand = pd.read_parquet(source, columns=["demand"])["demand"].to_numpy()
    assert np.nansum(chain.panel().demand, dtype=float) >= 0.995 * np.nansum(demand, dtype=float)
    assert not Arrivals.of(chain.store.snapshot(), chain.report.as_of).holds.held.any()
    for as_of in awkward:
        assert chain.night((date.fromisoformat(as_of) - date(2024, 1, 1)).days).outcome == "pass"


def test_raw_invoice_lines_lose_their_cancelled_giants_and_their_half_day(tmp_path):
    source = DATA / "online_retail" / "transactions.parquet"
    columns = {"keys": ["stock_code"], "date": "invoice_date", "demand": "quantity", "known": ["unit_price"]}
    chain = Chain(tmp_path, source=str(source), price="unit_price", **columns)
    assert chain.night().as_of == date(2011, 12, 8)
    assert problem(chain.report, "leak").column == "unit_price"
    panel = chain.panel()
    assert np.nanmax(panel.demand) < 15_000
    assert panel.can_sell[:, -7:].all(axis=0).tolist() == [True, False, True, True, True, True, True]
