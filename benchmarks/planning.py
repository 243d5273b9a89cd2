"""Measure lead-time demand, totals, stock-outs and new items, and rewrite the tables in docs/planning.md.

python benchmarks/planning.py DATA_FOLDER

The folders are those of accuracy.py. Finished parts are kept in `--results`: delete it to measure afresh.
"""

from functools import partial

import planning_new_items as new_items
import planning_stockouts as stockouts
import planning_sums as sums
from harness import kept, options_for
from results_doc import DOCS, rewrite

PARTS = ("sums", "simulator", "freshretail", "new-items")


def main() -> None:
    options, task = options_for(__doc__, "planning", PARTS)
    once, show = partial(kept, options.results), partial(rewrite, DOCS / "planning.md")
    if "sums" in options.parts:
        rows = [row for name in sums.TASKS for row in once(f"sums-{name}", partial(sums.measure, task(name)))]
        show(sums.lead_time_table(rows), "lead-times")
        show(sums.totals_table(rows), "totals")
    if "simulator" in options.parts:
        show(stockouts.simulator_table(once("simulator", stockouts.on_simulator)), "simulator")
    if "freshretail" in options.parts:
        rows = once("freshretail", partial(stockouts.on_freshretail, task("freshretail")))
        show(stockouts.freshretail_table(rows), "freshretail")
    if "new-items" in options.parts:
        show(new_items.results_table(once("new-items", partial(new_items.measure, task("m5")))), "new-items")


if __name__ == "__main__":
    main()
