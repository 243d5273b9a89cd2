"""Time LightGBM's forecast of `m5`, in the peers' own environment, and print one line of JSON.

python scale_peers.py BENCH_FOLDER DATA_FOLDER THREADS...

It is trained once, on the most threads, and then forecasts on each number of them.
"""

import json
import sys
import time
from pathlib import Path


def main(bench: str, data: str, *threads: str) -> None:
    sys.path.insert(0, bench)
    import peers

    counts = [int(count) for count in threads]
    task = peers.load("m5", Path(bench) / "tasks.toml", Path(data), 1)
    predict = peers.lightgbm(task, max(counts))
    # The peers' script fixes the threads when it trains. Changing them in the closure saves training again.
    variables = dict(zip(predict.__code__.co_freevars, predict.__closure__, strict=True))
    seconds = {}
    for count in counts:
        if len(counts) > 1:
            variables["threads"].cell_contents = count
        began = time.perf_counter()
        predict(task.starts[0])
        seconds[count] = time.perf_counter() - began
    print(json.dumps({"series": len(task.ids), "seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
