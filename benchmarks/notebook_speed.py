"""Time a notebook's calls beside those of release 0.1.0, and rewrite the tables in docs/notebook.md.

python benchmarks/notebook_speed.py DATA_FOLDER

DATA_FOLDER holds `m5/sales.parquet` and `m5/series.parquet`. Each release trains on all but the last 29 days, takes one
more in with `update`, and forecasts the other 28 with their prices and events as the plan. The releases take turns,
each in a process of its own with one thread. The models are kept in `--results`: delete it to train afresh.
A second table times one model on a short and a long simulated history.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from releases import CURRENT, EARLIER, ROOT, environment_of
from results_doc import DOCS, rewrite, table

HORIZON, KNOWN = 28, ("price", "snap", "event", "event_type")


def seconds(call: Callable[..., object], *arguments: object) -> float:
    began = time.process_time()
    call(*arguments)
    return time.process_time() - began


def measure(data: Path, folder: Path, steps: int | None) -> dict[str, float]:
    """With whichever release is on the path."""
    from deepglo_core import DeepGLO, ModelSettings, Roles

    sales = pd.read_parquet(data / "sales.parquet", to_pandas_kwargs={"date_as_object": False})
    as_of = sales["date"].max() - pd.Timedelta(days=HORIZON)
    if not folder.exists():
        options = {"attributes": pd.read_parquet(data / "series.parquet"), "settings": ModelSettings(steps=steps)}
        roles = Roles(known=KNOWN, price="price")
        DeepGLO.fit(sales[sales["date"] < as_of], keys="id", horizon=HORIZON, roles=roles, **options).save(folder)
    day, plan = sales[sales["date"] == as_of], sales[sales["date"] > as_of].drop(columns="demand")
    trained, (one, another) = DeepGLO.load(folder), day["id"].sample(2, random_state=0)
    # Each `update` gives a model that has been asked nothing yet.
    model = trained.update(day)
    return {
        "`update` with one day": seconds(trained.update, day),
        "`predict`": seconds(model.predict, plan),
        "`explain`, after `predict` or another `explain`": seconds(model.explain, one, plan),
        "`explain`, as the first call with a plan": seconds(trained.update(day).explain, another, plan),
    }


def by_history(series: int = 2000) -> dict[str, float]:
    """The same new day and forecast, after 3 years of sales and after 12."""
    from deepglo_core import DeepGLO, ModelSettings

    dates = pd.date_range(end="2025-06-30", periods=12 * 365)
    sales = pd.MultiIndex.from_product([range(series), dates], names=["unique_id", "ds"]).to_frame(index=False)
    sales["y"] = np.random.default_rng(0).poisson(3, len(sales))
    day, recent = sales["ds"] == dates[-1], sales["ds"] >= dates[-3 * 365]
    short = DeepGLO.fit(sales[recent & ~day], settings=ModelSettings(steps=5))
    times, new = {}, sales[day]
    for years, model in {3: short, 12: short.update(sales[~recent])}.items():
        times[f"`update` with one day, after {years} years"] = min(seconds(model.update, new) for _ in range(3))
        times[f"`predict`, after {years} years"] = min(seconds(model.update(new).predict) for _ in range(3))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--results", type=Path, default=ROOT / "benchmarks/results/notebook")
    parser.add_argument("--steps", type=int, help="fewer shorten the training, and leave the calls' work as it is")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--release", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.release == "by history":
        print(json.dumps(by_history()))
        return
    if options.release:
        print(json.dumps(measure(options.data / "m5", options.results / options.release / "model", options.steps)))
        return

    def run(part: str, release: str) -> dict[str, float | str]:
        command = [sys.executable, __file__, *sys.argv[1:], "--release", part]
        environment = environment_of(release, options.results.resolve()) | {"OMP_NUM_THREADS": "1"}
        return {"release": part, **json.loads(subprocess.check_output(command, env=environment))}

    runs = [run(release, release) for _ in range(options.repeats) for release in (EARLIER, CURRENT)]
    print(pd.DataFrame(runs).T)
    medians = pd.DataFrame(runs).groupby("release").median().T
    rows = [
        {"Call": call, "Seconds": f"{now:.2f}", "Release 0.1.0": f"{then:.2f}", "Ratio": f"{now / then:.2f}"}
        for call, then, now in medians[[EARLIER, CURRENT]].itertuples()
    ]
    rewrite(DOCS / "notebook.md", table(rows))
    times = run("by history", CURRENT)
    rows = [{"Call": call, "Seconds": f"{times[call]:.3f}"} for call in times if call != "release"]
    rewrite(DOCS / "notebook.md", table(rows), "history")


if __name__ == "__main__":
    main()
