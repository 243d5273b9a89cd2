from dataclasses import replace
from itertools import product
from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest
import torch

from deepglo_core.ordering import orders
from deepglo_core.ordering.orders import best_orders
from deepglo_core.ordering.terms import OrderSettings, Terms
from deepglo_core.settings import DEFAULT_QUANTILES
from tests.ordering import (
    FINE_LEVELS,
    certain_forecast,
    forecast_of,
    orders_for,
    panel_of,
    poisson_chances,
    poisson_forecast,
    stock_of,
)

COSTS = {"holding_cost": 0.2, "shortage_cost": 1.0}


def normal_forecast(panel, levels=DEFAULT_QUANTILES):
    shape = (len(panel), len(panel.dates) - panel.history)
    quantiles = np.broadcast_to([NormalDist(1000, 100).inv_cdf(p) for p in levels], (*shape, len(levels)))
    return forecast_of(panel, np.full(shape, 1000), quantiles, np.full(shape, 100), levels)


@pytest.mark.parametrize(("holding", "shortage"), [(0.2, 1), (1, 1), (1, 19), (3, 1)])
def test_with_no_lead_time_the_order_is_the_newsvendors(holding, shortage):
    panel = panel_of(2)
    costs = {"holding_cost": holding, "shortage_cost": shortage}
    table = orders_for(panel, normal_forecast(panel), stock_of([0, 300]), lead_time=0, **costs)
    best = NormalDist(1000, 100).inv_cdf(shortage / (shortage + holding))
    assert table.quantity.tolist() == pytest.approx([best, best - 300], abs=3)


def test_for_a_day_old_loaf_the_newsvendor_also_pays_for_the_waste():
    panel = panel_of(1)
    table = orders_for(panel, normal_forecast(panel), stock_of([500]), lead_time=1, shelf_life=1, unit_cost=2, **COSTS)
    assert table.quantity[0] == pytest.approx(NormalDist(1000, 100).inv_cdf(1 / 3.2), abs=3)


def test_a_fill_rate_matches_the_normal_loss_function():
    panel = panel_of(1)
    table = orders_for(panel, normal_forecast(panel, FINE_LEVELS), stock_of([0]), lead_time=0, fill_rate=0.98)
    z = (table.quantity[0] - 1000) / 100
    assert 100 * (NormalDist().pdf(z) - z * (1 - NormalDist().cdf(z))) == pytest.approx(20, abs=0.3)
    assert 0.98 <= table.fill_rate[0] < 0.981


def lost_sales_problem(rate, lead_time, holding, shortage, allowed, most):
    """Every state of stock and pipeline, each one's cost, and where it goes under each allowed order."""
    states = np.array(list(product(range(most + 1), repeat=lead_time)))
    chances, demand = poisson_chances(rate, 30), np.arange(30)
    left = (states[:, :1] - demand).clip(min=0)
    costs = (holding * left + shortage * (demand - states[:, :1]).clip(min=0)) @ chances
    following = []
    for order in allowed:
        pipeline = [*states[:, 1:, None].swapaxes(0, 1), order]
        parts = np.broadcast_arrays((left + pipeline[0]).clip(max=most), *pipeline[1:])
        following.append(np.ravel_multi_index(parts, (most + 1,) * lead_time))
    return states, costs, np.array(following), chances


def average_cost(costs, following, chances):
    """By value iteration, over the choices along the first axis of `following`."""
    value = np.zeros(len(costs))
    for _ in range(1000):
        gain = costs + (value[following] @ chances).min(0) - value
        value += gain / 2
    return gain[0]


@pytest.mark.parametrize(
    ("rate", "lead_time", "holding", "shortage", "pack", "minimum", "most"),
    [
        (5, 1, 1, 4, 1, 0, 25),
        (5, 2, 1, 4, 1, 0, 22),
        (2, 2, 1, 19, 1, 0, 14),
        (0.3, 2, 0.2, 1, 1, 0, 6),
        (2, 1, 0.2, 1, 6, 0, 24),
        (2, 1, 0.05, 1, 2, 12, 30),
        (1, 1, 0.05, 1, 24, 0, 48),
        (1, 1, 0.2, 1, 24, 0, 48),
    ],
)
def test_its_long_run_cost_is_close_to_the_exact_optimum(rate, lead_time, holding, shortage, pack, minimum, most):
    allowed = [units for units in range(0, most + 1, pack) if units == 0 or units >= minimum]
    states, costs, following, chances = lost_sales_problem(rate, lead_time, holding, shortage, allowed, most)
    panel, terms = panel_of(len(states)), {"lead_time": lead_time, "pack": pack, "minimum": minimum}
    forecast, stock = poisson_forecast(panel, rate), stock_of(np.zeros(len(states)), states)
    table = orders_for(panel, forecast, stock, holding_cost=holding, shortage_cost=shortage, **terms)
    chosen = following[[allowed.index(units) for units in table.quantity], np.arange(len(states))]
    assert average_cost(costs, chosen[None], chances) <= 1.02 * average_cost(costs, following, chances)


def shelf_by_lots(demand, arrivals, life):
    """For each day: what is lost, what expires and what is left. Units that arrive on one day are a lot."""
    lots, days = [], []
    for wanted, units in zip(demand, arrivals, strict=True):
        lots.append([units, life])
        for lot in lots:
            sold = min(lot[0], wanted)
            lot[0], lot[1], wanted = lot[0] - sold, lot[1] - 1, wanted - sold
        expired, lots = sum(lot[0] for lot in lots if lot[1] == 0), [lot for lot in lots if lot[1]]
        days.append((wanted, expired, sum(lot[0] for lot in lots)))
    return np.array(days)


@pytest.mark.parametrize("seed", range(40))
def test_the_order_is_the_least_that_a_plain_loop_finds_to_meet_the_fill_rate(seed):
    random = np.random.default_rng(seed)
    lead, review, pack = int(random.integers(4)), int(random.integers(1, 4)), int(random.integers(1, 4))
    life, minimum = random.choice([None, review, review + 2]), int(random.choice([0, 7]))
    paths, due = random.poisson(3, (10, 8)).astype(float), random.poisson(3, 10) * (np.arange(10) <= lead)
    panel = panel_of(1)
    settings = OrderSettings(lead_time=lead, review=review, pack=pack, minimum=minimum, shelf_life=life, fill_rate=0.9)
    terms, nothing = Terms.of(settings, panel.series, panel.as_of, panel.step), np.zeros((1, 1))
    found = best_orders(torch.tensor(paths[None]).float(), nothing[0], due[None].astype(float), nothing, terms)

    def outcome(order):
        arrivals = due + order * (np.arange(10) == lead)
        return np.mean([shelf_by_lots(path, arrivals, life or 99) for path in paths.T], 0).T

    covered = slice(lead, lead + review)
    allowed = (units for units in range(0, 99, pack) if units == 0 or units >= minimum)
    best = next(units for units in allowed if outcome(units)[0, covered].sum() <= 0.1 * paths[covered].mean(1).sum())
    lost, expired, left = outcome(best)
    assert found.quantity[0] == best
    assert [found.lost_before_arrival[0], found.lost[0]] == pytest.approx([lost[:lead].sum(), lost[covered].sum()])
    assert found.waste[0] == pytest.approx(expired.sum())
    assert found.projected[0, : lead + review] == pytest.approx(left[: lead + review])


def test_sales_lost_before_the_order_arrives_are_not_ordered_for():
    panel = panel_of(2)
    table = orders_for(panel, certain_forecast(panel, 10), stock_of([0, 35]), lead_time=3, review=2, **COSTS)
    assert table.quantity.tolist() == [20, 15]
    assert table.lost_before_arrival.tolist() == [30, 0]
    assert table.stock_on_arrival.tolist() == [0, 5]


def test_less_is_ordered_when_nothing_will_sell_afterwards():
    panel = panel_of(2)
    rates = np.where(np.arange(28) > [[99], [2]], 0, 20)
    going_on, ending = orders_for(
        panel, poisson_forecast(panel, rates), stock_of([0, 0]), lead_time=2, **COSTS
    ).quantity
    assert 20 <= ending < going_on


def test_a_fill_rate_beside_the_costs_is_a_floor():
    panel = panel_of(1)
    forecast, stock = poisson_forecast(panel, 10), stock_of([0])
    cheapest, low, high = (
        orders_for(panel, forecast, stock, lead_time=1, fill_rate=share, **COSTS) for share in (None, 0.5, 0.995)
    )
    assert low.quantity[0] == cheapest.quantity[0] < high.quantity[0]
    assert high.fill_rate[0] >= 0.995


def test_a_known_delivery_tells_when_the_stock_expires():
    panel, stock = panel_of(2), stock_of([12, 12])
    received = np.array([[0, 0, 0, 12], [12, 0, 0, 0]], float)
    stock = type(stock)(stock.on_hand, stock.due, received)
    table = orders_for(panel, certain_forecast(panel, 2), stock, lead_time=1, shelf_life=5)
    assert table.quantity.tolist() == [0, 2]
    assert table.waste.tolist() == [4, 10]


def test_other_stock_came_with_the_last_order_days_delivery():
    # On Monday, Thursday's order has been on sale since Saturday, Friday or Sunday, and has 3, 2 or 4 days left.
    panel = panel_of(3, lead=[2, 1, 3])
    terms = {"lead_time": "lead", "order_days": "Mon,Thu", "shelf_life": 5, "unit_cost": 1.8}
    table = orders_for(panel, certain_forecast(panel, 14), stock_of([100] * 3), **terms, fill_rate=0.999)
    assert table.waste.tolist() == [58, 72, 44]
    assert table.quantity.tolist() == [28] * 3
    panel = panel_of(1)
    assert orders_for(panel, certain_forecast(panel, 3), stock_of([0]), lead_time=0, unit_cost=1.1).value[0] == 3.3


def test_stock_is_at_least_as_old_as_its_count():
    panel = panel_of(2)
    stock = replace(stock_of([12, 12]), count_age=np.array([0.0, 2]))
    table = orders_for(panel, certain_forecast(panel, 2), stock, lead_time=1, shelf_life=5)
    assert table.waste.tolist() == [4, 8]


def test_an_order_depends_on_no_other_series_nor_on_the_size_of_a_block(monkeypatch):
    random, count = np.random.default_rng(0), 60
    own = {
        name: random.choice(values, count)
        for name, values in {
            "lead": [0, 2, 9],
            "cycle": [1, 3],
            "life": ["", "4"],
            "case": [1, 6],
            "held": ["", "0.1"],
        }.items()
    }
    named = {"lead_time": "lead", "review": "cycle", "shelf_life": "life", "pack": "case", "holding_cost": "held"}
    panel, rates, on_hand = panel_of(count, **own), random.choice([0.2, 3, 20], (count, 1)), random.poisson(8, count)

    def ordered(rows):
        part = panel.take(rows)
        forecast = poisson_forecast(part, rates[rows], DEFAULT_QUANTILES, lasting=0.2)
        return orders_for(part, forecast, stock_of(on_hand[rows]), shortage_cost=1, **named).set_index("id")

    together = ordered(np.arange(count))
    monkeypatch.setattr(orders, "STEPS_AT_ONCE", 20)
    apart = pd.concat(map(ordered, np.array_split(random.permutation(count), 7))).sort_index()
    assert together.quantity.nunique() > 10
    pd.testing.assert_frame_equal(together.drop(columns="note"), apart.drop(columns="note"))
