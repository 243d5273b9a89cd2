"""The model behind a few methods that take and return pandas frames."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel

from deepglo_core.data.forecast import FALLBACK, Forecast, quantile_column
from deepglo_core.data.frames import history_from_frame
from deepglo_core.data.history import History
from deepglo_core.data.panel import Floats, Panel
from deepglo_core.errors import DataError, ModelError, NewerFormat
from deepglo_core.fallback import with_fallbacks
from deepglo_core.forecaster import Forecaster, Runtime, choose_device, require_horizon
from deepglo_core.models import fit_forecaster, live_model_name
from deepglo_core.planning.explain import explain_series
from deepglo_core.planning.lead_time import running_demand
from deepglo_core.planning.naming import unknown_series
from deepglo_core.planning.totals import Totals
from deepglo_core.settings import DEFAULT_QUANTILES, ModelSettings, Roles
from deepglo_core.storage import load_forecaster, save_forecaster

FORMAT_VERSION = 1
COLUMNS, SALES, ATTRIBUTES = "columns.json", "sales.parquet", "attributes.parquet"


class Columns(BaseModel, frozen=True):
    """How to read the frames."""

    keys: tuple[str, ...]
    date: str
    demand: str
    roles: Roles
    country: str | None
    region: str | None


@dataclass(frozen=True)
class DeepGLO:
    """A trained model, and the sales that it forecasts from. `update` returns a new one."""

    forecaster: Forecaster = field(repr=False)
    columns: Columns
    sales: pd.DataFrame = field(repr=False)
    attributes: pd.DataFrame | None = field(repr=False)

    @classmethod
    def fit(
        cls,
        sales: pd.DataFrame,
        *,
        keys: str | Sequence[str],
        date: str = "date",
        demand: str = "demand",
        horizon: int = 28,
        roles: Roles | None = None,
        attributes: pd.DataFrame | None = None,
        country: str | None = None,
        region: str | None = None,
        model: str | None = None,
        settings: ModelSettings | None = None,
        device: str = "auto",
    ) -> DeepGLO:
        """Train on `sales`, one row for each series and date. Rows after the last demand are the plan.

        `model` is any of a backtest's model names, and defaults to the recipe's own.
        """
        if horizon < 1:
            raise DataError(f"horizon must be at least 1, not {horizon}.")
        _require_frames(sales=sales, attributes=attributes)
        settings = ModelSettings.model_validate(settings or {})
        keys = (keys,) if isinstance(keys, str) else tuple(keys)
        columns = Columns(keys=keys, date=date, demand=demand, roles=roles or Roles(), country=country, region=region)
        history = _history(columns, sales, attributes, None)
        runtime = Runtime(choose_device(device))
        forecaster = fit_forecaster(model or live_model_name(settings), history, horizon, settings, runtime)
        return cls(forecaster, columns, _tidy(columns, sales), copy(attributes))

    def update(self, sales: pd.DataFrame, attributes: pd.DataFrame | None = None) -> DeepGLO:
        """Take in new or corrected sales, which replace any rows for the same series and date. Nothing is trained."""
        _require_frames(sales=sales, attributes=attributes)
        cell = [*self.columns.keys, self.columns.date]
        if missing := [column for column in self.sales.columns if column not in sales]:
            raise DataError(f"The new sales have no column {missing[0]!r}.")
        try:
            new = _tidy(self.columns, sales)
        except ValueError as error:
            raise DataError(f"The new sales need ISO dates, and numbers in {self.columns.demand!r}: {error}") from error
        replaced = pd.MultiIndex.from_frame(self.sales[cell]).isin(pd.MultiIndex.from_frame(new[cell]))
        merged = pd.concat([self.sales[~replaced], new], ignore_index=True)
        return replace(self, sales=merged, attributes=self.attributes if attributes is None else copy(attributes))

    def predict(
        self,
        plan: pd.DataFrame | None = None,
        *,
        horizon: int | None = None,
        quantiles: float | Sequence[float] = DEFAULT_QUANTILES,
        device: str = "auto",
    ) -> pd.DataFrame:
        """The mean and quantiles for each series and date after the last demand.

        `plan` holds the date, any keys or attributes, and future values of the known columns.
        """
        return self._forecast(plan, horizon, quantiles, device)[0].frame()

    def lead_time(
        self,
        days: int | Sequence[int],
        plan: pd.DataFrame | None = None,
        *,
        quantiles: float | Sequence[float] = DEFAULT_QUANTILES,
        device: str = "auto",
    ) -> pd.DataFrame:
        """For each series, the mean and quantiles of the sum over the next so many `days`."""
        lengths = np.unique(days)
        if not len(lengths) or lengths.dtype.kind not in "iu" or lengths[0] < 1:
            raise DataError(f"days must be whole numbers from 1, such as [7, 14], not {days}.")
        forecast, _ = self._forecast(plan, int(lengths[-1]), quantiles, device)
        running = running_demand(forecast, int(lengths[-1]))
        mean, bounds = running.mean[:, lengths - 1], running.quantiles[:, lengths - 1]
        return _table(forecast, forecast.keys, pd.Series(lengths, name="days"), mean, bounds)

    def totals(
        self,
        by: str | Sequence[str] = (),
        plan: pd.DataFrame | None = None,
        *,
        horizon: int | None = None,
        quantiles: float | Sequence[float] = DEFAULT_QUANTILES,
        device: str = "auto",
    ) -> pd.DataFrame:
        """For each date, the mean and quantiles of the sum over each group of keys or attributes, or over all."""
        columns = [by] if isinstance(by, str) else list(dict.fromkeys(by))
        forecast, panel = self._forecast(plan, horizon, quantiles, device)
        if unknown := [column for column in columns if column not in panel.series]:
            raise DataError(f"{unknown[0]!r} is no key or attribute. Choose from {list(panel.series.columns)}.")
        totals, dates = Totals.of(forecast, panel.series, columns), pd.Series(forecast.dates, name="date")
        return _table(forecast, totals.groups, dates, totals.mean, totals.quantiles(forecast.levels))

    def explain(
        self,
        key: str | int | Sequence[str | int] | Mapping[str, str | int],
        plan: pd.DataFrame | None = None,
        *,
        horizon: int | None = None,
    ) -> pd.DataFrame:
        """One series' `mean` on each date, split into level, shared pattern, calendar, price and promotion.

        `key` is its values in the order of `keys`, or by name.
        """
        keys = self.columns.keys
        values = [key.get(name) for name in keys] if isinstance(key, Mapping) else list(np.array(key, object).ravel())
        if len(values) != len(keys) or None in values:
            raise DataError(f"Give one value for each of the keys {list(keys)}, not {key!r}.")
        wanted = dict(zip(keys, map(str, values), strict=True))
        rolled, panel, horizon = self._roll(plan, horizon, "cpu")
        rows = np.flatnonzero((panel.series[list(keys)] == list(wanted.values())).all(axis=1))
        if not len(rows):
            raise unknown_series(wanted, panel.series)
        return explain_series(rolled, panel, int(rows[0]), horizon, self.columns.roles).days

    def _forecast(
        self, plan: pd.DataFrame | None, horizon: int | None, quantiles: float | Sequence[float], device: str
    ) -> tuple[Forecast, Panel]:
        """As on a night, a series whose forecast is impossible or absurd gets a labelled fallback."""
        quantiles = list(quantiles) if isinstance(quantiles, Iterable) else [quantiles]
        if not quantiles or not all(0 < level < 1 for level in quantiles):
            raise DataError(f"quantiles must lie between 0 and 1, such as 0.9, not {quantiles}.")
        device = choose_device(device)
        rolled, panel, horizon = self._roll(plan, horizon, device)
        forecast = with_fallbacks(rolled.predict(panel, horizon, sorted(set(quantiles)), device), panel)
        failed, sellable = (forecast.method == FALLBACK).sum(), panel.can_sell[:, panel.history :].any(1).sum()
        if 2 * failed > sellable:
            raise ModelError(
                f"The {rolled.name} model's forecast is impossible or absurd for {failed:,} of {sellable:,} series, "
                "so the model is at fault. Fit it again, with a lower `learning_rate` if one is set."
            )
        return forecast, panel

    def _roll(self, plan: pd.DataFrame | None, horizon: int | None, device: str) -> tuple[Forecaster, Panel, int]:
        horizon = self.forecaster.horizon if horizon is None else horizon
        require_horizon(self.forecaster, horizon)
        if isinstance(plan, int):
            raise DataError(f"`plan` must be a pandas frame. For so many days ahead, pass horizon={plan}.")
        _require_frames(plan=plan)
        if plan is not None:
            self._check_columns(plan)
        history = _history(self.columns, self.sales, self.attributes, plan)
        rolled = self.forecaster.roll(history, Runtime(device))
        return rolled, history.read(0, rolled.days_back, rolled.days_ahead), horizon

    def _check_columns(self, plan: pd.DataFrame) -> None:
        """A misspelt key would give one item's promotion to every series, so no column is passed over."""
        described = [] if self.attributes is None else list(self.attributes.columns)
        expected = list(dict.fromkeys([*self.sales.columns, *self.columns.roles.known, *described]))
        if unknown := [column for column in plan.columns if column not in expected]:
            raise DataError(
                f"The plan's column {unknown[0]!r} is not one of the model's: {expected}. Rename or drop it."
            )

    def save(self, folder: Path | str) -> None:
        """Write the model and its sales into a folder."""
        folder = Path(folder)
        if (folder / SALES).exists() and not (folder / COLUMNS).exists():
            raise ModelError(f"{folder} already holds a {SALES} that is not a model's. Save to another folder.")
        save_forecaster(self.forecaster, folder)
        description = {"format_version": FORMAT_VERSION, **self.columns.model_dump(mode="json")}
        (folder / COLUMNS).write_text(json.dumps(description), encoding="utf-8")
        self.sales.to_parquet(folder / SALES)
        if self.attributes is None:
            (folder / ATTRIBUTES).unlink(missing_ok=True)
        else:
            self.attributes.astype("str").to_parquet(folder / ATTRIBUTES)

    @classmethod
    def load(cls, folder: Path | str) -> DeepGLO:
        folder = Path(folder)
        if not (folder / COLUMNS).exists():
            raise ModelError(f"{folder} holds no model that `DeepGLO.save` wrote.")
        try:
            description = json.loads((folder / COLUMNS).read_bytes())
            if description["format_version"] > FORMAT_VERSION:
                raise NewerFormat(
                    f"The model in {folder} has format {description['format_version']}, and this deepglo reads "
                    f"up to {FORMAT_VERSION}. Upgrade deepglo."
                )
            columns, sales = Columns.model_validate(description), pd.read_parquet(folder / SALES)
            attributes = pd.read_parquet(folder / ATTRIBUTES) if (folder / ATTRIBUTES).exists() else None
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise ModelError(f"The model in {folder} is damaged or incomplete. Save it again.") from error
        return cls(load_forecaster(folder), columns, sales, attributes)


def _require_frames(**arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None and not isinstance(value, pd.DataFrame):
            fix = "Read the file first, as with pd.read_csv." if isinstance(value, str | Path) else "Convert it first."
            raise DataError(f"`{name}` must be a pandas frame, not {type(value).__name__}. {fix}")


def _table(
    forecast: Forecast, groups: pd.DataFrame, steps: pd.Series, mean: NDArray[np.float64], quantiles: Floats
) -> pd.DataFrame:
    """One row for each group and step, from `mean` (groups, steps) and `quantiles` (groups, steps, levels)."""
    rows = groups.assign(as_of=forecast.as_of).merge(steps, how="cross")
    bounds = {quantile_column(level): quantiles[..., i].ravel() for i, level in enumerate(forecast.levels)}
    return rows.assign(mean=mean.ravel(), **bounds)


def _history(
    columns: Columns, sales: pd.DataFrame, attributes: pd.DataFrame | None, plan: pd.DataFrame | None
) -> History:
    return history_from_frame(sales, attributes=attributes, plan=plan, **vars(columns))


def _tidy(columns: Columns, sales: pd.DataFrame) -> pd.DataFrame:
    """The columns in use, with keys and dates of one type, so that later frames line up with them."""
    roles = columns.roles
    used = {columns.demand, *roles.known, *roles.past, roles.price, roles.open, roles.listed, roles.stockout}
    values = sales[[column for column in sales.columns if column in used]]
    values[columns.demand] = pd.to_numeric(values[columns.demand])
    return pd.concat(
        [sales[list(columns.keys)].astype("str"), pd.to_datetime(sales[columns.date], format="ISO8601"), values], axis=1
    )
