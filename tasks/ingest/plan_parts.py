"""Keeping the plan's past: ending the parts that a new version replaces, and folding them so that few are read."""

from collections import defaultdict

import pyarrow as pa

from deepglo.tasks.store.commit import PlanPart
from deepglo.tasks.store.grid import SERIES
from deepglo.tasks.store.partition import read_plan_part
from deepglo.tasks.store.snapshot import MAX_LAYERS, Snapshot

ROW_GROUP = 32_768


def end_before(names: set[str], day: int, parts: list[PlanPart]) -> list[PlanPart]:
    """Have the parts of some deliveries stop before a day."""
    return [
        part.model_copy(update={"span": (part.span[0], min(part.span[1], day - 1))}) if part.name in names else part
        for part in parts
        if part.name not in names or part.span[0] < day
    ]


def fold_ended(draft: Snapshot, parts: list[PlanPart], ahead: int) -> tuple[PlanPart, ...]:
    """A plan that is replaced every night leaves a part for each day. Join those once there are many."""
    alike = defaultdict(list)
    for part in parts:
        if part.span[1] < ahead and part.span[1] - part.span[0] < MAX_LAYERS - 1:
            alike[part.name, part.scopes, part.columns, part.complete].append(part)
    for number, group in enumerate(alike.values()):
        if len({part.commit for part in group}) < MAX_LAYERS:
            continue
        tables = [read_plan_part(draft, part) for part in group]
        if any(table.schema != tables[0].schema for table in tables):
            continue
        table = f"plan/folded-{number}"
        draft.write(table, pa.concat_tables(tables).sort_by(SERIES), ROW_GROUP)
        span = min(part.span[0] for part in group), max(part.span[1] for part in group)
        unpriced = tuple(day for part in group for day in part.unpriced if day <= part.span[1])
        update = {"table": table, "commit": draft.commit.number, "span": span, "unpriced": unpriced, "mentions": None}
        parts = [
            part.model_copy(update=update) if part is group[0] else part for part in parts if part not in group[1:]
        ]
    return tuple(parts)
