"""What is forecast, on which machines, and where it goes."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from deepglo.tasks.settings.secrets import SecretUrl
from deepglo.tasks.settings.section import Section
from deepglo_core.settings import DEFAULT_QUANTILES

MAX_HORIZON = 731
Level = Annotated[float, Field(ge=0.001, le=0.999)]


class ForecastSettings(Section):
    horizon: int = Field(28, ge=1, le=MAX_HORIZON)
    """How many days after `as_of` are forecast."""
    quantiles: tuple[Level, ...] = Field(DEFAULT_QUANTILES, min_length=1)
    """The levels that are published beside the mean: 0.9 becomes the column `p90`."""

    @field_validator("quantiles")
    @classmethod
    def _in_order(cls, levels: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted({round(level, 6) for level in levels}))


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
    """Copies of the latest forecast, and how long old ones are kept."""

    csv: str | None = None
    """A file that each night replaces with the latest daily table."""
    database: SecretUrl | None = Field(None, repr=False)
    """A SQLAlchemy URL, where each night replaces the rows of `table`."""
    table: str = Field("deepglo_forecast", min_length=1)
    """`name` or `schema.name`."""
    keep_days: PositiveInt | None = None
    """How many business dates of forecasts are kept. By default, all."""
