"""A `History` over pandas frames that fit in memory."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from deepglo_core.data.attributes import with_attributes
from deepglo_core.data.cells import DEMAND, GAP, Axis, Cells, Ints
from deepglo_core.data.frame_history import FrameHistory, Frames
from deepglo_core.data.history import History
from deepglo_core.data.meaning import all_roles, switches
from deepglo_core.data.new_items import NewItemPolicy
from deepglo_core.data.plan import FROM, TO, blanks_to_gaps, is_complete
from deepglo_core.data.public_holidays import Calendar
from deepglo_core.data.stores import store_candidates
from deepglo_core.data.tally import WHOLE_SOURCE, count_cells
from deepglo_core.errors import DataError
from deepglo_core.settings import Roles

MAX_CELLS = 2_000_000_000


def history_from_frame(
    sales: pd.DataFrame,
    *,
    keys: Sequence[str],
    date: str,
    demand: str,
    roles: Roles = Roles(),  # noqa: B008 (frozen)
    attributes: pd.DataFrame | None = None,
    plan: pd.DataFrame | None = None,
    as_of: pd.Timestamp | str | None = None,
    country: str | None = None,
    region: str | None = None,
    store: str | None = None,
    partitions: int = 1,
    new_items: NewItemPolicy = "none",
) -> History:
    """Sales in long form, at any regular frequency. Rows for the same series and date are summed.

    `as_of` defaults to the last date with a demand. The rows after it are the plan, and `plan` overrules them: it has
    the `date` column, known columns, and any keys or attributes. A series with no sales is forecast as new if the plan
    names it, if its attribute `launch_date` is recent or to come, or if it has attributes and `new_items` is "all".
    """
    keys, roles = tuple(keys), all_roles(roles)
    planned = [column for column in roles.known if plan is not None and column in plan]
    covariates = [*roles.known, *roles.past]
    _require(sales, "sales", [*keys, date, demand, *(column for column in covariates if column not in planned)])
    if sales[demand].isna().all():
        raise DataError(f"The sales hold no value in column {demand!r}.")
    rows, series = _number_series(sales, keys)
    times = _times(sales[date], "sales")
    axis = _axis_of(times)
    days = _days(axis, times)
    width = int(days.max()) + 1
    if len(series) * width > MAX_CELLS:
        raise DataError(
            f"{len(series):,} series from {times.min()} to {times.max()} in steps of {axis.step} do not fit in memory. "
            "Check for a mistyped date, and round timestamps to the step that you forecast."
        )

    source = {column: sales if column in sales or plan is None else plan for column in covariates}
    text = {column: not pd.api.types.is_numeric_dtype(source[column][column]) for column in covariates}
    for column in (roles.price, roles.open, roles.listed, roles.stockout):
        if column:
            text[column] = False
    cells = Cells.empty(len(series), 0, width, {DEMAND: False, **text})
    table = pd.DataFrame(
        {DEMAND: _typed(sales[demand], text=False)} | {c: _typed(sales[c], text=text[c]) for c in text if c in sales}
    )
    places = rows * width + days
    if np.bincount(places).max() > 1:
        table = _one_row_a_cell(table, places, text)
        places = table.index.to_numpy()
    for column in table.columns:
        cells.put(column, places, table[column])

    counts = {key: series[key].nunique() for key in keys}
    tallies = count_cells(cells, series, store_candidates(counts, store), roles)
    if attributes is not None:
        attributes = attributes.apply(_as_text)
        series = with_attributes(series, attributes, keys)
    if plan is not None:
        switched = {column: False for column in switches(roles) if column in plan and column not in series}
        plan = _plan_rows(plan, date, axis, series, {c: text[c] for c in planned} | switched, roles.price)
    first = (cells.values[DEMAND] != GAP).argmax(axis=1)
    calendar = Calendar(country, region)
    frames = Frames(axis, keys, series, first, cells, attributes, plan, tallies, roles, store, calendar)
    last = int(np.flatnonzero(tallies[WHOLE_SOURCE]["observed"][0])[-1])
    return FrameHistory(frames, last if as_of is None else frames.day_of(pd.Timestamp(as_of)), partitions, new_items)


def _require(frame: pd.DataFrame, name: str, columns: Sequence[str]) -> None:
    if missing := [column for column in columns if column not in frame]:
        raise DataError(f"The {name} frame has no column {missing[0]!r}. Its columns are {list(frame.columns)}.")


def _as_text(values: pd.Series) -> pd.Series:
    return values.astype("str").fillna("")


def _typed(values: pd.Series, *, text: bool) -> pd.Series:
    if text:
        codes, names = pd.factorize(values, use_na_sentinel=False)
        merged, distinct = pd.factorize(_as_text(pd.Series(names)))
        return pd.Series(pd.Categorical.from_codes(merged[codes], distinct))
    try:
        numbers = pd.to_numeric(values).to_numpy(np.float32, na_value=np.nan)
    except (ValueError, TypeError) as error:
        raise DataError(f"Column {values.name!r} must hold numbers: {error}.") from error
    if np.isinf(numbers).any():
        raise DataError(f"Column {values.name!r} holds an infinite value. Correct it, or make it missing.")
    return pd.Series(numbers)


def _number_series(sales: pd.DataFrame, keys: Sequence[str]) -> tuple[Ints, pd.DataFrame]:
    """The series in key order, and each row's position among them."""
    groups = sales.groupby(list(keys), sort=False, dropna=False, observed=True)
    series = groups.head(1)[list(keys)].apply(_as_text).reset_index(drop=True)
    if blank := [key for key in keys if (series[key] == "").any()]:
        raise DataError(f"Key column {blank[0]!r} is blank in some rows. Fill it in, or drop those rows.")
    ranks = series.groupby(list(keys)).ngroup().to_numpy(np.int64)
    return np.asarray(ranks[groups.ngroup().to_numpy()], np.int64), series.drop_duplicates().sort_values(
        list(keys), ignore_index=True
    )


def _times(values: pd.Series, name: str) -> pd.Series:
    codes, distinct = pd.factorize(values)
    if (codes < 0).any():
        raise DataError(f"Column {values.name!r} of the {name} is blank in {(codes < 0).sum():,} rows.")
    try:
        times = pd.DatetimeIndex(pd.to_datetime(distinct, format="ISO8601")).tz_localize(None)
    except (ValueError, TypeError) as error:
        raise DataError(f"Column {values.name!r} of the {name} must hold dates, or text such as 2024-03-09.") from error
    return pd.Series(pd.Categorical(times).take(codes)).cat.as_ordered()


def _axis_of(times: pd.Series) -> Axis:
    dates = pd.DatetimeIndex(times.cat.categories)
    step = pd.Timedelta(days=1)
    if len(dates) > 1:
        step = pd.Timedelta(microseconds=int(np.gcd.reduce(np.diff(dates.as_unit("us").to_numpy()).astype(np.int64))))
    if (
        len(dates) > 2
        and np.diff(dates.to_numpy()).min() >= np.timedelta64(28, "D")
        and (named := pd.DatetimeIndex(dates, freq="infer").freq)
    ):
        return Axis(dates[0], to_offset(named))
    return Axis(dates[0], to_offset(step))


def _days(axis: Axis, times: pd.Series) -> Ints:
    """Each time's day on the axis, negative before its origin."""
    distinct = pd.DatetimeIndex(times.cat.categories)
    if (distinct[-1] - axis.origin) / axis.step > 10_000_000:
        raise DataError(
            f"The dates from {axis.origin} to {distinct[-1]} are {axis.step} apart, which is too fine a grid. "
            "Round timestamps to the step that you forecast."
        )
    grid = axis.dates(0, axis.day(distinct[-1]) + 1)
    return (grid.searchsorted(distinct, side="right") - 1)[times.cat.codes.to_numpy()]


def _one_row_a_cell(table: pd.DataFrame, places: Ints, text: dict[str, bool]) -> pd.DataFrame:
    words = [column for column in table.columns if text.get(column)]
    groups = table.astype(dict.fromkeys(words, "str")).groupby(places)
    return groups.max().assign(**{DEMAND: groups[DEMAND].sum(min_count=1)})


def _plan_rows(
    plan: pd.DataFrame, date: str, axis: Axis, series: pd.DataFrame, text: dict[str, bool], price: str | None
) -> pd.DataFrame | None:
    _require(plan, "plan", [date])
    if plan.empty:
        return None
    plan = plan.reset_index(drop=True)
    days = _days(axis, _times(plan[date], "plan"))
    values = {column: _typed(plan[column], text=is_text) for column, is_text in text.items()}
    scopes = {column: _as_text(plan[column]) for column in series.columns if column in plan and column not in text}
    rows = pd.DataFrame({**scopes, FROM: days, TO: days, **values})
    unpriced = None
    if is_complete(len(plan), len(series), int(np.ptp(days)) + 1):
        unpriced = set(days) - set(days[rows[price].notna()]) if price in text else set()
    return blanks_to_gaps(rows, list(text), price, unpriced)
