"""The contents of `deepglo.toml`."""

import tomllib
from pathlib import Path

from deepglo.tasks.settings.forecasting import ComputeSettings, ForecastSettings, OutputSettings
from deepglo.tasks.settings.schedule import AlertSettings, ScheduleSettings
from deepglo.tasks.settings.section import Section
from deepglo.tasks.settings.sources import CalendarSettings, SalesSettings, SourceSettings
from deepglo.tasks.settings.validation import ValidationSettings
from deepglo_core.settings import ModelSettings

SETTINGS_FILE = "deepglo.toml"


class Settings(Section):
    sales: SalesSettings
    attributes: SourceSettings | None = None
    plan: SourceSettings | None = None
    calendar: CalendarSettings = CalendarSettings()
    validation: ValidationSettings = ValidationSettings()
    forecast: ForecastSettings = ForecastSettings()
    model: ModelSettings = ModelSettings()
    compute: ComputeSettings = ComputeSettings()
    output: OutputSettings = OutputSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    alerts: AlertSettings = AlertSettings()


def load_settings(path: Path) -> Settings:
    return Settings.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
