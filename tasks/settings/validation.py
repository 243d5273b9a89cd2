"""How strict the checks on the data are."""

from pydantic import Field, PositiveInt

from deepglo.tasks.settings.section import Section


class ValidationSettings(Section):
    expectations: str = "expectations"
    max_bad_share: float = Field(0.2, ge=0, le=1)
    max_missing_share: float = Field(0.5, ge=0, le=1)
    outlier_ratio: float = Field(50.0, gt=1)
    max_series: PositiveInt = 10_000_000
    max_years: PositiveInt = 40
