"""Time the live model's roll and forecast of every series on one thread, and print one line of JSON.

python scale_model.py PROJECT
"""

import json
import sys
import time
from statistics import median

import torch

from deepglo.tasks.compute import reuse_freed_memory
from deepglo.tasks.models.registry import Registry
from deepglo.tasks.project import Project
from deepglo.tasks.store import SalesStore
from deepglo_core.data.panel import History
from deepglo_core.forecaster import Runtime, forecast_partition
from deepglo_core.models import load_forecaster
from deepglo_core.partitions import ReadOnce

DECILES = [level / 10 for level in range(1, 10)]
REPEATS = 3


def main(folder: str) -> None:
    torch.set_num_threads(1)
    reuse_freed_memory()
    project = Project.open(folder)
    store, registry = SalesStore(project), Registry(project)
    model, stored = load_forecaster(registry.folder(registry.live_id())), store.history(store.last_date())

    def seconds(history: History) -> float:
        began = time.perf_counter()
        rolled = model.roll(history, Runtime())
        for partition in range(history.partitions):
            forecast_partition(rolled, history, model.horizon, DECILES, "cpu", partition)
        return time.perf_counter() - began

    # The first pass reads the store, as a night does. The second has its data in memory, as LightGBM has.
    passes = [(seconds(history := ReadOnce(stored, model)), seconds(history)) for _ in range(REPEATS)]
    figures = dict(zip(("from_store", "in_memory"), map(median, zip(*passes, strict=True)), strict=True))
    print(json.dumps({"series": stored.series_count, **figures}))


if __name__ == "__main__":
    main(*sys.argv[1:])
