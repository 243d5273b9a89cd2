"""The model behind a few methods that take and return pandas frames."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepglo_core.data.forecast import FALLBACK, Forecast, quantile_column
from deepglo_core.data.panel import Floats, Panel
from deepglo_core.errors import DataError
from deepglo_core.fallback import model_forecast, require_mostly_sound
from deepglo_core.forecaster import Forecaster, Runtime, choose_device, require_horizon
from deepglo_core.models import fit_forecaster, live_model_name
from deepglo_core.notebook.folder import read_folder, write_folder
from deepglo_core.notebook.frames import Columns, require_frames
from deepglo_core.ordering.orders import plan_orders
from deepglo_core.ordering.stock import ARRIVES, DATE, ON_HAND, QUANTITY, Stock
from deepglo_core.ordering.terms import OrderSettings, Terms
from deepglo_core.planning.explain import explain_series
from deepglo_core.planning.lead_time import running_demand
from deepglo_core.planning.naming import unknown_series
from deepglo_core.planning.periods import Periods
from deepglo_core.planning.totals import Totals
from deepglo_core.settings import DEFAULT_QUANTILES, ModelSettings, Roles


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
        require_frames(sales=sales, attributes=attributes)
        settings = ModelSettings.model_validate(settings or {})
        keys = (keys,) if isinstance(keys, str) else tuple(keys)
        columns = Columns(keys=keys, date=date, demand=demand, roles=roles or Roles(), country=country, region=region)
        history = columns.history(sales, attributes)
        runtime = Runtime(choose_device(device))
        forecaster = fit_forecaster(model or live_model_name(settings), history, horizon, settings, runtime)
        return cls(forecaster, columns, columns.tidy(sales), copy(attributes))

    def update(self, sales: pd.DataFrame, attributes: pd.DataFrame | None = None) -> DeepGLO:
        """Take in new or corrected sales, which replace any rows for the same series and date. Nothing is trained."""
        require_frames(sales=sales, attributes=attributes)
        cell = [*self.columns.keys, self.columns.date]
        if missing := [column for column in self.sales.columns if column not in sales]:
            raise DataError(f"The new sales have no column {missing[0]!r}.")
        try:
            new = self.columns.tidy(sales)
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

    def periods(
        self,
        period: Literal["week", "month"],
        plan: pd.DataFrame | None = None,
        *,
        quantiles: float | Sequence[float] = DEFAULT_QUANTILES,
        device: str = "auto",
    ) -> pd.DataFrame:
        """For daily sales, the mean and quantiles of each series' sum by month, or by week from Monday."""
        forecast, panel = self._forecast(plan, None, quantiles, device)
        if period not in ("week", "month") or panel.step != pd.Timedelta(days=1):
            raise DataError('Periods add daily sales up by "week" or by "month".')
        periods = Periods.of(forecast.dates, period)
        steps = pd.DataFrame({"date": periods.first_days, "days": periods.days})
        return _table(forecast, forecast.keys, steps, periods.sums(forecast.mean), periods.quantiles(forecast))

    def orders(
        self,
        stock: pd.DataFrame,
        open_orders: pd.DataFrame | None = None,
        plan: pd.DataFrame | None = None,
        *,
        device: str = "auto",
        **terms: float | str,
    ) -> pd.DataFrame:
        """Each series' next order. `terms` are the settings of `[orders]`, such as `lead_time=2, fill_rate=0.98`.

        `stock` has the keys, `on_hand` and perhaps `date`, and `open_orders` the keys, `arrives` and `quantity`.
        """
        require_frames(stock=stock, open_orders=open_orders)
        settings = OrderSettings.model_validate(terms)
        forecast, panel = self._forecast(plan, None, DEFAULT_QUANTILES, device)
        counts = self._amounts("stock", stock if DATE in stock else stock.assign(date=panel.as_of), DATE, ON_HAND)
        due = None if open_orders is None else self._amounts("open_orders", open_orders, ARRIVES, QUANTITY)
        position = Stock.of(counts, due, panel, forecast)
        return plan_orders(forecast, panel, position, Terms.of(settings, panel.series, panel.as_of, panel.step)).frame()

    def _amounts(self, name: str, table: pd.DataFrame, date: str, amount: str) -> pd.DataFrame:
        keys = list(self.columns.keys)
        if missing := [column for column in (*keys, date, amount) if column not in table]:
            raise DataError(f"`{name}` has no column {missing[0]!r}. Its columns are {list(table.columns)}.")
        dates = pd.to_datetime(table[date], format="ISO8601", errors="coerce")
        return pd.concat([table[keys].astype("str"), dates, pd.to_numeric(table[amount], errors="coerce")], axis=1)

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
        """One series' `mean` on each date, split into level, season, event, calendar, price and its other parts.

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
        forecast = model_forecast(rolled, panel, horizon, sorted(set(quantiles)), device)
        failed, sellable = (forecast.method == FALLBACK).sum(), panel.can_sell[:, panel.history :].any(1).sum()
        require_mostly_sound(rolled.name, int(failed), int(sellable), "Fit it again")
        return forecast, panel

    def _roll(self, plan: pd.DataFrame | None, horizon: int | None, device: str) -> tuple[Forecaster, Panel, int]:
        horizon = self.forecaster.horizon if horizon is None else horizon
        require_horizon(self.forecaster, horizon)
        if isinstance(plan, int):
            raise DataError(f"`plan` must be a pandas frame. For so many days ahead, pass horizon={plan}.")
        require_frames(plan=plan)
        if plan is not None:
            self.columns.check_plan(plan, self.sales, self.attributes)
        history = self.columns.history(self.sales, self.attributes, plan)
        rolled = self.forecaster.roll(history, Runtime(device))
        return rolled, history.read(0, rolled.days_back, rolled.days_ahead), horizon

    def save(self, folder: Path | str) -> None:
        """Write the model and its sales into a folder."""
        write_folder(Path(folder), self.forecaster, self.columns, self.sales, self.attributes)

    @classmethod
    def load(cls, folder: Path | str) -> DeepGLO:
        return cls(*read_folder(Path(folder)))


def _table(
    forecast: Forecast,
    groups: pd.DataFrame,
    steps: pd.Series | pd.DataFrame,
    mean: NDArray[np.float64],
    quantiles: Floats,
) -> pd.DataFrame:
    """One row for each group and step, from `mean` (groups, steps) and `quantiles` (groups, steps, levels)."""
    rows = groups.assign(as_of=forecast.as_of).merge(steps, how="cross")
    bounds = {quantile_column(level): quantiles[..., i].ravel() for i, level in enumerate(forecast.levels)}
    return rows.assign(mean=mean.ravel(), **bounds)
