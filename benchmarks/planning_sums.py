"""Lead-time demand and totals, as `deepglo backtest` scores them."""

import tempfile
from pathlib import Path

from harness import Row, Task, backtest
from results_doc import table

LEAD_TIME = 14
TASKS = {
    "m5": (6, [["store"], ["department"], ["store", "department"]]),
    "rossmann": (10, [["id"], ["store_type"], ["store_type", "assortment"]]),
}
"""Windows and totals. A series of `rossmann` is a store, and it has no departments."""
WAYS = {"published": "Ours", "summed_quantiles": "Summed daily quantiles", "independent_days": "Independent days"}


def measure(task: Task) -> list[Row]:
    windows, totals = TASKS[task.name]
    settings = task.settings()
    settings["forecast"] |= {"lead_times": [LEAD_TIME], "totals": totals}
    with tempfile.TemporaryDirectory() as project:
        metrics = backtest(Path(project), settings, windows, ["deepglo"])["deepglo"]
    return [{"task": task.name, "windows": windows, "lead_time": metrics["lead_times"][0], "totals": metrics["totals"]}]


def lead_time_table(rows: list[Row]) -> str:
    def line(row: Row, way: str) -> Row:
        scores = row["lead_time"][way]
        at = {quantile["level"]: quantile for quantile in scores["quantiles"]}
        missed = way == "published" and not 0.88 <= at[0.9]["coverage"] <= 0.93
        return {
            "Task": f"`{row['task']}`, {row['windows']} windows",
            "Way": WAYS[way],
            "p90 covers": f"{at[0.9]['coverage']:.1%}" + (", a miss" if missed else ""),
            "p99 covers": f"{at[0.99]['coverage']:.1%}",
            "Pinball at p90": f"{at[0.9]['pinball']:.4f}",
            "WQL": f"{scores['wql']:.4f}",
        }

    return table([line(row, way) for row in rows for way in WAYS])


def totals_table(rows: list[Row]) -> str:
    def line(task: str, level: str, scores: Row) -> Row:
        return {
            "Task": f"`{task}`",
            "Level": f"`{level}`",
            "p10–p90 covers": f"{scores['coverage']:.1%}" + ("" if 0.72 <= scores["coverage"] <= 0.88 else ", a miss"),
            "WAPE": f"{scores['wape']:.3f}",
            "Bias": f"{scores['bias']:+.1%}",
        }

    return table([line(row["task"], total["level"], total["published"]) for row in rows for total in row["totals"]])
