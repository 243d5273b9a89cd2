"""Every model by its name: how it is trained, and how it is rebuilt from disk."""

from deepglo_core import paper
from deepglo_core.baselines import BASELINES
from deepglo_core.data.announced import without_new_items
from deepglo_core.data.history import History
from deepglo_core.errors import ModelError
from deepglo_core.forecaster import Forecaster, Runtime, Stored
from deepglo_core.retail.recipe import RETAIL_MODELS, fit_retail, restore_retail
from deepglo_core.settings import PAPER_MODELS, ModelSettings

MODEL_NAMES = (*RETAIL_MODELS, *BASELINES, *PAPER_MODELS)


def live_model_name(settings: ModelSettings) -> str:
    return "deepglo" if settings.recipe == "retail" else "paper"


def fit_factors(history: History, horizon: int, settings: ModelSettings, runtime: Runtime) -> Forecaster:
    """The recipe's first stage, TCN-MF, which is a forecaster itself."""
    name = "global" if settings.recipe == "retail" else "paper_global"
    return fit_forecaster(name, history, horizon, settings, runtime)


def fit_forecaster(
    name: str,
    history: History,
    horizon: int,
    settings: ModelSettings,
    runtime: Runtime,
    factors: Forecaster | None = None,
) -> Forecaster:
    """Train a model on `history`. `factors`, its recipe's TCN-MF on the same history, saves fitting that again."""
    history = without_new_items(history)
    if name in BASELINES:
        return BASELINES[name].fit(history, horizon)
    if name in RETAIL_MODELS:
        return fit_retail(name, history, horizon, settings, runtime, factors)
    if name in PAPER_MODELS:
        return paper.fit_paper(name, history, horizon, settings, runtime, factors)
    raise _unknown(name)


def restore_forecaster(name: str, stored: Stored) -> Forecaster:
    if name in BASELINES:
        return BASELINES[name].restore(stored)
    if name in RETAIL_MODELS:
        return restore_retail(name, stored)
    if name in PAPER_MODELS:
        return paper.restore_paper(name, stored)
    raise _unknown(name)


def check_fits(forecaster: Forecaster, history: History) -> None:
    """Raise ModelError unless `history` has the columns that the forecaster was trained with."""
    if schema := getattr(forecaster, "schema", None):
        schema.require_fit(history.read(0, 2, 1))


def _unknown(name: str) -> ModelError:
    return ModelError(f"There is no model named {name!r}. Choose from {', '.join(MODEL_NAMES)}.")
