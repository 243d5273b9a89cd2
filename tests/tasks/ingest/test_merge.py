from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from deepglo.tasks.compute import open_mapper
from deepglo.tasks.ingest import take_in
from deepglo.tasks.ingest.spill_files import SpillFile
from deepglo.tasks.store import grid, snapshot
from deepglo_core.data.frames import history_from_frame
from tests.chain import TODAY, Chain, assert_same, at, day, sales

BLOCK_END = grid.block_span(grid.day_of(day(40)) // grid.BLOCK_DAYS)[1] - grid.day_of(day(0))


@pytest.mark.parametrize("overlap", ["latest", "sum"])
def test_random_deliveries_give_what_a_plain_loop_over_the_rules_gives(tmp_path, monkeypatch, overlap):
    """Partitions split and layers are compacted along the way."""
    monkeypatch.setattr(grid, "PARTITION_SERIES", 4)
    monkeypatch.setattr(snapshot, "MAX_LAYERS", 3)
    random = np.random.default_rng(len(overlap))
    chain = Chain(tmp_path, overlap=overlap, store="store", past=["visits"])
    given, partitions = {}, set()
    for night in range(7):
        name, first = f"{random.integers(2)}.csv", 3 + random.integers(10)
        table = sales(range(first, first + 6), "AB", "uvwxyz"[: 1 + night]).sample(frac=0.8, random_state=night)
        table["visits"] = table["units"] = random.integers(8, 11, len(table))
        covered = set(zip(table["store"], table["date"], strict=True))
        for (store, _, date), files in given.items():
            if (store, date) in covered:
                files.pop(name, None)
        for store, sku, date, units, _ in table.to_numpy():
            given.setdefault((store, sku, date), {})[name] = units
        versions = {cell: list(files.values()) for cell, files in given.items() if files}
        cells = {cell: sum(units) if overlap == "sum" else units[-1] for cell, units in versions.items()}
        chain.write(name, table).night(accept=["volume"])
        panel = chain.panel()
        stored = {
            (*panel.series.iloc[row], panel.dates[column].date()): panel.demand[row, column]
            for row, column in zip(*np.nonzero(panel.demand > 0), strict=True)
        }
        assert stored == cells
        assert np.array_equal(panel.past["visits"] > 0, panel.demand > 0)
        partitions.add(chain.store.snapshot().commit.partitions)
    assert len(partitions) > 1
    assert max(map(len, chain.store.snapshot().commit.layers.values())) <= 3


def test_a_commit_holds_only_the_cells_that_changed(tmp_path):
    table = sales(range(100))
    chain = Chain(tmp_path).write("all.csv", table)
    chain.night()
    table.loc[at(table, "A", "x", 50), "units"] = 99
    chain.write("all.csv", pd.concat([table, sales(100)])).night()
    layers = (chain.project.store / "commits/000002/sales").iterdir()
    assert sum(pq.read_metadata(layer).num_rows for layer in layers) == 1 + 12


def test_a_block_is_one_layer_once_its_last_day_has_come(tmp_path):
    table = sales(range(BLOCK_END + 1))
    chain = Chain(tmp_path).write("history.csv", table[at(table, days=range(BLOCK_END))])
    chain.night()
    chain.write("last.csv", table[at(table, days=BLOCK_END)]).night()
    layers = chain.store.snapshot().commit.layers
    assert {len(numbers) for name, numbers in layers.items() if name.startswith("sales/")} == {1}
    np.testing.assert_array_equal(chain.panel().demand.sum(axis=0), table.groupby("date")["units"].sum())


def test_planned_rows_that_reach_a_blocks_last_day_do_not_have_it_written_whole(tmp_path):
    def export(through):
        rows = sales(range(BLOCK_END - 20, BLOCK_END + 3), promo=0)
        return rows.assign(units=rows["units"].where(rows["date"] <= day(through)))

    chain = Chain(tmp_path, known=["promo"])
    chain.write("export.csv", export(BLOCK_END - 5)).night()
    chain.write("export.csv", export(BLOCK_END - 4)).night()
    [layer] = (chain.project.store / "commits/000002/sales").iterdir()
    assert pq.read_metadata(layer).num_rows == 12
    assert take_in(chain.write("export.csv", export(BLOCK_END - 4)[::-1]).project, today=TODAY)[0] == 2


@pytest.mark.parametrize("same_night", [False, True])
def test_a_correction_outlasts_the_export_that_its_day_has_rolled_out_of(tmp_path, same_night):
    """Neither the block's last day nor new settings bring the export's old value back."""

    def export(last):
        return chain.write("export.csv", sales(range(last - 4, last + 1), units=5))

    chain = Chain(tmp_path)
    export(BLOCK_END - 2).night()
    chain.write("correction.csv", sales(BLOCK_END - 6, "A", "x", units=7))
    if not same_night:
        chain.night()
    export(BLOCK_END - 1).night()
    assert chain.demand("A", "x").tolist() == [7] + [5] * 5
    export(BLOCK_END).night()
    assert chain.demand("A", "x").tolist() == [7] + [5] * 6
    chain.configure({"validation": {"max_years": 30}})
    chain.night()
    assert chain.demand("A", "x").tolist() == [7] + [5] * 6


@pytest.mark.parametrize("partitions", [1, 4, 16])
def test_a_spill_file_gives_each_partition_its_own_rows(tmp_path, partitions):
    random = np.random.default_rng(0)
    ids, days = np.sort(random.integers(2**63, size=40_000)), random.integers(10, size=40_000, dtype=np.int32)
    rows = pa.table({grid.SERIES: ids, grid.DAY: days})
    file = SpillFile.write(tmp_path / "spill", rows)
    assert file.buckets == 4
    for partition, span in product(range(partitions), [(0, 9), (2, 5)]):
        wanted = rows.filter(grid.in_partition(partition, partitions) & grid.in_span(span))
        assert file.read(partition, partitions, span).equals(wanted)
        assert {grid.partition_of(own, partitions) for own in wanted[grid.SERIES].to_pylist()} == {partition}


def test_many_partitions_on_threads_give_the_panel_that_frames_give(tmp_path, monkeypatch):
    monkeypatch.setattr(grid, "PARTITION_SERIES", 1)
    table = sales(range(70), price=2.0, deal=[None, "a", "b", None, None] * 168)
    table = table[~at(table, "B", days=30) & ~at(table, "C", "z", range(40))]
    chain = Chain(tmp_path, {"calendar": {"country": "DE"}}, known=["price", "deal"], price="price")
    with open_mapper(chain.write("a.csv", table).project, threads=3) as mapper:
        _, chain.report = take_in(chain.project, mapper=mapper, today=TODAY)
    assert chain.store.snapshot().commit.partitions == 16
    roles = chain.project.settings.sales.roles
    frames = history_from_frame(table, keys=["store", "sku"], date="date", demand="units", roles=roles, country="DE")
    assert_same(chain.panel(), frames.read(0, 1000, 7))
