"""Storing the plan. A new version of a file takes over from its first day, and earlier days stay as they were."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from deepglo.tasks.atomic import remove
from deepglo.tasks.ingest.plan_parts import ROW_GROUP, end_before, fold_ended
from deepglo.tasks.project import Project
from deepglo.tasks.sources import Delivery, Kind, Rows, list_deliveries, read_plan
from deepglo.tasks.sources.rows import DATE, ROW, UNTIL
from deepglo.tasks.store.cell_rows import DELIVERY, to_table
from deepglo.tasks.store.commit import PlanPart
from deepglo.tasks.store.grid import SERIES, days_of, series_ids
from deepglo.tasks.store.snapshot import TEXT, Snapshot
from deepglo.tasks.validation.report import Level, Problem
from deepglo.tasks.validation.rows import unreadable_problems
from deepglo_core.data.cells import GAP
from deepglo_core.data.plan import FROM, TO, is_complete, levels, match_nothing
from deepglo_core.errors import DataError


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
    kinds: Mapping[str, Kind]

    def run(self, *, reread: bool) -> tuple[Snapshot, list[Problem]]:
        commit, source = self.draft.commit, self.project.settings.plan
        if source is None:
            return self.draft.amended(plans=(), plan_digests={}), []
        deliveries = list_deliveries(source, self.project.root)
        # With no earlier plan to fall back on, a broken one would cost every promotion.
        level: Level = "quarantine" if commit.plan_digests else "refuse"
        if not deliveries:
            fix = "Restore the file, or correct [plan] source."
            return self.draft, [Problem(check="plan", level=level, found="There is no plan file", fix=fix)]
        ahead = commit.observed[-1][1] + 1
        names = {delivery.name for delivery in deliveries}
        parts = end_before({part.name for part in commit.plans} - names, ahead, list(commit.plans))
        digests, problems = {name: digest for name, digest in commit.plan_digests.items() if name in names}, []
        for number, delivery in enumerate(deliveries):
            stamp, _, digest = digests.get(delivery.name, "").rpartition(" ")
            if stamp == delivery.stamp and not reread:
                continue
            try:
                version = self._read(delivery, f"plan/{number}")
            except DataError as error:
                fix = "The plan stays as it was." if commit.plan_digests else ""
                problems.append(Problem(check="plan", level=level, found=str(error), fix=fix, file=delivery.name))
                version = _Version(digest=digest)
            else:
                digests[delivery.name] = f"{delivery.stamp or ''} {version.digest}"
            problems += version.problems
            if version.digest == digest:
                remove(self.draft.path(f"plan/{number}", commit.number).with_suffix(""))
            else:
                parts = (
                    end_before({delivery.name}, min([ahead, *(part.span[0] for part in version.parts)]), parts)
                    + version.parts
                )
        return self.draft.amended(plans=fold_ended(self.draft, parts, ahead), plan_digests=digests), problems

    def _read(self, delivery: Delivery, folder: str) -> _Version:
        commit, version, digest = self.draft.commit, _Version(), hashlib.sha256()
        price, single, total, bad = commit.rules.roles.price, 0, 0, 0
        planned: set[int] = set()
        priced: set[int] = set()
        steady = set(commit.rules.roles.known)
        for rows in read_plan(delivery, self.project.settings, self.kinds, attributes=self.attributes):
            version.problems += unreadable_problems(rows.unreadable.assign(**{DELIVERY: 0}), {0: delivery.name})
            total, bad = total + len(rows.table), bad + rows.unreadable[ROW].nunique()
            table, columns = self._prepare(rows)
            version.problems += self._check(delivery.name, rows, table)
            if table.empty:
                continue
            single += int(((table[SERIES] >= 0) & (table[FROM] == table[TO])).sum())
            steady &= levels(table, columns)
            planned.update(table[FROM].unique().tolist())
            priced.update(table.loc[table[price].notna(), FROM].unique().tolist() if price in table else ())
            table = table.drop(columns=ROW).sort_values(SERIES, kind="stable")
            digest.update(
                repr(list(table.columns)).encode() + pd.util.hash_pandas_object(table, index=False).to_numpy().tobytes()
            )
            name, span = f"{folder}/{len(version.parts)}", (int(table[FROM].min()), int(table[TO].max()))
            types = {
                c: TEXT if isinstance(t, pd.CategoricalDtype) else pa.from_numpy_dtype(t)
                for c, t in table.dtypes.items()
            }
            scopes = tuple(column for column in table.columns if column not in (SERIES, FROM, TO, *columns))
            self.draft.write(name, to_table(table, pa.schema(types)), ROW_GROUP)
            version.parts.append(
                PlanPart(
                    table=name, commit=commit.number, name=delivery.name, span=span, scopes=scopes, columns=columns
                )
            )
        if total and bad == total:
            raise DataError(version.problems[0].message)
        if planned and is_complete(single, len(self.series), max(planned) - min(planned) + 1):
            update = {"complete": True, "unpriced": tuple(sorted(planned - priced)), "levels": tuple(sorted(steady))}
            version.parts = [part.model_copy(update=update) for part in version.parts]
        version.problems = [
            p.model_copy(update={"level": "quarantine"}) if p.level == "refuse" else p for p in version.problems
        ]
        version.digest = digest.hexdigest()
        return version

    def _prepare(self, rows: Rows) -> tuple[pd.DataFrame, tuple[str, ...]]:
        rules, table = self.draft.commit.rules, rows.table[rows.table[DATE].notna()]
        columns = tuple(column for column in rules.roles.known if column in table)
        for column in columns:
            values = table[column]
            if isinstance(values.dtype, pd.CategoricalDtype):
                table[column] = values.cat.add_categories(list({""} - set(values.cat.categories))).fillna("")
            else:
                faults = rows.unreadable.loc[rows.unreadable["column"].isin([column, ""]), ROW]
                unusable = table[ROW].isin(faults) | ((values < 0) & (column == rules.roles.price))
                table[column] = values.mask(unusable, GAP).astype(np.float32)
        table[SERIES] = -1
        if all(key in table for key in rules.keys):
            named = (table[list(rules.keys)] != "").all(axis=1)
            table[SERIES] = np.where(named, series_ids(table, rules.keys), -1)
        return table.assign(**{FROM: days_of(table[DATE]), TO: days_of(table[UNTIL])}).drop(
            columns=[DATE, UNTIL]
        ), columns

    def _check(self, file: str, rows: Rows, table: pd.DataFrame) -> Iterator[Problem]:
        price = self.draft.commit.rules.roles.price
        if price in rows.table and len(negative := rows.table[rows.table[price] < 0]):
            value = f"{negative[price].iloc[0]:g}"
            found, row = f'expected a price of 0 or more, found "{value}"', int(negative[ROW].iloc[0])
            place = {"file": file, "column": price, "row": row, "value": value, "count": len(negative)}
            yield Problem(check="range", level="quarantine", found=found, fix="Correct it.", **place)
        if undated := sorted(set(rows.table.loc[rows.table[DATE].isna(), ROW]) - set(rows.unreadable[ROW])):
            place = {"file": file, "row": undated[0], "count": len(undated)}
            yield Problem(
                check="dates", level="quarantine", found="expected a date, found a blank", fix="Fill it in.", **place
            )
        if len(unmatched := table[match_nothing(table, self.series)]):
            first = unmatched.iloc[0]
            value = ", ".join(
                f'{column} "{first[column]}"'
                for column in self.series.columns
                if column != SERIES and first.get(column)
            )
            fix = "Write the ids as the sales do. A new item is forecast once the sales have a row for it."
            place = {"file": file, "row": int(first[ROW]), "value": value, "count": len(unmatched)}
            yield Problem(check="plan_unmatched", level="note", found=f"no series has {value}", fix=fix, **place)
