"""What must hold after each night of the soak, and at its end. Each check returns the problems that it found."""

import hashlib
from collections import Counter
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
from soak_feed import HORIZON, ITEMS, LEVEL, STORES, Feed

from deepglo.tasks.forecasts.published import Published
from deepglo.tasks.project import Project
from deepglo.tasks.store import SalesStore

TOLERANCE = 0.3
"""How far any series' forecast may lie from its true level."""


def check_published(root: Path, digests: dict[str, str]) -> list[str]:
    """Every forecast is whole and right when it first shows and never changes, and `latest` never goes back."""
    problems, newest_before = [], max(digests, default="")
    for folder in sorted((root / "forecasts").glob("????-??-??")):
        daily = folder / "daily.parquet"
        digest = hashlib.sha256(daily.read_bytes()).hexdigest()
        if folder.name not in digests:
            table = pd.read_parquet(daily)
            if len(table) != len(STORES) * len(ITEMS) * HORIZON:
                problems.append(f"the forecast of {folder.name} is not whole")
            if not (table.groupby(["store", "sku"])["mean"].mean() / LEVEL - 1).abs().le(TOLERANCE).all():
                problems.append(f"the forecast of {folder.name} is wrong")
        if digests.setdefault(folder.name, digest) != digest:
            problems.append(f"the forecast of {folder.name} changed")
    if (root / "forecasts/latest").readlink().name < newest_before:
        problems.append(f"latest is older than {newest_before}")
    return problems


def check_store(feed: Feed, as_of: date) -> list[str]:
    """For a night by which everything has arrived."""
    history = SalesStore(Project.open(feed.root)).history(as_of)
    sent = feed.truth[feed.truth.date <= as_of].pivot(index=["store", "sku"], columns="date", values="units")
    is_exact = np.array_equal(history.read(0, history.length, 0).demand, sent)
    return [] if is_exact else [f"on {as_of} the store does not hold exactly the sales that were sent"]


def check_the_end(feed: Feed) -> list[str]:
    project = Project.open(feed.root)
    revisions = {as_of: Published(project).revisions(as_of) for as_of in feed.dates}
    problems = [f"{as_of} has {len(found)} revisions" for as_of, found in revisions.items() if len(found) != 1]
    manifests = [manifest for found in revisions.values() for manifest in found]
    if len({manifest.model_id for manifest in manifests}) != 1:
        problems.append("a night retrained")
    print("\nOrigins:", dict(Counter(manifest.origin for manifest in manifests)))
    print("Deliveries:", dict(Counter(version.state for version in SalesStore(project).deliveries())))
    print(f"Store: {sum(path.stat().st_size for path in project.store.rglob('*.*')) / 2**20:.1f} MiB")
    return problems
