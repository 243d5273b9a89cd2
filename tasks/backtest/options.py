"""What a backtest is asked for. Imports little, so that a mistake is refused before anything starts."""

from collections.abc import Iterable
from difflib import get_close_matches

from deepglo.tasks.errors import SettingsError
from deepglo_core.settings import DEFAULT_MODELS, PAPER_MODELS

DEFAULT_WINDOWS = 4
DEFAULT_OUT = "backtest"
MODELS = DEFAULT_MODELS + PAPER_MODELS


def model_names(asked: Iterable[str] | None) -> tuple[str, ...]:
    """The names in the order given, each once."""
    if asked is None:
        return DEFAULT_MODELS
    names = tuple(dict.fromkeys(name.strip() for name in asked if name.strip()))
    if names and set(names) <= set(MODELS):
        return names
    from deepglo_core.models import MODEL_NAMES  # Imports torch, which the usual names do without.

    choices = f"Choose from {', '.join(MODEL_NAMES)}."
    if not names:
        raise SettingsError(f"No model was named. {choices}")
    for name in names:
        if name not in MODEL_NAMES:
            nearest = "".join(f" Did you mean {match}?" for match in get_close_matches(name.lower(), MODEL_NAMES, 1))
            raise SettingsError(f"There is no model named {name!r}.{nearest} {choices}")
    return names
