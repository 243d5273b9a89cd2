"""What the benchmarks on public data share: a task as a project, its backtest, and results that are kept."""

import json
import os
import subprocess
import sys
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import tomli_w

RESULTS = Path(__file__).resolve().parent / "results"

Row = dict[str, Any]


def output_of(*command: str | Path | int) -> str:
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.run(list(map(str, command)), env=one_thread, stdout=subprocess.PIPE, text=True, check=True).stdout


def kept(folder: Path, name: str, measure: Callable[[], list[Row]]) -> list[Row]:
    """Measure once, so that a stopped benchmark resumes."""
    path = folder / f"{name}.json"
    if not path.exists():
        rows = measure()
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(rows))
        print(*map(json.dumps, rows), sep="\n", flush=True)
    return list(json.loads(path.read_text()))


@dataclass(frozen=True)
class Task:
    name: str
    data: Path
    bench: Path

    @property
    def spec(self) -> Row:
        return dict(tomllib.loads((self.bench / "tasks.toml").read_text())[self.name])

    def settings(self) -> Row:
        folder, known = self.data / self.name, self.spec.get("known", [])
        sales = {"source": str(folder / "sales.parquet"), "keys": ["id"], "date": "date", "demand": "demand"}
        roles = {"known": known, "past": self.spec.get("past", [])} | {r: r for r in ("open", "price") if r in known}
        attributes = folder / "series.parquet"
        return {
            "sales": sales | roles,
            **({"attributes": {"source": str(attributes)}} if attributes.exists() else {}),
            "forecast": {"horizon": self.spec["horizon"]},
        }

    def frames(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The sales and the attributes."""
        folder = self.data / self.name
        sales = pd.read_parquet(folder / "sales.parquet", to_pandas_kwargs={"date_as_object": False})
        return sales, pd.read_parquet(folder / "series.parquet")


def backtest(project: Path, settings: Row, windows: int, models: Sequence[str]) -> Row:
    """Run the command into `project / "out"`, and return each model's metrics."""
    (project / "deepglo.toml").write_text(tomli_w.dumps(settings))
    options = ("--project", project, "--windows", windows, "--models", ",".join(models), "--out", project / "out")
    output_of(Path(sys.executable).with_name("deepglo"), "backtest", *options)
    return dict(json.loads((project / "out" / "metrics.json").read_text())["models"])
