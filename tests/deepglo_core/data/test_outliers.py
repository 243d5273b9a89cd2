import numpy as np
import pytest

from deepglo_core.data.outliers import DEFAULT_RATIO, find_outliers


def flagged(changes, level=5, days=200, scale=1.0):
    net = np.random.default_rng(0).poisson(level, days).astype(np.float32)
    for day, value in changes.items():
        net[day] += value
    return np.flatnonzero(find_outliers(net[None] * np.float32(scale), DEFAULT_RATIO)).tolist()


@pytest.mark.parametrize("scale", [1e-3, 1, 1e9])
@pytest.mark.parametrize("days", [[0], [90], [199], [170, 199], [198, 199]])
def test_an_absurd_day_is_found_wherever_it_is_and_at_any_scale(days, scale):
    assert flagged(dict.fromkeys(days, 9_999_999), scale=scale) == days


@pytest.mark.parametrize("size", [100, 5000])
@pytest.mark.parametrize("delay", [1, 3, 20])
def test_a_giant_order_and_its_later_cancellation_are_both_found(size, delay):
    assert flagged({150: size, 150 + delay: -size}) == [150, 150 + delay]


def test_an_ordinary_return_is_no_cancellation():
    assert flagged({150: -12}) == []


@pytest.mark.parametrize("days", [16, 31, 200])
def test_a_lumpy_seller_is_kept_from_its_first_lump(days):
    net = np.random.default_rng(0).integers(1, 3, days).astype(np.float32)
    net[15::30] = 80
    assert not find_outliers(net[None], DEFAULT_RATIO).any()


def test_a_lasting_change_of_level_is_no_outlier():
    assert flagged(dict.fromkeys(range(190, 200), 1_000_000)) == []
