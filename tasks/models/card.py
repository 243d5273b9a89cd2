"""What is known about a trained model without loading it."""

import json
from datetime import date, datetime
from typing import Any, Literal

from pydantic import BaseModel

from deepglo.tasks.disk.records import Record
from deepglo.tasks.settings import Settings
from deepglo.tasks.steps import Step
from deepglo_core.data.meaning import all_roles
from deepglo_core.settings import ModelSettings, Roles

STAND_IN = "seasonal_naive"


class GateResult(BaseModel, frozen=True):
    outcome: Literal["passed", "lost", "skipped"]
    reason: str
    """The decision, as a sentence."""
    first_day: date | None = None
    last_day: date | None = None
    rival: str | None = None
    """The live model's id, or `seasonal_naive`."""
    challenger_wql: float | None = None
    rival_wql: float | None = None


class ModelCard(Record, frozen=True):
    id: str
    name: str
    """The forecaster's name. `seasonal_naive` stands in for a model that lost its gate with none to fall back on."""
    trained_through: date
    created: datetime
    kept_from: date
    """The business date from which retention counts."""
    commit: int
    """With `trained_through`, `history_days` and `series`, this identifies the training data."""
    history_days: int
    """Or weeks."""
    frequency: Step = Step.DAY
    series: int
    horizon: int
    key_columns: tuple[str, ...]
    roles: Roles
    settings: ModelSettings
    gate: GateResult
    spare: bool = False
    """Trained for dates before the live model's, and used for those alone."""

    def misfit(self, settings: Settings) -> str | None:
        """Why it cannot forecast what the settings ask for. Sizes and the seed matter only to the next training."""
        if settings.step != self.frequency:
            return f"The sales are {settings.step.adjective}, and it was trained on {self.frequency.adjective} ones."
        if settings.forecast.horizon > self.horizon:
            return f"`horizon` is {settings.forecast.horizon}, and it was trained for {self.horizon}."
        trained: dict[str, Any] = {
            "keys": self.key_columns,
            "recipe": self.settings.recipe,
            **dict(all_roles(self.roles)),
        }
        roles, known = all_roles(settings.sales.roles), trained["known"]
        # Delisting and closing only say when a series can sell, so a model that never had them can do without.
        added = {role: column for role in ("listed", "open") if (column := getattr(roles, role)) and not trained[role]}
        wanted: dict[str, Any] = {
            "keys": settings.sales.keys,
            "recipe": settings.model.recipe,
            **dict(roles),
            **dict.fromkeys(added),
            "known": [column for column in roles.known if column in known or column not in added.values()],
        }
        for name, value in wanted.items():
            then = trained[name]
            if (set(value) != set(then)) if name in ("known", "past") else (value != then):
                return f"`{name}` is {_shown(value)}, and it was trained with {_shown(then)}."
        return None

    def outgrown(self, as_of: date) -> str | None:
        """A notice, once there is twice the history that it was trained on."""
        days = self.history_days + self.frequency.between(self.trained_through, as_of)
        if days < 2 * self.history_days:
            return None
        then = self.frequency.counted(self.history_days)
        return f"Model {self.id} was trained on {then}, and there are now {days}. Run `deepglo train`."


def _shown(value: object) -> str:
    return "not set" if value is None else json.dumps(value, ensure_ascii=False)
