"""Everything that the morning report says of a draft, from one pass over its partitions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

import numpy as np

from deepglo.tasks.forecasts.incumbent import Incumbent
from deepglo.tasks.forecasts.live_scores import ACCURACY_FILE, LiveAccuracy, Movement, OverrideScore, newest_accuracy
from deepglo.tasks.forecasts.manifest import NIGHT_ORIGINS
from deepglo.tasks.forecasts.published import ORDERS_FILE, Draft, Published
from deepglo.tasks.morning.accuracy import Rivals, actuals_since, carry_on, error_sums, live_score, score_overrides
from deepglo.tasks.morning.charts import (
    DAYS_BACK,
    HISTORY,
    Level,
    SeriesChart,
    chart_series,
    group_sums,
    read_levels,
    volumes,
)
from deepglo.tasks.morning.comparison import (
    CAUSES,
    Changes,
    Earlier,
    ForecastArrays,
    StoredForecast,
    digest_plan,
    find_earlier,
    keep_cells,
    movement,
    plan_columns,
    with_dropped,
)
from deepglo.tasks.morning.exceptions import SHOWN_PER_KIND, Exceptions, OrderReview, find_exceptions, impacts, largest
from deepglo.tasks.morning.plausibility import WEEKS_READ, AtStake, distances, promotion_columns
from deepglo.tasks.project import Project
from deepglo_core.data.panel import History
from deepglo_core.errors import DeepGLOError
from deepglo_core.evaluation.actuals import Doubles
from deepglo_core.forecaster import Runtime
from deepglo_core.settings import INCUMBENT

MOST_SERIES = 1000
SCORED_PARTITIONS = 16
"""Series fall into partitions by hash, so these are a random sample, of 65,000 series or more."""


@dataclass(frozen=True)
class Review:
    tonight: StoredForecast
    previous: StoredForecast | None
    columns: list[str]
    """The keys, then the attributes."""
    accuracy: LiveAccuracy | None
    """None for a backfill."""
    by_cause: Doubles
    exceptions: Exceptions
    charts: list[SeriesChart]
    """The series among the exceptions, then the others, each by size."""
    totals: list[tuple[Level, list[dict[str, Any]]]]
    """Each level with its groups' charts, the grand total first."""
    movement: Movement | None
    usual_movement: float
    """The median over the last few nights, series by series, or 0."""
    at_stake: AtStake
    opens_tomorrow: bool


@dataclass(frozen=True)
class _PartitionReview:
    """Its size does not depend on that of the partition."""

    errors: list[Doubles]
    rivals: list[dict[str, Doubles]]
    overrides: list[OverrideScore]
    by_cause: Doubles
    exceptions: Exceptions
    charts: list[SeriesChart]
    totals: list[Doubles]
    columns: list[str]
    found_before: int
    at_stake: Doubles
    years: dict[int, Doubles]
    opens_tomorrow: bool


def review_draft(project: Project, draft: Draft, history: History, runtime: Runtime) -> Review:
    tonight = StoredForecast.of(draft.folder, draft.inputs, draft.summary)
    earlier, levels = find_earlier(Published(project), draft, history.length), read_levels(tonight)
    store = (draft.validation or {}).get("store") or project.settings.sales.store
    promotions = promotion_columns(project.settings)
    incumbent, remarks = _incumbent(project) if draft.origin in NIGHT_ORIGINS else (None, ())
    rivals = Rivals.of(history, incumbent, project.settings.forecast.lead_time_compared(tonight.step))
    review_part = partial(_review_part, history, tonight, earlier, levels, store, promotions, rivals)
    parts = runtime.map(review_part, range(history.partitions))

    by_cause = np.sum([part.by_cause for part in parts], 0)
    moved = None
    if earlier.previous:
        by_cause = with_dropped(by_cause, tonight, earlier.previous, sum(part.found_before for part in parts))
        moved = movement(earlier.previous, by_cause)
    exceptions = Exceptions.of([part.exceptions for part in parts])
    accuracy = (
        _accuracy(project, tonight, earlier, parts, moved, rivals, remarks) if draft.origin in NIGHT_ORIGINS else None
    )
    totals = [(level, level.charts(np.sum([part.totals[i] for part in parts], 0))) for i, level in enumerate(levels)]
    return Review(
        tonight=tonight,
        previous=earlier.previous,
        columns=parts[0].columns,
        accuracy=accuracy,
        by_cause=by_cause,
        exceptions=exceptions,
        charts=_charts(parts, exceptions),
        totals=totals,
        movement=moved,
        usual_movement=_usual_movement(earlier),
        at_stake=AtStake.of([part.at_stake for part in parts], [part.years for part in parts]),
        opens_tomorrow=any(part.opens_tomorrow for part in parts),
    )


def _usual_movement(earlier: Earlier) -> float:
    """It takes three nights, so that one bad night does not excuse the next."""
    records = (LiveAccuracy.read_if_whole(night.folder / ACCURACY_FILE) for night in earlier.last_nights)
    moves = [one.movement.absolute or 0 for one in records if one and one.movement]
    return median(moves) if len(moves) >= 3 else 0


def _incumbent(project: Project) -> tuple[Incumbent | None, tuple[str, ...]]:
    """A fault in its source costs only its own scores."""
    try:
        incumbent = Incumbent.read(project) if project.settings.incumbent else None
    except (DeepGLOError, OSError) as error:
        return None, (f"The incumbent is not scored. {error if isinstance(error, DeepGLOError) else error.strerror}",)
    return incumbent, incumbent.remarks if incumbent else ()


def _review_part(
    history: History,
    stored: StoredForecast,
    earlier: Earlier,
    levels: Sequence[Level],
    store: str | None,
    promotions: tuple[str, ...],
    rivals: Rivals,
    partition: int,
) -> _PartitionReview:
    week_old = earlier.week_old(stored.as_of)
    scored = earlier.scored if partition < SCORED_PARTITIONS else ()
    wanted = {*scored, *earlier.last_nights, *filter(None, [earlier.previous, week_old])}
    oldest = max([0, *(one.age(stored.as_of) for one in wanted)])
    back = max(oldest + max(rivals.days_back, DAYS_BACK), HISTORY[stored.step], WEEKS_READ * stored.step.per_week)
    year = history.read(partition, back, stored.horizon)
    panel = year.take(days=slice(max(year.history - oldest - DAYS_BACK, 0), None))
    keys = panel.series[list(panel.keys)]
    tables = {one: ForecastArrays(one, keys, partition, history.partitions) for one in (stored, *wanted)}
    tonight, digest = tables[stored], digest_plan(panel, stored.horizon, plan_columns(panel))
    said = {INCUMBENT: rivals.incumbent.means(panel, stored.horizon)} if rivals.incumbent else {}
    keep_cells(stored, partition, {"digest": digest, "columns": plan_columns(panel), **said})

    previous, last_week = (tables[one] if one else None for one in (earlier.previous, week_old))
    changes = Changes.of(panel, tonight, digest, previous) if previous else None
    quota = _quota(SHOWN_PER_KIND, history.partitions)
    orders = OrderReview(tonight, partition) if (stored.folder / ORDERS_FILE).exists() else None
    far = distances(year, tonight.mean, promotions)
    kinds = [*impacts(panel, tonight, far, changes, last_week, store), *(orders.impacts() if orders else ())]
    exceptions = find_exceptions(panel, tonight, kinds, partition, quota)
    # A series that has neither sold nor is forecast to is still worth finding while there is room.
    sizes = volumes(panel, tonight)
    biggest = largest(sizes + 1e-12, _quota(MOST_SERIES, history.partitions))
    rows = np.union1d(biggest, [one.row for one in exceptions.findings if one.row is not None]).astype(np.intp)
    charts = chart_series(year.take(rows), rows, tonight, previous, orders, promotions)
    actuals = {one: actuals_since(panel, one) for one in scored}
    return _PartitionReview(
        errors=[error_sums(panel, tables[one], actuals[one]) for one in scored],
        rivals=[rivals.sums(year, tables[one], actuals[one]) for one in scored],
        overrides=score_overrides(panel, [tables[one] for one in earlier.last_nights]),
        by_cause=changes.by_cause() if changes else np.zeros((len(CAUSES), 4)),
        exceptions=exceptions,
        charts=[SeriesChart(partition, row, sizes[row], one) for row, one in zip(rows.tolist(), charts, strict=True)],
        totals=group_sums(levels, year, changes),
        columns=list(panel.series.columns),
        found_before=int(previous.found.sum()) if previous else 0,
        at_stake=AtStake.sums(panel, tonight.mean, tonight.model_mean, far),
        years=far.years,
        opens_tomorrow=bool(panel.can_sell[:, panel.history].any()),
    )


def _quota(wanted: int, partitions: int) -> int:
    """How many of the overall largest one partition may hold. Series fall into partitions by hash, so by chance."""
    share = wanted / partitions
    return min(wanted, math.ceil(share + 4 * math.sqrt(share) + 4))


def _charts(parts: Sequence[_PartitionReview], exceptions: Exceptions) -> list[SeriesChart]:
    flagged = {(one.partition, one.row) for one in exceptions.findings}
    by_size = sorted((one for part in parts for one in part.charts), key=lambda one: (-one.volume, one.chart["name"]))
    first = [one for one in by_size if (one.partition, one.row) in flagged]
    return first + [one for one in by_size[:MOST_SERIES] if (one.partition, one.row) not in flagged]


def _accuracy(
    project: Project,
    tonight: StoredForecast,
    earlier: Earlier,
    parts: Sequence[_PartitionReview],
    moved: Movement | None,
    rivals: Rivals,
    remarks: tuple[str, ...],
) -> LiveAccuracy:
    before = newest_accuracy(project, before=tonight.as_of)
    sample = parts[:SCORED_PARTITIONS]
    sums = np.sum([part.errors for part in sample], 0)
    scores = []
    for i, stored in enumerate(earlier.scored):
        days = min(stored.age(tonight.as_of), stored.horizon)
        scores.append(live_score(stored, days, sums[i], rivals.results([part.rivals[i] for part in sample], days)))
    accuracy = LiveAccuracy(
        as_of=tonight.as_of,
        horizon=tonight.horizon,
        frequency=tonight.step,
        scores=tuple(scores),
        sampled=len(sample) / len(parts),
        remarks=remarks,
        movement=moved,
        override_ledger=carry_on(
            before.override_ledger if before else (),
            [score for part in parts for score in part.overrides],
            [night.as_of for night in earlier.last_nights],
            tonight.as_of,
        ),
    )
    since = ((before and before.drifting_since) or tonight.as_of) if accuracy.drift else None
    return accuracy.model_copy(update={"drifting_since": since})
