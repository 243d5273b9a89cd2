"""A tiny simulated chain of stores, for tests that follow files into the sales store and out as panels."""

import os
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
import tomli_w

from deepglo.tasks.errors import Refused
from deepglo.tasks.ingest import commit, discard, stage, take_in
from deepglo.tasks.project import Project
from deepglo.tasks.store import SalesStore
from deepglo.tasks.validation import validate
from deepglo_core.data.panel import stack_panels

MONDAY = date(2024, 1, 1)
TODAY = date(2025, 6, 1)


def day(number):
    return MONDAY + timedelta(number)


def sales(days, stores="ABC", skus="wxyz", level=20, **columns):
    """Rows for each store, sku and numbered day. A cell's units are the same whichever days are asked for."""
    days = [days] if isinstance(days, int) else days
    rows = [
        (store, sku, day(number), 1 + np.random.default_rng([abs(number), *f"{store}{sku}".encode()]).poisson(level))
        for number in days
        for store in stores
        for sku in skus
    ]
    return pd.DataFrame(rows, columns=["store", "sku", "date", "units"]).astype({"units": object}).assign(**columns)


def at(table, store=None, sku=None, days=None):
    """Which rows are of a store, a sku and some numbered days."""
    chosen = pd.Series(True, table.index)
    for column, value in (("store", store), ("sku", sku)):
        chosen &= value is None or table[column] == value
    if days is not None:
        chosen &= table["date"].isin([day(number) for number in ([days] if isinstance(days, int) else days)])
    return chosen


def row_of(panel, *key):
    return [tuple(row) for row in panel.series[list(panel.keys)].to_numpy()].index(key)


def problem(report, check):
    found = [problem for problem in report.problems if problem.check == check]
    assert found, f"no {check} among {[problem.message for problem in report.problems]}"
    return found[0]


def checks(report):
    return {problem.check for problem in report.problems}


def assert_same(first, second):
    pd.testing.assert_frame_equal(first.series, second.series)
    assert list(first.dates) == list(second.dates)
    np.testing.assert_array_equal(first.demand, second.demand)
    np.testing.assert_array_equal(first.can_sell, second.can_sell)
    np.testing.assert_equal(dict(first.numbers), dict(second.numbers))
    np.testing.assert_equal(dict(first.past), dict(second.past))
    np.testing.assert_equal(first.stockout, second.stockout)
    np.testing.assert_equal(*({name: words(label) for name, label in p.labels.items()} for p in (first, second)))


def words(labels):
    return np.array(["", *labels.names], dtype=object)[labels.codes]


class Chain:
    def __init__(self, root, sections=None, **sales_settings):
        self.root, self.clock = root, 1_700_000_000
        (root / "sales").mkdir(parents=True, exist_ok=True)
        self.configure(sections, **sales_settings)

    def configure(self, sections=None, **sales_settings):
        defaults = {"source": "sales", "keys": ["store", "sku"], "date": "date", "demand": "units"}
        settings = {"sales": defaults | sales_settings, "forecast": {"horizon": 7}, **(sections or {})}
        (self.root / "deepglo.toml").write_text(tomli_w.dumps(settings))
        self.project = Project.open(self.root)
        self.store = SalesStore(self.project)

    def write(self, name, content, folder="sales"):
        """Each file is newer than the last."""
        path = self.root / folder / name
        path.parent.mkdir(exist_ok=True)
        if isinstance(content, str):
            path.write_text(content)
        elif name.endswith(".parquet"):
            content.infer_objects().to_parquet(path)
        else:
            content.to_csv(path, index=False)
        self.clock += 60
        os.utime(path, (self.clock, self.clock))
        return self

    def night(self, as_of=None, accept=()):
        as_of = None if as_of is None else day(as_of)
        _, self.report = take_in(self.project, as_of, accept, today=TODAY)
        return self.report

    def refused(self, as_of=None):
        """The report of a night that must be refused, and must leave the store as it was."""
        head, staged = self.store.head(), stage(self.project, today=TODAY)
        try:
            report = validate(self.project, staged, None if as_of is None else day(as_of))
            with pytest.raises(Refused):
                commit(self.project, staged, report)
        finally:
            discard(staged)
        assert self.store.head() == head
        return report

    def panel(self, as_of=None, commit=None, back=1000, ahead=7):
        history = self.store.history(self.report.as_of if as_of is None else day(as_of), commit)
        panel = stack_panels([history.read(partition, back, ahead) for partition in range(history.partitions)])
        assert len(panel) == history.series_count
        return panel

    def demand(self, store, sku, **when):
        panel = self.panel(**when)
        return panel.demand[row_of(panel, store, sku)]
