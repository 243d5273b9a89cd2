"""Working out which cells the deliveries touch, and having those merged and counted again."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import pandas as pd

from deepglo.tasks.ingest.counting import recount
from deepglo.tasks.ingest.deliveries import Arrival, Entry, orders
from deepglo.tasks.ingest.merge import BLOCKS_AT_ONCE, Merged, Merging, merge
from deepglo.tasks.ingest.reads import Read
from deepglo.tasks.ingest.spill import Spilled
from deepglo.tasks.settings.sources import SalesSettings
from deepglo.tasks.store.grid import Span, block_span, blocks_between, date_of, in_runs, partitions_for, spans_of
from deepglo.tasks.store.snapshot import Snapshot
from deepglo.tasks.store.tallies import tallied_blocks
from deepglo.tasks.validation.report import Problem
from deepglo_core.data.history import Mapper
from deepglo_core.data.stores import store_candidates
from deepglo_core.data.tally import WHOLE_SOURCE


@dataclass(frozen=True)
class Storing:
    sales: SalesSettings
    before: Snapshot
    arrivals: Sequence[Arrival]
    spills: Sequence[Spilled]
    entries: dict[str, Entry]
    store_keys: tuple[str, ...]
    mapper: Mapper

    def run(self, draft: Snapshot, series: pd.DataFrame) -> tuple[Snapshot, list[Merged], list[Problem]]:
        draft, merged = self._merge(draft, len(series))
        return self._recount(draft, series, merged), merged, self._problems(merged)

    def _merge(self, draft: Snapshot, series: int) -> tuple[Snapshot, list[Merged]]:
        before = self.before.commit
        reads = {delivery: read for spilled in self.spills for delivery, read in spilled.reads.items()}
        sound = [arrival for arrival in self.arrivals if not reads[arrival.entry.id].fault]
        # An empty file's entry has the days of an earlier version, which only the store still has.
        withdrawn = {
            entry.id: (entry.first, entry.last)
            for entry in (arrival.entry for arrival in sound if arrival.is_reread and reads[arrival.entry.id].days)
            if entry.first is not None and entry.last is not None
        }
        touched = [*spans_of(day for arrival in sound for day in reads[arrival.entry.id].days), *withdrawn.values()]
        partitions = partitions_for(series, before.partitions if before.layers else None)
        if partitions != before.partitions:
            touched += map(block_span, tallied_blocks(self.before))
            layers = {table: at for table, at in draft.commit.layers.items() if not table.startswith("sales/")}
            draft = draft.amended(partitions=partitions, layers=layers)
        may_roll = [arrival for arrival in sound if before.rolled or not arrival.is_reread]
        merging = Merging(
            before=self.before,
            draft=draft,
            files=[file for spilled in self.spills for file in spilled.files],
            covered=[spilled.covered for spilled in self.spills if spilled.covered],
            withdrawn=withdrawn,
            clipped={a.entry.id: min(reads[a.entry.id].days) for a in may_roll if _is_clipped(a, reads[a.entry.id])},
            store_keys=self.store_keys,
            orders=orders(self.entries.values()),
            orders_before=orders((self.entries | {a.entry.name: a.before for a in sound if a.before}).values()),
            read=[arrival.entry.id for arrival in sound],
            last_sale=max((reads[arrival.entry.id].last_sale or 0 for arrival in sound), default=0),
            add=self.sales.overlap == "sum",
        )
        runs = in_runs(_by_block(touched), BLOCKS_AT_ONCE)
        work = [(partition, run) for partition in range(partitions) for run in runs]
        merged = self.mapper(partial(merge, merging), work)
        return draft.amended({table: whole for result in merged for table, whole in result.written.items()}), merged

    def _recount(self, draft: Snapshot, series: pd.DataFrame, merged: Sequence[Merged]) -> Snapshot:
        sales, before = self.sales, self.before.commit
        tallied = (WHOLE_SOURCE, *store_candidates({key: series[key].nunique() for key in sales.keys}, sales.store))
        changed = [span for result in merged for span in result.changed]
        if not set(tallied) <= set(before.tallied) or before.rules.roles != draft.commit.rules.roles:
            changed += map(block_span, tallied_blocks(self.before))
        return recount(draft.amended(tallied=tallied), _by_block(changed), self.mapper)

    def _problems(self, merged: Sequence[Merged]) -> list[Problem]:
        problems = []
        if example := min((result.overlap for result in merged if result.overlap), default=None):
            names = {entry.id: name for name, entry in self.entries.items()}
            count = sum(result.overlaps for result in merged)
            found = (
                f"{count:,} series-days are in more than one file, such as one on {date_of(example[0])} in "
                f"{' and '.join(names[delivery] for delivery in example[1][-2:])}"
            )
            added = self.sales.overlap == "sum"
            fix = "They are added up." if added else 'The latest file stands. To add them, set overlap = "sum".'
            problems.append(Problem(check="overlap", level="note", found=found, fix=fix, count=count))
        if count := sum(result.restated for result in merged):
            found = f"The demand of {count:,} series-days was corrected"
            problems.append(Problem(check="restated", level="note", found=found, count=count))
        return problems


def _is_clipped(arrival: Arrival, read: Read) -> bool:
    before = arrival.before
    if before is None or before.first is None or before.last is None or read.span is None:
        return False
    return before.first <= read.span[0] < before.last and read.starts_midday


def _by_block(spans: Iterable[Span]) -> dict[int, Span]:
    """For each block that the spans touch, the one span within it that covers them."""
    within: dict[int, Span] = {}
    for first, last in spans:
        for block in blocks_between(first, last):
            start, end = block_span(block)
            low, high = within.get(block, (end, start))
            within[block] = min(low, max(first, start)), max(high, min(last, end))
    return dict(sorted(within.items()))
