"""Storing what describes the series: attributes, new items, and links from one id to another."""

from collections.abc import Callable, Iterator, Sequence
from datetime import date
from graphlib import CycleError, TopologicalSorter

import numpy as np
import pandas as pd
import pyarrow as pa

from deepglo.tasks.ingest.plan import COUNT, stored_mentions
from deepglo.tasks.project import Project
from deepglo.tasks.reports.wording import counted, listed
from deepglo.tasks.settings.secrets import redact
from deepglo.tasks.settings.sources import SourceSettings
from deepglo.tasks.sources import list_deliveries
from deepglo.tasks.sources.dates import DateStyle, read_stamps
from deepglo.tasks.sources.header import WantedColumns
from deepglo.tasks.sources.rows import ROW
from deepglo.tasks.sources.tables import read_text_table
from deepglo.tasks.store.commit import ATTRIBUTES, FILE, LINKS, NEW_SERIES, Snapshot
from deepglo.tasks.store.grid import FIRST, SERIES, days_of, series_ids
from deepglo.tasks.store.history import Arrivals, default_as_of
from deepglo.tasks.validation.report import Problem
from deepglo_core.data.calendar import Calendar
from deepglo_core.data.links import KEY, LIKE, NEW, OLD
from deepglo_core.data.new_items import LAUNCH, LINGER_DAYS, Announcements, NewItems
from deepglo_core.data.plan import FROM, among, is_in, match_nothing, spell_scope
from deepglo_core.errors import DataError


def with_attributes(draft: Snapshot, attributes: pd.DataFrame | None) -> Snapshot:
    """What has dropped out of the source keeps the attributes that it had."""
    stored = draft.table(ATTRIBUTES)
    on = [key for key in draft.commit.rules.keys if attributes is not None and key in attributes]
    if attributes is not None and stored is not None and set(on) <= set(stored.columns):
        dropped = stored[~among(stored, attributes, on)].drop_duplicates(on)
        dropped = dropped.reindex(columns=attributes.columns, fill_value="")
        if len(dropped):
            attributes = pd.concat([attributes, dropped.astype("str")]).sort_values(on, ignore_index=True)
    return draft.with_table(ATTRIBUTES, attributes)


def attribute_problems(series: pd.DataFrame, keys: Sequence[str], calendar: Calendar) -> Iterator[Problem]:
    columns = series.columns.difference([SERIES, FIRST, *keys])
    if len(columns) and len(bare := series[(series[columns] == "").all(axis=1)]):
        example = spell_scope(bare.sort_values(list(keys)).iloc[0], keys)
        found = f"{len(bare):,} of the {len(series):,} series have no attributes, such as {example}"
        fix = "They are still forecast. Add them to the [attributes] source, with the ids as the sales write them."
        yield Problem(check="attributes", level="note", found=found, fix=fix, count=len(bare))
    written = calendar.as_written(series)
    if len(unknown := written[(written != calendar.places(series)).any(axis=1)]):
        value = " ".join(unknown.iloc[0]).strip()
        found = f'{len(unknown):,} series are in a country or region with no known holidays, such as "{value}"'
        fix = "They get their country's holidays, or none. Write ISO 3166 codes, such as DE and BY."
        yield Problem(check="attributes", level="note", found=found, fix=fix, value=value, count=len(unknown))


def take_in_new_items(
    project: Project, draft: Snapshot, series: pd.DataFrame, attributes: pd.DataFrame | None, today: date
) -> tuple[Snapshot, list[Problem]]:
    """Store the series that are announced and have not sold."""
    keys, source, mentions = draft.commit.rules.keys, project.settings.attributes, stored_mentions(draft)
    known, before = series.drop(columns=[SERIES, FIRST]), draft.table(NEW_SERIES)
    problems: list[Problem] = []
    linger = draft.commit.grid.axis.steps(LINGER_DAYS)
    # Most nights have nothing unsold, and need not work out what the source means to find that out.
    settled = series[series[FIRST] < draft.commit.observed[-1][1] - linger - 1]
    has_unsold = attributes is not None and not among(attributes, settled, [k for k in keys if k in attributes]).all()
    as_of = default_as_of(draft, today) if mentions is not None or has_unsold or before is not None else None
    if as_of is None:
        return draft.with_table(NEW_SERIES, None), []
    dated = attributes
    if source and attributes is not None and LAUNCH in attributes:
        dated, problems = _with_iso_launches(attributes, source)
    profile = Arrivals.of(draft, as_of).profile
    announced = Announcements(known, series[FIRST].to_numpy(), profile, dated, mentions)
    found = announced.new_items(source.new_items if source else "none")
    new = found.series
    if before is not None:
        # A rerun of a date before their first sale still forecasts them.
        begun = series[series[FIRST].between(profile.as_of - linger, profile.started_by)]
        kept = before[before[SERIES].isin(begun[SERIES])].reindex(columns=new.columns, fill_value="")
        new = pd.concat([new, kept], ignore_index=True)
    new = new.assign(**{SERIES: series_ids(new, keys)}).sort_values(SERIES, ignore_index=True)
    return draft.with_table(NEW_SERIES, new if len(new) else None), [*problems, *_new_item_notes(found, keys)]


def _with_iso_launches(attributes: pd.DataFrame, source: SourceSettings) -> tuple[pd.DataFrame, list[Problem]]:
    style = DateStyle(source.date_order, source.date_format)
    stamps = read_stamps(pa.array(attributes[LAUNCH].to_list(), pa.string()), style)
    dated = attributes.assign(**{LAUNCH: pd.Series(stamps.days, attributes.index).dt.strftime("%Y-%m-%d").fillna("")})
    if not stamps.unreadable.any():
        return dated, []
    value, count = attributes[LAUNCH][stamps.unreadable].iloc[0], int(stamps.unreadable.sum())
    found, fix = f'expected {style.expected(value)}, found "{value}"', "Such an item is not forecast before it sells."
    return dated, [
        Problem(check="attributes", level="note", found=found, fix=fix, column=LAUNCH, value=value, count=count)
    ]


def _new_item_notes(found: NewItems, keys: Sequence[str]) -> Iterator[Problem]:
    notes = [
        (
            found.series,
            f"{counted(len(found.series), 'series with no sales is', 'series with no sales are')} forecast as new",
            "To stop one, take it out of the attributes and the plan, or unlist it.",
        ),
        (
            found.dormant,
            f"{counted(len(found.dormant), 'row')} of the attributes with no sales and no forecast",
            f"To forecast one, give it a `{LAUNCH}`, a price in the plan, or a link.",
        ),
        (
            found.unplaced,
            f"{counted(len(found.unplaced), 'new item')} would add too many series in every store, and got no forecast",
            "Name their stores in the plan or the attributes.",
        ),
    ]
    for rows, what, fix in (note for note in notes if len(note[0])):
        value = spell_scope(rows.iloc[0], keys)
        text = f"{what}, such as {value}" if len(rows) > 1 else f"{what}: {value}"
        yield Problem(check="new_items", level="note", found=text, fix=fix, value=value, count=len(rows))


def unmatched_plan_rows(draft: Snapshot, series: pd.DataFrame) -> Iterator[Problem]:
    mentions = stored_mentions(draft)
    for file, rows in () if mentions is None else mentions[match_nothing(mentions, series)].groupby(FILE):
        first = rows.sort_values(ROW).iloc[0]
        value = spell_scope(first, series.columns)
        fix = "Write the ids as the sales do. If it is a new item, give it a row in the attributes."
        place = {"file": file, "row": int(first[ROW]), "value": value, "count": int(rows[COUNT].sum())}
        yield Problem(check="plan_unmatched", level="note", found=f"no series has {value}", fix=fix, **place)


_LINK_COLUMNS = ("key", "new", "old", "kind", "from")


def take_in_links(project: Project, draft: Snapshot, series: pd.DataFrame) -> tuple[Snapshot, list[Problem]]:
    """A bad row is set aside. A file that is missing or cannot be read leaves the links as they were."""
    source = project.settings.links
    if source is None:
        return draft.with_table(LINKS, None), []
    try:
        if not (deliveries := sorted(list_deliveries(source, project.root), key=lambda delivery: delivery.name)):
            raise DataError(f"There is no file at {redact(source.source)}. Restore it, or correct [links] source.")
        tables = [
            read_text_table(d, source, WantedColumns(d.name, _LINK_COLUMNS)).assign(file=d.name) for d in deliveries
        ]
    except DataError as error:
        return draft, [Problem(check="links", level="quarantine", found=str(error), fix="The links stay as they were.")]
    rows = pd.concat(tables).reset_index().reindex(columns=[ROW, "file", *_LINK_COLUMNS])
    rows = rows.astype(dict.fromkeys(_LINK_COLUMNS, "str"))
    rows = rows[(rows[list(_LINK_COLUMNS)] != "").any(axis=1)].drop_duplicates(list(_LINK_COLUMNS), ignore_index=True)
    dates = read_stamps(pa.array(rows["from"].to_list(), pa.string()), DateStyle(source.date_order, source.date_format))
    rows = rows.assign(day=dates.days, kind=rows["kind"].str.lower())
    problems, keys = [], draft.commit.rules.keys
    faults: dict[str, tuple[Callable[[], pd.Series], str]] = {
        "key": (lambda: ~rows["key"].isin(keys), f"one of the keys ({listed(keys)})"),
        "kind": (lambda: ~rows["kind"].isin(["replaces", "like"]), "replaces or like"),
        "from": (lambda: rows["day"].isna(), "a date"),
        "new": (lambda: (rows["new"] == "") | _in_a_circle(rows), "an id that does not lead back to the old one"),
        "old": (lambda: _is_unusable(rows, series), "an id that has sales, and that no other row replaces"),
    }
    for column, (is_faulty, expected) in faults.items():
        if (faulty := is_faulty()).any():
            first = rows[faulty].iloc[0]
            place = {"file": first["file"], "row": int(first[ROW]), "value": first[column], "count": int(faulty.sum())}
            found, fix = f'expected {expected}, found "{first[column]}"', "The link is not applied. Correct it."
            problems.append(Problem(check="links", level="quarantine", found=found, fix=fix, column=column, **place))
            rows = rows[~faulty]
    steps = draft.commit.grid.holding(days_of(rows["day"]))
    links = pd.DataFrame(
        {KEY: rows["key"], NEW: rows["new"], OLD: rows["old"], LIKE: rows["kind"] == "like", FROM: steps}
    )
    # A new id is like one other at most, as their histories would otherwise be added up.
    links = links[~(links[LIKE] & links.duplicated([KEY, NEW, LIKE], keep="last"))]
    links = links.sort_values(list(links.columns), ignore_index=True)
    return draft.with_table(LINKS, links if len(links) else None), problems


def _is_unusable(rows: pd.DataFrame, series: pd.DataFrame) -> pd.Series:
    unusable = (rows["kind"] == "replaces") & rows.duplicated(["key", "old", "kind"])
    for key, own in rows.groupby("key"):
        unusable[own.index] |= ~is_in(own["old"], series[key]) & ~is_in(own["old"], own["new"])
    return unusable


def _in_a_circle(rows: pd.DataFrame) -> pd.Series:
    """The last row of each circle of links."""
    edges = {((key, new), (key, old)): at for at, key, new, old in rows[["key", "new", "old"]].itertuples()}
    faulty = pd.Series(np.zeros(len(rows), bool), rows.index)
    while True:
        graph: TopologicalSorter[tuple[str, str]] = TopologicalSorter()
        for new, old in edges:
            graph.add(new, old)
        try:
            graph.prepare()
        except CycleError as error:
            circle = error.args[1]
            new, old = max(zip(circle[1:], circle, strict=False), key=edges.__getitem__)
            faulty |= (rows["key"] == new[0]) & (rows["new"] == new[1]) & (rows["old"] == old[1])
            del edges[new, old]
        else:
            return faulty
