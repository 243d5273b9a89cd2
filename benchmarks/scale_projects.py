"""The projects that the scale benchmark runs on. Each night's file waits in `later/` until it is delivered."""

import os
import shutil
import tomllib
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import tomli_w
from harness import Task

from deepglo.tasks.demo.simulator import SALES_COLUMNS, Retailer, Simulation

STORES, NIGHTS = 100, 12
PART_SERIES, BLOCK_SERIES = 250_000, 10_000
SALES, LATER, SETTINGS = "sales", "later", "deepglo.toml"
# A server that is left running must not start a night of its own.
NEVER = {"cron": "0 2 29 2 *"}
_PARQUET = {"compression": "zstd", "write_statistics": False, "store_schema": False}


def write_simulated(root: Path, series: int, days: int) -> None:
    """History by month, a file for each night, the items' categories, and a plan of the coming promotions."""
    if (root / SETTINGS).exists():
        return
    retailer = Retailer(series=series, days=days + NIGHTS, stores=STORES)
    for folder in (SALES, LATER):
        (root / folder).mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(os.cpu_count()) as pool:
        parts = pool.map(partial(_write_history, retailer, root / SALES), range(0, series, PART_SERIES))
        items, nights, plan = (pd.concat(frames, ignore_index=True) for frames in zip(*parts, strict=True))
    items.drop_duplicates().to_parquet(root / "items.parquet", index=False)
    plan.to_parquet(root / "plan.parquet", index=False)
    _write_nights(root, nights)
    _write_settings(root, SALES_COLUMNS, "items.parquet")


def write_m5(root: Path, task: Task) -> None:
    """M5 up to its test window, whose prices and events are the plan."""
    if (root / SETTINGS).exists():
        return
    for folder in (SALES, LATER):
        (root / folder).mkdir(parents=True, exist_ok=True)
    settings, (sales, _) = task.settings(), task.frames()
    last_night = sales["date"].max() - timedelta(settings["forecast"]["horizon"])
    loaded = sales["date"] <= last_night - timedelta(NIGHTS)
    sales[loaded].to_parquet(root / SALES / "history.parquet", index=False)
    sales.loc[~loaded, ["id", "date", *settings["sales"]["known"]]].to_parquet(root / "plan.parquet", index=False)
    _write_nights(root, sales[~loaded & (sales["date"] <= last_night)])
    del settings["sales"]["frequency"]  # Release 0.1.0 has no such setting.
    _write_settings(root, settings["sales"], settings["attributes"]["source"])


def configure(root: Path, **tables: dict[str, Any]) -> None:
    """Replace whole tables of the settings."""
    settings = tomllib.loads((root / SETTINGS).read_text())
    (root / SETTINGS).unlink()  # It may be a link to the sources' own.
    (root / SETTINGS).write_text(tomli_w.dumps(settings | tables))


def start_afresh(root: Path) -> None:
    """Remove all that runs have made, and take back the nights that were delivered."""
    for folder in (".deepglo", "forecasts"):
        shutil.rmtree(root / folder, ignore_errors=True)
    for night in (root / SALES).glob("????-??-??.parquet"):
        night.rename(root / LATER / night.name)


def deliver_a_night(root: Path) -> None:
    waiting = sorted((root / LATER).iterdir())
    if not waiting:
        raise SystemExit(f"{root} has had all its {NIGHTS} nights. Measure its first run again.")
    waiting[0].rename(root / SALES / waiting[0].name)


def _write_history(retailer: Retailer, folder: Path, start: int) -> list[pd.DataFrame]:
    """Write one part of each month's sales. Returns that part's items, its nights' sales and its plan."""
    loaded = retailer.last_day - timedelta(NIGHTS)
    dates = retailer.dates[: retailer.days - NIGHTS]
    months = pd.Series(dates.date).groupby(dates.strftime("%Y-%m")).agg(["min", "max"])
    writers: dict[str, pq.ParquetWriter] = {}
    rest = []
    with ExitStack() as stack:
        for first in range(start, min(start + PART_SERIES, retailer.series), BLOCK_SERIES):
            block = retailer.simulate(first, first + BLOCK_SERIES)
            coded = replace(block, attributes=block.attributes.astype("category"))
            for month, begin, end in months.itertuples():
                table = _as_exported(coded.sales(begin, end))
                if month not in writers:
                    path = folder / f"simulated-{month}-part-{start // PART_SERIES}.parquet"
                    writers[month] = stack.enter_context(pq.ParquetWriter(path, table.schema, **_PARQUET))
                writers[month].write_table(table)
            after = loaded + timedelta(1)
            rest.append((block.attributes[["sku", "category"]], block.sales(after), _promotions(block, after)))
    return [pd.concat(frames, ignore_index=True) for frames in zip(*rest, strict=True)]


def _as_exported(sales: pd.DataFrame) -> pa.Table:
    table = pa.Table.from_pandas(sales, preserve_index=False, nthreads=1)
    types = {"date": pa.date32(), **dict.fromkeys(SALES_COLUMNS["keys"], pa.dictionary(pa.int32(), pa.string()))}
    return table.cast(pa.schema([pa.field(f.name, types.get(f.name, f.type), nullable=False) for f in table.schema]))


def _promotions(block: Simulation, first: date) -> pd.DataFrame:
    """A row for each promoted week of each series. They start on Mondays."""
    mondays = np.flatnonzero((block.dates.day_of_week == 0) & (block.dates > pd.Timestamp(first - timedelta(7))))
    rows, weeks = np.nonzero(block.cells.promo[:, mondays])
    days = mondays[weeks]
    weekly = {"from": block.dates[days], "to": block.dates[days] + timedelta(6)}
    return block.attributes[["store", "sku"]].take(rows).assign(**weekly, price=block.cells.price[rows, days], promo=1)


def _write_nights(root: Path, sales: pd.DataFrame) -> None:
    for day, rows in sales.groupby("date"):
        rows.to_parquet(root / LATER / f"{day:%Y-%m-%d}.parquet", index=False)


def _write_settings(root: Path, columns: dict[str, Any], attributes: str) -> None:
    """Written last, so a project that has its settings is whole."""
    sources = {"attributes": {"source": attributes}, "plan": {"source": "plan.parquet"}}
    (root / SETTINGS).write_text(tomli_w.dumps({"sales": columns | {"source": SALES}, **sources, "schedule": NEVER}))
