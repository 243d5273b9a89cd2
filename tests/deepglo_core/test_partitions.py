import numpy as np
import pandas as pd
import pytest

from deepglo_core import partitions
from deepglo_core.baselines import SeasonalNaive
from deepglo_core.partitions import ReadOnce, sample_history
from tests.publishing import history_of, march, poisson_sales


@pytest.fixture(scope="module")
def history():
    return history_of(poisson_sales([f"sku {number}" for number in range(60)]), march(20), partitions=6)


def test_a_sample_has_the_same_series_at_an_earlier_date(history):
    sample = sample_history(history, 15)
    earlier = sample.until(pd.Timestamp(march(10)))
    assert (sample.partitions, sample.series_count, earlier.length) == (2, 20, history.length - 10)
    np.testing.assert_array_equal(earlier.read(1, 5, 0).demand, sample.read(1, 15, 0).demand[:, :5])
    assert sample_history(history, 51) is history


@pytest.mark.parametrize(("back", "ahead"), [(1, 0), (10, 7), (70, 7), (10, 30)])
def test_a_kept_panel_gives_what_a_fresh_read_does(history, back, ahead):
    kept, fresh = (one.read(2, back, ahead) for one in (ReadOnce(history, SeasonalNaive(7, 7)), history))
    assert kept.dates.equals(fresh.dates)
    np.testing.assert_array_equal(kept.demand, fresh.demand)
    np.testing.assert_array_equal(kept.can_sell, fresh.can_sell)


def test_a_large_history_keeps_no_panels(history, monkeypatch):
    assert isinstance(ReadOnce.if_small(history, SeasonalNaive(7, 7)), ReadOnce)
    monkeypatch.setattr(partitions, "MAX_CELLS", 100)
    assert ReadOnce.if_small(history, SeasonalNaive(7, 7)) is history
