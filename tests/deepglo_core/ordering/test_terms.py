import math

import pandas as pd
import pytest

from deepglo_core.errors import DataError
from deepglo_core.ordering.terms import OrderSettings, Terms, read_duration, read_number
from tests.ordering import AS_OF, certain_forecast, orders_for, panel_of, stock_of

DAY = pd.Timedelta(days=1)


@pytest.mark.parametrize(
    ("text", "number"),
    [
        *[("6", 6), (" 1.80 ", 1.8), ("1,80 €", 1.8), ("$1,234.50", 1234.5), ("1.234,5", 1234.5), ("97.5%", 0.975)],
        *[("0,125", 0.125), (".5", 0.5), ("1 200", 1200), ("1200", 1200), ("1.125", 1.125), ("1,200,000", 1.2e6)],
        *[(text, math.nan) for text in ("", "six", "-1", "1,200", "1.2.3", "inf", "1e99")],
    ],
)
def test_an_attribute_is_read_as_people_write_numbers_unless_it_reads_two_ways(text, number):
    assert read_number(text) == pytest.approx(number, nan_ok=True)


def test_a_duration_may_name_its_unit():
    assert [read_duration(text, 1) for text in ("3", "3 days", "2 Weeks")] == [3, 3, 14]
    assert [read_duration(text, 7) for text in ("3", "14d", "2 wks")] == [3, 2, 2]


@pytest.mark.parametrize(("later", "quantity", "covers"), [(0, 30, 3), (1, 0, 2), (3, 40, 4), (6, 0, 1)])
def test_on_an_order_day_the_order_lasts_until_the_next_and_on_others_there_is_none(later, quantity, covers):
    panel = panel_of(1)
    panel = type(panel)(panel.series, panel.keys, panel.dates + later * DAY, panel.demand, panel.can_sell)
    table = orders_for(
        panel, certain_forecast(panel, 10), stock_of([0]), lead_time=1, order_days="Mon, thursday", fill_rate=0.999
    )
    assert (table.quantity[0], table.covers[0]) == (quantity, covers)
    assert ("not an order day" in table.note[0]) == (quantity == 0)


def test_a_blank_attribute_takes_the_default_and_an_unreadable_one_is_named():
    series = pd.DataFrame({"case": ["6", "", "box"], "held": ["0.1", "", "0.1"], "days": ["Tue", "", "Mon"]})
    settings = OrderSettings(lead_time=1, pack="case", holding_cost="held", shortage_cost=1, order_days="days")
    terms = Terms.of(settings, series, AS_OF, DAY)
    assert terms.pack[:2].tolist() == [6, 1]
    assert terms.fill_rate[:2].tolist() == [0, 0.95]
    assert terms.is_order_day.tolist() == [False, True, True]
    assert terms.unusable.tolist() == ["", "", "pack"]
    with pytest.raises(DataError, match="`pack` names `case`"):
        Terms.of(settings, series.drop(columns="case"), AS_OF, DAY)
