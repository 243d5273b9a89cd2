"""Time small jobs, which are mostly start-up, beside release 0.1.0, and rewrite the table in docs/operations.md.

python benchmarks/startup.py

Run it on an idle machine. No server is running, so each run starts its own. The releases take turns, each on its own
demo, and on one simulated shop of 24 series with equal settings.
The projects are kept in `--results`: delete it to make them afresh.
"""

import argparse
import resource
import subprocess
import time
from datetime import timedelta
from pathlib import Path

import pandas as pd
import tomli_w
from releases import CURRENT, DEEPGLO, EARLIER, ROOT, environment_of
from results_doc import DOCS, rewrite, table

from deepglo.tasks.demo.simulator import SALES_COLUMNS, Retailer

NIGHTS = 60
SHOP = Retailer(series=24, days=400 + NIGHTS)


def timed(environment: dict[str, str], folder: Path, *arguments: str) -> dict[str, float]:
    """The CPU seconds include the server's."""
    began, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([*DEEPGLO, *arguments], cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
    return {"wall": time.perf_counter() - began, "cpu": cpu}


def deliver(shop: Path) -> None:
    """The history at first, and then one more day each time."""
    sales = shop / "sales"
    sales.mkdir(parents=True, exist_ok=True)
    delivered = len(list(sales.iterdir()))
    day = SHOP.last_day - timedelta(NIGHTS - delivered)
    SHOP.simulate().sales(day if delivered else None, day).to_csv(sales / f"{day}.csv", index=False)


def prepare(environment: dict[str, str], folder: Path) -> None:
    if not (folder / "demo/backtest").exists():
        timed(environment, folder, "demo", "demo")
    if not (folder / "shop/forecasts/latest").exists():
        deliver(folder / "shop")
        settings = {"sales": {"source": "sales", **SALES_COLUMNS}, "model": {"steps": 120}}
        (folder / "shop/deepglo.toml").write_text(tomli_w.dumps(settings))
        timed(environment, folder / "shop", "run")
    timed(environment, folder / "demo", "run")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--results", type=Path, default=ROOT / "benchmarks/results/startup")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    results = options.results.resolve()
    releases = {name: environment_of(name, results) for name in (EARLIER, CURRENT)}
    for release, environment in releases.items():
        prepare(environment, results / release)

    jobs = [
        ("`run` on the demo, with nothing new", "demo", "run"),
        ("`check` on the demo", "demo", "check"),
        ("A night of 24 series", "shop", "run"),
    ]
    runs = []
    for job, project, command in options.repeats * jobs:
        for release, environment in releases.items():
            if project == "shop":
                deliver(results / release / project)
            runs.append({"job": job, "release": release, **timed(environment, results / release / project, command)})
    print(pd.DataFrame(runs).sort_values(["job", "release"]).to_string())
    medians = pd.DataFrame(runs).groupby(["job", "release"], sort=False).median().unstack()
    rows = [
        {"Job": job}
        | {
            title: f"{times[kind, CURRENT]:.1f} against {times[kind, EARLIER]:.1f} "
            f"({times[kind, CURRENT] / times[kind, EARLIER]:.2f})"
            for kind, title in (("wall", "Seconds, against 0.1.0"), ("cpu", "CPU seconds, with the server's"))
        }
        for job, times in medians.iterrows()
    ]
    print(table(rows))
    rewrite(DOCS / "operations.md", table(rows), "startup")


if __name__ == "__main__":
    main()
