"""The contents of `deepglo.toml`."""

import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError, model_validator

from deepglo.tasks.errors import SettingsError
from deepglo.tasks.settings.forecasting import ComputeSettings, ForecastSettings, OutputSettings
from deepglo.tasks.settings.messages import explain, nearest
from deepglo.tasks.settings.schedule import AlertSettings, ScheduleSettings
from deepglo.tasks.settings.section import Section
from deepglo.tasks.settings.sources import (
    AttributeSettings,
    CalendarSettings,
    SalesSettings,
    SourceSettings,
    TableSettings,
)
from deepglo.tasks.settings.validation import ValidationSettings
from deepglo_core.settings import ModelSettings

SETTINGS_FILE = "deepglo.toml"
# What `init` writes for a setting that only the user can supply.
UNANSWERED = "?"


class Settings(Section):
    sales: SalesSettings
    attributes: AttributeSettings | None = None
    plan: TableSettings | None = None
    overrides: TableSettings | None = None
    links: SourceSettings | None = None
    calendar: CalendarSettings = CalendarSettings()
    validation: ValidationSettings = ValidationSettings()
    forecast: ForecastSettings = ForecastSettings()
    model: ModelSettings = ModelSettings()
    compute: ComputeSettings = ComputeSettings()
    output: OutputSettings = OutputSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    alerts: AlertSettings = AlertSettings()

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        for setting, name in self.calendar.attribute_names.items():
            is_key = name in self.sales.keys and setting != "timezone"
            if not is_key and (self.attributes is None or "/" in name):
                raise ValueError(self.calendar.complaint(setting, self.sales.keys))
        if self.attributes is None and (complaint := self.forecast.unknown_name(self.sales.keys)):
            raise ValueError(complaint)
        if strange := [name for name in self.output.promotions or () if name not in self.sales.known]:
            raise ValueError(
                f"[output] promotions: `{strange[0]}` is not in [sales] known.{nearest(strange[0], self.sales.known)}"
            )
        return self


def load_settings(path: Path) -> Settings:
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        raise SettingsError(
            f"There is no {path.name} in {path.parent}. Run `deepglo init SOURCE` there, or pass `--project DIR`."
        ) from None
    except OSError as error:
        raise SettingsError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(
            f"{path} is not valid TOML: {error}. Text needs quotes, and single ones if it holds a backslash."
        ) from None
    return parse_settings(tables, str(path))


def parse_settings(tables: dict[str, Any], origin: str = SETTINGS_FILE) -> Settings:
    faults = [
        f'[{section}] {key} is still "{UNANSWERED}". The comment above it gives the choices.'
        for section, table in tables.items()
        if isinstance(table, dict)
        for key, value in table.items()
        if value == UNANSWERED
    ]
    if not faults:
        try:
            return Settings.model_validate(tables)
        except ValidationError as error:
            faults = explain(error, Settings)
    raise SettingsError(f"{origin}: " + "\n  ".join(faults))
