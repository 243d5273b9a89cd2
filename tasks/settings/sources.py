"""Where the data comes from, and how it is written."""

from typing import Literal

from pydantic import PositiveFloat

from deepglo.tasks.settings.section import Section
from deepglo_core.settings import Roles


class SourceSettings(Section):
    source: str
    query: str | None = None


class SalesSettings(SourceSettings):
    keys: tuple[str, ...]
    date: str
    demand: str | tuple[str, ...] | None = None
    count_rows: bool = False
    known: tuple[str, ...] = ()
    past: tuple[str, ...] = ()
    price: str | None = None
    open: str | None = None
    listed: str | None = None
    stockout: str | None = None
    stockout_full: PositiveFloat = 1.0
    store: str | None = None
    overlap: Literal["latest", "sum"] = "latest"

    @property
    def roles(self) -> Roles:
        return Roles(**self.model_dump(include=set(Roles.model_fields)))


class CalendarSettings(Section):
    timezone: str = "UTC"
    country: str | None = None
    region: str | None = None
