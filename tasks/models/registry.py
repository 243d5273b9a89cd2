"""The models of a project, and which of them is live. Imports no torch."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from deepglo.tasks.disk.atomic import move_into_place, remove
from deepglo.tasks.disk.records import DamagedRecord, Record
from deepglo.tasks.errors import SettingsError
from deepglo.tasks.models.card import ModelCard
from deepglo.tasks.project import Project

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
