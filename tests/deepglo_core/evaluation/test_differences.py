import numpy as np
import pandas as pd
import pytest

from deepglo_core.evaluation import METRIC
from deepglo_core.evaluation.differences import Clusters, Difference, compare, series_groups, student_reach

WQL = METRIC["wql"]


def clusters(errors, sales=1.0, metric=WQL):
    """`errors` is (windows, steps, series groups)."""
    sales = np.broadcast_to(sales, errors.shape)

    def sums(axis):
        kept = errors.sum(axis)
        index = pd.MultiIndex.from_product([range(1, size + 1) for size in kept.shape])
        return pd.DataFrame({metric.numerator: kept.ravel(), metric.denominator: sales.sum(axis).ravel()}, index=index)

    return Clusters(sums(2), sums(1))


@pytest.mark.parametrize(
    ("windows", "shared"),
    [(6, (6, 1, 1)), (1, (1, 28, 1)), (1, (1, 1, 30))],
    ids=["a window's shock", "a date's shock", "a series' lasting error"],
)
def test_equal_models_are_seldom_told_apart_when_errors_are_dependent(windows, shared):
    rng = np.random.default_rng(0)

    def model():
        return clusters(rng.lognormal(0, 0.3, shared) * rng.lognormal(0, 0.3, (windows, 28, 30)))

    results = [compare(model(), model(), WQL) for _ in range(80)]
    assert np.mean([result.low < 0 < result.high for result in results]) >= 0.87


def test_a_steady_gain_is_found_and_measured():
    rng = np.random.default_rng(0)
    rival = rng.lognormal(0, 1, (4, 1, 1)) * rng.lognormal(0, 1, (4, 28, 30))
    result = compare(clusters(0.9 * rival * rng.lognormal(0, 0.05, rival.shape)), clusters(rival), WQL)
    assert -0.11 < result.low < result.change < result.high < -0.09
    assert result.difference == pytest.approx(result.change * rival.mean())


def test_a_root_metric_is_compared_by_its_windows_roots():
    rmsse, ones = METRIC["rmsse"], np.ones((2, 7, 30))
    result = compare(clusters(ones * [[[0.0]], [[9.0]]], metric=rmsse), clusters(4 * ones, metric=rmsse), rmsse)
    assert (result.difference, result.change) == pytest.approx((1.5 - 2, -0.25))

    # Where all windows are alike, the interval is the root of that for the squared errors.
    ours, theirs = (np.random.default_rng(seed).lognormal(0, 1, 30) * np.ones((4, 7, 30)) for seed in (0, 1))
    rooted, squared = (compare(clusters(ours, metric=m), clusters(theirs, metric=m), m) for m in (rmsse, WQL))
    assert ((1 + rooted.low) ** 2, (1 + rooted.high) ** 2) == pytest.approx((1 + squared.low, 1 + squared.high))


def test_nothing_is_claimed_without_sales_or_from_one_day():
    ones = np.ones((1, 1, 5))
    assert compare(clusters(ones, 0.0), clusters(ones, 0.0), WQL) == Difference()
    assert compare(clusters(ones), clusters(2 * ones), WQL) == Difference(-1, -0.5)
    assert compare(clusters(ones), clusters(0 * ones), WQL) == Difference(1)


@pytest.mark.parametrize(("freedom", "published"), [(1, 12.706), (3, 3.182), (9, 2.262), (63, 1.998)])
def test_students_reach_matches_the_tables(freedom, published):
    assert student_reach(freedom) == pytest.approx(published, abs=1e-3)


def test_a_series_group_does_not_depend_on_its_neighbours():
    keys = pd.DataFrame({"store": "north", "sku": [str(number) for number in range(200)]})
    assert series_groups(keys.iloc[150:].reset_index(drop=True)).tolist() == series_groups(keys).tolist()[150:]
