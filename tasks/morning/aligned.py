"""One partition of a daily or weekly table as arrays, with its series in the order of today's panel."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from deepglo.tasks.forecasts.columns import MODEL_MEAN, OVERRIDE_REASON, band_columns
from deepglo.tasks.forecasts.manifest import Inputs
from deepglo.tasks.forecasts.summary import ForecastSummary
from deepglo.tasks.steps import Step
from deepglo_core.data.panel import Floats
from deepglo_core.matching import rows_in


@dataclass(frozen=True)
class Edition:
    """A forecast on disk: tonight's draft, or one that was published."""

    folder: Path
    as_of: date
    model_id: str
    horizon: int
    partitions: int
    levels: tuple[float, ...]
    step: Step

    @classmethod
    def of(cls, folder: Path, inputs: Inputs, summary: ForecastSummary) -> "Edition":
        levels = tuple(inputs.settings["forecast"]["quantiles"])
        shape = summary.horizon, summary.partitions, levels, summary.frequency
        return cls(folder.resolve(), inputs.as_of, inputs.model_id, *shape)

    def age(self, today: date) -> int:
        """In steps."""
        return self.step.between(self.as_of, today)

    @property
    def band(self) -> dict[str, str]:
        """The `low` and `high` columns that a chart shades between. Empty if there is only one quantile."""
        low, high = band_columns(self.levels)
        return {"low": low, "high": high} if low != high else {}

    def groups_holding(self, partition: int, partitions: int) -> list[int]:
        """Its row groups that overlap one of today's partitions. Both cut the same range of hashes into equal parts."""
        stop = -(-(partition + 1) * self.partitions // partitions)
        return list(range(partition * self.partitions // partitions, stop))


class Aligned:
    """Series are matched once, by their first rows. A column is read when it is first asked for."""

    def __init__(self, edition: Edition, keys: pd.DataFrame, partition: int, partitions: int) -> None:
        self.edition, self.groups = edition, edition.groups_holding(partition, partitions)
        self._path = edition.folder / edition.step.table
        self._metadata = pq.read_metadata(self._path)
        self._numbers: dict[str, Floats] = {}
        theirs = pd.DataFrame({key: self._first_rows(key).to_pandas() for key in keys.columns})
        self._count = len(theirs)
        self._rows = np.arange(len(keys))
        if not theirs.equals(keys):
            self._rows = rows_in(theirs, keys)
        self.found = self._rows >= 0

    def numbers(self, column: str) -> Floats:
        """(series, horizon). NaN for a series that it did not forecast."""
        if column not in self._numbers:
            self._numbers[column] = self.arrange(self._read(column).to_numpy(), np.nan)
        return self._numbers[column]

    @property
    def mean(self) -> Floats:
        return self.numbers("mean")

    @property
    def model_mean(self) -> Floats:
        return self.numbers(MODEL_MEAN if MODEL_MEAN in self._metadata.schema.names else "mean")

    @cached_property
    def methods(self) -> NDArray[np.object_]:
        """(series,). Blank for a series that it did not forecast."""
        return np.append(self._first_rows("method").to_numpy(zero_copy_only=False), "")[self._rows]

    @cached_property
    def overrides(self) -> tuple[NDArray[np.int32], list[str]]:
        """Each cell's place among the reasons, (series, horizon), or -1 if it is the model's own; and the reasons."""
        if OVERRIDE_REASON not in self._metadata.schema.names:
            return np.full((len(self._rows), self.edition.horizon), -1, np.int32), []
        reasons = self._read(OVERRIDE_REASON, text=True)
        return self.arrange(reasons.indices.fill_null(-1).to_numpy(), -1), reasons.dictionary.to_pylist()

    def arrange(self, cells: NDArray[Any], missing: float) -> NDArray[Any]:
        """Values in the order of its rows, as (series, horizon)."""
        table = cells.reshape(self._count, self.edition.horizon)
        return np.concatenate([table, np.full((1, self.edition.horizon), missing, table.dtype)])[self._rows]

    def _first_rows(self, column: str) -> pa.Array:
        values = self._read(column, text=True)
        return values.take(np.arange(0, len(values), self.edition.horizon)).dictionary_decode()

    def _read(self, column: str, *, text: bool = False) -> pa.Array:
        with pq.ParquetFile(self._path, metadata=self._metadata, read_dictionary=[column] if text else None) as file:
            return file.read_row_groups(self.groups, [column], use_threads=False)[column].combine_chunks()
