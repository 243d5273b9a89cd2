import os
import pickle
from functools import partial

import fsspec
import pandas as pd
import pytest

from deepglo.tasks.errors import SettingsError
from deepglo.tasks.sources import read_sales, sales_deliveries
from tests.reading import read, settings_for

TEXT = "sku,date,units\nA,2024-01-01,1\n"


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(TEXT)


def names(root, source, sections=None):
    settings = settings_for(sections, source=source, known=["price"])
    return sorted(delivery.name for delivery in sales_deliveries(settings, root))


@pytest.mark.parametrize("source", [".", "*", "**", "**/*", "**/*.[cC][sS][vV]"])
def test_a_source_never_takes_in_outputs_other_tables_or_unfinished_files(tmp_path, source):
    root = tmp_path / "shop [2024]"
    make(root, "a.csv", "2024/b.CSV", "deepglo.toml", "plan.csv", "items.csv", "latest.csv", "notes.txt")
    make(root, "forecasts/2024-01-01/daily.parquet", "forecasts/x.csv", ".deepglo/store/1.parquet")
    make(root, "test/metrics.json", "test/forecasts/deepglo.parquet", "env/pyvenv.cfg", "env/lib/sample.csv")
    make(root, "~$a.xlsx", ".~lock.a.csv#", "c.csv.part", "c.csv.tmp", ".staging-1-latest.csv", "_temporary/d.csv")
    others = {"plan": {"source": "plan.csv"}, "attributes": {"source": "items.csv"}, "output": {"csv": "latest.csv"}}
    assert names(root, source, others) == ["2024/b.CSV", "a.csv"]


def test_a_file_named_outright_is_read_whatever_its_name(tmp_path):
    make(tmp_path, "_export [1].txt")
    assert read(tmp_path, source="_export [1].txt").sales == [("A", "2024-01-01", 1)]


def test_a_source_with_nothing_in_it_has_no_deliveries(tmp_path):
    assert names(tmp_path, "missing/sales.csv") == []


def test_a_link_back_up_the_tree_repeats_no_file(tmp_path):
    make(tmp_path, "sales/a.csv")
    (tmp_path / "sales/again").symlink_to(tmp_path / "sales")
    assert names(tmp_path, "sales") == ["sales/a.csv"]


def test_the_stamp_changes_with_the_contents_and_only_then(tmp_path):
    make(tmp_path, "sales.csv")
    list_them = partial(sales_deliveries, settings_for(), tmp_path)
    before, status = list_them(), (tmp_path / "sales.csv").stat()
    assert list_them() == before
    # As a copy that keeps the size and the time of modification leaves it.
    while (tmp_path / "sales.csv").stat().st_ctime_ns == status.st_ctime_ns:
        (tmp_path / "sales.csv").write_text(TEXT.replace(",1", ",2"))
        os.utime(tmp_path / "sales.csv", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert list_them()[0].stamp != before[0].stamp


@pytest.fixture
def bucket(tmp_path):
    filesystem, folder = fsspec.filesystem("memory"), f"/{tmp_path.name}"
    for name in ("a.csv", "deep/b.csv", "_SUCCESS", "c.csv.part"):
        filesystem.pipe(f"{folder}/{name}", TEXT.encode())
    yield f"memory://{folder}"
    filesystem.rm(folder, recursive=True)


@pytest.mark.parametrize(("ending", "count"), [("", 2), ("/*.csv", 1), ("/a.csv", 1), ("/none", 0)])
def test_a_url_may_be_a_folder_a_pattern_or_a_file(tmp_path, bucket, ending, count):
    settings = settings_for(source=bucket + ending)
    deliveries = pickle.loads(pickle.dumps(sales_deliveries(settings, tmp_path)))
    assert sum(len(rows.table) for delivery in deliveries for rows in read_sales(delivery, settings)) == count
    assert all(delivery.stamp for delivery in deliveries)


def test_a_project_synced_to_the_bucket_does_not_list_its_forecasts(tmp_path, bucket):
    fsspec.filesystem("memory").pipe(f"{bucket}/shop/forecasts/2024-01-01/daily.parquet", b"PAR1")
    assert [name.rpartition("/")[2] for name in names(tmp_path, bucket)] == ["a.csv", "b.csv"]


def test_a_copy_of_a_forecast_is_never_sales_under_any_name(tmp_path):
    make(tmp_path, "drops/a.csv")
    forecast = pd.DataFrame({"sku": ["A"], "as_of": "2024-01-01", "date": "2024-01-02", "mean": 1.5, "p10": 1.0})
    forecast.to_csv(tmp_path / "drops/orders.csv", index=False, encoding="utf-8-sig")
    forecast.to_parquet(tmp_path / "drops/orders.parquet")
    forecast.drop(columns="date").assign(days=7, days_note="blank").to_parquet(tmp_path / "drops/cover.parquet")
    assert read(tmp_path, source="drops/*", demand=None, count_rows=True).sales == [("A", "2024-01-01", 1)]
    forecast.assign(units=4).to_csv(tmp_path / "drops/orders.csv", index=False)
    assert read(tmp_path, source="drops/orders.*").sales == [("A", "2024-01-02", 4)]


def test_a_remote_file_that_cannot_be_fetched_is_a_passing_fault(tmp_path, bucket):
    settings = settings_for(source=f"{bucket}/a.csv")
    [delivery] = sales_deliveries(settings, tmp_path)
    delivery.filesystem.rm(delivery.location)
    with pytest.raises(ConnectionError, match=r"a\.csv"):
        list(read_sales(delivery, settings))


def test_a_url_from_the_environment_stays_out_of_names(tmp_path, bucket, monkeypatch):
    monkeypatch.setenv("FOLDER", tmp_path.name)
    deliveries = sales_deliveries(settings_for(source="memory:///${FOLDER}"), tmp_path)
    assert len({delivery.name for delivery in deliveries}) == 2
    assert tmp_path.name not in repr(deliveries)


def test_a_database_url_without_a_query_says_so_and_hides_its_password(tmp_path):
    with pytest.raises(SettingsError, match="needs `query`") as error:
        names(tmp_path, "postgresql://me:hunter2@127.0.0.1/shop")
    assert "hunter2" not in str(error.value)
