"""The model behind five methods that take and return pandas frames."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd
from pydantic import BaseModel

from deepglo_core.data.frames import history_from_frame
from deepglo_core.data.history import History
from deepglo_core.errors import DataError, ModelError
from deepglo_core.forecaster import Forecaster, Runtime, choose_device, forecast_partition
from deepglo_core.models import fit_forecaster, live_model_name
from deepglo_core.settings import DEFAULT_QUANTILES, ModelSettings, Roles
from deepglo_core.storage import load_forecaster, save_forecaster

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
        settings = settings or ModelSettings()
        keys = (keys,) if isinstance(keys, str) else tuple(keys)
        columns = Columns(keys=keys, date=date, demand=demand, roles=roles or Roles(), country=country, region=region)
        history = _history(columns, sales, attributes, None)
        runtime = Runtime(choose_device(device))
        forecaster = fit_forecaster(model or live_model_name(settings), history, horizon, settings, runtime)
        return cls(forecaster, columns, _tidy(columns, sales), copy(attributes))

    def update(self, sales: pd.DataFrame, attributes: pd.DataFrame | None = None) -> DeepGLO:
        """Take in new or corrected sales, which replace any rows for the same series and date. Nothing is trained."""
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
        quantiles = list(quantiles) if isinstance(quantiles, Iterable) else [quantiles]
        if plan is not None:
            self._check_columns(plan)
        if not all(0 < level < 1 for level in quantiles):
            raise DataError(f"quantiles must lie between 0 and 1, such as 0.9, not {quantiles}.")
        history, device = _history(self.columns, self.sales, self.attributes, plan), choose_device(device)
        rolled = self.forecaster.roll(history, Runtime(device))
        horizon = rolled.horizon if horizon is None else horizon
        return forecast_partition(rolled, history, horizon, sorted(set(quantiles)), device, 0).frame()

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
        (folder / COLUMNS).write_text(self.columns.model_dump_json(), encoding="utf-8")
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
        return cls(
            load_forecaster(folder),
            Columns.model_validate_json((folder / COLUMNS).read_bytes()),
            pd.read_parquet(folder / SALES),
            pd.read_parquet(folder / ATTRIBUTES) if (folder / ATTRIBUTES).exists() else None,
        )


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
