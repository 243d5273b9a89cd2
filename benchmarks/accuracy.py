"""Backtest the default settings on public data beside the peers, and rewrite the tables in docs/benchmarks.md.

python benchmarks/accuracy.py DATA_FOLDER

DATA_FOLDER holds a folder for each task, with `sales.parquet` and perhaps `series.parquet`. The folder `--bench` holds
the tasks, the independent scorer and the others' scores: `tasks.toml`, `notebook_backtest.py`, `score.py`, `scores.csv`
and `published.csv`. Finished runs are kept in `--results`, so a stopped benchmark resumes. Delete it to measure afresh.
"""

import argparse
import json
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import pandas as pd
from harness import RESULTS, Row, kept, output_of
from results_doc import DOCS, rewrite, table

PEER_NAMES = {"lightgbm": "LightGBM", "nhits": "NHITS", "chronos2": "Chronos-2", "ets": "AutoETS"}
WITH_LOCAL = ("rossmann",)
"""The tasks on which the hybrid is also run without the global model."""


@dataclass(frozen=True)
class Benchmark:
    data: Path
    bench: Path

    @property
    def peers(self) -> pd.DataFrame:
        """Those too slow for a whole panel ran on every N-th series."""
        scores = pd.read_csv(self.bench / "scores.csv")
        return scores[scores["model"].isin(PEER_NAMES)]

    @property
    def published(self) -> pd.DataFrame:
        return pd.read_csv(self.bench / "published.csv", index_col="task")

    def backtest(self, task: str, model: str) -> list[Row]:
        strides = {1, *self.peers.loc[self.peers["task"] == task, "every"].tolist()}
        with tempfile.TemporaryDirectory() as scratch:
            forecasts, data = Path(scratch) / "forecasts.parquet", ("--data", self.data)
            run = (self.bench / "notebook_backtest.py", task, "--model", model, "--out", forecasts, *data)
            rows = [json.loads(output_of(sys.executable, *run)) | {"every": 1}]
            for every in sorted(strides - {1}):
                scorer = (self.bench / "score.py", task, forecasts, "--every", every, *data)
                rows.append(json.loads(output_of(sys.executable, *scorer)) | {"every": every})
        return [row | {"model": model} for row in rows]


def against_peers(runs: pd.DataFrame, peers: pd.DataFrame) -> list[Row]:
    ours, local = (runs[runs["model"] == model].set_index(["task", "every"]) for model in ("deepglo", "local"))
    peers = peers.join(ours["wql"].rename("ours"), on=["task", "every"]).eval("ratio = ours / wql")
    return [
        {
            "Task": f"`{best.task}`",
            "WQL": f"{ours.at[(best.task, 1), 'wql']:.4f}",
            "`local`": f"{local.at[(best.task, 1), 'wql']:.4f}" if best.task in WITH_LOCAL else "",
            "Best peer": f"{PEER_NAMES[best.model]}, {best.wql:.4f}"
            + (f" to our {best.ours:.4f} on 1 in {best.every}" if best.every > 1 else ""),
            "Ratio": f"{best.ratio:.3f}",
            "Bias": f"{ours.at[(best.task, 1), 'bias']:+.1%}",
            "p10–p90 covers": f"{ours.at[(best.task, 1), 'cover80']:.2f}",
        }
        for best in peers.loc[peers.groupby("task")["ratio"].idxmax()].sort_values("ratio").itertuples()
    ]


def against_published(runs: pd.DataFrame, published: pd.DataFrame) -> tuple[list[Row], float]:
    """Also the geometric mean of the ratios."""
    ours = runs.query("model == 'deepglo' and every == 1").set_index("task")
    ratios = (ours["sql"] / published["sql"]).dropna().sort_values()
    rows = [
        {
            "Task": f"`{task}`",
            "SQL": f"{ours.at[task, 'sql']:.4f}",
            "Best published": f"{published.at[task, 'model']}, {published.at[task, 'sql']:.4f}",
            "Ratio": f"{ratio:.3f}",
            "p10–p90 covers": f"{ours.at[task, 'cover80']:.2f}",
        }
        for task, ratio in ratios.items()
    ]
    return rows, geometric_mean(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--bench", type=Path, help="by default, `bench` beside the data folder")
    parser.add_argument("--results", type=Path, default=RESULTS / "accuracy")
    parser.add_argument("--tasks", nargs="+", help="the tables need them all")
    options = parser.parse_args()
    data = options.data.resolve()
    benchmark = Benchmark(data, options.bench or data.parent / "bench")
    tasks = options.tasks or dict.fromkeys([*benchmark.published.index, *benchmark.peers["task"]])
    runs = pd.DataFrame(
        row
        for task in tasks
        for model in ("deepglo", "local")[: 1 + (task in WITH_LOCAL)]
        for row in kept(options.results, f"{task}-{model}", partial(benchmark.backtest, task, model))
    )
    if not options.tasks:
        published, mean = against_published(runs, benchmark.published)
        rewrite(DOCS / "benchmarks.md", table(against_peers(runs, benchmark.peers)), "peers")
        rewrite(DOCS / "benchmarks.md", f"{table(published)}\n\nThe ratios' geometric mean is {mean:.3f}.", "published")


if __name__ == "__main__":
    main()
