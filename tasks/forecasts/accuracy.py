"""Scoring earlier nights' forecasts against the sales that have since arrived."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from deepglo.tasks.forecasts.daily import read_partition
from deepglo.tasks.forecasts.live_scores import LiveAccuracy, LiveScore, Movement, accuracy_path, newest_accuracy
from deepglo.tasks.forecasts.manifest import Manifest
from deepglo.tasks.forecasts.published import DAILY_FILE, Published
from deepglo.tasks.models.card import STAND_IN
from deepglo.tasks.project import Project
from deepglo_core.data.forecast import quantile_column
from deepglo_core.data.history import History
from deepglo_core.evaluation import Actuals, scores, sum_errors
from deepglo_core.forecaster import Forecaster, Runtime
from deepglo_core.models import fit_forecaster

WEEK = 7


@dataclass(frozen=True)
class _Earlier:
    manifest: Manifest
    path: Path
    days: int
    naive: Forecaster

    @property
    def levels(self) -> list[float]:
        return list(self.manifest.settings["forecast"]["quantiles"])


def score_live(project: Project, tonight: Manifest, history: History, runtime: Runtime) -> LiveAccuracy:
    """Score at most three forecasts, so that every night costs the same: last night's, a week's and a horizon's ago.

    Nothing is carried from night to night, so corrected sales count as they now stand.
    """
    published = Published(project)
    earlier = []
    for manifest in _nights_to_score(published, tonight, history.length):
        days = min((tonight.as_of - manifest.as_of).days, manifest.summary.horizon)
        then = history.until(pd.Timestamp(manifest.as_of))
        naive = fit_forecaster(STAND_IN, then, days, project.settings.model, runtime).roll(then, runtime)
        earlier.append(_Earlier(manifest, published.folder(manifest) / DAILY_FILE, days, naive))

    accuracy = LiveAccuracy(as_of=tonight.as_of, horizon=tonight.summary.horizon)
    if earlier:
        partitions = range(history.partitions)
        sums = pd.concat(runtime.map(partial(_error_sums, history, earlier), partitions)).groupby(level=0).sum()
        tonights_path = published.folder(tonight) / DAILY_FILE
        moved = runtime.map(partial(_movement_sums, tonight, tonights_path, earlier[0]), partitions)
        absolute, net, before = np.sum(moved, axis=0)
        movement = (
            Movement(since=earlier[0].manifest.as_of, absolute=absolute / before, net=net / before) if before else None
        )
        live = tuple(_score(one, sums.iloc[2 * i], sums.iloc[2 * i + 1]) for i, one in enumerate(earlier))
        accuracy = accuracy.model_copy(update={"scores": live, "movement": movement})
    if accuracy.drift:
        before = newest_accuracy(project, before=tonight.as_of)
        accuracy = accuracy.model_copy(update={"drifting_since": (before and before.drifting_since) or tonight.as_of})
    accuracy.write(accuracy_path(project, tonight.as_of))
    return accuracy


def _nights_to_score(published: Published, tonight: Manifest, history_days: int) -> list[Manifest]:
    """The newest earlier night, and the oldest within a week and within a horizon. Backfills are not live forecasts."""
    horizon = tonight.summary.horizon
    oldest = min(max(horizon, WEEK), history_days - 1)  # A rebuilt store may begin after an earlier night.
    nights = {
        age: night
        for as_of in published.dates()
        if 0 < (age := (tonight.as_of - as_of).days) <= oldest
        and (night := published.night(as_of))
        and night.settings["sales"]["keys"] == tonight.settings["sales"]["keys"]
        and published.is_whole(night)
    }
    if not nights:
        return []
    ages = {max((age for age in nights if age <= limit), default=min(nights)) for limit in (1, WEEK, horizon)}
    return [nights[age] for age in sorted(ages)]


def _error_sums(history: History, earlier: list[_Earlier], partition: int) -> pd.DataFrame:
    """Two rows for each earlier forecast: its own error sums, then seasonal naive's on the same series and days."""
    oldest = (history.as_of - pd.Timestamp(earlier[-1].manifest.as_of)).days
    ahead = max(one.naive.days_ahead for one in earlier)
    panel = history.read(partition, oldest + max(one.naive.days_back for one in earlier), ahead)
    keys = panel.series[list(panel.keys)]
    rows = []
    for one in earlier:
        as_of = pd.Timestamp(one.manifest.as_of)
        table = _rows_of(one, keys, partition, history.partitions, ["mean", *map(quantile_column, one.levels)])
        forecast_then = pd.MultiIndex.from_frame(keys).isin(
            pd.MultiIndex.from_frame(table[keys.columns].drop_duplicates())
        )
        scored = panel.take(np.flatnonzero(forecast_then))
        end = int(scored.dates.searchsorted(as_of, side="right"))
        then = scored.until(as_of).take(days=slice(max(end - one.naive.days_back, 0), end + one.naive.days_ahead))
        naive = one.naive.predict(then, one.days, one.levels).frame()
        actuals = Actuals.of(scored, as_of, one.days)
        rows += [sum_errors(forecast, one.levels, actuals).total for forecast in (table, naive)]
    return pd.DataFrame(rows)


def _movement_sums(tonight: Manifest, path: Path, before: _Earlier, partition: int) -> tuple[float, float, float]:
    keys = tonight.settings["sales"]["keys"]
    now = read_partition(path, partition, [*keys, "date", "mean"])
    then = _rows_of(before, now[keys], partition, tonight.summary.partitions, ["mean"])
    both = now.merge(then, on=[*keys, "date"], suffixes=("", " then"))
    earlier_means = both["mean then"].to_numpy(np.float64)
    change = both["mean"].to_numpy(np.float64) - earlier_means
    return np.abs(change).sum(), change.sum(), earlier_means.sum()


def _rows_of(earlier: _Earlier, keys: pd.DataFrame, partition: int, partitions: int, values: list[str]) -> pd.DataFrame:
    """The rows of an earlier table that hold one of today's partitions, perhaps among others."""
    columns = [*keys.columns, "date", *values]
    if earlier.manifest.summary.partitions == partitions:
        return read_partition(earlier.path, partition, columns)
    wanted = pa.Table.from_pandas(keys.drop_duplicates()).select(list(keys.columns))
    with pq.ParquetFile(earlier.path) as file:
        wanted = wanted.cast(pa.schema([file.schema_arrow.field(key) for key in keys.columns]))
        groups = (file.read_row_group(group, columns) for group in range(file.num_row_groups))
        table = pa.concat_tables(group.join(wanted, list(keys.columns), join_type="left semi") for group in groups)
    frame: pd.DataFrame = table.to_pandas(date_as_object=False)
    return frame


def _score(earlier: _Earlier, sums: "pd.Series[float]", naive_sums: "pd.Series[float]") -> LiveScore:
    own, naive = scores(sums), scores(naive_sums)
    return LiveScore(
        as_of=earlier.manifest.as_of,
        model_id=earlier.manifest.model_id,
        days=earlier.days,
        wql=own["wql"],
        naive_wql=naive["wql"],
        wape=own["wape"],
        naive_wape=naive["wape"],
        bias=own["bias"],
        coverage=own["coverage"],
    )
