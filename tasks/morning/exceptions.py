"""What deserves a planner's look, ranked by the units at stake."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepglo.tasks.morning.aligned import Aligned
from deepglo.tasks.morning.stakes import Stakes
from deepglo.tasks.reports.wording import clipped
from deepglo_core.data.panel import Panel
from deepglo_core.evaluation.actuals import Doubles

SHOWN_PER_KIND = 25
GROUPS_PER_PARTITION = 200


@dataclass(frozen=True)
class Finding:
    """About one series, or about the series of one store or override."""

    kind: str
    subject: str
    stake: float
    now: float
    before: float
    """These two are what its kind's sentence on the page quotes: mostly units, or else `now` counts days."""
    series: int = 1
    row: int | None = None
    """Where its series is in its partition. None for a group."""
    partition: int = 0
    note: str = ""
    """The cause of a move, the days of a miss, the id of a store, or the reason for an order."""


@dataclass(frozen=True)
class Exceptions:
    findings: list[Finding]
    counts: dict[str, int]
    """How many series each kind concerns, among the findings or not."""

    @classmethod
    def of(cls, parts: Sequence[Exceptions]) -> Exceptions:
        """The largest of each kind over all partitions, largest first."""
        merged: dict[object, Finding] = {}
        for one in (finding for part in parts for finding in part.findings):
            key = (one.kind, one.subject) if one.row is None else (one.kind, one.partition, one.row)
            merged[key] = _joined(merged[key], one) if key in merged else one
        ranked = sorted(merged.values(), key=_rank)
        counts = {kind: sum(part.counts[kind] for part in parts) for kind in parts[0].counts}
        kept = [one for kind in counts for one in [one for one in ranked if one.kind == kind][:SHOWN_PER_KIND]]
        return cls(sorted(kept, key=_rank), counts)


def _rank(finding: Finding) -> tuple[float, str, str]:
    return -finding.stake, finding.subject, finding.kind


def _joined(one: Finding, other: Finding) -> Finding:
    return replace(
        one, **{name: getattr(one, name) + getattr(other, name) for name in ("stake", "now", "before", "series")}
    )


def largest(values: Doubles, count: int) -> NDArray[np.intp]:
    """The rows of the largest values above 0, largest first."""
    rows = np.argsort(-values, kind="stable")[:count]
    return rows[values[rows] > 0]


def series_names(panel: Panel, rows: NDArray[np.intp]) -> list[str]:
    keys = panel.series[list(panel.keys)].take(rows)
    return [" · ".join(map(clipped, key)) for key in keys.itertuples(index=False)]


def find_exceptions(panel: Panel, tonight: Aligned, kinds: Sequence[Stakes], partition: int, quota: int) -> Exceptions:
    """Up to `quota` series of each kind."""
    findings = [finding for stakes in kinds for finding in _findings(stakes, panel, partition, quota)]
    overridden, by_reason = _overrides(tonight)
    counts = {stakes.kind: int(np.count_nonzero(stakes.stake)) for stakes in kinds}
    return Exceptions([*findings, *by_reason], counts | {"override": overridden})


def _findings(stakes: Stakes, panel: Panel, partition: int, quota: int) -> list[Finding]:
    if stakes.groups is not None:
        rows = np.flatnonzero(stakes.stake)
        sums = pd.Series(stakes.stake[rows]).groupby(stakes.groups.take(rows).to_numpy()).agg(["sum", "size"])
        return [
            Finding(stakes.kind, f"{stakes.groups.name} {clipped(name)}", stake, stake, 0, count, note=clipped(name))
            for name, stake, count in sums.nlargest(GROUPS_PER_PARTITION, "sum").itertuples()
        ]
    rows = largest(stakes.stake, quota)
    return [
        Finding(
            stakes.kind,
            name,
            float(stakes.stake[row]),
            float(stakes.now[row]),
            0 if stakes.before is None else float(stakes.before[row]),
            row=int(row),
            partition=partition,
            note="" if stakes.notes is None else stakes.notes(int(row)),
        )
        for row, name in zip(rows, series_names(panel, rows), strict=True)
    ]


def _overrides(tonight: Aligned) -> tuple[int, list[Finding]]:
    """How many series are overridden, and a finding for each reason."""
    codes, reasons = tonight.overrides
    cells = np.nonzero(codes >= 0)
    now, before = tonight.mean[cells].astype(np.float64), tonight.model_mean[cells].astype(np.float64)
    table = pd.DataFrame({"stake": np.abs(now - before), "now": now, "before": before, "series": cells[0]})
    sums = table.groupby(codes[cells]).agg({"stake": "sum", "now": "sum", "before": "sum", "series": "nunique"})
    rows = sums.nlargest(GROUPS_PER_PARTITION, "stake").itertuples()
    return int((codes >= 0).any(1).sum()), [Finding("override", clipped(reasons[code]), *row) for code, *row in rows]
