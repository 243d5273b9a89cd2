"""The published forecasts: immutable revisions, the links that readers follow, and the pruning of old ones.

forecasts/latest -> forecasts/<as_of> -> forecasts/.revisions/<as_of>/<number>

A revision counts from the moment that it is in place. The links follow from the revisions, so any run can mend them.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from glob import glob
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from deepglo.tasks.disk import STAGING_PREFIX, move_into_place, point, remove, scratch_folder
from deepglo.tasks.forecasts.checks import VOLUME_CHECK
from deepglo.tasks.forecasts.manifest import NIGHT_ORIGINS, ForecastSummary, Inputs, Manifest, Origin
from deepglo.tasks.models.registry import Registry
from deepglo.tasks.project import Project
from deepglo.tasks.settings.forecasting import PERIOD_FILES
from deepglo.tasks.store import SalesStore

ORDERS_FILE, LEAD_TIME_FILE, TOTALS_FILE = "orders.parquet", "lead_time.parquet", "totals.parquet"
MANIFEST_FILE, REPORT_FILE = "manifest.json", "report.html"
PROJECTION_FILE = ".projected_stock.parquet"
"""For the report's charts."""


@dataclass(frozen=True)
class Draft:
    """A forecast that is written, and that no reader can see yet."""

    folder: Path
    inputs: Inputs
    origin: Origin
    summary: ForecastSummary
    validation: dict[str, Any] | None = None
    accepted: tuple[str, ...] = ()
    reviewed: bool = True


class Published:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._revisions = project.forecasts / ".revisions"

    def dates(self) -> list[date]:
        names = glob("????-??-??/[0-9]*", root_dir=self._revisions)  # noqa: PTH207 - a Path for each costs more
        return sorted({date.fromisoformat(name[:10]) for name in names})

    def latest(self) -> Manifest | None:
        dates = self.dates()
        return self.current(dates[-1]) if dates else None

    def current(self, as_of: date) -> Manifest | None:
        return next(reversed(self.revisions(as_of)), None)

    def night(self, as_of: date) -> Manifest | None:
        """The last revision of a date that a night made, whatever backfills have come since."""
        return next((one for one in reversed(self.revisions(as_of)) if one.origin in NIGHT_ORIGINS), None)

    def accepted_volume(self, as_of: date) -> ForecastSummary | None:
        """The newest forecast whose total someone accepted, from the horizon's worth of nights up to a date."""
        settings = self._project.settings
        days = (settings.step.after(as_of, -age) for age in range(settings.forecast.horizon + 1))
        manifests = (manifest for day in days for manifest in reversed(self.revisions(day)))
        return next((manifest.summary for manifest in manifests if VOLUME_CHECK in manifest.accepted), None)

    def revisions(self, as_of: date) -> list[Manifest]:
        manifests = (self._folder(as_of) / str(number) / MANIFEST_FILE for number in self._numbers(as_of))
        return [manifest for path in manifests if (manifest := Manifest.read_if_whole(path))]

    def folder(self, manifest: Manifest) -> Path:
        return self._folder(manifest.as_of) / str(manifest.revision)

    def is_whole(self, manifest: Manifest) -> bool:
        """False if someone has deleted or cut short one of its tables."""
        folder = self.folder(manifest)
        periods = [PERIOD_FILES[period] for period in manifest.settings["forecast"].get("periods", ())]
        try:
            rows: int = pq.read_metadata(folder / manifest.summary.frequency.table).num_rows
            for file in (LEAD_TIME_FILE, TOTALS_FILE, *periods, *([ORDERS_FILE] if manifest.summary.orders else [])):
                pq.read_metadata(folder / file)
        except (FileNotFoundError, pa.ArrowInvalid):
            return False
        return rows == manifest.summary.series * manifest.summary.horizon

    def link(self, as_of: date) -> Path:
        return self._project.forecasts / as_of.isoformat()

    def scratch(self) -> AbstractContextManager[Path]:
        """A folder in which to build a revision."""
        return scratch_folder(self._revisions)

    def standing(self, inputs: Inputs, origin: Origin) -> Manifest | None:
        """The revision that makes it needless to publish these inputs, if there is one."""
        current = self.current(inputs.as_of)
        if current is None or not self.is_whole(current):
            return None
        if origin not in NIGHT_ORIGINS:
            return current if current.origin == origin and current.inputs == inputs else None
        # Of two runs at once, the one that read less data may finish last.
        overtaken = inputs.commit < current.commit and current.commit_is_in(SalesStore(self._project))
        return current if current.origin in NIGHT_ORIGINS and (current.inputs == inputs or overtaken) else None

    def publish(self, draft: Draft) -> Manifest:
        """Make a finished draft its date's next revision, unless another run has just done the same work."""
        as_of = draft.inputs.as_of
        with self._project.lock():
            manifest = self.standing(draft.inputs, draft.origin)
            if manifest is None or (draft.reviewed and not manifest.reviewed and manifest.inputs == draft.inputs):
                Registry(self._project).require(draft.inputs.model_id)
                manifest = Manifest(
                    **draft.inputs.model_dump(),
                    origin="rerun" if draft.origin == "night" and self.night(as_of) else draft.origin,
                    revision=max(self._numbers(as_of), default=0) + 1,
                    published=datetime.now(UTC),
                    kept_from=self.kept_from(as_of),
                    accepted=draft.accepted,
                    validation=draft.validation,
                    summary=draft.summary,
                    reviewed=draft.reviewed,
                )
                manifest.write(draft.folder / MANIFEST_FILE)
                self._folder(as_of).mkdir(exist_ok=True)
                move_into_place(draft.folder, self.folder(manifest))
            self._link(as_of)
        return manifest

    def kept_from(self, as_of: date) -> date:
        """Where retention starts counting for something made now, so that work on old dates is not pruned at once."""
        return max([as_of, *self.dates()])

    def mend_links(self, *also: date) -> None:
        """Finish what a run that was killed while publishing left undone: `latest`, and dates with no link."""
        with self._project.lock():
            for unfinished in self._project.forecasts.glob(f"{STAGING_PREFIX}*"):
                remove(unfinished)
            dates = self.dates()
            for as_of in dates:
                if as_of in (dates[-1], *also) or not self.link(as_of).exists():
                    self._link(as_of)

    def retract_unfounded(self) -> list[date]:
        """Take down the newest forecasts if their dates' sales have been withdrawn, so that they do not pin `latest`.

        They are kept in `.retracted`. The only forecast stays, as it is better than none.
        """
        store, retracted = SalesStore(self._project), []
        with self._project.lock():
            dates, head = self.dates(), store.snapshot().commit
            last = head.grid.label(head.observed[-1][1]) if head.observed else date.min
            while len(dates) > 1 and dates[-1] > last and self._rests_on_later_sales(store, dates[-1], last):
                retracted.append(dates.pop())
            if retracted:
                self._link_date(dates[-1])
                _point(self._project.latest, self.link(dates[-1]))
                trash = self._project.forecasts / ".retracted" / f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}"
                trash.mkdir(parents=True)
                for as_of in retracted:
                    self.withdraw(as_of, trash)
        return retracted

    def retracted(self, as_of: date) -> list[Manifest]:
        paths = self._project.forecasts.glob(f".retracted/*/{as_of}/[0-9]*/{MANIFEST_FILE}")
        return [manifest for path in paths if (manifest := Manifest.read_if_whole(path))]

    def _rests_on_later_sales(self, store: SalesStore, as_of: date, last: date) -> bool:
        """One that was made on a closed day, after the last sales, does not."""
        manifest = self.current(as_of)
        return bool(manifest and manifest.commit_is_in(store) and store.last_date(manifest.commit) > last)

    def withdraw(self, as_of: date, trash: Path) -> None:
        """Move a date out of sight, links first. The caller holds the lock."""
        remove(self.link(as_of))
        self._folder(as_of).rename(trash / as_of.isoformat())

    def _link_date(self, as_of: date) -> None:
        _point(self.link(as_of), self._folder(as_of) / str(self._numbers(as_of)[-1]))

    def _link(self, as_of: date) -> None:
        self._link_date(as_of)
        newest = self.dates()[-1]
        if newest != as_of:
            self._link(newest)
        else:
            _point(self._project.latest, self.link(newest))

    def _folder(self, as_of: date) -> Path:
        return self._revisions / as_of.isoformat()

    def _numbers(self, as_of: date) -> list[int]:
        return sorted(int(path.name) for path in self._folder(as_of).glob("[0-9]*") if path.name.isdecimal())


def _point(link: Path, target: Path) -> None:
    if link.is_symlink():
        if link.resolve() == target.resolve() and link.readlink().name == target.name:
            return
    elif (link / MANIFEST_FILE).exists():
        # The project was copied by a tool that follows links, which left a duplicate of a revision here.
        remove(link)
    point(link, target)


@dataclass(frozen=True)
class Pruned:
    dates: tuple[date, ...] = ()
    models: tuple[str, ...] = ()


def prune(project: Project) -> Pruned:
    """Age is counted in business dates back from the latest forecast, so an outage or a wrong clock removes nothing."""
    keep_days = project.settings.output.keep_days
    published, registry = Published(project), Registry(project)
    if keep_days is None or not published.dates():
        return Pruned()

    # Under the lock, things are only moved. They are deleted with the scratch folders, after it.
    with published.scratch() as old_forecasts, scratch_folder(project.models) as old_models, project.lock():
        revisions = {as_of: published.revisions(as_of) for as_of in published.dates()}
        oldest_kept = max(revisions) - timedelta(keep_days - 1)
        dates = [
            as_of
            for as_of, manifests in revisions.items()
            if max([as_of, *(manifest.kept_from for manifest in manifests)]) < oldest_kept
        ]
        for as_of in dates:
            published.withdraw(as_of, old_forecasts)
            del revisions[as_of]

        named = {manifest.model_id for manifests in revisions.values() for manifest in manifests}
        needed = named | set(registry.promoted()[-2:])
        models = [card.id for card in registry.cards() if card.id not in needed and card.kept_from < oldest_kept]
        for model_id in models:
            registry.folder(model_id).rename(old_models / model_id)
    return Pruned(tuple(dates), tuple(models))
