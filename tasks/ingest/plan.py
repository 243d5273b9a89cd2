"""Storing the plan. A new version of a file takes over from its first day, and earlier days stay as they were."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd
import pyarrow as pa

from deepglo.tasks.disk.atomic import remove
from deepglo.tasks.ingest.plan_parts import ROW_GROUP, end_before, fold_ended
from deepglo.tasks.ingest.plan_rows import plan_faults, plan_table
from deepglo.tasks.project import Project
from deepglo.tasks.sources import Delivery, Kind, list_deliveries, read_plan
from deepglo.tasks.sources.rows import ROW
from deepglo.tasks.store.cell_rows import to_table
from deepglo.tasks.store.commit import PlanPart
from deepglo.tasks.store.grid import SERIES
from deepglo.tasks.store.partition import FIRST
from deepglo.tasks.store.snapshot import TEXT, Snapshot, read_layer
from deepglo.tasks.validation.report import Level, Problem
from deepglo_core.data.mentions import plan_mentions
from deepglo_core.data.new_items import LINGER_DAYS
from deepglo_core.data.plan import COMPLETE, FROM, TO, is_complete, levels, stack_plans
from deepglo_core.errors import DataError

FILE, COUNT = "__file", "__count"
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
            version.problems += plan_faults(delivery.name, rows, price)
            total, bad = total + len(rows.table), bad + rows.unreadable[ROW].nunique()
            table, columns = plan_table(rows, commit.rules)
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
            self.draft.write(f"{name}-mentions", pa.Table.from_pandas(mentions, preserve_index=False))
        table = table.drop(columns=ROW)
        types = {
            c: TEXT if isinstance(t, pd.CategoricalDtype) else pa.from_numpy_dtype(t) for c, t in table.dtypes.items()
        }
        self.draft.write(name, to_table(table, pa.schema(types)), ROW_GROUP)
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
        return self.series[self.series[FIRST] <= self.draft.commit.observed[-1][1] - LINGER_DAYS]


def stored_mentions(draft: Snapshot) -> pd.DataFrame | None:
    """`plan_mentions` of the parts that are new or not yet past, with COMPLETE, FILE, the first ROW and their COUNT."""
    commit, tables = draft.commit, []
    for part in commit.plans:
        if part.mentions and (part.commit == commit.number or part.span[1] > commit.observed[-1][1]):
            rows = read_layer(draft.path(part.mentions, part.commit)).to_pandas()
            rows = rows[rows[FROM] <= part.span[1]]
            tables.append(
                rows.assign(**{TO: rows[TO].clip(upper=part.span[1]), COMPLETE: part.complete, FILE: part.name})
            )
    return stack_plans(tables, ()) if tables else None
