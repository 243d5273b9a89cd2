import pandas as pd
import pyarrow.parquet as pq
import pytest

from deepglo.tasks.forecasts.checks import odd_orders
from deepglo.tasks.forecasts.published import Published
from deepglo.tasks.settings import ORDER_COLUMNS
from deepglo_core.data.plan import FACTOR, FROM, REASON, TO, VALUE
from tests.publishing import counted_stock, daily, march, project_in, publish


def orders_of(folder, forecast=None, **options):
    folder.mkdir(exist_ok=True)
    project = project_in(folder, orders={"lead_time": 2, "review": 3, "unit_cost": 2}, forecast=forecast or {})
    manifest = publish(project, march(10), ordering=counted_stock(project, march(10), {"a": 0, "b": 70}), **options)
    return project, manifest, pd.read_parquet(project.latest / "orders.parquet").set_index("sku").sort_index()


def test_every_series_has_a_row_and_unknown_stock_gives_a_null_with_a_note(tmp_path):
    project, manifest, table = orders_of(tmp_path)
    assert list(table) == ["as_of", *ORDER_COLUMNS]
    assert set(table.arrives) == {march(13)}
    assert pq.read_table(project.latest / "orders.parquet")["quantity"].null_count == 1
    assert table.note.isna().tolist() == [True, True, False]
    assert table.fill_rate[:2].between(0.95, 0.965).all()
    covered = daily(project).query("@march(13) <= date <= @march(15)").groupby("sku")["mean"].sum()
    assert table.demand[:2].tolist() == pytest.approx(covered[:2].tolist(), rel=0.03)
    summary = manifest.summary.orders
    assert (summary.series, summary.units, summary.value) == (2, table.quantity.sum(), 2 * table.quantity.sum())
    assert "No quantity is proposed for 1 of 3 series" in odd_orders(manifest.summary)

    (project.latest / "orders.parquet").unlink()
    assert not Published(project).is_whole(manifest)


def test_neither_partitions_nor_the_published_quantiles_change_an_order(tmp_path):
    project, _, few = orders_of(tmp_path / "few", {"quantiles": [0.5]}, partitions=5)
    pd.testing.assert_frame_equal(few, orders_of(tmp_path / "usual", partitions=1)[2])
    assert [name for name in daily(project) if name.startswith("p")] == ["p50"]


def test_an_override_is_ordered_for(tmp_path):
    days = {FROM: pd.Timestamp(march(13)), TO: pd.Timestamp(march(15))}
    overrides = pd.DataFrame({"sku": ["a"], **days, FACTOR: 1.5, VALUE: float("nan"), REASON: "Fair"})
    plain, raised = orders_of(tmp_path / "plain")[2], orders_of(tmp_path / "raised", overrides=overrides)[2]
    assert raised.quantity["a"] == pytest.approx(1.5 * plain.quantity["a"], abs=1.5)
    assert (raised.quantity["a"] % 1, raised.quantity["b"]) == (0, plain.quantity["b"])
