"""What must hold after each night of the soak, and at its end. Each check returns the problems that it found."""

import hashlib
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from soak_feed import HORIZON, Feed

from deepglo.tasks.forecasts.published import Published
from deepglo.tasks.project import Project
from deepglo.tasks.store import SalesStore
from deepglo_core.data.panel import stack_panels


def check_published(root: Path, digests: dict[str, str]) -> list[str]:
    """Every forecast is whole when it first shows and never changes, and `latest` is never older than before."""
    problems, newest_before = [], max(digests, default="")
    for folder in sorted((root / "forecasts").glob("????-??-??")):
        daily = folder / "daily.parquet"
        digest = hashlib.sha256(daily.read_bytes()).hexdigest()
        if folder.name not in digests:
            table, stores = pd.read_parquet(daily), len(pd.read_csv(root / "stores.csv"))
            if len(table) != stores * HORIZON or not np.isfinite(table.select_dtypes("number")).all(axis=None):
                problems.append(f"the forecast of {folder.name} is not whole")
        if digests.setdefault(folder.name, digest) != digest:
            problems.append(f"the forecast of {folder.name} changed")
    if (root / "forecasts/latest").readlink().name < newest_before:
        problems.append(f"latest is older than {newest_before}")
    return problems


def check_the_end(feed: Feed) -> list[str]:
    project = Project.open(feed.root)
    revisions = {as_of: Published(project).revisions(as_of) for as_of in feed.dates}
    problems = [f"{as_of} has {len(found)} revisions" for as_of, found in revisions.items() if len(found) != 1]
    manifests = [manifest for found in revisions.values() for manifest in found]
    if len({manifest.model_id for manifest in manifests}) != 1:
        problems.append("a night retrained")

    history = SalesStore(project).history(feed.dates[-1])
    panel = stack_panels([history.read(part, history.length, 1) for part in range(history.partitions)])
    truth = feed.truth.pivot(index="id", columns="date", values="demand")
    expected = truth.reindex(index=panel.series.id, columns=panel.dates[: panel.history]).to_numpy()
    sent = np.isfinite(expected)
    if sent.sum() != (feed.truth.date <= str(feed.dates[-1])).sum() or (panel.demand != expected)[sent].any():
        problems.append("the store does not hold exactly the sales that were sent")
    print("\nOrigins:", dict(Counter(manifest.origin for manifest in manifests)), f"Sales compared: {sent.sum():,}")
    return problems
