import pytest

from deepglo.tasks.errors import SettingsError
from deepglo.tasks.sources import read_attributes
from tests.publishing import project_in


@pytest.mark.parametrize(
    ("forecast", "message"),
    [
        ({"lead_times": [7, 8]}, "lead_times: 8 is beyond the horizon of 7"),
        ({"lead_times": [0]}, "lead_times: should be greater than 0"),
        ({"lead_times": 7}, "lead_times: should be a list"),
        ({"lead_times": "lead"}, "lead_times: `lead` is neither a key nor"),
        ({"totals": [["skus"]]}, "Did you mean `sku`"),
        ({"totals": [["level"]]}, "its own use for the name `level`"),
    ],
)
def test_a_lead_time_or_total_that_cannot_be_given_is_refused(tmp_path, forecast, message):
    with pytest.raises(SettingsError, match=message):
        project_in(tmp_path, forecast=forecast)


def test_a_misspelt_attribute_is_refused_as_soon_as_the_attributes_are_read(tmp_path):
    (tmp_path / "items.csv").write_text("sku,category\na,tea\n")
    project = project_in(tmp_path, attributes={"source": "items.csv"}, forecast={"totals": [["sku", "categroy"]]})
    with pytest.raises(SettingsError, match=r"totals: `categroy`.*Did you mean `category`"):
        read_attributes(project.settings, tmp_path)


def test_a_grouping_counts_once_in_whatever_order_it_is_written(tmp_path):
    totals = [["sku", "aisle"], ["aisle", "sku"], [], "aisle"]
    project = project_in(tmp_path, attributes={"source": "items.csv"}, forecast={"totals": totals})
    assert project.settings.forecast.groupings == ((), ("sku", "aisle"), ("aisle",))


WEEKLY = {"sales": {"frequency": "week"}}


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (WEEKLY | {"forecast": {"periods": ["month"]}}, "periods adds up daily sales"),
        (WEEKLY | {"forecast": {"horizon": 365}}, "counts weeks here"),
        (WEEKLY | {"orders": {"lead_time": 1, "order_days": "Mon"}}, "order_days is for daily sales"),
        ({"orders": {"lead_time": 4, "order_days": "Mon,Thu"}}, "come to 8 days, and the horizon is 7"),
        ({"orders": {"lead_time": 1, "holding_cost": 1}}, "both `holding_cost` and `shortage_cost`"),
        ({"orders": {"lead_time": 1, "fill_rate": 95}}, "fill_rate: should be less than 1"),
        ({"orders": {"lead_time": 1, "pack": "case"}}, "pack: `case` is neither a key nor"),
        ({"orders": {"lead_tim": 1}}, "Did you mean `lead_time`"),
        ({"stock": {"source": "stock.csv"}}, "needs an .orders. section"),
    ],
)
def test_weeks_and_orders_that_cannot_work_are_refused(tmp_path, tables, message):
    with pytest.raises(SettingsError, match=message):
        project_in(tmp_path, **tables)
