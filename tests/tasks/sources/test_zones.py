import time

import pandas as pd
import pytest

from deepglo.tasks.sources import business_zone
from deepglo.tasks.sources.rows import MINUTE
from deepglo_core.errors import DataError
from tests.reading import read, read_csv, settings_for

BY_STORE = {"attributes": {"source": "stores.csv"}, "calendar": {"timezone": "zone"}}


@pytest.fixture(autouse=True, params=["UTC", "Pacific/Kiritimati"])
def host_zone(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield
    time.tzset()


def days(root, stamps, zone, **sales):
    text = "sku,date,units\n" + "".join(f"A,{stamp},1\n" for stamp in stamps)
    found = read_csv(root, text, {"calendar": {"timezone": zone} if zone else {}}, **sales)
    assert not found.faults
    return [day for _, day, _ in found.sales]


def test_a_late_sale_stamped_in_utc_lands_on_the_business_day(tmp_path):
    stamps = ["2024-01-02T04:30:00Z", "2024-01-02 05:30:00+00:00", "2024-01-02T09:59+0530", "1704169800"]
    assert days(tmp_path, stamps, "America/New_York") == ["2024-01-01", "2024-01-02", "2024-01-01", "2024-01-01"]


def test_repeated_and_skipped_hours_lose_no_sale(tmp_path):
    stamps = ["2024-11-03 01:30", "2024-11-03T01:30-04:00", "2024-11-03T01:30-05:00", "2024-03-10 02:30"]
    expected = ["2024-11-03"] * 3 + ["2024-03-10"]
    assert days(tmp_path, stamps, "America/New_York") == expected
    assert days(tmp_path, stamps, "America/New_York", timestamp_zone="America/New_York") == expected


def test_timestamps_without_a_zone_are_local_unless_the_settings_give_theirs(tmp_path):
    assert days(tmp_path, ["2024-01-01 23:30"], "Europe/Berlin") == ["2024-01-01"]
    assert days(tmp_path, ["2024-01-01 23:30"], "Europe/Berlin", timestamp_zone="UTC") == ["2024-01-02"]


def test_with_no_zone_set_a_timestamp_keeps_the_day_that_it_shows(tmp_path):
    assert days(tmp_path, ["2024-01-02T00:30+01:00"], None) == ["2024-01-02"]


def test_dates_written_as_midnight_in_utc_do_not_slip_a_day(tmp_path):
    assert days(tmp_path, ["2024-01-02T00:00:00Z"], "America/New_York") == ["2024-01-02"]
    assert MINUTE not in read(tmp_path).table


def test_each_store_has_its_own_day(tmp_path):
    (tmp_path / "stores.csv").write_text("store,zone\npune,Asia/Kolkata\nboston,America/New_York\n")
    stamps = pd.to_datetime(["2024-01-01 18:29", "2024-01-01 18:31", "2024-01-01 18:31", "2024-01-01 18:31"], utc=True)
    sales = pd.DataFrame({"store": ["pune", "pune", "boston", "new"], "sku": "A", "date": stamps, "units": 1})
    sales.to_parquet(tmp_path / "sales.parquet")
    found = read(tmp_path, BY_STORE, source="sales.parquet", keys=["store", "sku"])
    assert [row[2] for row in found.sales] == ["2024-01-01", "2024-01-02", "2024-01-01", None]
    assert found.table[MINUTE][:3].tolist() == [23 * 60 + 59, 1, 13 * 60 + 31]
    assert [row for row, *_ in found.faults] == [4]
    assert business_zone(settings_for(BY_STORE, keys=["store", "sku"]), tmp_path).key == "America/New_York"


def test_a_misspelt_zone_in_the_attributes_is_named(tmp_path):
    (tmp_path / "stores.csv").write_text("sku,zone\nA,Europe/Berln\n")
    with pytest.raises(DataError, match="Did you mean `Europe/Berlin`"):
        business_zone(settings_for(BY_STORE), tmp_path)


def test_a_column_of_times_gives_the_minute_and_a_bad_time_loses_no_sale(tmp_path):
    found = read_csv(tmp_path, "sku,date,at,units\nA,2024-01-01,09:58:11,1\nA,2024-01-01,?,2\nA,x,10:00,3\n", time="at")
    assert found.sales == [("A", "2024-01-01", 1), ("A", "2024-01-01", 2), ("A", None, 3)]
    assert found.table[MINUTE][0] == 9 * 60 + 58
    assert found.faults == [(4, "date", "x")]
