import pandas as pd
import pytest

from deepglo.tasks.backtest.output import check_output, deliver
from deepglo.tasks.backtest.report import write_report
from deepglo.tasks.errors import SettingsError
from tests.tasks.backtest.support import history_of, project_in, run_backtest, weekly_sales


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    work = tmp_path_factory.mktemp("work")
    project = project_in(work)
    _, forecasts = run_backtest(project, history_of(project, weekly_sales(["a", "b"])), work)
    write_report(work)
    return project, work, {name: entry.folders for name, entry in forecasts.items()}


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_second_backtest_replaces_the_first_and_nothing_else(finished, tmp_path):
    (tmp_path / "forecasts").mkdir()
    for name in ("notes.txt", "forecasts/mine.parquet"):
        (tmp_path / name).write_text("mine")
    deliver(*finished, tmp_path)
    deliver(*finished, tmp_path)
    files = files_in(tmp_path)
    assert (files.pop("notes.txt"), files.pop("forecasts/mine.parquet")) == (b"mine", b"mine")
    tables = {"daily": "forecasts", "lead_time": "lead_time", "totals": "totals"}
    assert set(files) == {"metrics.json", "report.html", *(f"{out}/seasonal_naive.parquet" for out in tables.values())}
    for name, out in tables.items():
        windows = [pd.read_parquet(folder / f"{name}.parquet") for folder in finished[2]["seasonal_naive"]]
        delivered = pd.read_parquet(tmp_path / out / "seasonal_naive.parquet")
        pd.testing.assert_frame_equal(delivered, pd.concat(windows, ignore_index=True))


@pytest.mark.parametrize("name", ["metrics.json", "report.html", "totals/seasonal_naive.parquet", "forecasts"])
def test_someone_elses_file_is_never_replaced(finished, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    pd.DataFrame({"mine": [1]}).to_parquet(tmp_path / name)
    before = files_in(tmp_path)
    with pytest.raises(SettingsError, match=f"{name}.*--out"):
        deliver(*finished, tmp_path)
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("out", [".", "forecasts", "forecasts/latest", "elsewhere/../.deepglo/models"])
def test_the_projects_own_folders_are_refused(tmp_path, out):
    with pytest.raises(SettingsError, match="which the nights keep"):
        check_output(project_in(tmp_path), tmp_path / out, ["deepglo"])


def test_a_failed_write_leaves_earlier_results_as_they_were(finished, tmp_path):
    project, work, tables = finished
    deliver(project, work, {"seasonal_naive": tables["seasonal_naive"][:1]}, tmp_path)
    before = files_in(tmp_path)
    with pytest.raises(FileNotFoundError):
        deliver(project, work, {**tables, "local": [work / "missing"]}, tmp_path)
    assert files_in(tmp_path) == before
