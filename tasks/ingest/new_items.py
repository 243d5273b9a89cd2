"""Storing the series that are announced and have not sold, and saying what was made of the unsold ids."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa

from deepglo.tasks.ingest.plan import COUNT, FILE, stored_mentions
from deepglo.tasks.reports.wording import counted
from deepglo.tasks.sources.rows import ROW
from deepglo.tasks.store.grid import PARTITION_SERIES, SERIES, series_ids
from deepglo.tasks.store.history import Arrivals, default_as_of
from deepglo.tasks.store.new_items import NEW_TABLE, SEEN_TABLE
from deepglo.tasks.store.partition import FIRST
from deepglo.tasks.store.snapshot import Snapshot
from deepglo.tasks.validation.report import Problem
from deepglo_core.data.announced import START
from deepglo_core.data.new_items import LAPSE_DAYS, LINGER_DAYS, Announcements, NewItemPolicy, NewItems
from deepglo_core.data.plan import among, match_nothing, spell_scope

_NEVER = 10**9
_SINCE = "since"


@dataclass(frozen=True)
class NewItemIntake:
    head: Snapshot | None
    """What is remembered of earlier nights, even by a draft that starts from nothing."""
    series: pd.DataFrame
    attributes: pd.DataFrame | None
    attributes_failed: bool
    policy: NewItemPolicy

    def run(self, draft: Snapshot, today: date) -> tuple[Snapshot, pd.DataFrame, list[Problem]]:
        """Also returns the keys and attributes of all series, old and new."""
        keys, known = draft.commit.rules.keys, self.series.drop(columns=[SERIES, FIRST])
        mentions, before = stored_mentions(draft), self._remembered(draft, NEW_TABLE)
        new, problems = known[:0].assign(**{START: 0}), []
        if self.attributes_failed and before is not None:
            new = before.reindex(columns=new.columns, fill_value="")
        elif self._may_have_new(draft, mentions, before) and (as_of := default_as_of(draft, today)):
            seen = self._remembered(draft, SEEN_TABLE)
            meaning = Arrivals.of(draft, as_of).meaning
            announced = Announcements(known, self.series[FIRST].to_numpy(), meaning, self.attributes, mentions)
            found = announced.new_items(self.policy, None if seen is None else seen.set_index(SERIES)[_SINCE], before)
            new, problems = found.series, list(_notes(found, keys))
            if before is not None:
                # A rerun of a date before their first sale still forecasts them.
                begun = self.series[self.series[FIRST].between(meaning.as_of - LINGER_DAYS, meaning.started_by)]
                kept = before[before[SERIES].isin(begun[SERIES])].reindex(columns=new.columns, fill_value="")
                new = pd.concat([new, kept], ignore_index=True)
            draft = _replace(draft, SEEN_TABLE, pd.DataFrame({SERIES: found.seen.index, _SINCE: found.seen.to_numpy()}))
        ids = series_ids(new, keys)
        first = self.series.set_index(SERIES)[FIRST].reindex(ids, fill_value=_NEVER).to_numpy(np.int64)
        draft = _replace(draft, NEW_TABLE, new.assign(**{SERIES: ids, FIRST: first}))
        days, counts = np.unique(first, return_counts=True)
        draft = draft.amended(new_series=dict(zip(days.tolist(), counts.tolist(), strict=True)))
        everything = pd.concat([known, new[known.columns]], ignore_index=True)
        return draft, everything, [*problems, *_unmatched(mentions, everything)]

    def _remembered(self, draft: Snapshot, table: str) -> pd.DataFrame | None:
        same_keys = self.head is not None and self.head.commit.rules.keys == draft.commit.rules.keys
        return self.head.latest(table, SERIES) if self.head and same_keys else None

    def _may_have_new(self, draft: Snapshot, mentions: pd.DataFrame | None, before: pd.DataFrame | None) -> bool:
        """Most nights have nothing unsold, and need not work out what the source means to find that out."""
        if mentions is not None or before is not None or self.attributes is None:
            return mentions is not None or before is not None
        on = [key for key in draft.commit.rules.keys if key in self.attributes]
        # The last two days may be unfinished, and so come after `as_of`.
        sold = self.series[self.series[FIRST] < draft.commit.observed[-1][1] - 1]
        return not among(self.attributes, sold, on).all()


def _replace(draft: Snapshot, table: str, rows: pd.DataFrame) -> Snapshot:
    if rows.empty:
        return draft.amended(layers=draft.commit.layers_without(table))
    rows = rows.sort_values(SERIES, ignore_index=True)
    if (stored := draft.latest(table, SERIES)) is not None and stored.equals(rows):
        return draft
    draft.write(table, pa.Table.from_pandas(rows, preserve_index=False), PARTITION_SERIES)
    return draft.amended({table: True})


def _notes(found: NewItems, keys: tuple[str, ...]) -> Iterator[Problem]:
    def note(rows: pd.DataFrame, what: str, fix: str) -> Iterator[Problem]:
        if len(rows):
            value = spell_scope(rows.iloc[0], keys)
            text = f"{what}, such as {value}" if len(rows) > 1 else f"{what}: {value}"
            yield Problem(check="new_items", level="note", found=text, fix=fix, value=value, count=len(rows))

    yield from note(
        found.series,
        f"{counted(len(found.series), 'series with no sales is', 'series with no sales are')} forecast as new",
        "To stop one, take it out of the attributes and the plan, or unlist it.",
    )
    yield from note(
        found.dormant,
        f"{counted(len(found.dormant), 'row')} of the attributes with no sales and no forecast",
        f"Unsold items count as discontinued when many turn up at once, or after {LAPSE_DAYS} days. "
        'To forecast one, name it in the plan. For all, set [attributes] new_items = "all".',
    )
    yield from note(
        found.unplaced,
        f"{counted(len(found.unplaced), 'new item')} would add too many series in every store, and got no forecast",
        "Name their stores in the plan or the attributes.",
    )


def _unmatched(mentions: pd.DataFrame | None, series: pd.DataFrame) -> Iterator[Problem]:
    if mentions is None:
        return
    for file, rows in mentions[match_nothing(mentions, series)].groupby(FILE):
        first = rows.sort_values(ROW).iloc[0]
        value = spell_scope(first, series.columns)
        fix = "Write the ids as the sales do. If it is a new item, give it a row in the attributes."
        place = {"file": file, "row": int(first[ROW]), "value": value, "count": int(rows[COUNT].sum())}
        yield Problem(check="plan_unmatched", level="note", found=f"no series has {value}", fix=fix, **place)
