"""What is forecast, on which machines, and where it goes."""

from typing import Literal

from pydantic import PositiveInt

from deepglo.tasks.settings.section import Section
from deepglo_core.settings import DEFAULT_QUANTILES


class ForecastSettings(Section):
    horizon: PositiveInt = 28
    quantiles: tuple[float, ...] = DEFAULT_QUANTILES


class ComputeSettings(Section):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: PositiveInt | None = None
    workers: PositiveInt | None = None
    scheduler: str | None = None


class OutputSettings(Section):
    """Copies of the latest forecast, and how long old ones are kept."""
