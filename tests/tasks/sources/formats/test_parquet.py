from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from deepglo.tasks.sources import limits, read_sales, sales_deliveries
from deepglo.tasks.sources.rows import ROW
from deepglo_core.errors import DataError
from tests.reading import read, settings_for

DAY = date(2024, 1, 1)


@pytest.mark.parametrize("ids", [[7, None], [7.0, float("nan")], ["7", None], pa.array(["7", ""]).dictionary_encode()])
def test_an_id_is_the_same_text_whatever_its_type(tmp_path, ids):
    table = pa.table({"sku": ids, "date": [DAY, None], "units": [Decimal("1.234"), None], "tags": [[1], []]})
    pq.write_table(table, tmp_path / "sales.parquet")
    assert read(tmp_path, source=".", decimal=",").sales == [("7", "2024-01-01", 1.234)]


def test_runs_are_bounded_and_numbered_through_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_ROWS", 4)
    pq.write_table(pa.table({"sku": ["A"] * 10, "date": [DAY] * 10, "units": range(10)}), tmp_path / "sales.parquet")
    settings = settings_for(source=".")
    runs = [rows.table for rows in read_sales(sales_deliveries(settings, tmp_path)[0], settings)]
    assert [run[ROW].tolist() for run in runs] == [[1, 2, 3, 4], [5, 6, 7, 8], [9, 10]]


def test_partition_folders_are_columns(tmp_path):
    table = pa.table({"sku": ["007", "a/b"], "date": [DAY, DAY], "units": [1, 2]})
    pq.write_to_dataset(table, tmp_path / "sales", partition_cols=["sku", "date"])
    assert sorted(read(tmp_path, source="sales").sales) == [("007", "2024-01-01", 1), ("a/b", "2024-01-01", 2)]


def test_a_file_cut_short_is_bad_data(tmp_path):
    path = tmp_path / "sales.parquet"
    pq.write_table(pa.table({"sku": ["A"], "date": [DAY], "units": [1]}), path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(DataError, match=r"sales\.parquet is damaged"):
        read(tmp_path, source=".")


@pytest.mark.parametrize(("stamped_in", "day"), [(None, "2024-01-02"), ("Europe/Berlin", "2024-01-01")])
def test_sparks_timestamps_are_utc_unless_the_settings_say_otherwise(tmp_path, stamped_in, day):
    table = pa.table({"sku": ["A"], "date": pa.array([datetime(2024, 1, 1, 23)], pa.timestamp("ns")), "units": [1]})
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    found = read(tmp_path, {"calendar": {"timezone": "Europe/Berlin"}}, source="a.parquet", timestamp_zone=stamped_in)
    assert found.sales == [("A", day, 1)]
