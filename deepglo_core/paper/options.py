"""The sizes and budgets of the published algorithm."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, NonNegativeInt, PositiveFloat, PositiveInt

from deepglo_core.settings import ModelSettings


class PaperOptions(BaseModel, frozen=True, extra="forbid"):
    seed: NonNegativeInt = 0
    normalise: bool = False
    """Train on each series' z-scores rather than on its raw values."""
    rank: PositiveInt = 64
    width: PositiveInt = 32
    layers: PositiveInt = 5
    kernel: Annotated[int, Field(ge=2)] = 7
    steps: PositiveInt = 1500
    """The most mini-batches that each network trains on."""
    learning_rate: PositiveFloat = 5e-4
    regularisation: PositiveFloat = 0.2
    """The paper's λ: how much it matters that the basis can be forecast, beside fitting the sales."""
    rounds: PositiveInt = 3
    """How often TCN-MF alternates between its network and its factors. The rounds share `steps`."""

    @classmethod
    def of(cls, settings: ModelSettings, **others: Any) -> Self:
        """The sizes that `settings` gives, and the paper's own for the rest."""
        return cls(**settings.model_dump(include=set(cls.model_fields), exclude_none=True) | others)

    @property
    def receptive_field(self) -> int:
        return 1 + (self.kernel - 1) * ((1 << self.layers) - 1)
