"""The problems that show across rows: of stores, of series, of ids that look renamed, and of the whole source."""

from collections.abc import Collection, Iterator, Sequence
from difflib import SequenceMatcher
from functools import partial

import numpy as np
import pandas as pd

from deepglo.tasks.reports.wording import counted, listed
from deepglo.tasks.store.cache import read_series
from deepglo.tasks.store.commit import LINKS, Commit
from deepglo.tasks.store.grid import FIRST
from deepglo.tasks.store.history import Arrivals, StoredHistory
from deepglo.tasks.validation.day import Found, Inspection
from deepglo.tasks.validation.report import LIKELY_LINKS, Level, Problem
from deepglo_core.data.cells import DEMAND, NEVER
from deepglo_core.data.links import KEY, NEW, OLD
from deepglo_core.data.panel import Mapper
from deepglo_core.data.plan import is_in
from deepglo_core.data.source_profile import WHOLE_SOURCE

SHORT_HISTORY = 28
_NAMED_STORES = 5
_UNKNOWN = "Such days are unknown to the model, not zero."


def store_problems(
    arrivals: Arrivals, history: StoredHistory, inspections: Sequence[Inspection], since: int, refused: Collection[str]
) -> Iterator[Problem]:
    """`refused` holds the checks that refuse `as_of`. They have said so, and no model gets to see that day."""
    profile, holds, grid = history.profile, arrivals.holds, arrivals.grid
    column = profile.store or None
    closed = sorted(
        {row for found in inspections for row in found.stores.index[found.stores["listed"] > 0]}
        & set(np.flatnonzero(profile.closed_since < NEVER))
    )
    if closed:
        last = grid.label(profile.closed_since[closed].max() - 1)
        found = (
            f"nothing has arrived for {_named(profile.stores[closed])} since {last}{' or earlier' * (len(closed) > 1)}"
        )
        fix = "Such a store counts as closed, and is forecast as 0 until it reports again. If it has gone, delist it."
        place = {"column": column, "value": profile.stores[closed[0]], "count": len(closed)}
        yield Problem(check="closed_store", level="note", found=found, fix=fix, **place)
    silent = sorted({row for found in inspections for row in found.stores.index[found.stores["silent"] > 0]})
    if silent and profile.reported[:, -1].any():
        outlook = f"{_UNKNOWN} Their series are still forecast, and the next run takes in a late file."
        yield Problem(
            check="silent_store",
            level="quarantine",
            found=f"no sales arrived on {grid.label(profile.as_of)} for {_named(profile.stores[silent])}",
            fix="" if refused else outlook,
            column=column,
            value=profile.stores[silent[0]],
            count=len(silent),
        )
    start = max(since - profile.first, 0)
    resend = "Send them again." if refused else f"{_UNKNOWN} Send them again."
    kinds: list[tuple[str, Level, str]] = [
        ("volume", "quarantine", "too little arrived"),
        ("units", "quarantine", "the quantities look to be in other units"),
        (
            "cut_off",
            "quarantine",
            "the timestamps stop hours early" if grid.days == 1 else "only part of the week arrived",
        ),
        ("surge", "note", "far more arrived than usual"),
    ]
    for check, level, what in kinds:
        days, stores = np.nonzero(getattr(holds, check)[:, start : -1 if check in refused else None].T)
        if len(days):
            day, store = start + days[-1], stores[-1]
            where = "" if profile.store == WHOLE_SOURCE else f' for "{profile.stores[store]}"'
            ratio = holds.ratio[store, day]
            share = "" if np.isnan(ratio) else f", with {ratio:,.0%} of the usual volume"
            others = f" ({len(days):,} {grid.unit}s like this)" if len(days) > 1 else ""
            yield Problem(
                check=check,
                level=level,
                found=f"{what}{where} on {grid.label(profile.first + day)}{share}{others}",
                fix="Check that no rows were sent twice." if level == "note" else resend,
                column=column,
                value=profile.stores[store] or None,
                count=len(days),
            )


def _named(stores: "pd.Index[str]") -> str:
    more = len(stores) - _NAMED_STORES
    return listed([*(f'"{store}"' for store in stores[:_NAMED_STORES]), *[f"{more:,} more"] * (more > 0)])


def series_problems(inspections: Sequence[Inspection], demand: str | None) -> Iterator[Problem]:
    outliers = sum((inspection.outliers for inspection in inspections), Found())
    if case := outliers.first:
        yield Problem(
            check="outlier",
            level="quarantine",
            found=f"{case.value:,.10g} for {case.series} on {case.day} is far beyond its other days, or was cancelled "
            f"({counted(outliers.count, 'day')} like this)",
            fix=f"{_UNKNOWN} If such sales are real, raise [validation] outlier_ratio.",
            column=demand,
            value=f"{case.value:.10g}",
            count=outliers.count,
        )
    blanks = sum((inspection.blanks for inspection in inspections), Found())
    if case := blanks.first:
        found = f"no value on {case.day} for {counted(blanks.count, 'series', 'series')}, such as {case.series}"
        yield Problem(check="blank_demand", level="note", found=found, fix=_UNKNOWN, column=demand, count=blanks.count)
    gaps = {c: sum((inspection.gaps[c] for inspection in inspections), Found()) for c in inspections[0].gaps}
    columns = [column for column, found in gaps.items() if found.count]
    most = max(gaps.values(), key=lambda found: found.count, default=Found())
    if case := most.first:
        *others, last = (f"`{column}`" for column in columns)
        lacking = f"{', '.join(others)} or {last} for up to" if others else "value for"
        yield Problem(
            check="plan_gaps",
            level="note",
            found=f"the plan has no {lacking} {counted(most.count, 'series-day')} of the horizon, "
            f"the first for {case.series} on {case.day}",
            fix="They take the last regular price, no promotion or event, and the store's usual opening days.",
            column=None if others else columns[0],
            count=most.count,
        )


def source_problems(arrivals: Arrivals, commit: Commit) -> Iterator[Problem]:
    profile, grid = arrivals.profile, arrivals.grid
    for column in profile.leaking:
        use = "only the plan's values are used" if column in profile.roles.known else "it is taken as `past`"
        found = f"it is filled only on days with a sale, which gives the answer away, so {use}"
        fix = "Move it from `known` to `past`, or give its value for every day."
        yield Problem(check="leak", level="note", found=found, fix=fix, column=column)
    if commit.observed[0][0] < profile.first:
        found = f"Some rows are dated {grid.label(commit.observed[0][0])}, long before the rest, and are left out"
        yield Problem(check="stray_dates", level="note", found=found, fix="Check the year.")
    if (days := profile.as_of - profile.first + 1) * grid.days < SHORT_HISTORY:
        verb = "is" if days == 1 else "are"
        found = f"There {verb} only {counted(days, grid.unit)} of history, too few for a good forecast"
        yield Problem(check="short_history", level="note", found=found, fix="Add older sales if you have them.")
    if frequency := _coarse_frequency(arrivals):
        found = f"The sales are {frequency}, and deepglo forecasts daily and weekly sales"
        fix = "Export them by day or by week, or use `deepglo_core` from Python, which takes other frequencies."
        if frequency == "weekly":
            found, fix = "The sales are weekly, and are read as daily", 'Set frequency = "week" under [sales].'
        fix += " If you really trade on those days alone, pass `--accept frequency`."
        yield Problem(check="frequency", level="refuse", found=found, fix=fix, value=frequency)


def schema_problems(commit: Commit) -> Iterator[Problem]:
    """The covariates that the settings name, and that no source has."""
    for column in (name for name in commit.text if name not in (*commit.delivered, *commit.planned)):
        found = "it is named in `known` or `past`, but neither the sales nor the plan have it"
        fix = "Correct its name in deepglo.toml, or add it to the source."
        yield Problem(check="schema", level="refuse", found=found, fix=fix, column=column)


def _coarse_frequency(arrivals: Arrivals) -> str | None:
    """Judged by the days with a sale, so that weekly totals padded with zeros are seen for what they are."""
    stores, days = np.nonzero(arrivals.stores["sellers"])
    gaps = np.diff(days)[np.diff(stores) == 0] * arrivals.grid.days
    steps = {
        "weekly": (gaps % 7 == 0) & (gaps < 28) & (arrivals.grid.days == 1),
        "monthly": (gaps >= 28) & (gaps <= 35),
        "less than monthly": gaps > 58,
    }
    if len(gaps) < 2:
        return None
    return next((name for name, fits in steps.items() if fits.mean() >= 0.8), None)


RECENT_DAYS, HANDOVER_DAYS = 56, 7
MATERIAL_SHARE = 0.02
"""Of the series. Fewer new items than this on one day are the ordinary turnover of a range."""
MISSED_SALES = 10
_NAMED, _COMPARED = 5, 2000


def likely_links(history: StoredHistory, mapper: Mapper) -> Iterator[Problem]:
    profile, links = history.profile, history.snapshot.table(LINKS)
    recent, handover = profile.axis.steps(RECENT_DAYS), profile.axis.steps(HANDOVER_DAYS)
    series = read_series(history.snapshot, columns=[FIRST, *profile.keys])
    is_recent = series[FIRST].between(max(profile.as_of - recent, profile.first + handover), profile.as_of)
    for key in profile.keys if is_recent.any() else ():
        linked = set() if links is None else set(links.loc[links[KEY] == key, [NEW, OLD]].to_numpy().ravel())
        fresh = series[is_recent & ~series[key].isin(linked) & ~is_in(series[key], series.loc[~is_recent, key])]
        counts = fresh[FIRST].value_counts()
        days = counts.index[(counts >= MATERIAL_SHARE * len(series)) | (key == profile.store)]
        if days.empty:
            continue
        start = max(days.min() - recent // 2, profile.first)
        sales = _sales_by(history, mapper, key, start, profile.as_of + 1)
        began = fresh.groupby(key)[FIRST].min()
        new = pd.DataFrame(
            {"day": began, "level": sales.sum(axis=1).reindex(began.index) / (profile.as_of + 1 - began)}
        )
        new = new[new["day"].between(days.min(), days.max() + handover) & (new["level"] > 0)]
        last = profile.as_of - (sales.to_numpy()[:, ::-1] > 0).argmax(axis=1)
        old = pd.DataFrame({"day": last, "level": sales.sum(axis=1) / (last + 1 - start)}).drop(
            [*linked, *began.index], errors="ignore"
        )
        old = old[old["day"].between(days.min() - handover, days.max() + handover) & (old["day"] < profile.as_of)]
        old = old[old["level"] * (profile.as_of - old["day"]) >= MISSED_SALES]
        old = old.drop(_out_of_season(history, mapper, key, old["day"]))
        if pairs := _pairs(old, new, handover):
            named = listed(f'"{was}" → "{now}"' for was, now in pairs)
            since = history.snapshot.commit.grid.label(new["day"][pairs[0][1]])
            found = (
                f"{counted(len(old), 'id')} stopped selling and {len(new):,} began, around {since}. If they are the "
                f"same, both are being forecast. Likely {'pairs' if pairs[1:] else 'pair'}: {named}"
            )
            fix = f"Say so in [links], with a row such as `{key},{pairs[0][1]},{pairs[0][0]},replaces,{since}`."
            yield Problem(check=LIKELY_LINKS, level="note", found=found, fix=fix, column=key, count=len(old))


def _out_of_season(history: StoredHistory, mapper: Mapper, key: str, last_sales: "pd.Series[int]") -> list[str]:
    """The ids that stopped at the same time last year, as Christmas items do."""
    year, month, slack = map(history.profile.axis.steps, (364, 28, HANDOVER_DAYS))
    then = last_sales[last_sales - year >= history.profile.first] - year
    if then.empty:
        return []
    start = max(then.min() - month, history.profile.first)
    sales = _sales_by(history, mapper, key, start, then.max() + slack + month + 1).loc[then.index].to_numpy()
    after = np.arange(start, start + sales.shape[1]) - then.to_numpy()[:, None]
    sold_before = (sales * ((after > -month) & (after <= 0))).sum(axis=1)
    sold_after = (sales * ((after > slack) & (after <= slack + month))).sum(axis=1)
    return list(then.index[sold_after < 0.1 * sold_before])


def _sales_by(history: StoredHistory, mapper: Mapper, key: str, start: int, stop: int) -> pd.DataFrame:
    parts = mapper(partial(_partition_sales, history, key, start, stop), range(history.partitions))
    return pd.concat(parts).groupby(level=0).sum()


def _partition_sales(history: StoredHistory, key: str, start: int, stop: int, partition: int) -> pd.DataFrame:
    part = history.delivered(partition)
    demand = part.cells(start, stop, [DEMAND]).values[DEMAND]
    return pd.DataFrame(np.where(np.isfinite(demand), demand, 0).clip(min=0)).groupby(part.series[key]).sum()


def _pairs(old: pd.DataFrame, new: pd.DataFrame, handover: int) -> list[tuple[str, str]]:
    """For the largest that stopped, the new id that is most like it in its level and its spelling."""
    pairs = []
    for was, row in old.sort_values("level", ascending=False, kind="stable")[:_NAMED].iterrows():
        apart = np.abs(np.log2(new["level"] / row["level"]))
        apart = apart[(apart < 1) & ((new["day"] - row["day"]).abs() <= handover + 1)].nsmallest(_COMPARED)
        if len(apart):
            now = (apart - [SequenceMatcher(None, str(was), name).ratio() * 2 for name in apart.index]).idxmin()
            pairs.append((str(was), str(now)))
            new = new.drop(now)
    return pairs
