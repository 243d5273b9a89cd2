"""DeepGLO in plain torch, NumPy and pandas. `DeepGLO.fit` is the place to start."""

from typing import TYPE_CHECKING

from deepglo_core.errors import DataError, DeepGLOError, ModelError
from deepglo_core.settings import ModelSettings, Roles

if TYPE_CHECKING:
    from deepglo_core.notebook.model import DeepGLO
else:

    def __getattr__(name: str) -> object:
        # Loaded on first use, so that commands which need no model start without torch.
        if name != "DeepGLO":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from deepglo_core.notebook.model import DeepGLO

        return DeepGLO

    def __dir__() -> list[str]:
        # A notebook completes names from this.
        return [*globals(), "DeepGLO"]


__all__ = ["DataError", "DeepGLO", "DeepGLOError", "ModelError", "ModelSettings", "Roles"]
