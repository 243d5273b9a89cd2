"""The models of a project, what is known about each without loading it, and which is live. Imports no torch."""

import json
from collections.abc import Collection
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from deepglo.tasks.disk import DamagedRecord, Record, move_into_place, remove
from deepglo.tasks.errors import SettingsError
from deepglo.tasks.project import Project
from deepglo.tasks.settings import Settings
from deepglo.tasks.steps import Step
from deepglo_core.data.source_profile import all_roles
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
    trial: bool = False
    """Whether the challenger was trained only briefly, on a sample."""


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


CARD_FILE, GATE_FOLDER, LIVE_FILE = "card.json", "gate", "live.json"


class _Promotions(Record, frozen=True):
    models: tuple[str, ...] = ()
    """Oldest first, so the last one is live, and a rollback drops it."""


class Registry:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._promotions = project.models / LIVE_FILE

    def folder(self, model_id: str) -> Path:
        return self._project.models / model_id

    def ids(self) -> list[str]:
        return sorted(path.name for path in self._project.models.glob("[0-9]*"))

    def card(self, model_id: str) -> ModelCard:
        return ModelCard.read(self.folder(model_id) / CARD_FILE)

    def cards(self) -> list[ModelCard]:
        """Every card that can be read, by last training day."""
        cards = []
        for model_id in self.ids():
            with suppress(DamagedRecord):
                cards.append(self.card(model_id))
        return sorted(cards, key=lambda card: (card.trained_through, card.created))

    def promoted(self) -> tuple[str, ...]:
        """The models that have been live and were not rolled back, ending with the live one."""
        return (_Promotions.read_if_whole(self._promotions) or _Promotions()).models

    def has_lost_track(self) -> bool:
        """True if the record of promotions is damaged. No model is live until the next promotion replaces it."""
        return self._promotions.exists() and _Promotions.read_if_whole(self._promotions) is None

    def live_id(self) -> str | None:
        return next(reversed(self.promoted()), None)

    def standing(self, card: ModelCard) -> str:
        promoted = self.promoted()
        if card.id in promoted:
            return "live" if card.id == promoted[-1] else "previous"
        return "past dates" if card.spare else "rejected" if card.gate.outcome == "lost" else "withdrawn"

    def add(self, card: ModelCard, draft: Path) -> None:
        """Take in a folder that holds a saved forecaster. Training the same weights again repairs their files."""
        target = self.folder(card.id)
        with self._project.lock():
            if not (card.id in self.promoted() and ModelCard.read_if_whole(target / CARD_FILE)):
                card.write(draft / CARD_FILE)
            if not target.exists():
                move_into_place(draft, target)
                return
            for path in sorted(draft.iterdir()):
                if path.is_dir():
                    remove(target / path.name)
                move_into_place(path, target / path.name)

    def promote(self, model_id: str, *, only_if_first: bool = False) -> None:
        with self._project.lock():
            self.require(model_id)
            promoted = self.promoted()
            if not (only_if_first and promoted):
                self._set(*(other for other in promoted if other != model_id), model_id)

    def previous_id(self) -> str:
        """The model that a rollback returns to."""
        earlier = [model_id for model_id in self.promoted()[:-1] if self.folder(model_id).exists()]
        if not earlier:
            raise SettingsError(
                "No earlier live model is left to go back to. "
                "See `deepglo models list`, and choose one with `deepglo models promote ID`."
            )
        return earlier[-1]

    def rollback(self) -> str:
        with self._project.lock():
            previous, promoted = self.previous_id(), self.promoted()
            self._set(*promoted[: promoted.index(previous) + 1])
        return previous

    def withdraw(self, model_ids: Collection[str]) -> None:
        """Stop using models that can no longer forecast."""
        with self._project.lock():
            self._set(*(other for other in self.promoted() if other not in model_ids))

    def require(self, model_id: str) -> None:
        if model_id not in self.ids():
            raise SettingsError(f"There is no model {model_id}. `deepglo models list` shows those that there are.")

    def _set(self, *models: str) -> None:
        _Promotions(models=models).write(self._promotions)
