"""Reading and checking the frames that a notebook passes in."""

from pathlib import Path

import pandas as pd
from pydantic import BaseModel

from deepglo_core.data.frames import history_from_frame
from deepglo_core.data.history import History
from deepglo_core.data.meaning import switches
from deepglo_core.errors import DataError
from deepglo_core.settings import Roles


class Columns(BaseModel, frozen=True):
    """How to read the frames."""

    keys: tuple[str, ...]
    date: str
    demand: str
    roles: Roles
    country: str | None
    region: str | None

    def history(
        self, sales: pd.DataFrame, attributes: pd.DataFrame | None, plan: pd.DataFrame | None = None
    ) -> History:
        return history_from_frame(sales, attributes=attributes, plan=plan, **vars(self))

    def tidy(self, sales: pd.DataFrame) -> pd.DataFrame:
        """The columns in use, with keys and dates of one type, so that later frames line up with them."""
        roles = self.roles
        used = {self.demand, *roles.known, *roles.past, roles.price, roles.open, roles.listed, roles.stockout}
        values = sales[[column for column in sales.columns if column in used]]
        values[self.demand] = pd.to_numeric(values[self.demand])
        dates = pd.to_datetime(sales[self.date], format="ISO8601")
        return pd.concat([sales[list(self.keys)].astype("str"), dates, values], axis=1)

    def check_plan(self, plan: pd.DataFrame, sales: pd.DataFrame, attributes: pd.DataFrame | None) -> None:
        """A misspelt key would give one item's promotion to every series, so no column is passed over."""
        described = [] if attributes is None else list(attributes.columns)
        expected = list(dict.fromkeys([*sales.columns, *self.roles.known, *switches(self.roles), *described]))
        if unknown := [column for column in plan.columns if column not in expected]:
            raise DataError(
                f"The plan's column {unknown[0]!r} is not one of the model's: {expected}. Rename or drop it."
            )


def require_frames(**arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None and not isinstance(value, pd.DataFrame):
            fix = "Read the file first, as with pd.read_csv." if isinstance(value, str | Path) else "Convert it first."
            raise DataError(f"`{name}` must be a pandas frame, not {type(value).__name__}. {fix}")
