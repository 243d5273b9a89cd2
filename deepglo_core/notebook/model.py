"""The model behind a few methods that take and return pandas frames."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepglo_core.aggregation import Periods, Totals, running_demand
from deepglo_core.data.forecast import FALLBACK, Forecast, quantile_column
from deepglo_core.data.frames import FrameHistory, sales_frame
from deepglo_core.data.keys import rows_in, unknown_series
from deepglo_core.data.panel import Floats, Panel, stack_panels
from deepglo_core.errors import DataError
from deepglo_core.fallback import require_mostly_sound
from deepglo_core.forecaster import Forecaster, choose_device, require_horizon
from deepglo_core.models import live_model_name
from deepglo_core.notebook.forecasting import CrossValidation, backtest, forecast_all, quantile_levels, threaded, train
from deepglo_core.notebook.frames import Columns, Key, read_folder, require_frames, write_folder
from deepglo_core.notebook.plot import plot_forecast
from deepglo_core.ordering.orders import plan_orders
from deepglo_core.ordering.stock import ARRIVES, DATE, ON_HAND, QUANTITY, Stock
from deepglo_core.ordering.terms import OrderSettings, Terms
from deepglo_core.partitions import ReadOnce
from deepglo_core.planning.explain import explain_series
from deepglo_core.settings import DEFAULT_QUANTILES, DEFAULT_WINDOWS, ModelSettings, Roles

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EXPLAINED_AMONG = 500
"""So many series are enough to tell a promotion flag from a temperature."""


@dataclass
class _Planned:
    """The sales under one plan, and the model once it is rolled to them."""

    plan: pd.DataFrame | None
    history: FrameHistory
    rolled: Forecaster | None = None


@dataclass(frozen=True, eq=False, repr=False)
class DeepGLO:
    """A trained model, and the sales that it forecasts from. `update` returns a new one."""

    forecaster: Forecaster
    columns: Columns
    settings: ModelSettings
    history: FrameHistory
    _latest: list[_Planned] = field(default_factory=list, init=False)
    """The last plan asked about. A roll reads every series, and the next question is usually about the same plan."""

    @classmethod
    def fit(
        cls,
        sales: pd.DataFrame,
        *,
        keys: str | Sequence[str] | None = None,
        date: str | None = None,
        demand: str | None = None,
        horizon: int = 28,
        roles: Roles | None = None,
        attributes: pd.DataFrame | None = None,
        country: str | None = None,
        region: str | None = None,
        model: str | None = None,
        settings: ModelSettings | None = None,
        device: str = "auto",
        progress: bool = True,
    ) -> DeepGLO:
        """Train on `sales`, one row for each series and date. Rows after the last demand are the plan.

        The columns default to `unique_id`, `ds` or `date`, and `y` or `demand`. `model` is any of a backtest's model
        names, and defaults to the recipe's own.
        """
        _require_arguments(sales, attributes, horizon)
        settings = ModelSettings.model_validate(settings or {})
        columns = Columns.of(sales, keys, date, demand, roles, country, region)
        history, name = columns.history(sales, attributes), model or live_model_name(settings)
        return cls(train(name, history, horizon, settings, choose_device(device), progress), columns, settings, history)

    def __repr__(self) -> str:
        model, history, roles = self.forecaster, self.history, self.history.grid.roles
        return (
            f"<DeepGLO: {model.name} on {len(history.series):,} series through {history.as_of:%Y-%m-%d}, "
            f"horizon {model.horizon}, covariates {[*roles.known, *roles.past]}>"
        )

    @property
    def sales(self) -> pd.DataFrame:
        """All that it has been given, in the columns that it uses."""
        return sales_frame(self.history, self.columns.date, self.columns.demand)

    @property
    def attributes(self) -> pd.DataFrame | None:
        return None if self.history.attributes is None else self.history.attributes.copy()

    def update(self, sales: pd.DataFrame, attributes: pd.DataFrame | None = None) -> DeepGLO:
        """Take in new or corrected sales, which replace any rows for the same series and date. Nothing is trained."""
        require_frames(sales=sales, attributes=attributes)
        return replace(self, history=self.columns.updated(self.history, sales, attributes))

    def cross_validate(
        self,
        *,
        windows: int = DEFAULT_WINDOWS,
        models: str | Sequence[str] | None = None,
        retrain_every: int | None = None,
        quantiles: float | Sequence[float] = DEFAULT_QUANTILES,
        device: str = "auto",
        progress: bool = True,
    ) -> CrossValidation:
        """`cross_validate` with this model's sales, horizon and settings. It trains afresh, before the windows."""
        return backtest(
            self.history,
            self.columns,
            self.forecaster.name,
            self.forecaster.horizon,
            self.settings,
            windows=windows,
            models=models,
            retrain_every=retrain_every,
            quantiles=quantiles,
            device=device,
            progress=progress,
        )

    def plot(
        self, forecast: pd.DataFrame | None = None, series: Key | list[Key] | None = None, *, past: int | None = None
    ) -> Figure:
        """Some series' sales, last year's, and a forecast with its bands. By default, the six largest in `predict()`.

        `series` is one key, as `explain` takes it, or a list of them. `past` is how many dates of sales to show.
        """
        if forecast is not None and not isinstance(forecast, pd.DataFrame):
            raise DataError(f"`forecast` must be a frame from `predict`. To name series, pass series={forecast!r}.")
        return plot_forecast(self.history, self.columns, self.predict() if forecast is None else forecast, series, past)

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
        return self.columns.named(self._forecast(plan, horizon, quantiles, device)[0].frame())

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
        return self._table(forecast, forecast.keys, pd.Series(lengths, name="days"), mean, bounds)

    def periods(
        self,
        period: Literal["week", "month"],
        plan: pd.DataFrame | None = None,
        *,
        quantiles: float | Sequence[float] = DEFAULT_QUANTILES,
        device: str = "auto",
    ) -> pd.DataFrame:
        """For daily sales, the mean and quantiles of each series' sum by month, or by week from Monday."""
        if period not in ("week", "month") or not self.history.grid.axis.daily:
            raise DataError('Periods add daily sales up by "week" or by "month".')
        forecast, _ = self._forecast(plan, None, quantiles, device)
        periods = Periods.of(forecast.dates, period)
        steps = pd.DataFrame({"date": periods.first_days, "days": periods.days})
        return self._table(forecast, forecast.keys, steps, periods.sums(forecast.mean), periods.quantiles(forecast))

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
        forecast, panels = self._forecast(plan, None, DEFAULT_QUANTILES, device)
        panel, stock = stack_panels(panels), stock if DATE in stock else stock.rename(columns={self.columns.date: DATE})
        counts = self._amounts("stock", stock if DATE in stock else stock.assign(date=panel.as_of), DATE, ON_HAND)
        due = None if open_orders is None else self._amounts("open_orders", open_orders, ARRIVES, QUANTITY)
        position = Stock.of(counts, due, panel, forecast)
        orders = plan_orders(forecast, panel, position, Terms.of(settings, panel.series, panel.as_of, panel.step))
        return self.columns.named(orders.frame())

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
        if unknown := [column for column in columns if column not in self.history.series]:
            raise DataError(f"{unknown[0]!r} is no key or attribute. Choose from {list(self.history.series.columns)}.")
        forecast, panels = self._forecast(plan, horizon, quantiles, device)
        series = pd.concat([panel.series for panel in panels]).sort_values(self.history.keys, ignore_index=True)
        totals, dates = Totals.of(forecast, series, columns), pd.Series(forecast.dates, name="date")
        return self._table(forecast, totals.groups, dates, totals.mean, totals.quantiles(forecast.levels))

    def explain(self, key: Key, plan: pd.DataFrame | None = None, *, horizon: int | None = None) -> pd.DataFrame:
        """One series' `mean` on each date, split into level, season, event, calendar, price and its other parts.

        `key` is its values in the order of `keys`, or by name.
        """
        wanted, horizon, planned = self.columns.series(key), self._horizon(horizon), self._planned(plan)
        history, model, one = planned.history, self.forecaster, pd.DataFrame([wanted])
        others = history.series[history.keys][:: max(len(history.series) // EXPLAINED_AMONG, 1)]
        panel = history.read_series(pd.concat([one, others]).drop_duplicates(), model.days_back, model.days_ahead)
        if (row := int(rows_in(panel.series[history.keys], one)[0])) < 0:
            raise unknown_series(wanted, history.series)
        planned.rolled = planned.rolled or model.roll(history, threaded("cpu"))
        return self.columns.named(explain_series(planned.rolled, panel, row, horizon, self.columns.roles).days)

    def save(self, folder: Path | str) -> None:
        """Write the model and its sales into a folder."""
        write_folder(Path(folder), self.forecaster, self.columns, self.settings, self.history)

    @classmethod
    def load(cls, folder: Path | str) -> DeepGLO:
        return cls(*read_folder(Path(folder)))

    def _forecast(
        self, plan: pd.DataFrame | None, horizon: int | None, quantiles: float | Sequence[float], device: str
    ) -> tuple[Forecast, list[Panel]]:
        """Also returns each partition's panel."""
        levels, device, horizon = quantile_levels(quantiles), choose_device(device), self._horizon(horizon)
        planned = self._planned(plan)
        reading = ReadOnce(planned.history, self.forecaster)
        planned.rolled = planned.rolled or self.forecaster.roll(reading, threaded(device))
        forecast = forecast_all(planned.rolled, reading, horizon, levels, device)
        panels = [reading.panels[number] for number in range(reading.partitions)]
        sellable = sum(int(panel.can_sell[:, panel.history :].any(1).sum()) for panel in panels)
        require_mostly_sound(self.forecaster.name, int((forecast.method == FALLBACK).sum()), sellable, "Fit it again")
        return forecast, panels

    def _horizon(self, horizon: int | None) -> int:
        horizon = self.forecaster.horizon if horizon is None else horizon
        require_horizon(self.forecaster, horizon)
        return horizon

    def _planned(self, plan: pd.DataFrame | None) -> _Planned:
        if isinstance(plan, int):
            raise DataError(f"`plan` must be a pandas frame. For so many days ahead, pass horizon={plan}.")
        require_frames(plan=plan)
        for latest in self._latest:
            if latest.plan is plan or (plan is not None and latest.plan is not None and plan.equals(latest.plan)):
                return latest
        if plan is None:
            latest = _Planned(None, self.history)
        else:  # A copy, since the caller may change the plan and ask again.
            latest = _Planned(plan.copy(), self.columns.planned(self.history, plan))
        self._latest[:] = [latest]
        return latest

    def _table(
        self,
        forecast: Forecast,
        groups: pd.DataFrame,
        steps: pd.Series | pd.DataFrame,
        mean: NDArray[np.float64],
        quantiles: Floats,
    ) -> pd.DataFrame:
        """One row for each group and step, from `mean` (groups, steps) and `quantiles` (groups, steps, levels)."""
        rows = groups.assign(as_of=forecast.as_of).merge(steps, how="cross")
        bounds = {quantile_column(level): quantiles[..., i].ravel() for i, level in enumerate(forecast.levels)}
        return self.columns.named(rows.assign(mean=mean.ravel(), **bounds))


def cross_validate(
    sales: pd.DataFrame,
    *,
    keys: str | Sequence[str] | None = None,
    date: str | None = None,
    demand: str | None = None,
    horizon: int = 28,
    windows: int = DEFAULT_WINDOWS,
    models: str | Sequence[str] | None = None,
    retrain_every: int | None = None,
    quantiles: float | Sequence[float] = DEFAULT_QUANTILES,
    roles: Roles | None = None,
    attributes: pd.DataFrame | None = None,
    country: str | None = None,
    region: str | None = None,
    settings: ModelSettings | None = None,
    device: str = "auto",
    progress: bool = True,
) -> CrossValidation:
    """Forecast the last `windows` horizons of `sales`, each from the dates before it, and score the forecasts.

    `models` defaults to DeepGLO and the baselines. They train once, before the first window, unless `retrain_every`
    is a number of windows. The other arguments are those of `DeepGLO.fit`.
    """
    _require_arguments(sales, attributes, horizon)
    settings = ModelSettings.model_validate(settings or {})
    columns = Columns.of(sales, keys, date, demand, roles, country, region)
    return backtest(
        columns.history(sales, attributes),
        columns,
        live_model_name(settings),
        horizon,
        settings,
        windows=windows,
        models=models,
        retrain_every=retrain_every,
        quantiles=quantiles,
        device=device,
        progress=progress,
    )


def _require_arguments(sales: pd.DataFrame, attributes: pd.DataFrame | None, horizon: int) -> None:
    require_frames(sales=sales, attributes=attributes)
    if horizon < 1:
        raise DataError(f"horizon must be at least 1, not {horizon}.")
