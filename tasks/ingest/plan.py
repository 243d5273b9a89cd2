"""Storing the plan and the overrides.

A new version of a plan takes over from its first day, and earlier days stay as they were. A slip in an override never
refuses the night: it is set aside, and reported until it is mended.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd
import pyarrow as pa

from deepglo.tasks.disk import remove
from deepglo.tasks.project import Project
from deepglo.tasks.settings.secrets import redact
from deepglo.tasks.settings.sources import TableSettings
from deepglo.tasks.sources import Delivery, Kind, Rows, list_deliveries, read_plan
from deepglo.tasks.sources.dates import LAST_DAY
from deepglo.tasks.sources.plan import read_override_rows
from deepglo.tasks.sources.rows import DATE, PRICE_FACTOR, ROW, UNTIL
from deepglo.tasks.store.commit import FILE, OVERRIDES, Commit, PlanPart, Snapshot, as_table, read_table, write_table
from deepglo.tasks.store.grid import FIRST, SERIES, days_of, series_ids
from deepglo.tasks.store.history import read_plan_part
from deepglo.tasks.store.log import DELIVERY, TEXT, to_table, with_blanks
from deepglo.tasks.validation.report import Level, Problem
from deepglo.tasks.validation.rows import unreadable_problems
from deepglo_core.data.cells import GAP
from deepglo_core.data.new_items import LINGER_DAYS, plan_mentions
from deepglo_core.data.plan import (
    COMPLETE,
    FACTOR,
    FROM,
    REASON,
    TO,
    VALUE,
    is_complete,
    levels,
    match_nothing,
    spell_scope,
    stack_plans,
)
from deepglo_core.data.source_profile import switches, with_switches
from deepglo_core.errors import DataError

MOST_PARTS = 16
ROW_GROUP = 32_768
COUNT = "__count"
_TOTALS = {ROW: "min", COUNT: "sum"}


@dataclass
class _Version:
    """One delivery as it reads tonight."""

    parts: list[PlanPart] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    digest: str = ""


@dataclass(frozen=True)
class PlanIntake:
    project: Project
    draft: Snapshot
    series: pd.DataFrame
    attributes: pd.DataFrame | None

    def run(self, *, reread: bool) -> tuple[Snapshot, list[Problem]]:
        commit, source = self.draft.commit, self.project.settings.plan
        if source is None:
            return self.draft.amended(plans=(), plan_stamps={}, plan_digests={}), []
        deliveries = list_deliveries(source, self.project.root)
        # With no earlier plan to fall back on, a broken one would cost every promotion.
        level: Level = "quarantine" if commit.plan_digests else "refuse"
        if not deliveries:
            fix = "Restore the file, or correct [plan] source."
            return self.draft, [Problem(check="plan", level=level, found="There is no plan file", fix=fix)]
        ahead = commit.observed[-1][1] + 1
        names = {delivery.name for delivery in deliveries}
        parts = _end_before({part.name for part in commit.plans} - names, ahead, list(commit.plans))
        digests, problems = {name: digest for name, digest in commit.plan_digests.items() if name in names}, []
        stamps = {name: commit.plan_stamps[name] for name in digests}
        for number, delivery in enumerate(deliveries):
            digest = digests.get(delivery.name, "")
            if delivery.stamp and delivery.stamp == stamps.get(delivery.name) and not reread:
                continue
            try:
                version = self._read(delivery, f"plan/{number}")
            except DataError as error:
                fix = "The plan stays as it was." if commit.plan_digests else ""
                problems.append(Problem(check="plan", level=level, found=str(error), fix=fix, file=delivery.name))
                version = _Version(digest=digest)
            else:
                stamps[delivery.name], digests[delivery.name] = delivery.stamp, version.digest
            problems += version.problems
            if version.digest == digest:
                remove(self.draft.path(f"plan/{number}", commit.number).with_suffix(""))
            else:
                start = min([ahead, *(part.span[0] for part in version.parts)])
                parts = _end_before({delivery.name}, start, parts) + version.parts
        plans = _fold_ended(self.draft, parts, ahead)
        return self.draft.amended(plans=plans, plan_stamps=stamps, plan_digests=digests), problems

    def _read(self, delivery: Delivery, folder: str) -> _Version:
        commit, version, digest = self.draft.commit, _Version(), hashlib.sha256()
        price, single, total, bad = commit.rules.roles.price, 0, 0, 0
        planned: set[int] = set()
        priced: set[int] = set()
        steady = set(commit.rules.roles.known)
        for rows in read_plan(
            delivery, self.project.settings, cast(Mapping[str, Kind], commit.kinds), attributes=self.attributes
        ):
            version.problems += _plan_faults(delivery.name, rows, price)
            total, bad = total + len(rows.table), bad + rows.unreadable[ROW].nunique()
            table, columns = plan_table(rows, commit)
            if table.empty:
                continue
            single += int(((table[SERIES] >= 0) & (table[FROM] == table[TO])).sum())
            steady &= levels(table, columns)
            planned.update(table[FROM].unique().tolist())
            priced.update(table.loc[table[price].notna(), FROM].unique().tolist() if price in table else ())
            table = table.sort_values(SERIES, kind="stable")
            hashes = pd.util.hash_pandas_object(table.drop(columns=ROW), index=False)
            digest.update(repr(list(table.columns)).encode() + hashes.to_numpy().tobytes())
            version.parts.append(self._write(f"{folder}/{len(version.parts)}", delivery.name, table, columns))
        if total and bad == total:
            raise DataError(version.problems[0].message)
        if planned and is_complete(single, len(self.series), max(planned) - min(planned) + 1):
            update = {"complete": True, "unpriced": tuple(sorted(planned - priced)), "levels": tuple(sorted(steady))}
            version.parts = [part.model_copy(update=update) for part in version.parts]
        version.digest = digest.hexdigest()
        return version

    def _write(self, name: str, file: str, table: pd.DataFrame, columns: tuple[str, ...]) -> PlanPart:
        commit = self.draft.commit
        scopes = tuple(column for column in table.columns if column not in (ROW, SERIES, FROM, TO, *columns))
        mentions = plan_mentions(table.assign(**{COUNT: 1}), self._established, scopes, commit.rules.roles, _TOTALS)
        if len(mentions):
            write_table(self.draft.path(f"{name}-mentions"), as_table(mentions))
        table = table.drop(columns=ROW)
        types = {
            c: TEXT if isinstance(t, pd.CategoricalDtype) else pa.from_numpy_dtype(t) for c, t in table.dtypes.items()
        }
        write_table(self.draft.path(name), to_table(table, pa.schema(types)), ROW_GROUP)
        return PlanPart(
            table=name,
            commit=commit.number,
            name=file,
            span=(int(table[FROM].min()), int(table[TO].max())),
            scopes=scopes,
            columns=columns,
            mentions=f"{name}-mentions" if len(mentions) else None,
        )

    @cached_property
    def _established(self) -> pd.DataFrame:
        commit = self.draft.commit
        return self.series[self.series[FIRST] <= commit.observed[-1][1] - commit.grid.axis.steps(LINGER_DAYS)]


def stored_mentions(draft: Snapshot) -> pd.DataFrame | None:
    """`plan_mentions` of the parts that are new or not yet past, with COMPLETE, FILE, the first ROW and their COUNT."""
    commit, tables = draft.commit, []
    for part in commit.plans:
        if part.mentions and (part.commit == commit.number or part.span[1] > commit.observed[-1][1]):
            rows = read_table(draft.path(part.mentions, part.commit)).to_pandas()
            rows = rows[rows[FROM] <= part.span[1]]
            tables.append(
                rows.assign(**{TO: rows[TO].clip(upper=part.span[1]), COMPLETE: part.complete, FILE: part.name})
            )
    return stack_plans(tables, ()) if tables else None


def plan_table(rows: Rows, commit: Commit) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """The dated rows, with FROM, TO and SERIES (-1 unless all keys are named), and the known columns among them."""
    table, rules, grid = rows.table[rows.table[DATE].notna()], commit.rules, commit.grid
    numbers = [column for column in switches(rules.roles) if column in table and table[column].dtype.kind == "f"]
    roles = with_switches(rules.roles, numbers)
    columns = tuple(column for column in roles.known if column in table)
    for column in columns:
        values = table[column]
        if isinstance(values.dtype, pd.CategoricalDtype):
            table[column] = with_blanks(values)
        else:
            faults = rows.unreadable.loc[rows.unreadable["column"].isin([column, ""]), ROW]
            unusable = table[ROW].isin(faults) | ((values < 0) & (column == rules.roles.price))
            table[column] = values.mask(unusable, GAP).astype(np.float32)
    if PRICE_FACTOR in table:
        factors = table.pop(PRICE_FACTOR).astype(np.float32)
        table[roles.price] = table[roles.price].mask(factors.notna(), -factors)
    table[SERIES] = -1
    if all(key in table for key in rules.keys):
        named = (table[list(rules.keys)] != "").all(axis=1)
        table[SERIES] = np.where(named, series_ids(table, rules.keys), -1)
    first, last = days_of(table[DATE]), days_of(table[UNTIL])
    table = table.assign(**{FROM: grid.holding(first), TO: grid.holding(last)}).drop(columns=[DATE, UNTIL])
    if grid.days > 1:
        # A row that is not written in labels closes or delists only the weeks that it covers whole.
        stops = (table[[column for column in (roles.open, roles.listed) if column in table]] == 0).any(axis=1)
        ends_mid_week = ((last - grid.origin) % grid.days != 0) & (last < LAST_DAY.astype(int))
        stops &= ((first - grid.origin) % grid.days != 0) | ends_mid_week
        table.loc[stops, FROM] = grid.holding(first - 1)[stops] + 1
        table.loc[stops, TO] = grid.holding(last + 1)[stops] - 1
        table = table[table[FROM] <= table[TO]]
    return table, columns


def _plan_faults(file: str, rows: Rows, price: str | None) -> Iterator[Problem]:
    """The cells and rows that `plan_table` leaves out."""
    for problem in unreadable_problems(rows.unreadable.assign(**{DELIVERY: 0}), {0: file}):
        yield problem.model_copy(update={"level": "quarantine"})
    if price in rows.table and len(negative := rows.table[rows.table[price] < 0]):
        value = f"{negative[price].iloc[0]:g}"
        found, row = f'expected a price of 0 or more, found "{value}"', int(negative[ROW].iloc[0])
        place = {"file": file, "column": price, "row": row, "value": value, "count": len(negative)}
        yield Problem(check="range", level="quarantine", found=found, fix="Correct it.", **place)
    if undated := sorted(set(rows.table.loc[rows.table[DATE].isna(), ROW]) - set(rows.unreadable[ROW])):
        place = {"file": file, "row": undated[0], "count": len(undated)}
        found = "expected a date, found a blank"
        yield Problem(check="dates", level="quarantine", found=found, fix="Fill it in.", **place)


def _end_before(names: set[str], day: int, parts: list[PlanPart]) -> list[PlanPart]:
    """Have the parts of some deliveries stop before a day."""
    return [
        part.model_copy(update={"span": (part.span[0], min(part.span[1], day - 1))}) if part.name in names else part
        for part in parts
        if part.name not in names or part.span[0] < day
    ]


def _fold_ended(draft: Snapshot, parts: list[PlanPart], ahead: int) -> tuple[PlanPart, ...]:
    """A plan that is replaced every night leaves a part for each day. Join those once there are many."""
    alike = defaultdict(list)
    for part in parts:
        if part.span[1] < ahead and part.span[1] - part.span[0] < MOST_PARTS - 1:
            alike[part.name, part.scopes, part.columns, part.complete].append(part)
    for number, group in enumerate(alike.values()):
        if len({part.commit for part in group}) < MOST_PARTS:
            continue
        tables = [read_plan_part(draft, part) for part in group]
        if any(table.schema != tables[0].schema for table in tables):
            continue
        table = f"plan/folded-{number}"
        write_table(draft.path(table), pa.concat_tables(tables).sort_by(SERIES), ROW_GROUP)
        span = min(part.span[0] for part in group), max(part.span[1] for part in group)
        unpriced = tuple(day for part in group for day in part.unpriced if day <= part.span[1])
        update = {"table": table, "commit": draft.commit.number, "span": span, "unpriced": unpriced, "mentions": None}
        parts = [
            part.model_copy(update=update) if part is group[0] else part for part in parts if part not in group[1:]
        ]
    return tuple(parts)


SURPRISING_FACTOR = 10
_OWN = {FILE: "str", FROM: "datetime64[ms]", TO: "datetime64[ms]", FACTOR: "float64", VALUE: "float64", REASON: "str"}


def take_in_overrides(project: Project, draft: Snapshot, series: pd.DataFrame) -> tuple[Snapshot, list[Problem]]:
    """`series` holds the keys and attributes of all that are forecast. Files count in the order of their names."""
    source, stored = project.settings.overrides, draft.table(OVERRIDES)
    if source is None:
        return draft.with_table(OVERRIDES, None), []
    tables, problems = [], []
    deliveries = sorted(list_deliveries(source, project.root), key=lambda delivery: delivery.name)
    if not deliveries:
        found = f"There is no file at {redact(source.source)}, so no override applies"
        fix = "Restore it, or correct [overrides] source. An empty file means no overrides."
        problems.append(Problem(check="overrides", level="quarantine", found=found, fix=fix))
    for delivery in deliveries:
        try:
            read, remarks = _read(delivery, source, project.settings.sales.date, series)
        except DataError as error:
            read = [] if stored is None else [_still_usable(stored[stored[FILE] == delivery.name], series)]
            fix = "Until then, only the rows that it had when it was last read apply."
            remarks = [Problem(check="overrides", level="quarantine", found=str(error), fix=fix, file=delivery.name)]
        tables += read
        problems += remarks
    rules, grid = _stack(tables), draft.commit.grid
    for end in (FROM, TO):
        labels = grid.origin + grid.holding(days_of(rules[end])) * grid.days
        rules[end] = labels.astype("datetime64[D]").astype(_OWN[end])
    return draft.with_table(OVERRIDES, rules), problems


def _read(
    delivery: Delivery, source: TableSettings, sales_date: str, series: pd.DataFrame
) -> tuple[list[pd.DataFrame], list[Problem]]:
    tables: list[pd.DataFrame] = []
    problems: list[Problem] = []
    for rows in read_override_rows(delivery, source, sales_date, list(series.columns)):
        problems += [*_set_aside(delivery.name, rows.unreadable), *_doubts(delivery.name, rows.table, series)]
        tables.append(rows.table.drop(columns=ROW).assign(**{FILE: delivery.name}))
    return tables, problems


def _set_aside(file: str, unreadable: pd.DataFrame) -> Iterator[Problem]:
    for (column, expected), faults in unreadable.groupby(["column", "expected"], sort=False):
        row, value = faults.iloc[0][[ROW, "value"]]
        yield Problem(
            check="overrides",
            level="quarantine",
            found=f"expected {expected}, found " + (f'"{value}"' if value else "a blank"),
            # The row's number keeps the report from folding faults of different kinds into one.
            fix=f"The override is not applied. Correct row {row:,}{' and the like' * (len(faults) > 1)}, and rerun.",
            file=file,
            column=str(column) or None,
            row=int(row),
            value=value,
            count=len(faults),
        )


def _doubts(file: str, rules: pd.DataFrame, series: pd.DataFrame) -> Iterator[Problem]:
    if len(unmatched := rules[match_nothing(rules, series)]):
        value = spell_scope(unmatched.iloc[0], series.columns)
        fix = "The override changes nothing. Write ids and attributes as the sales and the attributes do."
        place = {"file": file, "row": int(unmatched[ROW].iloc[0]), "value": value, "count": len(unmatched)}
        yield Problem(check="overrides_unmatched", level="note", found=f"no series has {value}", fix=fix, **place)
    if len(large := rules[rules[FACTOR] > SURPRISING_FACTOR]):
        factor = large[FACTOR].iloc[0]
        found = f"the forecast is multiplied by {factor:g}"
        fix = f"If {factor:g}% more was meant, write {1 + factor / 100:g}."
        place = {"file": file, "row": int(large[ROW].iloc[0]), "value": f"{factor:g}", "count": len(large)}
        yield Problem(check="overrides", level="note", found=found, fix=fix, column="factor", **place)


def _still_usable(rules: pd.DataFrame, series: pd.DataFrame) -> pd.DataFrame:
    """Without the rows that name an attribute which has since been dropped."""
    return rules[(rules.drop(columns=[*_OWN, *series.columns], errors="ignore") == "").all(axis=1)]


def _stack(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """In one form however the files were saved, so that only a change of meaning makes a new commit."""
    scopes = sorted(
        {column for table in tables for column in table.columns if column not in _OWN and np.any(table[column] != "")}
    )
    types = dict.fromkeys(scopes, "str") | _OWN
    tables = [
        pd.DataFrame(columns=list(types)),
        *(table.reindex(columns=list(types), fill_value="") for table in tables),
    ]
    return pd.concat([table.astype(types) for table in tables], ignore_index=True)
