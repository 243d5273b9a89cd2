"""What is forecast, on which machines, and where it goes."""

from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, ValidationInfo, field_validator, model_validator

from deepglo.tasks.settings.messages import nearest
from deepglo.tasks.settings.secrets import SecretUrl
from deepglo.tasks.settings.section import Section
from deepglo.tasks.settings.sources import OUTPUT_COLUMN, Names
from deepglo_core.settings import DEFAULT_QUANTILES

MAX_HORIZON = 731
Level = Annotated[float, Field(ge=0.001, le=0.999)]
DEFAULT_LEAD_TIMES = (7, 14)
GRAND_TOTAL = "total"


def level_name(grouping: tuple[str, ...]) -> str:
    return "+".join(grouping) or GRAND_TOTAL


class ForecastSettings(Section):
    horizon: int = Field(28, ge=1, le=MAX_HORIZON)
    """How many days after `as_of` are forecast."""
    quantiles: tuple[Level, ...] = Field(DEFAULT_QUANTILES, min_length=1)
    """The levels that are published beside the mean: 0.9 becomes the column `p90`."""
    lead_times: tuple[PositiveInt, ...] | str | None = None
    """Numbers of days, or the attribute that holds each series' own. By default, those of 7 and 14 that fit."""
    totals: tuple[Names, ...] = ()
    """Each is some keys or attributes to add up by."""

    @field_validator("quantiles")
    @classmethod
    def _in_order(cls, levels: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted({round(level, 6) for level in levels}))

    @field_validator("lead_times")
    @classmethod
    def _within_horizon(cls, days: tuple[int, ...] | str | None, given: ValidationInfo) -> tuple[int, ...] | str | None:
        if not isinstance(days, tuple):
            return days
        if max(days, default=0) > (horizon := given.data.get("horizon", MAX_HORIZON)):
            raise ValueError(f"{max(days)} days is beyond the horizon of {horizon}. Shorten it, or raise `horizon`")
        return tuple(sorted(set(days)))

    @field_validator("totals")
    @classmethod
    def _distinct(cls, groupings: tuple[tuple[str, ...], ...]) -> tuple[tuple[str, ...], ...]:
        distinct: dict[frozenset[str], tuple[str, ...]] = {}
        for grouping in filter(None, groupings):
            for name in grouping:
                if name == GRAND_TOTAL or OUTPUT_COLUMN.fullmatch(name):
                    raise ValueError(f"the table of totals has its own use for the name `{name}`. Rename that column")
            distinct.setdefault(frozenset(grouping), tuple(dict.fromkeys(grouping)))
        return tuple(distinct.values())

    @property
    def lead_times_in_use(self) -> tuple[int, ...] | str:
        if self.lead_times is None:
            return tuple(days for days in DEFAULT_LEAD_TIMES if days <= self.horizon)
        return self.lead_times

    @property
    def groupings(self) -> tuple[tuple[str, ...], ...]:
        """Those of `totals`, after the grand total's."""
        return ((), *self.totals)

    def unknown_name(self, names: Collection[str]) -> str | None:
        """A complaint, if a setting names something that is not among these keys and attributes."""
        wanted = [("totals", name) for grouping in self.totals for name in grouping]
        wanted += [("lead_times", self.lead_times)] if isinstance(self.lead_times, str) else []
        for setting, name in wanted:
            if name not in names:
                hint = nearest(name, names) or f" There are only: {', '.join(names)}."
                return f"[forecast] {setting}: `{name}` is neither a key nor a column of [attributes].{hint}"
        return None


class ComputeSettings(Section):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes CUDA where there is one."""
    threads: PositiveInt | None = None
    """For training, and for partitions when there is no cluster. By default, one for each core."""
    workers: PositiveInt | None = None
    """Start a Dask cluster of this many processes on loopback for each run."""
    scheduler: str | None = None
    """The address of a running Dask scheduler. Its workers need deepglo, and the project at the same path."""

    @model_validator(mode="after")
    def _one_cluster(self) -> Self:
        if self.workers and self.scheduler:
            raise ValueError("set `workers` for a local cluster or `scheduler` for an existing one, not both")
        return self


class OutputSettings(Section):
    """Copies of the latest forecast, its report, and how long old ones are kept."""

    csv: str | None = None
    """A file that each night replaces with the latest daily table."""
    csv_for: Literal["spreadsheet", "program"] = "spreadsheet"
    """For a spreadsheet, ids are marked so that it keeps them as typed. For a program, nothing is."""
    database: SecretUrl | None = Field(None, repr=False)
    """A SQLAlchemy URL, where each night replaces the rows of `table`."""
    table: str = Field("deepglo_forecast", min_length=1)
    """`name` or `schema.name`."""
    keep_days: PositiveInt | None = None
    """How many business dates of forecasts are kept. By default, all."""
    promotions: Names | None = None
    """The known columns that the report shades as promotions. By default, those that are called one."""
