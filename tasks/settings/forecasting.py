"""What is forecast, on which machines, and where it goes."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from deepglo.tasks.settings.section import Section
from deepglo_core.settings import DEFAULT_QUANTILES

MAX_HORIZON = 731
Level = Annotated[float, Field(ge=0.001, le=0.999)]


class ForecastSettings(Section):
    horizon: int = Field(28, ge=1, le=MAX_HORIZON)
    quantiles: tuple[Level, ...] = Field(DEFAULT_QUANTILES, min_length=1)

    @field_validator("quantiles")
    @classmethod
    def _in_order(cls, levels: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted({round(level, 6) for level in levels}))


class ComputeSettings(Section):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: PositiveInt | None = None
    workers: PositiveInt | None = None
    scheduler: str | None = None

    @model_validator(mode="after")
    def _one_cluster(self) -> Self:
        if self.workers and self.scheduler:
            raise ValueError("set `workers` for a local cluster or `scheduler` for an existing one, not both")
        return self


class OutputSettings(Section):
    """Copies of the latest forecast, and how long old ones are kept."""

    csv: str | None = None
    database: str | None = Field(None, repr=False)
    table: str = Field("deepglo_forecast", min_length=1)
    keep_days: PositiveInt | None = None
