"""Judging tonight's deliveries against the sales as they were before them."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from deepglo.tasks.ingest.arrivals import is_part
from deepglo.tasks.reports.wording import counted
from deepglo.tasks.store.cache import read_cells, read_tally
from deepglo.tasks.store.commit import Snapshot
from deepglo.tasks.store.derive import claims_of
from deepglo.tasks.store.grid import BLOCK, SERIES, equal_runs, in_partition, within
from deepglo.tasks.store.history import Arrivals
from deepglo.tasks.store.ledger import Ledger, Piece, Version
from deepglo.tasks.store.log import day_in, numbered_store_days, store_days
from deepglo.tasks.store.series import read_series
from deepglo_core.data.cells import DEMAND, Ints
from deepglo_core.data.history import Mapper
from deepglo_core.data.tally import WHOLE_SOURCE

SETTLED_DAYS = 14
"""Younger sales are still being corrected, so only their loss is questioned."""
MUCH, ERASED_SHARE, FEW_SALES = 0.25, 0.05, 5
DAMAGED_DAYS = 3
FAR_DAYS = 21
"""Swapping a date's day and month moves it by more."""


def changes(before: Snapshot, after: Snapshot, steps: Collection[int], mapper: Mapper) -> pd.DataFrame:
    """By `store` and `step`: how many cells were `restated`, and how many sales `changed` or were `erased`."""
    found = mapper(partial(_changes, before, after, np.array(sorted(steps))), range(after.commit.partitions))
    return pd.concat(found).groupby(["store", "step"], as_index=False).sum()


def _changes(before: Snapshot, after: Snapshot, steps: Ints, partition: int) -> pd.DataFrame:
    series, key = read_series(before, in_partition(partition, after.commit.partitions)), after.commit.covering
    ids, found = pd.Index(series[SERIES]), []
    codes, stores = pd.factorize(series[key] if key else pd.Series(WHOLE_SOURCE, series.index))
    for run in equal_runs(steps // BLOCK):
        start, stop = int(steps[run][0]), int(steps[run][-1]) + 1
        old, new = (read_cells(one, partition, ids, start, stop, [DEMAND]).values[DEMAND] for one in (before, after))
        rows, days = np.nonzero(np.isfinite(old) & (old != new))
        sold, sells = old[rows, days] > 0, np.isfinite(new[rows, days]) & (new[rows, days] > 0)
        cells = pd.DataFrame(
            {"store": codes[rows], "step": days + start, "restated": 1, "changed": sold, "erased": sold & ~sells}
        )
        found.append(cells.groupby(["store", "step"], as_index=False).sum())
    table = pd.concat(found)
    return table.assign(store=stores[table["store"]])


def suspects(
    before: Snapshot, draft: Snapshot, ledger: Ledger, new: Sequence[Version], changed: pd.DataFrame
) -> tuple[list[Version], str]:
    """The delivery that does the most damage, if it does much, and what it does. A folder's parts are judged as one."""
    commit, grid = draft.commit, draft.commit.grid
    last, settled = before.commit.observed[-1][1], before.commit.grid.axis.steps(SETTLED_DAYS)
    changed = changed[changed["step"] < last].assign(
        changed=changed["changed"].where(changed["step"] <= last - settled, 0)
    )
    changed = changed[(changed["changed"] > 0) | (changed["erased"] > 0)]
    if not new or changed["step"].nunique() * grid.days < DAMAGED_DAYS:
        return [], ""
    cells = _with_sales(before, changed)
    parts = [version for version in new if is_part(version.name)]
    worst: tuple[int, list[Version], str] = (0, [], "")
    for group in [parts, *([version] for version in new if not is_part(version.name))]:
        own = cells[_covered(draft, ledger, group, cells)].groupby("step").sum(numeric_only=True)
        everywhere = cells.groupby("step")["sales"].sum()[own.index]

        def damaged(
            measure: str, share: float, own: pd.DataFrame = own, everywhere: pd.Series = everywhere
        ) -> pd.Series:
            count = own[measure]
            return count[(count > MUCH * everywhere) | ((count > FEW_SALES) & (count > share * own["sales"]))]

        erased, rewritten = damaged("erased", ERASED_SHARE), damaged("changed", MUCH)
        # A file may correct a fortnight of its own days. Other files' days it has less reason to.
        spans = [span for version in group if (span := _corrects(ledger, version))]
        foreign = sum(not any(grid.holding(a) <= step <= grid.holding(b) for a, b in spans) for step in rewritten.index)
        if len(erased) >= DAMAGED_DAYS:
            verb, damage = "erase", erased
        elif foreign * grid.days >= DAMAGED_DAYS or len(rewritten) > settled:
            verb, damage = "rewrite", rewritten
        else:
            continue
        share = damage.sum() / own["sales"][damage.index].sum()
        when = f"{counted(len(damage), grid.unit)} from {grid.label(damage.index[0])} to {grid.label(damage.index[-1])}"
        stores = "its stores'" if commit.covering else "the"
        if damage.sum() > worst[0]:
            worst = (damage.sum(), group, f"it would {verb} {share:.0%} of {stores} sales on {when}")
    return worst[1:]


def _with_sales(before: Snapshot, changed: pd.DataFrame) -> pd.DataFrame:
    """Every store on those steps, with how many `sales` it had. What was in quarantine is there to be corrected."""
    steps, key = np.unique(changed["step"]), before.commit.covering or WHOLE_SOURCE
    tally = read_tally(before, key, steps[0], steps[-1] + 1)
    cells = pd.MultiIndex.from_product([tally.units, steps], names=["store", "step"]).to_frame(index=False)
    cells = cells.assign(sales=tally["sellers"][:, steps - tally.start].ravel()).merge(changed, how="left").fillna(0)
    meaning = Arrivals.of(before, before.commit.grid.label(before.commit.observed[-1][1])).meaning
    rows = meaning.stores.get_indexer(pd.Index(cells["store"])) if meaning.store == key else np.full(len(cells), -1)
    return cells[(cells["step"] >= meaning.first) & ~meaning.held[rows, (cells["step"] - meaning.first).clip(lower=0)]]


def _covered(draft: Snapshot, ledger: Ledger, group: Sequence[Version], cells: pd.DataFrame) -> np.ndarray:
    grid, store, steps = draft.commit.grid, draft.commit.covering, set(cells["step"])
    covered = np.zeros(len(cells), bool)
    for version in group:
        if version.covers or is_part(version.name):
            covered |= cells["step"].isin(map(grid.holding, within(version.covers or version.days))).to_numpy()
        else:
            pieces = {
                day: [Piece(version, *rows)]
                for day, rows in ledger.contents[version.number].items()
                if grid.holding(day) in steps
            }
            own = _store_days(draft, ledger, pieces)
            own += grid.holding(day_in(own)) - day_in(own)
            covered |= np.isin(numbered_store_days(cells["store"] if store else None, cells["step"].to_numpy()), own)
    return covered


def _store_days(draft: Snapshot, ledger: Ledger, pieces: Mapping[int, list[Piece]]) -> Ints:
    found = [store_days(draft, claim.holder, claim.days) for claim in claims_of(pieces, ledger.versions)]
    return np.concatenate([np.empty(0, np.int64), *found])


def _previous(ledger: Ledger, version: Version) -> Version | None:
    earlier = (v for v in reversed(ledger.listed) if v.file == version.file and v.version < version.version)
    return next((v for v in earlier if v.state == "counts" and v.span), None)


def _corrects(ledger: Ledger, version: Version) -> tuple[int, int] | None:
    """The days that its file had already."""
    if version.covers or is_part(version.name):
        return version.span
    previous = _previous(ledger, version)
    return previous.span if previous else None


def misdated(draft: Snapshot, ledger: Ledger, version: Version) -> Version | None:
    """The file's version before this one, if it was this one under wrong dates.

    Its days would otherwise stay, as those do that roll out of an export.
    """
    old = _previous(ledger, version) if version.version > 1 and not version.covers else None
    if old is None or old.span is None or version.span is None or version.distance(old) <= FAR_DAYS:
        return None
    others = ledger.changed([old, version], state="withdrawn").pieces(draft.commit.rules)

    def is_apart(span: tuple[int, int]) -> bool:
        return not any(span[0] - FAR_DAYS <= day <= span[1] + FAR_DAYS for day in others)

    def overlaps(one: Version) -> bool:
        days = ledger.contents[one.number]
        own = _store_days(draft, ledger, {day: [Piece(one, *rows)] for day, rows in days.items()})
        return bool(
            2 * np.isin(own, _store_days(draft, ledger, {d: others[d] for d in days if d in others})).sum() > len(own)
        )

    if is_apart(version.span) or overlaps(version):
        return None
    if is_apart(old.span):
        return old if old.span > version.span or (old.rows, old.units) == (version.rows, version.units) else None
    return old if overlaps(old) else None
